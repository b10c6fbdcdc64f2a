"""Work that can be counted by hand, and arguments that must give no answer."""

import itertools
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from perfscope.collectors.operators import UNRECORDED, TensorArg, operator_row, work_of
from perfscope.collectors.operators.registry import _RULES
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Attention, Conv2d, LayerNorm, Matmul, Op


def bf16(*shape):
    return TensorArg(shape, "bfloat16")


def fp32(*shape):
    return TensorArg(shape, "float32")


def int64(*shape):
    return TensorArg(shape, "int64")


@pytest.mark.parametrize("name", ["aten::mm", "aten::mm.out", "aten.mm.default", "mm"])
def test_names_in_every_spelling(name):
    assert work_of(name, [bf16(4, 8), bf16(8, 2)]).ops == (Matmul(m=4, n=2, k=8, dtype="bf16"),)


@pytest.mark.parametrize(
    ("dtype", "tf32", "precision"),
    [
        ("float32", False, "fp32"),
        ("float32", True, "tf32_tc"),
        ("float16", True, "fp16_tc"),
        ("float64", False, "fp64_tc"),
        ("float8_e5m2", False, "fp8_tc"),
    ],
)
def test_the_pipe_of_a_product(dtype, tf32, precision):
    assert work_of("aten::mm", [TensorArg((8, 8), dtype)] * 2, tf32=tf32).precision == precision


PARAMETERS = [fp32(100), fp32(10, 10)]
EXPANDED = TensorArg((64, 100), "float32", (0, 1))
NO_LENGTHS = [None, None, 0, 0, 0.0]


@pytest.mark.parametrize(
    ("name", "inputs", "flops", "dram_bytes"),
    [
        ("mv", [fp32(10, 20), fp32(20)], 400, 4 * 230),
        ("dot", [fp32(20), fp32(20)], 40, 4 * 41),
        ("mm", [fp32(4, 8), fp32(8, 2), fp32(4, 2)], 128, 4 * 56),  # the third is `out`
        ("addmm", [fp32(4, 2), fp32(4, 8), fp32(8, 2), 0, 1], 128, 4 * 56),  # with beta 0 the addend is not read
        ("addbmm", [fp32(4, 2), fp32(3, 4, 8), fp32(3, 8, 2)], 384, 4 * 160),
        ("_grouped_mm", [bf16(64, 16), bf16(4, 16, 8), TensorArg((4,), "int32")], 16384, 2 * 2048 + 16),
        ("_grouped_mm", [bf16(16, 64), bf16(64, 8), TensorArg((4,), "int32")], 16384, 2 * 2048 + 16),
        ("add", [fp32(64, 100), EXPANDED, 1], 6400, 4 * 12900),
        ("add", [fp32(8), fp32(8), 1, bf16(0)], 8, 80),
        ("mul", [bf16(8), TensorArg((), "float64")], 8, 32),
        ("add", [int64(8), int64(8), 1], 0, 192),
        ("copy_", [bf16(64, 100), EXPANDED], 0, 13200),
        ("fill_", [fp32(8), 1.0], 0, 32),
        ("embedding", [bf16(50000, 64), int64(2, 5)], 0, 2 * 1280 + 80),
        ("index_select", [bf16(4, 64), 0, int64(100)], 0, 512 + 12800 + 800),
        ("index", [fp32(1000, 7, 3), [int64(5), None, int64(5)]], 0, 35 * 32 + 140 + 80),
        ("index_put_", [fp32(1000, 8), [int64(5)], fp32(5, 8), True], 40, 3 * 160 + 40),
        ("gather", [fp32(10, 1000), 1, int64(10, 1)], 0, 10 * 32 + 40 + 80),
        ("nll_loss_forward", [fp32(16, 50000), int64(16), None, 1, -100], 16, 192),
        ("native_layer_norm", [bf16(4, 64), [64], bf16(64), bf16(64), 1e-5], 2048, 1280),
        ("cudnn_batch_norm", [fp32(2, 4, 8), fp32(4), fp32(4), fp32(4), fp32(4), False], 128, 512),
        ("_foreach_mul_", [PARAMETERS, 0.9], 200, 1600),
        ("_foreach_lerp_", [PARAMETERS, PARAMETERS, 0.1], 200, 2400),
        ("_fused_adamw_", [PARAMETERS] * 4 + [[], [fp32(), fp32()], 0.1], 2800, 7 * 800),
        ("_fused_sgd_", [PARAMETERS, PARAMETERS, [], 0.0], 800, 3 * 800),
        ("_C::fused_add_rms_norm", [bf16(4, 64), bf16(4, 64), bf16(64), 1e-5], 1024, 2176),
    ],
)
def test_by_hand(name, inputs, flops, dram_bytes):
    work = work_of(name, inputs)
    assert (work.flops, work.dram_bytes) == (flops, dram_bytes)


def test_grouped_query_attention_reads_fewer_keys():
    work = work_of(
        "aten::_flash_attention_forward", [bf16(2, 1, 32, 64), *[bf16(2, 500, 8, 64)] * 2, *NO_LENGTHS, True]
    )
    op = Attention(batch=2, q_len=1, kv_len=500, heads=32, kv_heads=8, head_dim=64, causal=True, dtype="bf16")
    op = replace(op, backend="flash")
    assert (work.ops, work.flops, work.dram_bytes) == ((op,), 4 * 2 * 32 * 500 * 64, op.dram_bytes)


def test_masked_pairs_are_left_out():
    for q_len, kv_len, left in itertools.product((1, 5, 9), (1, 5, 9), (None, 0, 3)):
        query, key = bf16(1, q_len, 1, 1), bf16(1, kv_len, 1, 1)
        back = [q + kv_len - q_len - k for q in range(q_len) for k in range(kv_len)]
        flash = work_of("_flash_attention_forward", [query, key, key, *NO_LENGTHS, True, False, None, left, None])
        assert flash.flops == 4 * sum(0 <= distance <= (math.inf if left is None else left) for distance in back)
        top_left = work_of("_efficient_attention_forward", [query, key, key, None, *NO_LENGTHS, 1])
        assert top_left.flops == 4 * sum(k <= q for q in range(q_len) for k in range(kv_len))


@pytest.mark.parametrize(("q_len", "kv_len"), [(512, 512), (1, 4096)])
def test_a_window_is_the_same_work_on_every_path(q_len, kv_len):
    op = Attention(batch=2, q_len=q_len, kv_len=kv_len, heads=4, head_dim=64, causal=True, window=128, dtype="bf16")
    pairs = 2 * sum(min(position + 1, 128) for position in range(kv_len - q_len, kv_len))
    tensors = [bf16(2, q_len, 4, 64), *[bf16(2, kv_len, 4, 64)] * 2]
    calls = [
        ("_flash_attention_forward", [*tensors, *NO_LENGTHS, True, False, None, 127, None]),
        ("_flash_attention_forward", [*tensors, *NO_LENGTHS, False, False, None, 127, 0]),
        ("_efficient_attention_forward", [*tensors, None, *NO_LENGTHS, 2, False, None, None, 128]),
        ("flash_attn::forward", [*tensors, 2, 4, 4, q_len, kv_len, pairs]),
        ("flex_attention::forward", [*tensors, 2, 4, 4, q_len, kv_len, pairs]),
    ]
    assert op.flops == ops_table([op]).flops[0] == 4 * 4 * 64 * pairs
    for name, inputs in calls:
        work = work_of(name, inputs)
        expected = replace(op, backend="efficient" if "efficient" in name else "flash")
        assert (work.ops, work.flops, work.dram_bytes) == ((expected,), op.flops, op.dram_bytes), name


def test_a_grouped_convolution_and_its_gradients_cost_the_same():
    source, weight, result = bf16(2, 8, 9, 9), bf16(6, 4, 3, 3), bf16(2, 6, 7, 7)
    geometry = [[1, 1], [0, 0], [1, 1], False, [0, 0], 2]
    op = Conv2d(batch=2, in_channels=8, out_channels=6, size=(9, 9), kernel=(3, 3), groups=2, dtype="bf16")
    forward = work_of("aten::convolution", [source, weight, None, *geometry])
    backward = work_of("aten::convolution_backward", [result, source, weight, [6], *geometry, [True, True, True]])
    assert (forward.ops, forward.flops, forward.dram_bytes) == ((op,), op.flops, op.dram_bytes)
    gradients = (replace(op, gradient_of="input"), replace(op, gradient_of="weight"))
    assert (backward.ops, backward.flops) == (gradients, 2 * op.flops)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("mylib::mm", [bf16(4, 8), bf16(8, 2)]),
        ("aten::mm", [bf16(4, 8), bf16(9, 2)]),
        ("aten::cudnn_convolution", [fp32(1, 3, 8, 8), fp32(4, 3, 3, 3), *[UNRECORDED] * 4]),
        ("aten::_scaled_dot_product_flash_attention", [*[bf16(1, 2, 8, 8)] * 3, UNRECORDED, UNRECORDED]),
        ("aten::cat", [[TensorArg((4,), "")], 0]),
        ("aten::cat", [fp32(4), [], 0]),
        ("aten::pow", [fp32(4), fp32(4), fp32(4), fp32(4), 2]),
        ("aten::index", [fp32(10, 4), [TensorArg((10,), "bool")]]),
        ("aten::_foreach_add_", [[], [], 1]),
    ],
)
def test_unknown_is_better_than_wrong(name, inputs):
    assert work_of(name, inputs) is None


def test_outputs_give_any_operator_its_bytes():
    work = work_of("mine.shuffle.default", [fp32(100), -1], (fp32(100), int64(100)))
    assert (work.flops, work.dram_bytes, work.precision) == (None, 1600, None)


def test_a_row_of_the_operators_table():
    inputs = [bf16(4, 64), [64], None, None, 1e-5]
    row = operator_row("aten::native_layer_norm", inputs, work_of("aten::native_layer_norm", inputs))
    assert [Op.from_dict(op) for op in json.loads(row.pop("ops"))] == [LayerNorm(rows=4, cols=64, dtype="bf16")]
    assert list(row.values()) == ["aten::native_layer_norm", "bf16[4, 64]", 2048, 1024, "fp32"]
    unknown = operator_row("mylib::f", [[int64(1)] * 8], None)
    assert unknown["shapes"].endswith("int64[1], and 2 more")
    assert math.isnan(unknown["flops"]) and math.isnan(unknown["dram_bytes"])


TENSORS = st.builds(TensorArg, st.lists(st.integers(0, 3), max_size=4), st.sampled_from(["float32", "int64", ""]))
SCALARS = st.sampled_from([None, UNRECORDED, True, False, -1, 0, 1, 2, 0.5, "none", [], [0], [1, 1], [1, 1, 1]])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(TENSORS, max_size=4), st.lists(TENSORS | SCALARS | st.lists(TENSORS, max_size=2), max_size=12))
def test_no_arguments_crash_a_rule(tensors, others):
    for name in _RULES:
        work = work_of(name, [*tensors, *others])
        assert work is None or (work.dram_bytes >= 0 and (work.flops or 0) >= 0), name
