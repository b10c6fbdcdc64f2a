"""Convolutions: an implicit matrix product, Winograd's method or a plain loop, whichever is quickest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from perfscope.core.ops import Conv2d
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families import gemm
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column, soft_max
from perfscope.models.runtime.host import timing_masks

# The measured convolutions are all of one sort. They must not bend the constants that every other sort relies on.
_PRIORS = {name: Prior(value, spread / 5) for name, (value, spread) in gemm.PRIORS.items()} | {
    "l2_share": Prior(0.5, 0.05),
    "single_call_s": Prior(50e-6, 0.05),
    "setup_s": Prior(3e-6, 0.1),
    "indexing_cost": Prior(1.3, 0.03),
    "tensor_indexing_cost": Prior(1.2, 0.15),
    "layout_passes": Prior(0.7, 0.5),
    "transform_exponent": Prior(0.3, 0.3),
    "winograd_cost": Prior(1.5, 0.3),
    "winograd_channels": Prior(30, 0.7),
    "winograd_tiles": Prior(100, 0.7),
    "winograd_filter_passes": Prior(9, 0.5),
    "winograd_image_passes": Prior(3, 0.5),
    "winograd_setup_s": Prior(15e-6, 0.15),
    "direct_share": Prior(0.12, 0.3),
    "direct_bandwidth_share": Prior(0.6, 0.2),
}
_MOST_GAIN = 4
"""Winograd's usual 4 x 4 tile takes 36 multiplications for 144."""
_TRANSFORM_CHANNELS = 32
"""With fewer inputs than about this, an FFT's transforms cost more than they save."""


class ConvFamily:
    name = "conv2d"
    kinds = (Conv2d,)
    sizes = ("batch", "in_channels", "out_channels", "size_h", "size_w")
    unmeasured_range = (0.65, 1.9)
    priors = _PRIORS

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        """Of the public sources, the one sort that they cover well. Of users' own measurements, all."""
        public = measurements.source.isin(("kernelbench", "neusight")).to_numpy()
        return ~public | (_fits_winograd(measurements) & (measurements.dtype == "fp32").to_numpy())

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        implicit = _implicit(ops, cards, constants)
        winograd = _fits_winograd(ops) & (cards.on_tensor_cores == 0) & (cards.element_bytes <= 4)
        implicit_s = implicit.time_s + constants["setup_s"]
        winograd_s = np.where(winograd, implicit.launch_s + _winograd_s(ops, cards, constants), np.inf)
        direct_s = np.where(column(ops, "groups") > 1, implicit.launch_s + _direct_s(ops, cards, constants), np.inf)
        time_s = np.minimum(np.minimum(implicit_s, winograd_s), direct_s)

        def features() -> dict[str, Floats]:
            height, width, outputs = _output_side(ops, "h"), _output_side(ops, "w"), column(ops, "out_channels")
            sizes = {name: column(ops, name) for name in ("batch", "in_channels", "out_channels")}
            sizes |= {"image": height * width, "saving": time_s / implicit_s}
            fills = {f"outputs_fill_{tile}": gemm.fill(outputs, tile) for tile in (32, 128)}
            fills |= {f"image_fill_{tile}": gemm.fill(height, tile) * gemm.fill(width, tile) for tile in (4, 8, 16)}
            return implicit.features() | fills | {name: np.log(values) for name, values in sizes.items()}

        return replace(
            implicit,
            time_s=time_s,
            features=features,
            waves=np.where(time_s == implicit_s, np.asarray(implicit.waves), np.nan),
            most_of_peak=implicit.most_of_peak * np.where(_transformable(ops, cards), _MOST_GAIN, 1),
            unmeasured=(~winograd, "only plain 3 x 3 convolutions without tensor cores have measurements"),
        )


def _implicit(ops: pd.DataFrame, cards: Cards, c: Constants) -> Physics:
    """Output pixels by output channels, contracted over input channels and taps."""
    tensor, groups, taps = cards.on_tensor_cores > 0, column(ops, "groups"), _area(ops, "kernel")
    inputs = column(ops, "in_channels") / groups
    gain = np.where(_transformable(ops, cards), np.minimum((taps / 9) ** c["transform_exponent"], _MOST_GAIN), 1)
    # Tensor cores take channels 16 bytes at a time, and want them last in memory.
    vector = np.minimum(16 / cards.element_bytes, 8)
    padded = np.ceil(inputs / vector) * vector * c["tensor_indexing_cost"]
    plain = np.minimum(inputs, inputs / gain + _TRANSFORM_CHANNELS) * c["indexing_cost"]
    product = gemm.Product(
        m=column(ops, "batch") * _output_side(ops, "h") * _output_side(ops, "w"),
        n=column(ops, "out_channels") / groups,
        k=np.where(tensor, padded, plain) * taps,
        batch=groups,
        dram_bytes=column(ops, "dram_bytes") * (1 + tensor * c["layout_passes"]),
        l2_bytes=cards.l2_bytes * c["l2_share"],
        row_elements=np.full(len(ops), 64.0),
        timed_alone=timing_masks(ops)[1],
    )
    return gemm.product_physics(product, cards, c)


def _winograd_s(ops: pd.DataFrame, cards: Cards, c: Constants) -> Floats:
    """36 products over the 4 x 4 tiles of the output, between transforms of the filters and of the images."""
    inputs, outputs = column(ops, "in_channels"), column(ops, "out_channels")
    tiles = column(ops, "batch") * np.ceil(_output_side(ops, "h") / 4) * np.ceil(_output_side(ops, "w") / 4)
    padded = (tiles + c["winograd_tiles"]) * (inputs + c["winograd_channels"]) * (outputs + c["winograd_channels"])
    compute_s = 2 * 36 * padded * c["winograd_cost"] / gemm.sustained_flops_per_s(cards, c)
    moved = (
        9 * inputs * outputs * c["winograd_filter_passes"]
        + 16 * tiles * (inputs + outputs) * c["winograd_image_passes"]
    )
    return compute_s + moved * cards.element_bytes / cards.dram_bytes_per_s + c["winograd_setup_s"]


def _direct_s(ops: pd.DataFrame, cards: Cards, c: Constants) -> Floats:
    """A loop over the taps, for groups with few channels, as in a depthwise convolution."""
    compute_s = column(ops, "flops") / (c["direct_share"] * np.minimum(cards.fp32_flops_per_s, cards.peak_flops_per_s))
    return soft_max(compute_s, column(ops, "dram_bytes") / (c["direct_bandwidth_share"] * cards.dram_bytes_per_s), 2)


def _dense(ops: pd.DataFrame) -> Mask:
    return _area(ops, "stride") * _area(ops, "dilation") * column(ops, "groups") <= 1


def _fits_winograd(ops: pd.DataFrame) -> Mask:
    return _dense(ops) & ((ops.kernel_h == 3) & (ops.kernel_w == 3)).to_numpy(bool)


def _transformable(ops: pd.DataFrame, cards: Cards) -> Mask:
    """Where a library may do fewer multiplications than the op counts."""
    return _dense(ops) & (_area(ops, "kernel") >= 9) & (cards.on_tensor_cores < 1)


def _area(ops: pd.DataFrame, name: str) -> Floats:
    return column(ops, f"{name}_h") * column(ops, f"{name}_w")


def _output_side(ops: pd.DataFrame, axis: str) -> Floats:
    size, padding, taps, stride, gap = (
        column(ops, f"{name}_{axis}") for name in ("size", "padding", "kernel", "stride", "dilation")
    )
    return (size + 2 * padding - gap * (taps - 1) - 1) // stride + 1
