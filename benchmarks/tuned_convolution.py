"""Forecasts from source against a tuner's measurements, which neither shaped the model nor were fitted.

python benchmarks/tuned_convolution.py TABLE GPU

TABLE is one of the convolution_milo files in AutoTuningAssociation/benchmark_hub. It takes a random sample of the
configurations that use shared memory, since the published kernel has no other form.
"""

import random
import sys
from pathlib import Path

import numpy as np

from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import AnalysisFailure, KernelLaunch
from perfscope.core.catalogue import find_gpus
from perfscope.models.kernels.launches import forecast_launches
from perfscope.surrogate.history import read_table

SAMPLE, SIDE, MASK, APART = 40, 4096, 15, 1.3
SOURCE = SourceText(Path(__file__).with_suffix(".cu").read_text())


def launch_of(params: dict) -> KernelLaunch:
    block = tuple(params[f"block_size_{axis}"] for axis in "xy")
    grid = tuple(-(-SIDE // (side * params[f"tile_size_{axis}"])) for side, axis in zip(block, "xy", strict=True))
    return KernelLaunch(source=SOURCE, params=params, grid=grid, block=block, args=("ptr", "ptr"))


def report(name: str, forecast: np.ndarray, measured: np.ndarray) -> None:
    real, expected = (np.subtract.outer(np.log(times), np.log(times)) for times in (measured, forecast))
    right = (1 + np.sign(expected[real >= np.log(APART)])).mean() / 2
    print(f"{name:<10}median error {np.median(abs(forecast / measured - 1)):.1%}, pairs in order {right:.1%}")


if __name__ == "__main__":
    table, (gpu,) = read_table(sys.argv[1]), find_gpus(sys.argv[2])
    timed = [one for one in table.candidates if one.params["use_shmem"] and table.outcomes[one.id].time_s]
    sample = random.Random(0).sample(timed, SAMPLE)
    (forecasts,) = forecast_launches([launch_of(one.params) for one in sample], [gpu])
    if failures := [one for one in forecasts if isinstance(one, AnalysisFailure)]:
        sys.exit(f"{len(failures)} have no forecast. The first: {failures[0].reason}")
    measured = np.array([table.outcomes[one.id].time_s for one in sample])
    value, low, high = np.array([(one.time_s.value, one.time_s.low, one.time_s.high) for one in forecasts]).T
    roofline_s = max(2 * MASK**2 * SIDE**2 / gpu.peak("fp32"), 8 * SIDE**2 / gpu.dram_bytes_per_s)
    report("source", value, measured)
    report("roofline", np.full(SAMPLE, roofline_s), measured)
    print(f"The 90% intervals cover {np.mean((low <= measured) & (measured <= high)):.0%} of {SAMPLE}.")
