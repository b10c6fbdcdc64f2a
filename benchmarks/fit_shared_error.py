"""Fit the two constants of perfscope/core/sums.py, so that new programs are inside their 90% intervals.

    python benchmarks/fit_shared_error.py

How far off a new program is can be seen only once. `first_try_ratios.csv` holds forecast / measured for the once sealed
timm networks, eager and compiled, as they were first scored. Causes that were mended afterwards stay in those ratios,
since other programs will bring causes of their own.

`SHARED_ERROR` is the largest at which the development traces' intervals stay under `MOST_WIDTH`. `CANCELLING_LIMIT` is
then the least at which 90% of the first tries are covered. It needs the data sets `tracelens` and `timm`, and timm.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from perfscope.core.sums import CANCELLING_LIMIT, SHARED_ERROR, sum_estimates
from perfscope.models.evaluation.real.networks import MODES, forecast_networks
from perfscope.models.evaluation.real.split import ONCE_SEALED_NETWORKS, TRACED_PROGRAMS
from perfscope.models.evaluation.real.traces import forecast_trace, read_traces
from perfscope.models.programs.fit import COVERAGE

MOST_WIDTH = 1.8
"""The traces' median high / low stays under this, for an interval that is wider says little."""
SHARED_ERRORS = np.linspace(0, 1, 21).round(2)
CANCELLING_LIMITS = np.linspace(1, 1.34, 18).round(2)
NO_LIMIT = 1.0


def programs():
    """Each measurement's group, the forecasts of its operators, their kinds, and its forecast / measured."""

    def kinds(operators):
        return operators.groupby(["ops", "flops", "dram_bytes"], dropna=False, observed=True).ngroup()

    for trace in read_traces(TRACED_PROGRAMS["development"]):
        result = forecast_trace(trace)
        operators = result.known_operators
        yield "traces", operators, kinds(operators), result.total["forecast"] / result.total["measured"]
    first_tries = pd.read_csv(Path(__file__).with_name("first_try_ratios.csv"), index_col="model")
    for mode in MODES:
        for name, operators in forecast_networks(ONCE_SEALED_NETWORKS, mode).operators.groupby("model"):
            yield mode, operators, kinds(operators), first_tries.loc[name, mode]


def trial(measurements, shared_error: float, cancelling_limit: float) -> pd.DataFrame:
    """For each measurement: whether its interval holds with these constants, and its width."""
    rows = []
    for group, operators, kinds, ratio in measurements:
        total = sum_estimates(operators.forecast, operators.low, operators.high, kinds, shared_error, cancelling_limit)
        holds = total.low <= total.value / ratio <= total.high
        rows.append({"group": group, "holds": holds, "width": total.high / total.low})
    return pd.DataFrame(rows)


def fitted(measurements) -> tuple[float, float]:
    traces = [one for one in measurements if one[0] == "traces"]
    networks = [one for one in measurements if one[0] != "traces"]
    narrow_enough = (tried for tried in SHARED_ERRORS if trial(traces, tried, NO_LIMIT).width.median() < MOST_WIDTH)
    shared_error = max(narrow_enough, default=0.0)
    covering = (tried for tried in CANCELLING_LIMITS if trial(networks, shared_error, tried).holds.mean() >= COVERAGE)
    return float(shared_error), float(next(covering, CANCELLING_LIMITS[-1]))


if __name__ == "__main__":
    measurements = list(programs())
    for title, constants in (("Fitted", fitted(measurements)), ("In use", (SHARED_ERROR, CANCELLING_LIMIT))):
        summary = trial(measurements, *constants).groupby("group").agg({"holds": "mean", "width": "median"})
        print(f"{title}: {constants}\n{summary.round(2).to_string()}")
