"""``perfscope evaluate``."""

from typing import Annotated

import typer

from perfscope.cli.output import JsonFlag, print_json, say
from perfscope.cli.report import Format, PageFormat, chosen_format, terminal_width

_QUICK = "--quick fits a few small folds to show that everything works. Its figures are not the models' accuracy."


def evaluate(
    names: Annotated[list[str] | None, typer.Argument(metavar="[SUITE]...", help="By default, all of them.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A few small folds, as a check that it runs.")] = False,
    form: Annotated[PageFormat | None, typer.Option("--format", help="markdown gives docs/accuracy.md.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the models' error and coverage on real programs, and on held-out GPUs, shapes and sources.

    Needs the public measurements: perfscope datasets fetch. Finished folds are cached.

    To score a language model on your kernels: perfscope evaluate llm --help
    """
    import msgspec

    from perfscope.views.accuracy import markdown_accuracy, terminal_accuracy
    from perfscope.workflows.modelling.evaluate import SUITES
    from perfscope.workflows.modelling.evaluate import evaluate as run_suites

    chosen = chosen_format(Format(form) if form else None, json=as_json)
    evaluation = run_suites(names or (), quick=quick, progress=say)
    suites = [
        {"name": name, "title": SUITES[name], "scores": msgspec.to_builtins(scores)}
        for name, scores in evaluation.scores.items()
    ]
    warnings = [_QUICK, *evaluation.omissions] if quick else evaluation.omissions
    if chosen is Format.JSON:
        print_json({"suites": suites}, warnings)
        return
    print(markdown_accuracy(suites) if chosen is Format.MARKDOWN else terminal_accuracy(suites, width=terminal_width()))
    for warning in warnings:
        say(warning)
