"""The host's part in a time, which depends on how the time is taken."""

import numpy as np
import pandas as pd

from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.family import Constants, Mask, Prior, soft_max

EVENT_TIMED_SOURCES = ("neusight", "kernelbench")
"""These time each call alone, between two events, so that the GPU waits for the host before it starts."""
HOST_PRIORS = {
    "single_call_s": Prior(25e-6, 0.3),
    # How often eager PyTorch can launch an operator. No training row bears on it; a calibration can.
    "launch_interval_s": Prior(10e-6, 0.8),
}
HOST_HALF_WIDTH = 0.45
"""Of the log of the launch interval, which depends on a CPU that no specification describes."""


def timing_masks(ops: pd.DataFrame) -> tuple[Mask, Mask]:
    """The rows that are launched back to back, and those that are timed one call at a time."""
    eager = ops.timing.isin(["eager"]).to_numpy()
    if "source" not in ops:
        return eager, np.zeros_like(eager)
    timed_alone = eager & ops.source.isin(EVENT_TIMED_SOURCES).to_numpy()
    return eager & ~timed_alone, timed_alone


def with_host(
    device_s: Floats, queued: Mask, timed_alone: Mask, constants: Constants, host_factor: Floats | float = 1.0
) -> Floats:
    """Queued launches overlap the GPU's work, so the slower side sets the pace. A single call pays for both."""
    time_s = device_s + timed_alone * constants["single_call_s"] * host_factor
    if not queued.any():
        return time_s
    interval_s = np.full_like(device_s, constants["launch_interval_s"]) * host_factor
    return np.where(queued, soft_max(device_s, interval_s, 4), time_s)
