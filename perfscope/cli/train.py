"""``perfscope train``."""

from pathlib import Path
from typing import Annotated

import typer

from perfscope.cli.output import JsonFlag, print_json, printable, say


def train(
    folder: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="DIR", help="By default weights in $PERFSCOPE_HOME, which forecasts use."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Rebuild the models' weights from the stored data sets, your own included.

    Needs the public measurements: perfscope datasets fetch. Takes some minutes.

    To fine-tune a language model: perfscope train llm --help
    """
    from perfscope.workflows.modelling.train import train as run_training

    trained = run_training(folder, progress=say)
    if as_json:
        print_json(
            {"folder": str(trained.folder), "in_use": trained.in_use, "models": trained.models}, trained.warnings
        )
        return
    print(printable(f"Trained {', '.join(trained.models)}. The weights are in {trained.folder}."))
    if trained.in_use:
        print("Forecasts use them from now on. Delete that folder to return to the shipped weights.")
    for warning in trained.warnings:
        say(warning)
