"""Matrix products, batched or not."""

from dataclasses import replace

import numpy as np
import pandas as pd

from perfscope.core.ops import Matmul
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families import gemm
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column
from perfscope.models.runtime.host import timing_masks

_SERVING_LIBRARIES = ("vllm", "sglang", "trtllm")
"""Their linear layers cycle through several weights, as a model does, and quantise their 16-bit input on each call."""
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
        product = gemm.Product(
            m=m,
            n=n,
            k=k,
            batch=batch,
            # Products of narrower types are written in 16 bits.
            dram_bytes=column(ops, "dram_bytes") + batch * m * n * np.maximum(2 - width, 0),
            l2_bytes=cards.l2_bytes * np.where(serving, constants["serving_l2_share"], constants["l2_share"]),
            row_elements=np.minimum(gemm.alignment(n), gemm.alignment(k)),
            timed_alone=timing_masks(ops)[1],
        )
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
            return physics.features() | fills | aligned | sizes | {"vector": (np.minimum(m, n) == 1).astype(float)}

        return replace(
            physics,
            time_s=physics.time_s + launch_s + quantised * quantise_s,
            launch_s=physics.launch_s + launch_s,
            features=features,
        )
