"""What the rules read from the strides and the forms of matrix products, convolutions and attention."""

import pytest

from perfscope.collectors.operators import TensorArg, work_of
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Attention, Conv2d, Matmul


def half(shape, strides=None):
    return TensorArg(shape, "float16", strides)


def only_op(name, inputs):
    (op,) = work_of(name, inputs).ops
    return op


@pytest.mark.parametrize(
    ("left_strides", "right_strides", "layout", "alignment"),
    [
        ((64, 1), (1, 64), None, 0),
        ((64, 1), (32, 1), "nn", 0),
        ((1, 16), (32, 1), "tn", 0),
        ((1, 16), (1, 64), "tt", 0),
        ((66, 1), (1, 64), None, 2),
        ((64, 1), (33, 1), "nn", 1),
        ((0, 0), (1, 64), None, 0),
    ],
)
def test_a_product_has_its_operands_layout_and_alignment(left_strides, right_strides, layout, alignment):
    op = only_op("mm", [half((16, 64), left_strides), half((64, 32), right_strides)])
    assert op == Matmul(m=16, n=32, k=64, layout=layout, alignment=alignment, dtype="fp16")


@pytest.mark.parametrize(("scale_shape", "by_blocks"), [((), False), ((256, 1), False), ((256, 4), True)])
def test_only_scales_along_the_depth_are_block_scales(scale_shape, by_blocks):
    left, right = TensorArg((256, 512), "float8_e4m3fn"), TensorArg((512, 128), "float8_e4m3fn")
    scale = TensorArg(scale_shape, "float32")
    assert only_op("_scaled_mm", [left, right, scale, scale, None, None, 15]).block_scaled == by_blocks


def test_one_channels_last_operand_makes_the_convolution_so():
    geometry = [None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1]
    first, last = half((2, 8, 9, 9), (648, 81, 9, 1)), half((2, 8, 9, 9), (648, 1, 72, 8))
    assert only_op("convolution", [last, half((6, 8, 3, 3), (72, 9, 3, 1)), *geometry]).channels_last
    assert only_op("convolution", [first, half((6, 8, 3, 3), (72, 1, 24, 8)), *geometry]).channels_last
    assert not only_op("convolution", [first, half((6, 8, 1, 1), (8, 1, 1, 1)), *geometry]).channels_last


def test_a_transposed_convolution_is_a_plain_one_s_gradient_and_the_reverse():
    source, weight, result = half((2, 8, 5, 5)), half((8, 6, 2, 2)), half((2, 6, 10, 10))
    geometry = [[2, 2], [0, 0], [1, 1], True, [0, 0], 1]
    sizes = {"batch": 2, "in_channels": 6, "out_channels": 8, "size": (10, 10), "kernel": (2, 2), "stride": (2, 2)}
    op = only_op("convolution", [source, weight, None, *geometry])
    assert op == Conv2d(**sizes, gradient_of="input", dtype="fp16")
    backward = work_of("convolution_backward", [result, source, weight, [6], *geometry, [True, True, False]])
    assert [part.gradient_of for part in backward.ops] == [None, "weight"]
    assert list(backward.ops) == [part for part, _ in op.backward()]


def test_a_volume_is_a_batch_of_its_slices():
    op = only_op("conv3d", [half((2, 4, 9, 8, 8)), half((6, 4, 3, 5, 5)), None, [2, 1, 1], [0, 0, 0], [1, 1, 1], 1])
    assert (op.batch, op.kernel_depth, op.kernel) == (2 * 4, 3, (5, 5))
    assert op.flops == 2 * (2 * 6 * 4 * 4 * 4) * (4 * 3 * 5 * 5)


def test_attention_has_its_kernel_and_its_bias():
    tensors = [half((2, 4, 128, 64))] * 3
    op = only_op("_scaled_dot_product_efficient_attention", [*tensors, half((2, 1, 128, 128)), False, 0.0, False])
    assert (op.backend, op.bias) == ("efficient", True)


def test_attention_s_backward_pass_has_five_products_for_two():
    forward = Attention(batch=2, q_len=128, kv_len=128, heads=4, head_dim=64, dtype="fp16")
    ((backward, times),) = forward.backward()
    table = ops_table([forward, backward])
    assert table.flops.tolist() == [forward.flops, 2.5 * forward.flops * times]
    assert table.dram_bytes[1] == backward.dram_bytes == 2 * forward.dram_bytes
