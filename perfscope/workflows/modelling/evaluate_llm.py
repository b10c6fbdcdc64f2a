"""Score an LLM on measured candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from perfscope.analysis.units import counted
from perfscope.core.errors import InputError, UnavailableError
from perfscope.surrogate.llm import scores
from perfscope.surrogate.llm.forecaster import LlmForecaster
from perfscope.surrogate.llm.local import LocalModel
from perfscope.surrogate.llm.pool import MeasuredPool, sample_all

_FEW = 50


@dataclass(frozen=True)
class Evaluation:
    candidates: int
    answered: int
    scores: list[scores.Scores]
    """The model's own come first."""
    warnings: list[str]


def evaluate_llm(
    llm: LlmForecaster, pools: Sequence[MeasuredPool], *, limit: int, seed: int, progress: Callable[[str], None]
) -> Evaluation:
    """On a random sample of ``limit`` candidates. No prompt shows a measurement."""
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
    for pool in pools:
        answers = llm.answer(pool.candidates, pool.evidence)
        answered += sum(one is not None for one in answers.probabilities)
        warnings += answers.warnings
        tasks.append((scores.stacked(answers.probabilities), pool.speed_ups))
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
    return Evaluation(asked, answered, rows, warnings + few(answered))


def few(count: int) -> list[str]:
    if count >= _FEW:
        return []
    return [f"With only {counted(count, 'answer')}, chance alone moves these scores a lot. Use more."]
