"""The sizes of convolutions, in the terms that their kernels go by."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.family import Mask, column


@dataclass(frozen=True)
class ConvShape:
    """One entry a row. The image is the plain convolution's input and the features are its output, in any direction."""

    batch: Floats
    groups: Floats
    inputs: Floats
    outputs: Floats
    """Both are the channels of one group."""
    taps: Floats
    image_pixels: Floats
    feature_height: Floats
    feature_width: Floats
    stride_area: Floats
    is_dilated: Mask
    is_3x3: Mask
    is_volume: Mask
    channels_last: Mask
    for_input: Mask
    for_weight: Mask
    """Which gradient is computed. Neither in a forward pass."""
    flops: Floats
    dram_bytes: Floats

    @staticmethod
    def of(ops: pd.DataFrame) -> "ConvShape":
        def area(name: str) -> Floats:
            return column(ops, f"{name}_h") * column(ops, f"{name}_w")

        groups, depth, image_pixels = column(ops, "groups"), column(ops, "kernel_depth"), area("size")
        return ConvShape(
            batch=column(ops, "batch"),
            groups=groups,
            inputs=column(ops, "in_channels") / groups,
            outputs=column(ops, "out_channels") / groups,
            taps=area("kernel") * depth,
            image_pixels=image_pixels,
            feature_height=_feature_side(ops, "h"),
            feature_width=_feature_side(ops, "w"),
            stride_area=area("stride"),
            is_dilated=area("dilation") > 1,
            is_3x3=(column(ops, "kernel_h") == 3) & (column(ops, "kernel_w") == 3) & (depth == 1),
            is_volume=depth > 1,
            channels_last=(column(ops, "channels_last") > 0) | (image_pixels == 1),
            for_input=ops.gradient_of.isin(["input"]).to_numpy(),
            for_weight=ops.gradient_of.isin(["weight"]).to_numpy(),
            flops=column(ops, "flops"),
            dram_bytes=column(ops, "dram_bytes"),
        )

    @property
    def feature_pixels(self) -> Floats:
        return self.feature_height * self.feature_width

    @property
    def pixels_per_feature(self) -> Floats:
        """How many pixels a kernel writes for each position of the features. More than one only under a stride."""
        return np.where(self.for_input, self.stride_area, 1)

    @property
    def weights(self) -> Floats:
        return self.groups * self.inputs * self.outputs * self.taps

    @property
    def read_channels(self) -> Floats:
        """Those of a group that are summed over. For the weights' gradient, the image's."""
        return np.where(self.for_input, self.outputs, self.inputs)

    @property
    def written_channels(self) -> Floats:
        return np.where(self.for_input, self.inputs, self.outputs)

    @property
    def is_forward(self) -> Mask:
        return ~(self.for_input | self.for_weight)

    @property
    def is_dense(self) -> Mask:
        """No stride, dilation or groups."""
        return np.asarray((self.stride_area * self.groups == 1) & ~self.is_dilated, bool)

    @property
    def is_depthwise(self) -> Mask:
        return np.asarray((self.groups > 1) & (self.inputs == 1), bool)


def _feature_side(ops: pd.DataFrame, axis: str) -> Floats:
    size, padding, taps, stride, gap = (
        column(ops, f"{name}_{axis}") for name in ("size", "padding", "kernel", "stride", "dilation")
    )
    return np.floor((size + 2 * padding - gap * (taps - 1) - 1) / stride) + 1
