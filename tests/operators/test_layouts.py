"""The kernel that PyTorch would pick, from an operator's shapes, strides and types."""

import pytest
import torch

from perfscope.collectors.operators import UNRECORDED, TensorArg, operator_row, work_of
from perfscope.core.ops import BatchNorm, Elementwise, GroupNorm, LayerNorm, Reduction, RmsNorm, Softmax
from perfscope.models.programs.parts import operator_parts


def tensor(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def argument(value):
    if isinstance(value, torch.Tensor):
        return TensorArg(tuple(value.shape), str(value.dtype).removeprefix("torch."), value.stride())
    return [argument(item) for item in value] if isinstance(value, list) else value


def ops_of(name, *inputs, outputs=None):
    return work_of(f"aten::{name}", argument(list(inputs)), argument(outputs)).ops


def walk(name, *inputs):
    (op,) = ops_of(name, *inputs)
    return op.access, op.dimensions, op.casts


HIDDEN, WIDE = tensor(16, 559, 1024), tensor(16, 559, 1024, dtype=torch.float32)
HEADS = HIDDEN.view(16, 559, 16, 64).transpose(1, 2)
IMAGES = tensor(32, 64, 56, 56, dtype=torch.float16)
LAST = IMAGES.contiguous(memory_format=torch.channels_last)
PER_CHANNEL = tensor(64, dtype=torch.float32)


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("add", [HIDDEN, HIDDEN], ("contiguous", 1, False)),
        ("add", [HEADS, HEADS], ("contiguous", 1, False)),
        ("relu", [LAST], ("contiguous", 1, False)),
        ("mul", [HIDDEN, tensor(dtype=torch.float64)], ("contiguous", 1, False)),
        ("mul", [HIDDEN, tensor()], ("strided", 1, False)),
        ("mul", [tensor(1024), HIDDEN], ("strided", 2, False)),
        ("mul", [HEADS, tensor(1, 1, 559, 64)], ("strided", 4, False)),
        ("add_", [IMAGES, tensor(64, 1, 1, dtype=torch.float16)], ("strided", 3, False)),
        ("add_", [LAST, tensor(64, 1, 1, dtype=torch.float16)], ("strided", 2, False)),
        ("neg", [HEADS[..., 32:]], ("strided", 2, False)),
        ("add", [HIDDEN, WIDE], ("contiguous", 1, True)),
        ("masked_fill", [HIDDEN, tensor(16, 559, 1024, dtype=torch.bool), 0.0], ("contiguous", 1, False)),
        ("copy_", [HIDDEN, WIDE], ("contiguous", 1, False)),
        ("copy_", [WIDE, HIDDEN], ("contiguous", 1, True)),
        ("copy_", [tensor(16, 16, 559, 64), HEADS], ("strided", 4, False)),
        ("copy_", [tensor(16, 1024, 559), HIDDEN.mT], ("transposed", 3, False)),
        ("copy_", [tensor(99, 1024, 8), tensor(99, 8, 1024).mT], ("strided", 3, False)),
        ("fill_", [HIDDEN[:, :5], 0], ("strided", 2, False)),
    ],
)
def test_layouts_and_types_choose_the_elementwise_kernel(name, inputs, expected):
    assert walk(name, *inputs) == expected


def test_without_strides_broadcasts_and_permuting_copies_are_still_seen():
    matrix, row = TensorArg((8, 12, 64), "float32"), TensorArg((64,), "float32")
    assert walk("add", matrix, matrix) == ("contiguous", 1, False)
    assert walk("add", matrix, row) == ("strided", 2, False)
    assert walk("copy_", matrix, matrix) == ("strided", 3, False)
    assert walk("copy_", TensorArg(matrix.shape, "float16"), matrix) == ("contiguous", 1, True)


def test_a_function_costs_by_its_steps_and_a_square_is_a_product():
    calls = [("pow", HIDDEN, 2), ("div", HIDDEN, 8.0), ("div", HIDDEN, HIDDEN), ("gelu", HIDDEN), ("pow", WIDE, WIDE)]
    assert [ops_of(*call)[0].instructions for call in calls] == [1, 1, 8, 30, 60]


def test_cat_loads_vectors_only_of_dense_wide_parts():
    dense, narrow, sliced = (ops_of("cat", [part, part], -1)[0] for part in (WIDE, HIDDEN, HIDDEN[..., :512]))
    assert (dense.access, narrow.access, sliced.access) == ("contiguous", "strided", "strided")
    assert sliced.instructions == 2 * narrow.instructions


def test_a_long_list_of_tensors_takes_several_launches():
    tensors = [tensor(100)] * 200
    in_place, paired = ops_of("_foreach_mul_", tensors, 0.9)[0], ops_of("_foreach_add_", tensors, tensors)[0]
    assert (in_place.access, in_place.launches, paired.launches) == ("chunked", 2, 4)


def test_a_row_is_strided_unless_it_runs_along_memory():
    assert ops_of("sum", HIDDEN, [0, 1]) == (Reduction(rows=1024, cols=16 * 559, dtype="bf16", access="strided"),)
    assert [ops_of("mean", images, [2, 3])[0].access for images in (IMAGES, LAST)] == ["contiguous", "strided"]
    assert ops_of("_softmax", HIDDEN, 1, False) == (Softmax(rows=16 * 1024, cols=559, dtype="bf16", access="strided"),)
    assert ops_of("_softmax", HIDDEN, UNRECORDED, UNRECORDED) == (Softmax(rows=16 * 559, cols=1024, dtype="bf16"),)


def test_a_virtual_run_counts_the_copy_that_a_trace_lists_apart():
    permuted = IMAGES.permute(0, 2, 3, 1)
    norm = LayerNorm(rows=32 * 56 * 56, cols=64, dtype="fp16")
    copy = Elementwise(elements=IMAGES.numel(), dtype="fp16", access="transposed", dimensions=3)
    assert ops_of("native_layer_norm", permuted, [64]) == (norm,)
    assert ops_of("native_layer_norm", permuted, [64], outputs=[permuted.contiguous()]) == (norm, copy)


def test_layer_norms_parameters_have_a_backward_kernel_of_their_own():
    def backward(mask):
        return ops_of("native_layer_norm_backward", HIDDEN, HIDDEN, [1024], None, None, None, None, mask)

    of_input = LayerNorm(rows=16 * 559, cols=1024, dtype="bf16", backward_pass=True)
    of_parameters = Reduction(rows=2 * 1024, cols=16 * 559, dtype="bf16", access="strided")
    assert backward([True, False, False]) == (of_input,)
    assert backward([True, True, True]) == (of_input, of_parameters)


def test_batch_norm_follows_its_mode_its_layout_and_whose_kernel_it_is():
    def norm(name, images, training, outputs=None):
        return ops_of(name, images, *[PER_CHANNEL] * 4, training, outputs=outputs)[0]

    sizes = {"rows": 64, "cols": 32 * 56 * 56, "dtype": "fp16"}
    assert norm("cudnn_batch_norm", IMAGES, True) == BatchNorm(**sizes)
    assert norm("cudnn_batch_norm", LAST, True) == BatchNorm(**sizes, access="strided")
    assert norm("native_batch_norm", IMAGES, True) == BatchNorm(**sizes, native=True)
    assert not norm("native_batch_norm", IMAGES, True, outputs=[IMAGES]).native
    assert norm("native_batch_norm", IMAGES.bfloat16(), True, outputs=[IMAGES]).native
    assert isinstance(norm("cudnn_batch_norm", IMAGES, False), Elementwise)


def test_a_group_norm_has_a_row_for_each_group_of_each_sample():
    ops = ops_of("native_group_norm", IMAGES, None, None, 32, 64, 56 * 56, 8)
    assert ops == (GroupNorm(rows=32 * 8, cols=8 * 56 * 56, dtype="fp16"),)


def test_vllms_norm_is_forecast_as_vllms_kernel():
    inputs = argument([HIDDEN, HIDDEN, tensor(1024), 1e-6])
    (part,) = operator_parts(operator_row("_C::rms_norm", inputs, work_of("_C::rms_norm", inputs)))
    assert part.op == RmsNorm(rows=16 * 559, cols=1024, dtype="bf16", library="vllm")
