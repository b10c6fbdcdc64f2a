"""The experts of a mixture-of-experts layer: two grouped matrix products, and the shuffling around them."""

import numpy as np
import pandas as pd

from perfscope.core.ops import Moe
from perfscope.models.runtime.cards import Cards
from perfscope.models.runtime.families.streaming import STREAMING_PRIORS, cached_share, stream_s
from perfscope.models.runtime.families.throttle import sustained_share
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column, soft_max

_TILE_ROWS, _TILE_COLUMNS = 128, 64


class MoeFamily:
    name = "moe"
    kinds = (Moe,)
    sizes = ("tokens", "hidden", "intermediate", "experts")
    unmeasured_range = (0.55, 2.2)
    priors = STREAMING_PRIORS | {
        "launch_s": Prior(15e-6),
        "peak_share": Prior(0.7, 0.3),
        "narrow_gain": Prior(0.7, 0.3),
        "demand": Prior(2.0),
        "padding_rows": Prior(32),
        "ramp_depth": Prior(128),
        "shuffle_passes": Prior(3),
        "rereads": Prior(0.2, 0.8),
        "walk_cycles": Prior(5, 0.8),
        "overlap": Prior(1.0),
    }

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        """Routing that is even or nearly so, and FP8 scaled by blocks, as published checkpoints are."""
        variant = measurements.variant.astype(str)
        scaled_whole = (measurements.dtype == "fp8") & variant.isin(("balanced", "power_law_1.01"))
        return ~(scaled_whole | variant.str.endswith("power_law_1.2")).to_numpy(dtype=bool)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        tokens, hidden, inner, experts, top_k = (column(ops, name) for name in (*self.sizes, "top_k"))
        routed, touched = tokens * top_k, experts * (1 - (1 - top_k / experts) ** tokens)
        # Each expert's rows are padded to whole tiles, and each tile pays to fill and drain its pipeline.
        padded = routed + touched * constants["padding_rows"]
        flops = 2 * padded * (3 * hidden * inner + (2 * inner + hidden) * constants["ramp_depth"])
        gain = np.maximum(cards.peak_flops_per_s / cards.tensor_flops_per_s, 1)
        share = sustained_share(cards, constants["demand"], 0.6)
        rate = cards.peak_flops_per_s * gain ** (constants["narrow_gain"] - 1) * constants["peak_share"] * share
        weight_bytes = 3 * touched * hidden * inner * cards.element_bytes
        weights_s = stream_s(weight_bytes, cached_share(weight_bytes, cards, constants), cards, constants)
        blocks = (touched + routed / _TILE_ROWS) * np.ceil(2 * inner / _TILE_COLUMNS)
        pull = np.minimum(blocks, cards.sm_count) * cards.clock_hz * constants["sm_bytes_per_cycle"]
        memory_s = soft_max(weights_s, weight_bytes / pull, 3)
        # An expert too large for L2 is read again for later tiles of its rows.
        evicted = 1 - cached_share(weight_bytes / touched, cards, constants, 2)
        compute_s = flops / rate + constants["rereads"] * evicted * weights_s * routed / touched / _TILE_ROWS
        walk_s = (hidden + inner) * constants["walk_cycles"] / cards.clock_hz
        routed_bytes = routed * (hidden + 2 * inner) * np.maximum(cards.element_bytes, 2)
        shuffle_s = constants["shuffle_passes"] * stream_s(
            routed_bytes, cached_share(routed_bytes, cards, constants, 2), cards, constants
        )
        launch_s = np.full(len(ops), constants["launch_s"])
        time_s = launch_s + shuffle_s + soft_max(soft_max(compute_s, memory_s, 1 + constants["overlap"]), walk_s, 2)
        ratios = {
            "tokens": tokens,
            "hidden": hidden,
            "intermediate": inner,
            "experts": experts,
            "top_k": top_k,
            "rows_per_expert": routed / touched,
            "waves": blocks / cards.sm_count,
            "balance": compute_s / memory_s,
            "shuffle": shuffle_s / time_s,
            "expert_l2_fill": weight_bytes / touched / cards.l2_bytes,
            "aligned": np.gcd(inner.astype(np.int64), 256),
            "l2_fill": weight_bytes / cards.l2_bytes,
        }
        return Physics(
            time_s=time_s,
            launch_s=launch_s,
            features=lambda: {name: np.log(values) for name, values in ratios.items()},
            waves=blocks / cards.sm_count,
            sustained_clock_hz=share * cards.clock_hz,
        )
