"""The sweep's worker, with each op's first operand laid out in memory in a chosen way."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from perfscope.collectors.harness.operator_runner import OperatorRunner
from perfscope.core.ops import Op

_ROW = 1024


def laid_out(matrix: torch.Tensor, layout: str) -> torch.Tensor:
    """A tensor of the same shape. It has the same values too, unless it is broadcast from the first row."""
    rows, cols = matrix.shape
    match layout:
        case "contiguous":
            return matrix
        case "strided":
            return matrix.new_empty(rows, 2 * cols)[:, ::2].copy_(matrix)
        case "transposed":
            return matrix.t().contiguous().t()
        case "broadcast":
            return matrix[:1].clone().expand(rows, cols)
        case "unaligned":
            return matrix.new_empty(rows * cols + 1)[1:].view(rows, cols).copy_(matrix)
    raise ValueError(f"unknown layout {layout}")


class LayoutRunner(OperatorRunner):
    def use_layout(self, layout: str) -> None:
        self._layout = layout

    def call_for(self, op: Op) -> Callable[[], Any]:
        call = super().call_for(op)
        assert isinstance(call, partial)
        operands = call.args
        if operands[0].ndim == 1:
            operands = tuple(operand.view(-1, _ROW) for operand in operands)
        return partial(call.func, laid_out(operands[0], self._layout), *operands[1:], **call.keywords)
