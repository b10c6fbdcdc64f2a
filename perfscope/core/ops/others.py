"""Transfers, and the kernel that is known only by its work."""

from typing import Annotated, ClassVar, Literal

import msgspec

from perfscope.core.gpu import Precision
from perfscope.core.ops.base import MATRIX_PRECISION, Amount, Count, DType, Op, Size


class Copy(Op, frozen=True, kw_only=True, tag="copy"):
    """A copy within the GPU's memory, or across the host link."""

    bytes: Size
    direction: Literal["device", "to_device", "to_host"] = "device"
    dtype: DType = "int8"

    example: ClassVar = {"bytes": 1 << 28}
    usual_dtype = None

    @property
    def flops(self) -> float:
        return 0

    @property
    def dram_bytes(self) -> float:
        return self.bytes * (1 + (self.direction == "device"))


class Collective(Op, frozen=True, kw_only=True, tag="collective"):
    """A collective among the GPUs of one machine. ``elements`` is the size of the whole, gathered tensor."""

    kind: Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all"]
    elements: Size
    gpus: Annotated[int, msgspec.Meta(ge=2, le=4096)]

    example: ClassVar = {"kind": "all_reduce", "elements": 1 << 26, "gpus": 2}

    @property
    def flops(self) -> float:
        return 0

    def _elements_moved(self) -> float:
        return 2 * self.elements


class Kernel(Op, frozen=True, kw_only=True, tag="kernel"):
    """Any other kernel, by its work and, if known, its launch shape. 16-bit and narrower types mean tensor cores."""

    work_flops: Amount = msgspec.field(name="flops")
    bytes: Amount
    blocks: Count = 0
    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0
    """Per block. Both are 0 if unknown."""
    dtype: DType = "fp32"

    example: ClassVar = {"flops": 10**11, "bytes": 10**9}
    usual_dtype = None

    @property
    def flops(self) -> float:
        return self.work_flops

    @property
    def dram_bytes(self) -> float:
        return self.bytes

    @property
    def footprint_bytes(self) -> float:
        """Unknown, since it may move the same bytes many times."""
        return 0

    @property
    def precision(self) -> Precision:
        return "fp64" if self.dtype == "fp64" else MATRIX_PRECISION[self.dtype]
