"""Softmax, the norms and reductions: which kernel runs each, and how long it takes."""

import re
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.ops import BatchNorm, GroupNorm, LayerNorm, Reduction, RmsNorm, Softmax
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families import row_kernels as kernels
from perfscope.models.runtime.families.row_kernels import KERNEL_PRIORS, Matrices, Plan, RowKernel
from perfscope.models.runtime.families.streaming import is_well_timed
from perfscope.models.runtime.families.threads import (
    THREAD_PRIORS,
    limits_of,
    moving_s,
    resident_blocks,
    running_clock_hz,
    shortest_kernel_s,
    traffic_s,
)
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column

_FUSED_LIBRARIES = ("liger", "triton", "vllm", "sglang", "trtllm")
_WARP_COLUMNS, _LATER_WARP_COLUMNS = 1024, 2048
"""The longest row that PyTorch's softmax keeps in one warp's registers. Later releases doubled it, forward only."""
_WIDE_BLOCKS_SINCE, _LATER_WARP_COLUMNS_SINCE = (2, 4), (2, 7)
_MEASURED_KERNELS = (kernels.warp_softmax, kernels.early_block_softmax, kernels.layer_norm, kernels.fused)
_MEASURED_COLUMNS = 512
"""The shortest rows among the measurements."""
_DRAM_PRIORS = {"hbm_share": Prior(0.88, 0.01), "gddr_share": Prior(0.91, 0.01), "ecc_share": Prior(0.84, 0.01)}
"""Held near what elementwise kernels reach, so that a fit does not blame the memory for a slow kernel."""


class RowFamily:
    name = "rows"
    kinds = (Softmax, LayerNorm, RmsNorm, GroupNorm, BatchNorm, Reduction)
    sizes = ("rows", "cols")
    unmeasured_range = (0.65, 1.7)
    priors = THREAD_PRIORS | _DRAM_PRIORS | KERNEL_PRIORS | {"rereading_cache_share": Prior(0.5, 0.3)}

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return is_well_timed(measurements)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        rows, cols, moved = (column(ops, name) for name in ("rows", "cols", "dram_bytes"))
        backward = column(ops, "backward_pass") > 0
        work_s, memory_s, launches, missed = (np.empty(len(ops)) for _ in range(4))
        unlearned = backward | (cols < _MEASURED_COLUMNS)
        for kernel, chosen in _by_kernel(ops):
            matrices = Matrices(rows[chosen], cols[chosen], backward[chosen], cards.take(chosen))
            plan = kernel(matrices, constants)
            missed[chosen] = _missed_share(plan, matrices, constants)
            work_s[chosen], memory_s[chosen] = _work_s(plan, matrices, moved[chosen], missed[chosen], constants)
            launches[chosen] = plan.launches
            unlearned[chosen] |= ~_is_measured(kernel, matrices.cards)
        launch_s = launches * shortest_kernel_s(cards, constants)
        time_s = launch_s + work_s
        return Physics(
            time_s=time_s,
            launch_s=launch_s,
            features=lambda: {
                "softmax": (ops.op.to_numpy() == "softmax") * 1.0,
                "cols": np.log(cols),
                "aligned": np.log2(np.gcd(cols.astype(np.int64), 8)),
                "missed": missed,
                "memory": memory_s / time_s,
                "l2_fill": np.tanh(np.log(moved / cards.l2_bytes)),
            },
            sustained_clock_hz=running_clock_hz(cards),
            unlearned=unlearned,
        )


def _by_kernel(ops: pd.DataFrame) -> Iterator[tuple[RowKernel, npt.NDArray[np.intp]]]:
    """Each kernel that runs some of the ops, with their positions. The first that suits an op takes it."""
    kind = ops.op.to_numpy()
    softmax, reduction, batch_norm = kind == "softmax", kind == "reduction", kind == "batchnorm"
    strided, early = ops.access.to_numpy() == "strided", _released_before(ops, _WIDE_BLOCKS_SINCE)
    has_short_warps = _released_before(ops, _LATER_WARP_COLUMNS_SINCE) | (column(ops, "backward_pass") > 0)
    in_one_warp = column(ops, "cols") <= np.where(has_short_warps, _WARP_COLUMNS, _LATER_WARP_COLUMNS)
    # The typical RMS norm is a serving engine's or Triton's, since PyTorch long had no kernel for it.
    rms_norm = kind == "rmsnorm"
    fused = ops.library.isin(_FUSED_LIBRARIES).to_numpy() | (rms_norm & ops.library.isna().to_numpy())
    suits: dict[RowKernel, Mask] = {
        kernels.strided_reduction: reduction & strided,
        kernels.reduction: reduction,
        kernels.strided_softmax: softmax & strided,
        kernels.strided_norm: strided,
        kernels.native_batch_norm: batch_norm & (column(ops, "native") > 0),
        kernels.vendor_batch_norm: batch_norm,
        kernels.group_norm: kind == "groupnorm",
        kernels.fused: fused,
        kernels.warp_softmax: softmax & in_one_warp,
        kernels.early_block_softmax: softmax & early,
        kernels.block_softmax: softmax,
        kernels.rms_norm: rms_norm,
        kernels.layer_norm: kind == "layernorm",
    }
    waiting = np.ones(len(ops), bool)
    for kernel, suited in suits.items():
        if (chosen := np.flatnonzero(suited & waiting)).size:
            waiting[chosen] = False
            yield kernel, chosen


def _is_measured(kernel: RowKernel, cards: Cards) -> Mask:
    """Only AMD's cards were measured with a PyTorch that has the wide softmax."""
    return np.asarray((kernel in _MEASURED_KERNELS) | ((kernel is kernels.block_softmax) & (cards.amd > 0)))


def _released_before(ops: pd.DataFrame, release: tuple[int, int]) -> Mask:
    """Which rows were measured with an earlier PyTorch. A forecast names no release, and is for a current one."""
    if "library_version" not in ops:
        return np.zeros(len(ops), bool)
    codes, versions = pd.factorize(ops.library_version)
    is_earlier = [tuple(map(int, re.findall(r"\d+", str(version)))) < release for version in versions]
    return np.array([*is_earlier, False])[codes]


def _missed_share(plan: Plan, matrices: Matrices, constants: Constants) -> Floats:
    """The share of a later reading that goes to DRAM. It is free while all the rows being worked on stay cached."""
    cards, grid = matrices.cards, plan.grid
    running = np.minimum(cards.sm_count * resident_blocks(grid.threads, cards) / grid.blocks, 1)
    open_share = np.where(np.asarray(plan.launches) > 1, 1, running)
    open_bytes = open_share * matrices.rows * matrices.cols * cards.element_bytes * (1 + matrices.backward)
    cache_bytes = constants["rereading_cache_share"] * (cards.l2_bytes + cards.sm_count * cards.shared_bytes_per_sm)
    missed: Floats = 1 / (1 + (cache_bytes / open_bytes) ** 3)
    return missed


def _work_s(
    plan: Plan, matrices: Matrices, moved: Floats, missed: Floats, constants: Constants
) -> tuple[Floats, Floats]:
    """The time without the launches, and what the bytes alone would take."""
    cards = matrices.cards
    input_share = np.where(matrices.backward, 2 / 3, 1 / 2)
    once_s = moving_s(moved, cards, constants)
    memory_s = once_s + traffic_s(moved * input_share * plan.rereads * missed, 0.0, cards, constants)
    if plan.second_grid is None:
        # One SM can pull only so much, even from L2.
        busy_sms = np.clip(plan.grid.blocks, 1, cards.sm_count)
        outgrows_l1 = moved / matrices.rows > cards.shared_bytes_per_sm
        pulled = moved * (1 + input_share * plan.rereads * outgrows_l1)
        memory_s = np.maximum(memory_s, pulled / (busy_sms * cards.clock_hz * constants["sm_bytes_per_cycle"]))
        return limits_of(plan.grid, memory_s, cards, constants).time_s, memory_s
    first = limits_of(plan.grid, once_s * input_share, cards, constants)
    second = limits_of(plan.second_grid, memory_s - first.memory_s, cards, constants)
    return first.time_s + second.time_s, memory_s
