"""``perfscope train llm``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from perfscope.cli.evaluate_llm import Measured, MeasuredGpu, Seed, Sources
from perfscope.cli.output import JsonFlag, print_json, printable, say
from perfscope.cli.report import terminal_width


def train_llm(
    measured: Measured = None,
    base: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="A Hugging Face name, which is downloaded, or a folder.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="For the adapter.")] = Path("adapter"),
    gpu: MeasuredGpu = None,
    candidates: Sources = None,
    examples: Annotated[int, typer.Option("--examples", metavar="N", min=1, help="The most to train on.")] = 3200,
    held_out: Annotated[
        int, typer.Option("--held-out", metavar="N", min=1, help="The most to score on; a quarter of all at most.")
    ] = 200,
    steps: Annotated[
        int | None,
        typer.Option("--steps", metavar="N", min=1, help="Of 8 examples. By default two passes, up to 400 steps."),
    ] = None,
    learning_rate: Annotated[float, typer.Option("--learning-rate", metavar="RATE")] = 5e-4,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Fine-tune an open language model on measured candidates, with LoRA.

    Needs the llm extra. Use the result with: perfscope rank ... --llm DIR
    """
    from perfscope.views.llm_scores import terminal_scores
    from perfscope.workflows.modelling.llm_pools import read_pools
    from perfscope.workflows.modelling.train_llm import AdapterPlan
    from perfscope.workflows.modelling.train_llm import train_llm as run_training

    pools, warnings = read_pools(measured or (), gpu, candidates)
    plan = AdapterPlan(
        base=base, examples=examples, held_out=held_out, steps=steps, learning_rate=learning_rate, seed=seed
    )
    trained = run_training(pools, folder, plan, progress=say)
    warnings += trained.warnings
    if as_json:
        print_json({"folder": str(folder), "model": base, **asdict(trained)}, warnings)
        return
    heading = f"Trained {base} on {trained.examples:,} candidates. Scores on {trained.held_out:,} others:"
    print(terminal_scores(heading, trained.scores, terminal_width()))
    print(printable(f"\nUse it with --llm {folder}"))
    for warning in warnings:
        say(warning)
