"""Fit `SHARED_ERROR` of perfscope/core/sums.py: the least at which whole programs are inside their 90% intervals.

    python benchmarks/fit_shared_error.py

It uses the development traces and timm's development networks, so it needs the data sets `tracelens` and `timm`, and
the package timm. The operator models were designed with those programs in view, and a new one will be further off, so
each error counts `NEW_PROGRAM_FACTOR` times over. The traces, the eager networks and the compiled ones weigh the same.
If that coverage would need intervals wider than `MOST_WIDTH`, the fit stops at that width.
"""

import numpy as np
import pandas as pd

from perfscope.core.sums import SHARED_ERROR, sum_estimates
from perfscope.models.evaluation.real.networks import MODES, forecast_networks
from perfscope.models.evaluation.real.split import NETWORKS, TRACED_PROGRAMS
from perfscope.models.evaluation.real.traces import forecast_trace, read_traces
from perfscope.models.programs.fit import COVERAGE

NEW_PROGRAM_FACTOR = 2.0
"""A judgement."""
MOST_WIDTH = 1.8
"""The median high / low of each group stays under this, for an interval that is wider says little."""
TRIED = np.linspace(0, 1, 21).round(2)


def programs():
    """Each measurement's group, its program's name, the forecasts of its operators, and its time."""
    for trace in read_traces(TRACED_PROGRAMS["development"]):
        result = forecast_trace(trace)
        yield "traces", trace.program, result.known_operators, result.total["measured"]
    for mode in MODES:
        results = forecast_networks(NETWORKS["development"], mode)
        measured_s = results.totals.dropna(subset="forecast").set_index("model").measured
        for name, operators in results.operators.groupby("model"):
            if name in measured_s:
                yield mode, name, operators, measured_s[name]


def trials() -> pd.DataFrame:
    """For each measurement and each value tried: whether its interval holds, as it is and for a new program."""
    rows = []
    for group, program, operators, measured_s in programs():
        kinds = operators.groupby(["ops", "flops", "dram_bytes"], dropna=False, observed=True).ngroup()
        for shared_error in {*TRIED, SHARED_ERROR}:
            total = sum_estimates(operators.forecast, operators.low, operators.high, kinds, shared_error)
            if_new_s = total.value * (measured_s / total.value) ** NEW_PROGRAM_FACTOR
            holds = {
                "holds": total.low <= measured_s <= total.high,
                "holds_if_new": total.low <= if_new_s <= total.high,
            }
            rows.append(
                {"group": group, "program": program, "tried": shared_error, "width": total.high / total.low, **holds}
            )
    return pd.DataFrame(rows)


def fitted(table: pd.DataFrame) -> float:
    coverage = table.groupby(["tried", "group"]).holds_if_new.mean().groupby("tried").mean()
    widest = table.groupby(["tried", "group"]).width.median().groupby("tried").max()
    needed, allowed = coverage.index[coverage >= COVERAGE], widest.index[widest < MOST_WIDTH]
    return float(min(min(needed, default=1.0), max(allowed, default=0.0)))


def summary(table: pd.DataFrame) -> str:
    figures = {"holds": "mean", "holds_if_new": "mean", "width": "median"}
    return table.groupby("group").agg(figures).round(2).to_string()


if __name__ == "__main__":
    table = trials()
    held_out = [own[own.tried == fitted(table[table.program != program])] for program, own in table.groupby("program")]
    print(f"Fitted: {fitted(table)}. With each program held out of the fit in turn:\n{summary(pd.concat(held_out))}")
    print(f"In use: {SHARED_ERROR}\n{summary(table[table.tried == SHARED_ERROR])}")
