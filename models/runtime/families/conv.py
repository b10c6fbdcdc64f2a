"""Convolutions, by the kernels that PyTorch and cuDNN or MIOpen choose among.

Most run as an implicit matrix product. Tensor cores want the channels last in memory and in whole vectors, so other
tensors are first rewritten by kernels of their own. Where that wastes too much, a plain FP32 kernel is quicker. Without
tensor cores, Winograd's method serves 3 x 3 filters. A depthwise convolution is a loop over the taps.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from perfscope.core.ops import Conv2d
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families import gemm
from perfscope.models.runtime.families.conv_shape import ConvShape
from perfscope.models.runtime.families.gemm import rounded_up
from perfscope.models.runtime.families.throttle import at_top_clock, switching_of
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column, soft_max
from perfscope.models.runtime.host import timing_masks

# The measured convolutions are all of one sort. They must not bend the constants that every other sort relies on.
_PRIORS = {name: Prior(value, spread / 5) for name, (value, spread) in gemm.PRIORS.items()} | {
    # They were also of zeros, which hardly throttle a card. These two are near what matrix products give.
    "throttle_exponent": Prior(1.1, 0.04),
    "demand_per_process": Prior(0.5, 0.06),
    "l2_share": Prior(0.5, 0.05),
    "single_call_s": Prior(50e-6, 0.05),
    "setup_s": Prior(3e-6, 0.1),
    # These two follow the rows that ran a direct kernel. A free fit would blame them for poorly chosen algorithms.
    "indexing_cost": Prior(1.15, 0.005),
    "plain_tile_edge": Prior(16, 0.01),
    "transform_exponent": Prior(0.3, 0.3),
    "winograd_cost": Prior(1.5, 0.3),
    "winograd_channels": Prior(30, 0.7),
    "winograd_tiles": Prior(100, 0.7),
    "winograd_filter_passes": Prior(9, 0.5),
    "winograd_image_passes": Prior(3, 0.5),
    "winograd_setup_s": Prior(15e-6, 0.15),
    "fused_winograd_cost": Prior(1.5, 0.3),
    # No training row bears on the rest. They were set from the development networks and traces.
    "tensor_gather_cost": Prior(1.05, 0.1),
    "amd_gather_cost": Prior(1.5, 0.2),
    "grouped_cost": Prior(1.0, 0.3),
    "channels_last_grouped_cost": Prior(2, 0.3),
    "rewrite_passes": Prior(2.0, 0.2),
    "rewrite_s": Prior(2.5e-6, 0.3),
    "amd_rewrite_s": Prior(5e-6, 0.3),
    "fallback_share": Prior(0.45, 0.3),
    "loop_output_clocks": Prior(1.3, 0.3),
    "loop_tap_clocks": Prior(0.1, 0.3),
    "tiled_output_clocks": Prior(0.5, 0.3),
    "tiled_tap_clocks": Prior(0.03, 0.3),
}
_MOST_GAIN = 4
"""Winograd's usual 4 x 4 tile takes 36 multiplications for 144."""
_TRANSFORM_CHANNELS = 32
"""With fewer inputs than about this, an FFT's transforms cost more than they save."""
_STEP_BYTES = 64
"""Of channels, that a tensor-core kernel takes from one tap at a time."""
_MOST_PACKED_TAPS = 49
"""Kernels for a first layer pack several taps of a few channels into one step. They exist up to 7 x 7."""
_LEAST_TILE_CHANNELS, _LEAST_TILE_AREA = 32, 128 * 32
_FALLBACK_STEP_CLOCKS = 40
"""The least that a block of the FP32 kernel takes for each term of its sums."""
_STRIDED_GRADIENT_COST = 1.5
"""The input's gradient under a stride is several small products, one for each offset. A judgement."""
_MOST_WEIGHT_SPLITS = 1024
"""The weights' gradient sums over every pixel of the batch, which its kernels share out among all the SMs."""
_RARE_RANGE = (0.6, 3.0)
"""For sorts that libraries have few kernels for. From half of KernelBench's 3-D and transposed shapes."""


class ConvFamily:
    name = "conv2d"
    kinds = (Conv2d,)
    sizes = ("batch", "in_channels", "out_channels", "size_h", "size_w")
    unmeasured_range = (0.65, 1.9)
    priors = _PRIORS

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        """Of the public sources, the one sort that they cover well. Of users' own measurements, all."""
        public = measurements.source.isin(("kernelbench", "neusight")).to_numpy()
        shape = ConvShape.of(measurements)
        return ~public | (shape.is_dense & shape.is_3x3 & (measurements.dtype == "fp32").to_numpy())

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        shape, tensor = ConvShape.of(ops), cards.on_tensor_cores > 0
        is_fp16, switching = ops.dtype.isin(["fp16"]).to_numpy(), switching_of(ops)
        by_image = tensor & _runs_by_image(shape, cards)
        product = _implicit_product(shape, by_image, cards, constants, timing_masks(ops)[1], switching)
        implicit = gemm.product_physics(product, cards, constants)
        implicit_s = implicit.time_s + ~tensor * constants["setup_s"]
        if (may_rewrite := tensor & ~by_image).any():
            implicit_s += may_rewrite * _rewrites_s(shape, cards, constants)

        winograd = shape.is_dense & shape.is_3x3 & ~tensor & (cards.element_bytes <= 4)
        other_s = np.full(len(ops), np.inf)
        if winograd.any():
            other_s[winograd] = _winograd_s(shape, cards, constants, switching)[winograd]
        if (falls_back := _may_fall_back(shape, cards)).any():
            other_s[falls_back] = _fallback_s(shape, cards, constants)[falls_back]
        time_s = np.minimum(implicit_s, implicit.launch_s + other_s)
        if (depthwise := shape.is_depthwise).any():
            time_s[depthwise] = (implicit.launch_s + _depthwise_s(shape, cards, constants, is_fp16))[depthwise]

        def features() -> dict[str, Floats]:
            height, width, outputs = shape.feature_height, shape.feature_width, column(ops, "out_channels")
            sizes = {name: column(ops, name) for name in ("batch", "in_channels", "out_channels")}
            sizes |= {"image": height * width, "saving": time_s / implicit_s}
            fills = {f"outputs_fill_{tile}": gemm.fill(outputs, tile) for tile in (32, 128)}
            fills |= {f"image_fill_{tile}": gemm.fill(height, tile) * gemm.fill(width, tile) for tile in (4, 8, 16)}
            return implicit.features() | fills | {name: np.log(values) for name, values in sizes.items()}

        is_measured = winograd & shape.is_forward
        is_checked = tensor & (cards.element_bytes == 2) & (shape.groups == 1) & shape.is_forward & ~shape.is_volume
        is_rare = shape.is_volume | (shape.for_input & (shape.is_dilated | (shape.groups > 1)))
        low, high = (np.where(is_rare, *ends) for ends in zip(_RARE_RANGE, self.unmeasured_range, strict=True))
        return replace(
            implicit,
            time_s=time_s,
            features=features,
            waves=np.where(time_s == implicit_s, np.asarray(implicit.waves), np.nan),
            most_of_peak=implicit.most_of_peak * np.where(_transformable(shape, cards), _MOST_GAIN, 1),
            unlearned=~is_measured,
            unmeasured_range=(low, high),
            unmeasured=(~(is_measured | is_checked), "convolutions of this sort have no measurements"),
        )


def _implicit_product(
    shape: ConvShape, by_image: Mask, cards: Cards, c: Constants, timed_alone: Mask, switching: Floats
) -> gemm.Product:
    """Pixels by written channels, summed over read channels and taps. The weights' gradient sums over the pixels."""
    tensor = cards.on_tensor_cores > 0
    on_tensor_cores, plain = _tensor_channels(shape, cards, c), _plain_channels(shape, cards, c)
    groups, read, written = (np.where(tensor, *pair) for pair in zip(on_tensor_cores, plain, strict=True))
    pixels, depth = shape.batch * shape.feature_pixels, read * shape.taps
    # Under a stride, each pixel of the image meets only some of the taps. Only the plainest kernels skip the others.
    spread = shape.pixels_per_feature
    skips_taps = (spread > 1) & ~(tensor & shape.is_dilated) & (shape.groups == 1)
    pixels, depth = pixels * spread, depth * np.where(skips_taps, _STRIDED_GRADIENT_COST / spread, 1)
    splits_depth = tensor & (groups == 1) & ~by_image
    weight_bytes = np.minimum(shape.weights * cards.element_bytes, shape.dram_bytes)
    return gemm.Product(
        m=np.where(shape.for_weight, depth, np.where(by_image, shape.feature_pixels, pixels)),
        n=written,
        k=np.where(shape.for_weight, pixels, depth),
        batch=np.where(by_image, shape.batch, groups),
        dram_bytes=shape.dram_bytes,
        l2_bytes=cards.l2_bytes * c["l2_share"],
        cold_bytes=np.where(cards.in_program, weight_bytes, 0),
        starts_cold=cards.in_program,
        row_elements=np.where(by_image, _row_elements(shape), gemm.VECTOR_BYTES),
        most_splits=np.where(shape.for_weight, _MOST_WEIGHT_SPLITS, np.where(splits_depth, gemm.MOST_SPLITS, 1.0)),
        least_tile_area=_LEAST_TILE_AREA,
        timed_alone=timed_alone,
        switching=switching,
    )


def _runs_by_image(shape: ConvShape, cards: Cards) -> Mask:
    """With the channels first, a 1 x 1 convolution is an ordinary product for each image, which needs no transposes.

    That is the quicker way unless the images' rows are misaligned and the arithmetic is heavy.
    """
    row_elements = _row_elements(shape)
    misaligned_s = shape.flops / gemm.misaligned_flops_per_s(cards, row_elements)
    transposing_s = shape.flops / cards.peak_flops_per_s + 2 * shape.dram_bytes / cards.dram_bytes_per_s
    is_quicker = (row_elements * cards.element_bytes >= gemm.VECTOR_BYTES) | (misaligned_s < transposing_s)
    is_possible = shape.is_dense & (shape.taps == 1) & ~shape.channels_last & ~shape.for_weight
    return np.asarray(is_possible & is_quicker, bool)


def _row_elements(shape: ConvShape) -> Floats:
    return np.minimum(gemm.alignment(shape.feature_pixels), gemm.alignment(shape.inputs))


def _tensor_channels(shape: ConvShape, cards: Cards, c: Constants) -> tuple[Floats, Floats, Floats]:
    """The groups, and the read and written channels of each, that tensor cores work through, padding included."""
    read, written = shape.read_channels, shape.written_channels
    step, vector = _STEP_BYTES / cards.element_bytes, gemm.VECTOR_BYTES / cards.element_bytes
    is_packed = (read <= vector) & ((shape.taps <= _MOST_PACKED_TAPS) | (cards.amd > 0))
    padded = np.where(is_packed, rounded_up(read, 4), np.maximum(rounded_up(read, 2 * vector), step))
    padded *= np.where(shape.taps > 1, np.where(cards.amd, c["amd_gather_cost"], c["tensor_gather_cost"]), 1)
    # Narrow groups whose width is a power of two run side by side in one tile. Others get a tile each.
    is_grouped = shape.groups > 1
    shares_tile = is_grouped & (read == written) & (read >= 4) & (gemm.alignment(read) == read) & (read <= 32)
    grouped_cost = np.where(shape.channels_last, c["channels_last_grouped_cost"], c["grouped_cost"])
    groups = np.where(shares_tile, np.ceil(shape.groups * read / _LEAST_TILE_CHANNELS), shape.groups)
    padded = np.where(shares_tile, _LEAST_TILE_CHANNELS, padded * np.where(is_grouped, grouped_cost, 1))
    # The kernels for few channels and for groups issue their products warp by warp.
    padded /= np.where((is_grouped | (read < step)) & (cards.amd == 0), cards.warp_tensor_share, 1)
    tile = np.where((is_grouped & ~shares_tile) | shape.is_volume, 2 * _LEAST_TILE_CHANNELS, _LEAST_TILE_CHANNELS)
    return groups, padded, rounded_up(written, tile)


def _plain_channels(shape: ConvShape, cards: Cards, c: Constants) -> tuple[Floats, Floats, Floats]:
    """As `_tensor_channels`, without tensor cores. Large filters go through a transform, which saves arithmetic."""
    read = shape.read_channels
    gain = np.minimum((shape.taps / 9) ** c["transform_exponent"], _MOST_GAIN)
    transformed = np.where(_transformable(shape, cards), read / gain + _TRANSFORM_CHANNELS, np.inf)
    indexing_cost = np.where(shape.taps > 1, c["indexing_cost"], np.sqrt(c["indexing_cost"]))
    return shape.groups, np.minimum(read, transformed) * indexing_cost, shape.written_channels


def _rewrites_s(shape: ConvShape, cards: Cards, c: Constants) -> Floats:
    """The kernels that put tensors in the form that tensor cores take, and the result back."""
    vector, transposes = gemm.VECTOR_BYTES / cards.element_bytes, ~shape.channels_last
    kernel_s = np.where(cards.amd, c["amd_rewrite_s"], c["rewrite_s"])
    tensors = (
        (shape.batch * shape.image_pixels, shape.inputs, transposes),
        (shape.batch * shape.feature_pixels, shape.outputs, transposes),
        (shape.outputs * shape.taps, shape.inputs, transposes & (shape.taps > 1)),
    )
    kernels, moved_bytes = np.zeros_like(vector), np.zeros_like(vector)
    for positions, group_channels, is_transposed in tensors:
        channels = shape.groups * group_channels
        padded = np.where(channels <= 4, 4, rounded_up(channels, vector))
        is_rewritten = is_transposed | (padded > channels)
        kernels += is_rewritten
        moved_bytes += is_rewritten * positions * (channels + padded) / 2 * cards.element_bytes * c["rewrite_passes"]
    # MIOpen sums parts of the result in FP32, so it clears a buffer before and casts it after.
    kernels += 2 * cards.amd * transposes
    resident = gemm.resident_share(moved_bytes / np.maximum(kernels, 1), cards.l2_bytes * c["l2_share"])
    return kernels * kernel_s + gemm.stream_s(moved_bytes, resident, cards, c)


def _winograd_s(shape: ConvShape, cards: Cards, c: Constants, switching: Floats) -> Floats:
    """The quicker of its two forms: one kernel over 2 x 2 tiles, or 36 products over 4 x 4 tiles between transforms."""
    read, written = shape.read_channels, shape.written_channels
    height, width = shape.feature_height, shape.feature_width
    flops_per_s, element_s = (
        gemm.sustained_flops_per_s(cards, c, switching),
        cards.element_bytes / cards.dram_bytes_per_s,
    )
    filters_s = 9 * read * written * c["winograd_filter_passes"] * element_s

    tiles = shape.batch * np.ceil(height / 4) * np.ceil(width / 4)
    padded = (tiles + c["winograd_tiles"]) * (read + c["winograd_channels"]) * (written + c["winograd_channels"])
    images_s = 16 * tiles * (read + written) * c["winograd_image_passes"] * element_s
    staged_s = 2 * 36 * padded * c["winograd_cost"] / flops_per_s + images_s

    # A block takes 32 tiles for 32 written channels, and 8 read channels in a step.
    blocks = shape.batch * np.ceil(np.ceil(height / 2) * np.ceil(width / 2) / 32) * np.ceil(written / 32)
    block_flops = 2 * 16 * 32 * 32 * (rounded_up(read, 8) + 16)
    fused_s = np.maximum(blocks, cards.sm_count) * block_flops * c["fused_winograd_cost"] / flops_per_s
    fused_s = np.where(shape.for_weight, np.inf, soft_max(fused_s, shape.dram_bytes / cards.dram_bytes_per_s, 2))
    return np.minimum(staged_s, fused_s) + filters_s + c["winograd_setup_s"]


def _may_fall_back(shape: ConvShape, cards: Cards) -> Mask:
    """Where the library weighs an FP32 kernel against its usual one: for few channels, or for narrow groups."""
    is_narrow = np.minimum(shape.inputs, shape.outputs) < np.where(shape.groups > 1, 16, _LEAST_TILE_CHANNELS)
    on_nvidia_tensor_cores = (cards.on_tensor_cores > 0) & (cards.amd == 0) & ~shape.is_volume
    return np.asarray(is_narrow & (cards.element_bytes <= 4) & (on_nvidia_tensor_cores | (shape.groups > 1)), bool)


def _fallback_s(shape: ConvShape, cards: Cards, c: Constants) -> Floats:
    """An FP32 kernel that takes any layout and any number of channels, for which its tiles are often too wide."""
    read, written = shape.read_channels * shape.taps, shape.written_channels
    least_written = np.where(shape.groups > 1, _LEAST_TILE_CHANNELS // 2, _LEAST_TILE_CHANNELS)
    flops = shape.flops * shape.pixels_per_feature / (gemm.fill(read, 8) * gemm.fill(written, least_written))
    compute_s = flops / (c["fallback_share"] * at_top_clock(cards).fp32_flops_per_s)
    walk_s = np.where(shape.for_weight, 0, read * _FALLBACK_STEP_CLOCKS / cards.clock_hz)
    return soft_max(np.maximum(compute_s, walk_s), _memory_s(shape, cards, c), 2) + c["setup_s"]


def _depthwise_s(shape: ConvShape, cards: Cards, c: Constants, is_fp16: Mask) -> Floats:
    """PyTorch's own kernel gives each output a thread that loops over the taps. cuDNN's keep tiles in shared memory.

    PyTorch calls cuDNN with the channels last, and otherwise only for some small FP16 filters.
    """
    is_wide = (shape.groups >= 512) | ((shape.groups >= 256) & (shape.image_pixels >= 28**2))
    is_small_filter = (shape.taps <= 25) & ~shape.is_dilated & ~shape.is_volume
    prefers_cudnn = is_fp16 & is_small_filter & (shape.groups >= 32) & ((shape.stride_area == 1) | is_wide)
    is_tiled = shape.channels_last | prefers_cudnn
    output_clocks = np.where(is_tiled, c["tiled_output_clocks"], c["loop_output_clocks"])
    tap_clocks = np.where(is_tiled, c["tiled_tap_clocks"], c["loop_tap_clocks"])
    # The loop for the input's gradient visits every tap of every pixel, and that for the weights' indexes each product.
    pixels = np.where(shape.for_input, shape.image_pixels, shape.feature_pixels)
    tap_clocks = np.where(shape.for_weight & ~is_tiled, output_clocks / 2, tap_clocks)
    clocks = shape.batch * shape.groups * shape.outputs * pixels * (output_clocks + shape.taps * tap_clocks)
    compute_s = clocks / (cards.sm_count * at_top_clock(cards).clock_hz)
    # Few cards do FP64 at anything like the rate of the loop.
    compute_s = np.maximum(compute_s, shape.flops / cards.peak_flops_per_s)
    return soft_max(compute_s, _memory_s(shape, cards, c), 3)


def _memory_s(shape: ConvShape, cards: Cards, c: Constants) -> Floats:
    resident = gemm.resident_share(shape.dram_bytes, cards.l2_bytes * c["l2_share"])
    return gemm.stream_s(shape.dram_bytes, resident, cards, c)


def _transformable(shape: ConvShape, cards: Cards) -> Mask:
    """Where a library may do fewer multiplications than the op counts."""
    return shape.is_dense & (shape.taps >= 9) & ~shape.is_volume & (cards.on_tensor_cores < 1)
