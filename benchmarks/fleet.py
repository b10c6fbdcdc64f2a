"""How much sooner eight Dask workers finish a search than one. The target is 5 times.

    python benchmarks/fleet.py TABLE [PACE]

The workers replay a table that records how long each measurement took, such as a Kernel Tuner cache, and wait for PACE
times as long. Searches are timed to a fixed budget, and to where they stop by themselves.
"""

import logging
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from distributed import LocalCluster

from perfscope.workflows.searching.benches import replay_bench
from perfscope.workflows.searching.tune import TuningPlan, tune

BUDGET, SEEDS = 96, 3
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


def searches(table: Path, address: str, pace: float, budget: int | None) -> tuple[float, float, float]:
    """The mean seconds, measurements, and share above the table's best."""
    rows = []
    with tempfile.TemporaryDirectory() as folder, replay_bench(table, cluster=address, pace=pace) as bench:
        os.environ["PERFSCOPE_HOME"] = folder
        for seed in range(SEEDS):
            start = time.perf_counter()
            result = tune(bench, TuningPlan(seed=seed, budget=budget, stop=budget is None)).summary
            rows.append((time.perf_counter() - start, result["measurements"], result["replay"]["above_optimum"]))
    seconds, counts, gaps = map(mean, zip(*rows, strict=True))
    return seconds, counts, gaps


def main(table: Path, pace: float) -> None:
    alone: dict[int | None, float] = {}
    for workers in (1, 8):
        with LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=logging.ERROR, **LOOPBACK) as cluster:
            for budget in (BUDGET, None):
                seconds, count, gap = searches(table, cluster.scheduler_address, pace, budget)
                sooner = alone.setdefault(budget, seconds) / seconds
                print(
                    f"{workers} x, {'to the budget' if budget else 'until it stops':15}{seconds:6.1f} s, {count:3.0f} "
                    f"measured, {gap:5.1%} above the best, {sooner:.1f} times sooner",
                    flush=True,
                )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) == 3 else 0.5)
