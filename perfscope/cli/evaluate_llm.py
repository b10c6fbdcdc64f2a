"""``perfscope evaluate llm``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from perfscope.cli import llm_options as options
from perfscope.cli.output import JsonFlag, print_json, say
from perfscope.cli.report import terminal_width
from perfscope.core.errors import InputError

Measured = Annotated[
    list[str] | None,
    typer.Argument(metavar="MEASURED...", help="Stored searches, or files of measurements such as tuning tables."),
]
MeasuredGpu = Annotated[str | None, typer.Option("--gpu", metavar="GPU", help="Where a file does not name it.")]
Sources = Annotated[
    Path | None, typer.Option("--candidates", metavar="FILE", help="The candidates that a file's rows measure.")
]
Seed = Annotated[int, typer.Option("--seed", metavar="N", help="Chooses the sample.")]


def evaluate_llm(
    measured: Measured = None,
    llm: options.Llm = None,
    url: options.LlmUrl = None,
    gpu: MeasuredGpu = None,
    candidates: Sources = None,
    limit: Annotated[int, typer.Option("--limit", metavar="N", min=2, help="How many candidates to ask about.")] = 200,
    seed: Seed = 0,
    max_calls: options.LlmMaxCalls = None,
    max_tokens: options.LlmMaxTokens = None,
    max_seconds: options.LlmMaxSeconds = None,
    timeout_s: options.LlmTimeout = None,
    concurrency: options.LlmConcurrency = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a language model's forecasts against measured candidates.

    With none named, it takes published timings of a Triton matmul (0.8 MB to download), and scores perfscope too.

    perfscope evaluate llm --llm MODEL --llm-url URL
    """
    from perfscope.surrogate.llm.spending import spending_json, spending_notes
    from perfscope.views.llm_scores import terminal_scores
    from perfscope.workflows.modelling.evaluate_llm import evaluate_llm as run_evaluation
    from perfscope.workflows.modelling.llm_pools import read_pools
    from perfscope.workflows.modelling.llm_suite import suite_pools

    if not measured and (gpu or candidates):
        raise InputError("--gpu and --candidates describe a file of measurements. Name one, or leave them out.")
    pools, warnings = read_pools(measured, gpu, candidates) if measured else ([], [])
    forecaster = options.llm_forecaster(llm, url, max_calls, max_tokens, max_seconds, timeout_s, concurrency)
    if forecaster is None:
        raise InputError("Name the model to score: --llm MODEL --llm-url URL, or --llm ADAPTER.")
    pools = pools or suite_pools(say)
    result = run_evaluation(forecaster, pools, limit=limit, seed=seed, progress=say, run_python=not measured)
    warnings += result.warnings
    if as_json:
        print_json({"model": llm, **asdict(result), **spending_json([forecaster])}, warnings)
        return
    heading = f"{llm} answered for {result.answered:,} of {result.candidates:,} measured candidates."
    print(terminal_scores(heading, result.scores, terminal_width()))
    print(*spending_notes([forecaster]))
    for warning in warnings:
        say(warning)
