"""``perfscope tune``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfscope.cli import llm_options as llm
from perfscope.cli.output import JsonFlag, print_json, say
from perfscope.cli.rank import HistoryFiles, ObjectiveName, Reference, Seed, objective_of
from perfscope.cli.report import terminal_width
from perfscope.core.errors import InputError

if TYPE_CHECKING:
    from perfscope.workflows.searching.tune import Step


def tune(
    candidates: Annotated[
        Path | None, typer.Argument(metavar="[CANDIDATES]", help="A list in JSON Lines, or a folder of Python files.")
    ] = None,
    reference: Reference = None,
    replay: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Look measurements up in a recorded table. Needs no GPU.")
    ] = None,
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="GPU", help="By default, the one that is there or in the table.")
    ] = None,
    budget: Annotated[int | None, typer.Option(min=1, metavar="N", help="Measure at most so many.")] = None,
    no_stop: Annotated[bool, typer.Option("--no-stop", help="Go on when more is unlikely to pay.")] = False,
    history: HistoryFiles = None,
    objective: ObjectiveName = "time",
    seed: Seed = 0,
    search: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Where to keep the search. One that exists is resumed.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Measure on a Dask scheduler's workers.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="cuda|cuda:N|cpu", help="What to measure on.")] = "cuda",
    timeout: Annotated[float, typer.Option(metavar="S", help="The time limit of each candidate.")] = 300.0,
    max_time: Annotated[float, typer.Option(metavar="S", help="The longest that each is timed for.")] = 3.0,
    tolerance: Annotated[float | None, typer.Option(metavar="X", help="Replaces that of the data type.")] = None,
    pace: Annotated[
        float, typer.Option(metavar="FACTOR", help="A replay waits for this share of each recorded duration.")
    ] = 0,
    model: llm.Llm = None,
    url: llm.LlmUrl = None,
    max_calls: llm.LlmMaxCalls = None,
    max_tokens: llm.LlmMaxTokens = None,
    max_seconds: llm.LlmMaxSeconds = None,
    timeout_s: llm.LlmTimeout = None,
    concurrency: llm.LlmConcurrency = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the best candidate, measuring as few as it can. This runs their code.

    \b
    perfscope tune kernels.jsonl --budget 100
    perfscope tune --replay cache.json --history other-gpu.json

    If it is interrupted, the same command carries on.
    """
    from perfscope.surrogate.history import load_history
    from perfscope.surrogate.llm.spending import spending_json, spending_notes
    from perfscope.views.tune import terminal_tuning
    from perfscope.workflows.searching import tune as tuning
    from perfscope.workflows.searching.benches import replay_bench

    goal = objective_of(objective)
    forecaster = llm.llm_forecaster(model, url, max_calls, max_tokens, max_seconds, timeout_s, concurrency)
    rows, notes = load_history(history or ())
    if replay and reference:
        raise InputError("--reference is for Python candidates, and a replay has none. Leave it out.")
    if replay and not candidates:
        benches = replay_bench(replay, gpu, goal, cluster=cluster, pace=pace)
    elif candidates and not replay:
        from perfscope.collectors.harness.options import Options
        from perfscope.workflows.searching.harness_bench import harness_bench

        options = Options(
            device=device, timeout_s=timeout, max_time_s=max_time, tolerance=tolerance, energy=goal == "energy"
        )
        benches = harness_bench(candidates, gpu, options, cluster=cluster, reference_path=reference)
    else:
        raise InputError("Give either a file of candidates to measure, or --replay TABLE. See perfscope tune --help.")
    plan = tuning.TuningPlan(rows, goal, seed, budget, not no_stop, search, [forecaster] if forecaster else [])
    try:
        with benches as bench:
            result = tuning.tune(bench, plan, tuning.Watcher(say, lambda step: _show(step, bool(replay and not pace))))
    except KeyboardInterrupt:
        say("Interrupted. The measurements are saved, and the same command carries on.")
        raise typer.Exit(130) from None
    warnings = [*notes, *result.warnings]
    if as_json:
        print_json(result.to_json() | spending_json([forecaster]), warnings)
    else:
        spent = spending_notes([forecaster])
        print(terminal_tuning(result.to_json(), [*spent, *warnings], width=terminal_width()))
    if result.to_json()["best"] is None:
        raise typer.Exit(1)


def _show(step: "Step", only_gains: bool) -> None:
    from perfscope.views.tune import progress_line

    if step.best or not only_gains:
        say(progress_line(step.count, step.id, step.outcome, step.best, terminal_width()))
