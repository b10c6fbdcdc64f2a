import pytest

from perfscope import Op, PerfscopeError
from perfscope.core.op_table import op_of, ops_table, table_from_columns
from perfscope.core.ops import KINDS, Attention, Matmul

CONV = {"op": "conv2d", "batch": 8, "in_channels": 64, "out_channels": 128, "size": [56, 56], "kernel": [3, 3]}
ATTENTION = {"op": "attention", "batch": 4, "kv_len": 2048, "heads": 32, "kv_heads": 8, "head_dim": 128, "causal": True}


@pytest.mark.parametrize(
    ("fields", "flops", "elements", "precision"),
    [
        ({"op": "matmul", "m": 2, "n": 3, "k": 5, "batch": 7}, 420, 7 * (10 + 15 + 6), "bf16_tc"),
        ({**CONV, "padding": [1, 1]}, 2 * 8 * 56**2 * 128 * 64 * 9, 8 * 192 * 56**2 + 128 * 64 * 9, "bf16_tc"),
        ({**ATTENTION, "q_len": 1}, 4 * 4 * 32 * 128 * 2048, 2 * 4 * 128 * (2048 * 8 + 32), "bf16_tc"),
        ({**ATTENTION, "q_len": 2048}, 2 * 4 * 32 * 128 * 2048 * 2049, 2 * 4 * 2048 * 128 * 40, "bf16_tc"),
        ({"op": "elementwise", "elements": 100, "inputs": 2}, 100, 300, "fp32"),
        ({"op": "softmax", "rows": 10, "cols": 20}, 1000, 400, "fp32"),
        ({"op": "layernorm", "rows": 10, "cols": 20, "backward_pass": True}, 3200, 600, "fp32"),
    ],
)
def test_work_follows_the_closed_form(fields, flops, elements, precision):
    op = Op.from_dict({**fields, "dtype": "bf16"})
    assert (op.flops, op.dram_bytes, op.precision) == (flops, 2 * elements, precision)
    assert Op.from_dict(op.to_dict()) == op


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "matmul", "m": 0, "n": 1, "k": 1},
        {"op": "fft"},
        {**CONV, "kernel": [99, 99]},
        {**CONV, "strides": [1, 1]},
    ],
)
def test_nonsense_is_refused(fields):
    with pytest.raises(PerfscopeError, match="is not an op"):
        Op.from_dict({**fields, "dtype": "bf16"})


@pytest.mark.parametrize(
    ("q_len", "kv_len", "window"), [(5, 5, 0), (3, 9, 0), (9, 9, 4), (3, 9, 8), (1, 9, 4), (9, 4, 0), (4, 4, 99)]
)
def test_causal_attention_counts_the_visible_pairs(q_len, kv_len, window):
    op = Attention(batch=1, heads=1, head_dim=1, q_len=q_len, kv_len=kv_len, causal=True, window=window, dtype="fp16")
    visible = [
        0 <= position - key < (window or kv_len) for position in range(kv_len - q_len, kv_len) for key in range(kv_len)
    ]
    assert op.flops == 4 * sum(visible)


EVERY_KIND = [
    {"op": "matmul", "m": 2, "n": 3, "k": 5, "dtype": "fp8", "library": "vllm"},
    {**CONV, "stride": [2, 1], "dtype": "tf32", "timing": "eager"},
    {**ATTENTION, "q_len": 7, "window": 128, "dtype": "bf16"},
    {"op": "moe", "tokens": 4, "hidden": 8, "intermediate": 16, "experts": 8, "top_k": 2, "dtype": "fp4"},
    {"op": "elementwise", "elements": 100, "dtype": "fp64"},
    *({"op": op, "rows": 3, "cols": 9, "dtype": "fp16"} for op in ("softmax", "layernorm", "rmsnorm", "reduction")),
    {"op": "groupnorm", "rows": 3, "cols": 9, "dtype": "fp32", "backward_pass": True},
    {"op": "batchnorm", "rows": 3, "cols": 9, "dtype": "bf16", "access": "strided", "native": True},
    {"op": "copy", "bytes": 4096, "direction": "to_host"},
    {"op": "collective", "kind": "all_reduce", "elements": 64, "gpus": 8, "dtype": "bf16"},
    {"op": "kernel", "flops": 1e9, "bytes": 1e6, "blocks": 10, "threads": 128},
]


def test_a_table_agrees_with_its_ops():
    ops = [Op.from_dict(fields) for fields in EVERY_KIND]
    table = ops_table(ops)
    assert set(table.op) == set(KINDS)
    assert list(table.flops) == [op.flops for op in ops]
    assert list(table.dram_bytes) == pytest.approx([op.dram_bytes for op in ops])
    assert list(table.precision) == [op.precision for op in ops]
    assert [op_of(row) for row in table.to_dict("records")] == ops


def test_columns_take_the_same_defaults_as_ops():
    table = table_from_columns({"op": "matmul", "dtype": "bf16", "m": [2, 4], "n": 3, "k": 5}, 2)
    assert table.equals(ops_table([Matmul(m=m, n=3, k=5, dtype="bf16") for m in (2, 4)]))
