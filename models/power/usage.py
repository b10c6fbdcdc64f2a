"""How much of a card each op uses, before any constant of the power model comes in."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.core.architectures import architecture_of
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import rows_of_kinds
from perfscope.models.runtime.cards import Floats, Mask, cards_of

TENSOR_WIDTH_BYTES, PLAIN_WIDTH_BYTES = 4096, 512
"""An SM's FLOPs a cycle times the bytes of an element, for the pipes that the constants are stated for."""
_PLAIN_LANE_BYTES = 4
"""Outside tensor cores, narrow types are computed in FP32."""
_BANDWIDTH_SHARE = 0.75
"""What a memory-bound op reaches of the data sheet's bandwidth."""
_RAMP_S = 2e-6
"""Work much shorter than this wakes only a few SMs."""
_AWAKE_ON_LINK = 0.1
"""The share of the SMs that a transfer keeps awake."""
_REFERENCE_NM = 7.5
_OLDEST_FITTED_NM = 11


@dataclass(frozen=True)
class Usage:
    """The arrays have one entry for each op."""

    gpu: Gpu
    boost_hz: float
    sm_cycles_per_s: float
    """Of all the SMs together, at the boost clock."""
    hbm: bool
    process: float
    """The chip's feature size, relative to that which the constants are stated for."""
    unfamiliar: bool
    """Whether the card is of a kind that the constants were not fitted to, or some of its figures are guesses."""

    time_s: Floats
    device_s: Floats
    """The GPU's busy part of ``time_s``."""
    compute_s: Floats
    """The arithmetic at the data sheet's peak."""
    memory_s: Floats
    """The time on the memory, which the SMs' clock does not change."""
    sustained_hz: Floats
    """The clock that ``time_s`` allows for, or else the boost clock."""
    awake_sms: Floats
    pipe_width: Floats
    """Relative to `TENSOR_WIDTH_BYTES` or `PLAIN_WIDTH_BYTES`."""
    chip_bytes: Floats
    dram_bytes: Floats
    on_link: Mask
    on_tensor_cores: Mask
    fused: Mask
    eager: Mask

    @staticmethod
    def of(ops: pd.DataFrame, times: pd.DataFrame, gpu: Gpu) -> "Usage":
        """``ops`` must have a row. ``times`` is their table from `forecast_times`."""
        cards, architecture = cards_of(ops, [gpu]), architecture_of(gpu)
        time_s, device_s, compute_s, memory_s = (
            times[name].to_numpy(float) for name in ("time_s", "device_time_s", "compute_s", "memory_s")
        )
        compute_s = np.minimum(np.nan_to_num(compute_s), device_s)
        ideal_s = np.maximum(compute_s, memory_s)
        on_link = times["bound"].isin(["link"]).to_numpy()
        awake_share = np.where(on_link, _AWAKE_ON_LINK, ideal_s / (ideal_s + _RAMP_S))

        sm_cycles_per_s = float(cards.sm_count[0] * cards.clock_hz[0])
        on_tensor_cores = cards.on_tensor_cores > 0
        width_per_flop = np.where(
            on_tensor_cores,
            cards.element_bytes / TENSOR_WIDTH_BYTES,
            np.maximum(cards.element_bytes, _PLAIN_LANE_BYTES) / PLAIN_WIDTH_BYTES,
        )
        moved_bytes = ops["dram_bytes"].to_numpy(float)
        return Usage(
            gpu=gpu,
            boost_hz=float(cards.clock_hz[0]),
            sm_cycles_per_s=sm_cycles_per_s,
            hbm=bool(cards.hbm[0]),
            process=(architecture.leaky_process_nm or architecture.process_nm) / _REFERENCE_NM,
            unfamiliar=bool(cards.amd[0] or cards.guessed[0] or cards.process_nm[0] > _OLDEST_FITTED_NM),
            time_s=np.maximum(time_s, device_s),
            device_s=device_s,
            compute_s=compute_s,
            memory_s=memory_s / _BANDWIDTH_SHARE,
            sustained_hz=np.fmin(np.asarray(times.get("sustained_clock_hz", np.nan)), cards.clock_hz),
            awake_sms=cards.sm_count * awake_share,
            pipe_width=cards.peak_flops_per_s / sm_cycles_per_s * width_per_flop,
            chip_bytes=moved_bytes,
            # What goes faster than the memory can comes from the cache.
            dram_bytes=np.minimum(moved_bytes, device_s * cards.dram_bytes_per_s),
            on_link=on_link,
            on_tensor_cores=on_tensor_cores,
            fused=rows_of_kinds(ops, lambda kind: kind.fused),
            eager=ops["timing"].isin(["eager"]).to_numpy(),
        )


def position(gpu: Gpu) -> list[float]:
    """Coordinates for telling how far a card is from the measured ones. NaN for what it does not state."""
    figures = (gpu.peak("fp32"), gpu.peak("fp16_tc"), gpu.dram_bytes_per_s, gpu.power_limit_w)
    return [round(float(np.log(figure or np.nan)), 3) for figure in figures]
