"""What every kind of op must supply."""

import pytest

from perfscope.core.op_table import PAIRS, footprint_bytes, op_of, ops_table
from perfscope.core.ops import KINDS, Moe, Op
from perfscope.models.runtime.families.registry import FAMILIES


@pytest.mark.parametrize("tag", KINDS)
def test_a_kind_has_one_family_and_an_example_that_survives_a_table(tag):
    kind = KINDS[tag]
    assert sum(kind in family.kinds for family in FAMILIES) == 1
    sizes = {name: [size, size] if name in PAIRS else size for name, size in kind.example.items()}
    op = Op.from_dict({"op": tag, **sizes, **({"dtype": kind.usual_dtype} if kind.usual_dtype else {})})
    table = ops_table([op])
    assert (op_of(table.iloc[0]).flops, table.flops[0]) == (op.flops, op.flops)
    assert footprint_bytes(table)[0] == op.footprint_bytes


def test_every_expert_takes_memory_though_few_are_read():
    op = Moe(tokens=1, hidden=64, intermediate=128, experts=8, top_k=2, dtype="bf16")
    expert, token = 3 * 64 * 128 * 2, 2 * 64 * 2
    assert (op.dram_bytes, op.footprint_bytes) == (2 * expert + token, 8 * expert + token)
