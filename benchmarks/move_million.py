"""Time and memory to move a run of a million launches, beside the time to report on it.

python benchmarks/move_million.py
"""

import resource
import time

import numpy as np

from perfscope.analysis.report import Report
from perfscope.core.catalogue import find_gpu
from perfscope.core.run import Device, Run, RunInfo
from perfscope.core.tables import make_table
from perfscope.models.forecaster import Forecaster
from perfscope.workflows.forecasting.move import RunQuestion

LAUNCHES = 1_000_000


def long_run() -> Run:
    """Half of the launches have shapes, and the host waits after every hundred."""
    row = np.arange(LAUNCHES)
    launch_ns, sides = row * 30_000, 64 * (1 + row[::2] % 500)
    products = {side: f'[{{"op": "matmul", "m": {side}, "n": 512, "k": 512, "dtype": "bf16"}}]' for side in set(sides)}
    activities = {
        "name": np.array([f"{kind}_{n}" for n in range(100) for kind in ("gemm", "custom")], object)[row % 200],
        "stream": row % 2,
        "launch_ns": launch_ns,
        "launch_time_s": 4e-6,
        "start_ns": launch_ns + 7000,
        "time_s": np.random.default_rng(0).uniform(5e-6, 2e-5, LAUNCHES),
        "operator": np.where(row % 2, np.nan, row // 2),
    }
    operators = {"ops": [products[side] for side in sides], "flops": sides * 2.0**19, "dram_bytes": sides * 2048.0}
    return Run(
        info=RunInfo(collectors=("kineto",), devices=(Device(id=0, gpu=find_gpu("h100")),)),
        activities=make_table("activities", activities),
        operators=make_table("operators", {"name": "aten::mm", "precision": "bf16_tc", **operators}),
        calls=make_table("calls", {"kind": "sync", "start_ns": launch_ns[::100] + 5000, "time_s": 2.4e-5}),
    )


if __name__ == "__main__":
    run = long_run()
    question = RunQuestion.of(run, "the run")
    steps = {"report": lambda: Report(run).to_json()} | {
        f"move to {name}": lambda name=name: question.on(Forecaster(find_gpu(name))).to_json()
        for name in ("a100", "b200")
    }
    for label, step in steps.items():
        began = time.process_time()
        step()
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{label}: {time.process_time() - began:.1f} s of CPU, {peak_mb:,.0f} MB at the peak so far")
