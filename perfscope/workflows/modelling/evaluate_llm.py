"""Score an LLM on measured candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfscope.analysis.units import counted
from perfscope.core.errors import InputError, UnavailableError
from perfscope.surrogate.llm import scores
from perfscope.surrogate.llm.forecaster import LlmForecaster
from perfscope.surrogate.llm.local import LocalModel
from perfscope.surrogate.llm.pool import MeasuredPool, sample_all
from perfscope.workflows.modelling.llm_suite import read_on_virtual_gpu

_FEW = 50


@dataclass(frozen=True)
class Evaluation:
    candidates: int
    answered: int
    scores: list[scores.Scores]
    """The model's own come first."""
    warnings: list[str]


def evaluate_llm(
    llm: LlmForecaster,
    pools: Sequence[MeasuredPool],
    *,
    limit: int,
    seed: int,
    progress: Callable[[str], None],
    run_python: bool = False,
) -> Evaluation:
    """On a random sample of ``limit`` candidates. No prompt shows a measurement.

    With ``run_python`` the virtual GPU reads each candidate first, as in a ranking, and is scored too.
    """
    warnings = []
    if isinstance(llm.model, LocalModel):
        seen, before = llm.model.manifest.trained_on, sum(map(len, pools))
        pools = [pool.where(lambda key: key not in seen) for pool in pools]
        if left_out := before - sum(map(len, pools)):
            warnings.append(f"Left out {counted(left_out, 'candidate')} that the adapter was trained on.")
    if not (pools := sample_all(pools, limit, seed)):
        raise InputError("The adapter was trained on all of these candidates. Score it on others.")
    asked, answered, tasks = sum(map(len, pools)), 0, []
    progress(f"Asking about {counted(asked, 'candidate')}...")
    own_tasks = []
    for number, pool in enumerate(pools, 1):
        if run_python:
            progress(f"Reading {counted(len(pool), 'candidate')} on the virtual GPU ({number} of {len(pools)})...")
            reading = read_on_virtual_gpu(pool)
            pool = replace(pool, evidence=replace(pool.evidence, notes=reading.notes))
            own_tasks.append((reading.probabilities, pool.speed_ups))
            warnings += reading.warnings
        answers = llm.answer(pool.candidates, pool.evidence)
        answered += sum(one is not None for one in answers.probabilities)
        warnings += answers.warnings
        tasks.append((scores.stacked(answers.probabilities), pool.speed_ups))
        if run_python and not answered:
            break  # Reading the rest would take minutes, only to meet the same endpoint.
    warnings = list(dict.fromkeys(warnings))
    if not answered:
        raise UnavailableError(" ".join(["There is no answer to score.", *warnings]))
    rows = [
        scores.score("model", tasks),
        scores.score("recalibrated online", [(scores.recalibrated(*task), task[1]) for task in tasks]),
        scores.score(
            "base rate, random order", [(scores.own_base_rate(*task), task[1]) for task in tasks], ranks=False
        ),
    ]
    if any(np.isfinite(said).any() for said, _ in own_tasks):
        rows.insert(-1, scores.score("perfscope, from source", own_tasks))
    return Evaluation(asked, answered, rows, warnings + few(answered))


def few(count: int) -> list[str]:
    if count >= _FEW:
        return []
    return [f"With only {counted(count, 'answer')}, chance alone moves these scores a lot. Use more."]
