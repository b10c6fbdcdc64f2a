"""Mistakes that CUDA refuses and meta kernels let through, or blame on the meta device."""

from __future__ import annotations

import torch

from ..call import OperatorCall, aten_names

_NEED_ONE_DEVICE = aten_names(
    "mm addmm bmm baddbmm mv dot convolution embedding cat stack gather scatter scatter_ index_select "
    "native_layer_norm native_batch_norm native_group_norm nll_loss_forward nll_loss2d_forward mse_loss "
    "smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits masked_fill masked_fill_"
)
# Where the first of the two factors stands among the arguments.
_FACTORS = dict.fromkeys(aten_names("mm bmm mv dot convolution"), 0)
_FACTORS.update(dict.fromkeys(aten_names("addmm baddbmm addmv"), 1))


def check(call: OperatorCall) -> None:
    """Raise what a real GPU would. Indices and single numbers may stay on the CPU."""
    if call.name == "aten::index" and not call.args[0].is_meta:
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    strict = call.name in _NEED_ONE_DEVICE or torch.Tag.pointwise in call.operator.tags
    if strict and len({tensor.is_meta for tensor in call.tensors if tensor.is_meta or _is_array(tensor)}) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )
    if call.name in _FACTORS:
        first, second = call.args[_FACTORS[call.name] :][:2]
        if first.dtype != second.dtype:
            raise RuntimeError(
                f"Expected both factors to have the same dtype, but got {first.dtype} and {second.dtype}"
            )


def _is_array(tensor: torch.Tensor) -> bool:
    return bool(tensor.dim() and tensor.numel())
