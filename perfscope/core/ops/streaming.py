"""Ops that do little arithmetic on each element, so that the memory and the way they walk it set their pace."""

from typing import ClassVar, Literal

import msgspec

from perfscope.core.ops.base import Count, Op, Size

Access = Literal["contiguous", "strided", "transposed", "chunked"]
RowAccess = Literal["contiguous", "strided"]


class Elementwise(Op, frozen=True, kw_only=True, tag="elementwise"):
    """One FLOP per element, from ``inputs`` tensors to one."""

    elements: Size
    inputs: Count = 1
    access: Access = "contiguous"
    """``contiguous``: every tensor is dense and in the same order. ``strided``: one is sliced, permuted or broadcast.
    ``transposed``: so that neighbouring results need values far apart. ``chunked``: lists of tensors, as in foreach."""
    dimensions: Size = 1
    """Of a strided or transposed op, once those that follow each other in every tensor are merged."""
    casts: bool = False
    """Whether each element is converted as it is read or written, because the tensors differ in type."""
    instructions: Size = 1
    """What the function costs for each element: 1 for an addition, about 30 for GELU."""
    launches: Size = 1
    """How many kernels share the work."""

    example: ClassVar = {"elements": 1 << 26}

    @property
    def flops(self) -> float:
        return self.elements

    def backward(self) -> list[tuple[Op, float]]:
        """Each input's gradient comes from the output's and one saved tensor."""
        return [(msgspec.structs.replace(self, inputs=2), max(self.inputs, 1))]

    def _elements_moved(self) -> float:
        return self.elements * (self.inputs + 1)


class RowOp(Op, frozen=True, kw_only=True):
    """An op that works along each row of a matrix."""

    rows: Size
    cols: Size
    access: RowAccess = "contiguous"
    """``strided`` if a row's values are not neighbours in memory, as along any dimension but the last."""

    example: ClassVar = {"rows": 8192, "cols": 4096}


class Normalisation(RowOp, frozen=True, kw_only=True):
    """An op that finds each row's statistics, and then rescales the row by them."""

    backward_pass: bool = False
    """Whether this is the kernel for the input's gradient, which reads the result's gradient too."""

    flops_each: ClassVar[tuple[int, int]]
    """For each element, forward and backward."""

    @property
    def flops(self) -> float:
        forward, backward = self.flops_each
        return (forward + (backward - forward) * self.backward_pass) * self.rows * self.cols

    def backward(self) -> list[tuple[Op, float]]:
        return [(msgspec.structs.replace(self, backward_pass=True), 1)]

    def _elements_moved(self) -> float:
        return (2 + self.backward_pass) * self.rows * self.cols


class Softmax(Normalisation, frozen=True, kw_only=True, tag="softmax"):
    flops_each = (5, 4)


class LayerNorm(Normalisation, frozen=True, kw_only=True, tag="layernorm"):
    flops_each = (8, 16)


class RmsNorm(Normalisation, frozen=True, kw_only=True, tag="rmsnorm"):
    flops_each = (4, 8)


class GroupNorm(Normalisation, frozen=True, kw_only=True, tag="groupnorm"):
    """A row is one group of channels of one sample."""

    flops_each = (8, 16)
    example: ClassVar = {"rows": 256, "cols": 40960}


class BatchNorm(Normalisation, frozen=True, kw_only=True, tag="batchnorm"):
    """As in training. A row is one channel of the whole batch, so channels-last tensors are ``strided``."""

    native: bool = False
    """Whether PyTorch's own kernels run it, as with no weights or in bf16, rather than cuDNN's or MIOpen's."""

    flops_each = (8, 16)
    example: ClassVar = {"rows": 256, "cols": 100352}


class Reduction(RowOp, frozen=True, kw_only=True, tag="reduction"):
    """Each row reduced to one value."""

    backward_cost = 1

    @property
    def flops(self) -> float:
        return self.rows * self.cols

    def _elements_moved(self) -> float:
        return self.rows * (self.cols + 1)
