"""From a family's account of some rows to the columns of their forecasts, which no correction makes impossible."""

from typing import Any

import numpy as np

from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.family import Constants, column
from perfscope.models.runtime.family_model import Account, Described
from perfscope.models.runtime.host import with_host

NUMBER_COLUMNS = (
    *("time_s", "time_low_s", "time_high_s", "device_time_s"),
    *("least_s", "compute_s", "memory_s", "waves", "sustained_clock_hz"),
)
REASON_COLUMNS = ("bound", "extrapolation")
_BOUNDS = np.array(["compute", "memory", "launch", "link"], object)
_L2_PORT_BYTES = 64
"""The most that an SM can take from L2 in one cycle."""


def forecast_columns(account: Account, constants: Constants, host_half_width: float) -> dict[str, Any]:
    """See `forecast_times`. A column that means nothing for the family is left out."""
    rows, doubt = account.rows, account.doubt
    physics, (queued, timed_alone) = rows.physics, rows.timing
    compute_s = column(rows.ops, "flops") / rows.cards.peak_flops_per_s
    memory_s = column(rows.ops, "dram_bytes") / rows.cards.dram_bytes_per_s
    least_s = _least_s(rows, compute_s, memory_s)

    def time_s(device_factor: Floats | float, launch_factor: float) -> Floats:
        """``launch_factor`` is on the interval between queued launches, whose doubt is the host's own."""
        device_s = np.maximum(account.device_s * device_factor, least_s)
        host_factor = account.host_factor * np.where(queued, launch_factor, device_factor)
        return with_host(device_s, queued, timed_alone, constants, host_factor)

    launch_s = np.where(queued, constants["launch_interval_s"], physics.launch_s)
    limits_s = [compute_s, memory_s, launch_s]
    if physics.link_s is not None:
        limits_s.append(np.nan_to_num(physics.link_s))
    columns = {
        "time_s": time_s(1, 1),
        "time_low_s": time_s(np.exp(np.minimum(doubt.lean - doubt.half_width, 0)), np.exp(-host_half_width)),
        "time_high_s": time_s(np.exp(doubt.lean + doubt.half_width), np.exp(host_half_width)),
        "device_time_s": np.maximum(account.device_s, least_s),
        "least_s": least_s,
        "compute_s": compute_s,
        "memory_s": memory_s,
        "waves": physics.waves,
        "sustained_clock_hz": physics.sustained_clock_hz,
        "bound": _BOUNDS[np.argmax(limits_s, axis=0)],
        "extrapolation": doubt.reasons,
    }
    return {name: values for name, values in columns.items() if values is not None}


def _least_s(rows: Described, compute_s: Floats, memory_s: Floats) -> Floats:
    """The time that nothing can beat. Data that is already in L2 can beat the memory, but not the way from L2."""
    cards, physics = rows.cards, rows.physics
    from_l2_s = column(rows.ops, "dram_bytes") / (cards.sm_count * cards.clock_hz * _L2_PORT_BYTES)
    # A method that saves arithmetic, such as Winograd's, may beat the card's peak.
    least_s: Floats = np.maximum(compute_s / physics.most_of_peak, np.minimum(from_l2_s, memory_s))
    return least_s if physics.least_s is None else np.fmax(least_s, physics.least_s)
