"""Matrix products, batched or not."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from perfscope.core.ops import Matmul
from perfscope.core.ops.matrix import Layout
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families import gemm
from perfscope.models.runtime.families.throttle import switching_of
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column
from perfscope.models.runtime.host import timing_masks

_SERVING_LIBRARIES = ("vllm", "sglang", "trtllm")
"""Their linear layers cycle through several weights, as a model does, and quantise their 16-bit input on each call."""
_RETILING_LIBRARIES = ("sglang", "trtllm")
"""They compile a block-scaled kernel for each shape, where others have one for all."""
_COMMON_TILES = ((128, 128), (256, 128), (128, 64))
_PRIORS = gemm.PRIORS | {
    "l2_share": Prior(0.5, 0.2),
    "serving_l2_share": Prior(0.2, 0.4),
    "quantise_s": Prior(3e-6, 0.3),
    "quantise_passes": Prior(1.5, 0.4),
}


class MatmulFamily:
    name = "matmul"
    kinds = (Matmul,)
    sizes = ("m", "n", "k", "batch")
    unmeasured_range = (0.65, 1.6)
    priors = _PRIORS

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return (measurements.variant != "fp8_block").to_numpy()

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        m, n, k, batch = (column(ops, name) for name in self.sizes)
        serving, width = ops.library.isin(_SERVING_LIBRARIES).to_numpy(), cards.element_bytes
        product = _product(ops, cards, serving, constants)
        physics = gemm.product_physics(product, cards, constants)
        quantised = serving & (width < 2) & np.asarray(ops.get("variant") != "scaled_mm")
        quantise_s = constants["quantise_passes"] * batch * m * k * (2 + width) / cards.dram_bytes_per_s
        launch_s = quantised * constants["quantise_s"]

        def features() -> dict[str, Floats]:
            fills = {
                f"{name}_fill_{tile}": gemm.fill(size, tile)
                for name, size in (("m", m), ("n", n))
                for tile in (32, 128)
            }
            aligned = {
                f"{name}_aligned": np.minimum(np.log2(gemm.alignment(size)), 3)
                for name, size in (("m", m), ("n", n), ("k", k))
            }
            sizes = {"m": np.log(m), "n": np.log(n), "batch": np.log(batch), "batched": (batch > 1).astype(float)}
            tiles = (np.ceil(m / rows) * np.ceil(n / columns) * batch for rows, columns in _COMMON_TILES)
            fills |= {f"wave_fill_{number}": gemm.fill(count, cards.sm_count) for number, count in enumerate(tiles)}
            sorts = {"vector": (np.minimum(m, n) == 1).astype(float), "block_scaled": column(ops, "block_scaled")}
            return physics.features() | fills | aligned | sizes | sorts

        return replace(
            physics,
            time_s=physics.time_s + launch_s + quantised * quantise_s,
            launch_s=physics.launch_s + launch_s,
            features=features,
        )


def _product(ops: pd.DataFrame, cards: Cards, serving: Mask, constants: Constants) -> gemm.Product:
    m, n, k, batch = (column(ops, name) for name in MatmulFamily.sizes)
    width, is_single = cards.element_bytes, batch == 1
    layout = pd.Index(get_args(Layout), dtype=object).get_indexer(pd.Index(ops.layout, dtype=object))
    left_transposed = layout >= 2
    right_transposed = np.where(layout < 0, is_single, layout % 2 == 1)
    row_lengths = (np.where(left_transposed, m, k), np.where(right_transposed, k, n), n)
    stated = column(ops, "alignment")
    row_elements = np.minimum.reduce([*map(gemm.alignment, row_lengths), np.where(stated > 0, stated, np.inf)])

    # Products of narrower types are written in 16 bits.
    dram_bytes = column(ops, "dram_bytes") + batch * m * n * np.maximum(2 - width, 0)
    # The serving libraries were measured much as a program runs them.
    starts_cold = cards.in_program & ~serving
    # A batch is mostly of fresh activations. One matrix of it counts as cold, so that a batch of two is never quicker.
    weight_bytes = np.minimum(k * n * width, dram_bytes)
    block_scaled = column(ops, "block_scaled") > 0
    if block_scaled.any():
        block_scaled &= (width == 1) & ~ops.library.isin(_RETILING_LIBRARIES).to_numpy()
    return gemm.Product(
        m=m,
        n=n,
        k=k,
        batch=batch,
        dram_bytes=dram_bytes,
        l2_bytes=cards.l2_bytes * np.where(serving, constants["serving_l2_share"], constants["l2_share"]),
        cold_bytes=np.where(starts_cold, weight_bytes, 0.0),
        starts_cold=starts_cold,
        row_elements=row_elements,
        most_splits=np.where(is_single & ~block_scaled, gemm.MOST_SPLITS, 1.0),
        timed_alone=timing_masks(ops)[1],
        switching=switching_of(ops),
        is_linear=right_transposed & ~left_transposed,
        block_scaled=block_scaled,
    )
