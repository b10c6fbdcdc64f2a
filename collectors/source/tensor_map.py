"""A tensor map: what the tensor memory accelerator (TMA) is told of a tensor, to copy boxes of it."""

import msgspec

MAP_BYTES, MAP_ALIGNMENT = 128, 64
"""Of a ``CUtensorMap``."""


class TensorMap(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A kernel's argument, for a buffer of its own. Axes are in CUDA's order, with the contiguous one first."""

    element_bytes: float
    shape: tuple[int, ...]
    box: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    """Of every axis but the first."""
