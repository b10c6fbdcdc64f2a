"""Fit `SHARED_ERROR` of perfscope/core/sums.py: the least at which the intervals of whole models hold 90% of the time.

    python benchmarks/fit_shared_error.py

It uses NeuSight's models, with each of its training cards in turn unknown to the operator models, so
`perfscope datasets fetch` must have run.
"""

import numpy as np

from perfscope.analysis.launches import error_kinds
from perfscope.core.sums import SHARED_ERROR, sum_estimates
from perfscope.datasets import gpu_of, load_table
from perfscope.models.forecaster import TIME, Forecaster
from perfscope.models.programs import cases
from perfscope.models.programs.fit import EFFORT, ROWS_PER_SETTING, least_that_covers
from perfscope.models.programs.work import RunWork


def trials():
    """For each model and card: the forecasts of its kernels, their kinds, and the measured time of the whole."""
    rows, runs = cases.operator_rows(ROWS_PER_SETTING), cases.virtual_runs()
    measured = load_table("neusight", "models")
    for gpu in cases.TRAINING_GPUS:
        card = Forecaster(gpu_of(gpu), runtime=cases.model_without(rows, [gpu], EFFORT))
        for graph, time_s in measured.loc[measured.gpu == gpu, ["graph", "time_s"]].to_numpy():
            forecasts = RunWork.of(runs[graph]).forecast(card)
            yield [forecasts[column] for column in TIME], error_kinds(runs[graph]), time_s


if __name__ == "__main__":
    listed = list(trials())

    def coverage(shared_error):
        totals = [(sum_estimates(*times, kinds, shared_error), time_s) for times, kinds, time_s in listed]
        return np.mean([total.low <= time_s <= total.high for total, time_s in totals])

    print(f"Fitted on {len(listed)} runs: {least_that_covers(coverage, 0.0, 1.0)}")
    print(f"In use: {SHARED_ERROR}, which covers {coverage(SHARED_ERROR):.0%}")
