"""Convolutions as cuDNN runs them: in one memory layout, and with the bias in a kernel of its own."""

from __future__ import annotations

from typing import Any, Iterator

import torch

from .. import internals
from ..call import OperatorCall

aten: Any = torch.ops.aten
# How many of the leading arguments cuDNN reads. The last two are the input and the filters.
OPERANDS = {"aten::convolution": 2, "aten::convolution_backward": 3}


def infer(call: OperatorCall) -> Any:
    """Meta kernels forget channels-last, and every later layer would then see the wrong layout."""
    layout = _layout(call)
    return internals.map_tensors(lambda tensor: _in_layout(tensor, layout), call.infer())


def parts(call: OperatorCall, result: Any) -> Iterator[tuple[OperatorCall, Any]]:
    """Each kernel, with its result."""
    layout, args = _layout(call), call.inputs()
    for position in range(OPERANDS[call.name]):
        given, args[position] = args[position], _in_layout(args[position], layout)
        if args[position] is not given:
            yield OperatorCall(aten.clone.default, (given,), {"memory_format": layout}), args[position]
    if call.name == "aten::convolution":
        yield OperatorCall(call.operator, (*args[:2], None, *args[3:]), {}), result
        if args[2] is not None:
            yield OperatorCall(aten.add_.Tensor, (result, args[2].view(-1, *[1] * (result.dim() - 2))), {}), result
        return
    *wanted, bias_wanted = args[-1]
    if any(wanted):
        yield OperatorCall(call.operator, (*args[:-1], [*wanted, False]), {}), (*result[:2], None)
    if bias_wanted:
        yield OperatorCall(aten.sum.dim_IntList, (args[0], [0, *range(2, args[0].dim())]), {}), result[2]


def _layout(call: OperatorCall) -> torch.memory_format:
    """Channels-last if either the input or the filters are."""
    for tensor in call.args[: OPERANDS[call.name]][-2:]:
        layout = internals.layout_of(tensor)
        if layout != torch.contiguous_format and tensor.dtype != torch.float64:
            return layout
    return torch.contiguous_format


def _in_layout(tensor: Any, layout: torch.memory_format) -> Any:
    if tensor.dim() == 1 or tensor.is_contiguous(memory_format=layout):
        return tensor
    return torch.empty_like(tensor, memory_format=layout)
