"""Operators that stream their tensors once: elementwise ones, and those that work row by row."""

import numpy as np
import pandas as pd

from perfscope.core.ops import Elementwise, LayerNorm, Reduction, RmsNorm, Softmax
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.streaming import STREAMING_PRIORS, stream_through_s
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column, soft_max

_ELEMENTS_PER_BLOCK = 512
_FUSED_LIBRARIES = ("liger", "triton", "vllm", "sglang", "trtllm")
_WARP_COLUMNS = 1024
"""The longest row that PyTorch's softmax keeps in one warp's registers."""
_BLOCK_COLUMNS = 32768
"""The longest that a fused kernel keeps in one block's."""
_WARP_ROW_CYCLES = 10.0
_WELL_TIMED_BYTES = 2**25


class ElementwiseFamily:
    name = "elementwise"
    kinds = (Elementwise,)
    sizes = ("elements",)
    unmeasured_range = (0.7, 1.8)
    priors = STREAMING_PRIORS | {"launch_s": Prior(1.8e-6, 0.1)}

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return _well_timed(measurements)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        moved, blocks = column(ops, "dram_bytes"), np.ceil(column(ops, "elements") / _ELEMENTS_PER_BLOCK)
        compute_s = column(ops, "flops") / cards.peak_flops_per_s
        launch_s = np.full(len(ops), constants["launch_s"])
        return Physics(
            time_s=launch_s + soft_max(stream_through_s(moved, blocks, cards, constants), compute_s, 4),
            launch_s=launch_s,
            features=lambda: {"inputs": np.log1p(column(ops, "inputs")), "l2_fill": np.log(moved / cards.l2_bytes)},
        )


class RowFamily:
    """Softmax and the norms give each row to one block, which reads it more than once unless it fits in registers.

    A reduction reads once, and spreads a long row over many blocks.
    """

    name = "rows"
    kinds = (Softmax, LayerNorm, RmsNorm, Reduction)
    sizes = ("rows", "cols")
    unmeasured_range = (0.6, 2.0)
    priors = STREAMING_PRIORS | {
        "launch_s": Prior(2.5e-6, 0.1),
        "softmax_rereads": Prior(2, 0.2),
        "norm_rereads": Prior(1, 0.2),
        "softmax_rows_per_sm": Prior(4),
        "norm_rows_per_sm": Prior(24),
        "softmax_row_cycles": Prior(400),
        "norm_row_cycles": Prior(300),
        "amd_row_cost": Prior(1, 1),
        "softmax_instructions": Prior(30),
        "norm_instructions": Prior(20),
        "softmax_walk_cycles": Prior(0.5),
        "norm_walk_cycles": Prior(3.0),
    }

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return _well_timed(measurements)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        rows, cols, moved = (column(ops, name) for name in ("rows", "cols", "dram_bytes"))
        softmax, reduction = ((ops.op == name).to_numpy() for name in ("softmax", "reduction"))
        fused = ops.library.isin(_FUSED_LIBRARIES).to_numpy()

        def of_op(name: str) -> Floats:
            return np.where(softmax, constants[f"softmax_{name}"], constants[f"norm_{name}"])

        held = reduction | (cols <= np.where(fused, _BLOCK_COLUMNS, softmax * _WARP_COLUMNS))
        # A second read is free while all the rows in flight stay in the caches.
        in_flight = np.minimum(rows, cards.sm_count * of_op("rows_per_sm")) * cols * cards.element_bytes
        missed = 1 / (1 + ((cards.l2_bytes + cards.sm_count * cards.shared_bytes_per_sm) / in_flight) ** 3)
        rereads = np.where(held, 0, of_op("rereads") * missed)
        blocks = np.where(reduction, np.ceil(rows * cols / _ELEMENTS_PER_BLOCK), rows)
        memory_s = stream_through_s(moved, blocks, cards, constants) * (1 + rereads / 2)

        # Lanes are idle in a short row, but a warp's reduction costs far less than a block's.
        row_cycles = np.where(
            held, _WARP_ROW_CYCLES, of_op("row_cycles") * constants["amd_row_cost"] ** (cards.amd * softmax)
        )
        instructions = np.where(reduction, 1, of_op("instructions") * np.where(held, 0.5, 1))
        compute_s = rows * row_cycles / (cards.sm_count * cards.clock_hz)
        compute_s += 2 * rows * cols * instructions / cards.peak_flops_per_s
        walk_cycles = np.where(fused, constants["softmax_walk_cycles"], of_op("walk_cycles"))
        walk_s = np.where(reduction, 0, cols * walk_cycles / cards.clock_hz)
        launch_s = np.full(len(ops), constants["launch_s"])
        time_s = launch_s + soft_max(soft_max(memory_s, compute_s, 4), walk_s, 2)
        return Physics(
            time_s=time_s,
            launch_s=launch_s,
            features=lambda: {
                "softmax": softmax * 1.0,
                "held": held * 1.0,
                "cols": np.log(cols),
                "aligned": np.log2(np.gcd(cols.astype(np.int64), 8)),
                "missed": missed,
                "compute": compute_s / time_s,
                "walk": walk_s / time_s,
                "l2_fill": np.tanh(np.log(moved / cards.l2_bytes)),
            },
            unmeasured=(reduction | (ops.op == "rmsnorm").to_numpy(), "this operator has almost no measurements"),
        )


def _well_timed(measurements: pd.DataFrame) -> Mask:
    """Not the small tensors of two sources, whose times are mostly those of the host and of the timer."""
    small = measurements.source.isin(("kernelbench", "liger")) & (measurements.dram_bytes < _WELL_TIMED_BYTES)
    return ~small.to_numpy(dtype=bool)
