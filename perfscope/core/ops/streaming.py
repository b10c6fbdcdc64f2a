"""Ops that do little arithmetic on each element, so that the memory sets their pace."""

from typing import ClassVar

import msgspec

from perfscope.core.ops.base import Count, Op, Size


class Elementwise(Op, frozen=True, kw_only=True, tag="elementwise"):
    """One FLOP per element, from ``inputs`` tensors to one."""

    elements: Size
    inputs: Count = 1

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

    example: ClassVar = {"rows": 8192, "cols": 4096}
    backward_cost = 1.5  # three tensors for the forward pass's two

    def _elements_moved(self) -> float:
        return 2 * self.rows * self.cols


class Softmax(RowOp, frozen=True, kw_only=True, tag="softmax"):
    @property
    def flops(self) -> float:
        return 5 * self.rows * self.cols


class LayerNorm(RowOp, frozen=True, kw_only=True, tag="layernorm"):
    @property
    def flops(self) -> float:
        return 8 * self.rows * self.cols


class RmsNorm(RowOp, frozen=True, kw_only=True, tag="rmsnorm"):
    @property
    def flops(self) -> float:
        return 4 * self.rows * self.cols


class Reduction(RowOp, frozen=True, kw_only=True, tag="reduction"):
    """Each row reduced to one value."""

    backward_cost = 1

    @property
    def flops(self) -> float:
        return self.rows * self.cols

    def _elements_moved(self) -> float:
        return self.rows * (self.cols + 1)
