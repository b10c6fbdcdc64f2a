"""The operators of a compiled region as a graph: what each reads and writes, and how the compiler can fuse it."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ..blocks import block_of
from ..call import OperatorCall, aten_names
from .fusion import Extent, Node, Reads, ReductionShape, Value

_MOVES = aten_names(
    "_to_copy copy clone cat stack flip roll repeat tril triu constant_pad_nd select_backward slice_backward arange "
    "scalar_tensor full zeros ones new_full new_zeros new_ones pixel_shuffle pixel_unshuffle"
)
_FILLS = aten_names("fill zero zeros_like ones_like full_like new_full new_zeros new_ones")
_RANDOM = aten_names("native_dropout bernoulli uniform normal rand randn rand_like randn_like")
_UNTAGGED_POINTWISE = aten_names(
    "gelu gelu_backward silu_backward mish mish_backward hardswish hardswish_backward hardsigmoid hardsigmoid_backward "
    "hardtanh hardtanh_backward leaky_relu leaky_relu_backward elu elu_backward softplus softplus_backward glu "
    "_prelu_kernel masked_fill rsub floor_divide native_dropout_backward nll_loss_backward mse_loss_backward "
    "_native_batch_norm_legit_no_training"
)
# These read their first input at computed positions, so it has to be in memory.
_LOOKUPS = aten_names("embedding index index_select gather")
_WINDOWS = aten_names(
    "max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d reflection_pad2d "
    "max_pool2d_with_indices_backward avg_pool2d_backward"
)
_REDUCTIONS = aten_names("sum mean prod amax amin max min argmax argmin any all var std var_mean linalg_vector_norm")
# With their FLOPs for each element, as `collectors.operators` counts them.
_SOFTMAXES = {
    **dict.fromkeys(aten_names("_softmax _log_softmax _safe_softmax"), 5),
    **dict.fromkeys(aten_names("_softmax_backward_data _log_softmax_backward_data"), 4),
}
_ROW_NORMS = {
    "aten::native_layer_norm": 8,
    "aten::native_layer_norm_backward": 16,
    "aten::_fused_rms_norm": 4,
    "aten::_fused_rms_norm_backward": 8,
}
_CHANNEL_NORMS = {
    **dict.fromkeys(aten_names("native_batch_norm native_group_norm"), 8),
    **dict.fromkeys(aten_names("native_batch_norm_backward native_group_norm_backward"), 16),
}
# The position of an argument that is passed for its shape alone.
_SHAPE_ONLY = {
    **dict.fromkeys(_FILLS | aten_names("copy uniform normal rand_like randn_like"), 0),
    **dict.fromkeys(aten_names("nll_loss_backward max_pool2d_with_indices_backward avg_pool2d_backward"), 1),
}
_POINTWISE = _MOVES | _FILLS | _RANDOM | _UNTAGGED_POINTWISE
_FEWEST_ROWS_TO_HOLD = 32
"""Fewer rows, if they are long, are each split over many blocks of threads."""
_LONGEST_SHORT_ROW = 8192


class OperatorGraph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.is_training = False
        self._written: list[tuple[Value, Any]] = []
        """Each with a weak reference to its block. Holding tensors would keep them in the GPU's memory."""
        self._own_blocks: weakref.WeakSet[Any] = weakref.WeakSet()

    def add(self, call: OperatorCall, outputs: list[Any], place: Any) -> bool:
        """Add an operator for fusion, or answer that the compiler leaves it to a library."""
        name = call.name[:-1] if call.name.endswith("_") and call.schema.written else call.name
        outputs = [tensor for tensor in outputs if tensor.is_meta and tensor.numel()]
        if not outputs or not call.name.startswith("aten::"):
            return False
        if call.schema.written and _extent(outputs[0]).bytes < outputs[0].untyped_storage().nbytes():
            return False
        node = _node_for(name, call, outputs[0], place)
        if node is None:
            return False
        unread = call.args[_SHAPE_ONLY[name]] if name in _SHAPE_ONLY else None
        node.reads = _reads([tensor for tensor in call.tensors if tensor is not unread])
        if name in _LOOKUPS and node.reads:
            table = next(iter(node.reads))
            node.reads[table] = min(node.reads[table], _extent(outputs[0]))
        if name in _CHANNEL_NORMS and call.argument("training") is not False:
            self._add_statistics(node, call.args[0].shape[1])
        node.writes = self._write(outputs, in_place=bool(call.schema.written))
        self.nodes.append(node)
        return True

    def add_library_call(self, call: OperatorCall, outputs: list[Any], place: Any, entry: Any) -> None:
        reads = _reads(call.tensors)
        writes = self._write([tensor for tensor in outputs if tensor.is_meta], in_place=bool(call.schema.written))
        self.nodes.append(Node(call.name, reads, writes, place, library_call=entry))

    def mark_survivors(self, returned: list[Any] | None) -> None:
        """What is still allocated was returned, or else saved for the backward pass. ``None`` stands for all of it."""
        for value, reference in self._written:
            if getattr(reference(), "value", None) is value:
                value.shared = True
                value.required |= returned is None or value.is_input
        for value, _ in _reads(returned or []):
            value.required = True

    def _add_statistics(self, node: Node, channels: int) -> None:
        """A norm over a batch passes over its input twice, and this is the first pass."""
        statistics = Value(Extent(2 * channels, "float32", 8 * channels))
        reduction = ReductionShape(channels, holds_rows=False)
        first = Node(node.name, node.reads, [statistics], node.place, node.elements, node.flops // 2, reduction)
        first.recomputable = False
        self.nodes.append(first)
        node.reads, node.flops = {**node.reads, (statistics, 0): statistics.extent}, node.flops // 2

    def _write(self, tensors: list[Any], *, in_place: bool) -> list[Value]:
        values = []
        for tensor in tensors:
            block, value = block_of(tensor), Value(_whole(tensor))
            values.append(value)
            if block is None:
                continue
            value.is_input = in_place and block not in self._own_blocks
            if not in_place:
                self._own_blocks.add(block)
            block.value = value
            self._written.append((value, weakref.ref(block)))
        return values


def _node_for(name: str, call: OperatorCall, result: Any, place: Any) -> Node | None:
    """The operator's loop and arithmetic, without its reads and writes."""
    node = Node(name[len("aten::") :].strip("_"), {}, [], place, result.numel(), result.numel())
    if name in _POINTWISE or torch.Tag.pointwise in call.operator.tags:
        node.flops *= name not in _MOVES and name not in _FILLS
        node.recomputable = name not in _RANDOM
    elif name in _LOOKUPS or name in _WINDOWS:
        node.flops *= name in _WINDOWS
        node.joins_producers = node.recomputable = False
    elif name in _CHANNEL_NORMS:
        node.elements = call.args[0].numel()
        node.flops = node.elements * (2 if call.argument("training") is False else _CHANNEL_NORMS[name])
    elif name in _SOFTMAXES or name in _ROW_NORMS:
        source = call.args[0]
        if name in _ROW_NORMS:
            row = torch.Size(call.argument("normalized_shape")).numel()
        else:
            row = source.shape[call.argument("dim")] if source.dim() else 1
        node.elements = source.numel()
        node.flops = node.elements * (_SOFTMAXES.get(name) or _ROW_NORMS[name])
        node.reduction = ReductionShape(node.elements // row, holds_rows=True)
        node.recomputable = "backward" not in name
    elif name == "aten::nll_loss_forward":  # it picks from each row in the kernel of the softmax
        node.elements, node.flops = call.args[0].numel(), call.args[1].numel()
        node.reduction = ReductionShape(call.args[1].numel(), holds_rows=True)
        node.recomputable = False
    elif name in _REDUCTIONS or name == "aten::mse_loss":
        source = call.args[0]
        node.elements = node.flops = source.numel()
        node.reduction = ReductionShape(result.numel(), _holds_rows(call, source, result.numel()))
        node.recomputable = False
    else:
        return None
    return node


def _holds_rows(call: OperatorCall, source: Any, rows: int) -> bool:
    dims = call.argument("dim")
    dims = [dims] if isinstance(dims, int) else dims or range(source.dim())
    is_innermost = not source.dim() or any(source.stride(dim) == 1 for dim in dims)
    return is_innermost and (rows >= _FEWEST_ROWS_TO_HOLD or source.numel() // rows <= _LONGEST_SHORT_ROW)


def _reads(tensors: list[Any]) -> Reads:
    reads: Reads = {}
    for tensor in tensors:
        block = block_of(tensor) if tensor.is_meta else None
        if block is not None:
            if getattr(block, "value", None) is None:
                block.value = Value(_whole(tensor))
            reads[block.value, tensor.storage_offset()] = _extent(tensor)
    return reads


def _extent(tensor: Any) -> Extent:
    """An expanded dimension is stored only once."""
    elements, strides = tensor.numel(), tensor.stride()
    if elements and 0 in strides:
        elements = torch.Size([size for size, step in zip(tensor.shape, strides) if step]).numel()
    return Extent(elements, str(tensor.dtype)[len("torch.") :], elements * tensor.element_size())


def _whole(tensor: Any) -> Extent:
    size = tensor.untyped_storage().nbytes()
    return Extent(size // tensor.element_size(), str(tensor.dtype)[len("torch.") :], size)
