"""How much a quantity changed between two sets of runs, and whether noise could explain it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from perfscope.analysis.spans import Floats

CONFIDENCE = 0.95
"""Wider than a forecast's 90%, so that a gate on both time and energy raises under 5% false alarms in all."""
BLOCKS = 8
"""Launches close in time share their noise, so within a run only long blocks of them count as samples."""
_ROUNDING = 1e-9
"""Sums of the same times in another order differ in their last digits."""
_MOST_LOG_MARGIN = 50
Verdict = Literal["regression", "too_noisy", "pass"]


class RunTotal(NamedTuple):
    """One run's total, and its variance as judged from inside that run (NaN if it cannot be)."""

    value: float
    variance: float = math.nan


@dataclass(frozen=True, kw_only=True)
class Change:
    """A quantity on both sides, and its relative change with an interval from ``low`` to ``high``."""

    before: float
    after: float
    change: float | None
    """``after / before - 1``; ``None`` if ``before`` is 0."""
    low: float | None = None
    high: float | None = None
    noise: Literal["between_runs", "within_run", "unknown"] = "unknown"

    def verdict(self, limit: float) -> Verdict:
        """A regression is a rise past the limit that noise does not explain. With noise unknown, the rise decides."""
        rose_from_zero = self.change is None and self.after != 0
        change = math.inf if rose_from_zero else self.change or 0.0
        low, high = (change, change) if self.low is None or self.high is None else (self.low, self.high)
        if change > limit + _ROUNDING and low > 0:
            return "regression"
        return "too_noisy" if high > limit + _ROUNDING else "pass"


def compare(before: Sequence[RunTotal], after: Sequence[RunTotal]) -> Change:
    """Student's t on the logarithms of whole runs. Only with one run a side does within-run noise stand in."""
    old_values = np.array([run.value for run in before])
    new_values = np.array([run.value for run in after])
    if min(old_values.min(), new_values.min()) <= 0:
        old, new = float(old_values.mean()), float(new_values.mean())
        return Change(before=old, after=new, change=new / old - 1 if old else None)

    old, new = _geometric_mean(old_values), _geometric_mean(new_values)
    ratio = new / old
    noise: Literal["between_runs", "within_run"]
    if len(before) > 1 or len(after) > 1:
        noise, freedom = "between_runs", len(before) + len(after) - 2
        pooled = (_squared_log_deviations(old_values) + _squared_log_deviations(new_values)) / freedom
        log_variance = pooled * (1 / len(before) + 1 / len(after))
    else:
        noise, freedom = "within_run", BLOCKS - 1
        log_variance = sum(run.variance / run.value**2 for run in (*before, *after))
    if math.isnan(log_variance):
        return Change(before=old, after=new, change=ratio - 1)
    t_quantile = float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
    margin = math.exp(min(t_quantile * math.sqrt(log_variance), _MOST_LOG_MARGIN))
    return Change(before=old, after=new, change=ratio - 1, low=ratio / margin - 1, high=ratio * margin - 1, noise=noise)


def _geometric_mean(values: Floats) -> float:
    """A single value is returned exactly."""
    return float(values[0]) if len(values) == 1 else math.exp(np.log(values).mean())


def _squared_log_deviations(values: Floats) -> float:
    logs = np.log(values)
    return float(((logs - logs.mean()) ** 2).sum())
