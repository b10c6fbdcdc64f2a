"""What the kernels' layouts, launches and caches do to a streaming op, by the physics alone."""

import pytest

from perfscope.core.op_table import ops_table
from perfscope.core.ops import Op
from perfscope.datasets import gpu_of
from perfscope.models.runtime import RuntimeModel

STREAM = {"op": "elementwise", "elements": 2**27}
CARDS = ("p100-pcie-16gb", "t4", "a100-sxm4-80gb", "rtx-4090", "h100-sxm", "b200", "mi300x")


def times_s(gpu, common, *changes):
    ops = [Op.from_dict({"dtype": "bf16"} | common | change) for change in changes]
    return RuntimeModel({}).forecast(ops_table(ops), gpu_of(gpu)).time_s.to_numpy()


def test_a_strided_kernel_costs_by_the_element_where_the_memory_is_fast():
    strided = {"access": "strided", "dimensions": 3}
    plain, narrow, wide = times_s("h100-sxm", STREAM, {}, strided, strided | {"dtype": "fp32"})
    assert 1.8 < narrow / plain < 2.6
    assert wide / narrow < 1.3
    plain, narrow = times_s("rtx-4090", STREAM, {}, strided)
    assert narrow / plain < 1.1


@pytest.mark.parametrize("gpu", CARDS)
def test_each_step_away_from_the_vectorised_kernel_costs_more(gpu):
    changes = ({}, {"access": "strided"}, {"access": "strided", "casts": True}, {"access": "transposed", "casts": True})
    plain, strided, casting, transposing = times_s(gpu, STREAM, *changes)
    assert plain < strided < casting <= transposing < 10 * plain


def test_a_costly_function_hides_behind_the_memory_until_it_is_in_double_precision_on_a_gaming_card():
    plain, costly, double = times_s(
        "rtx-4090", STREAM | {"dtype": "fp32"}, {}, {"instructions": 30}, {"instructions": 30, "dtype": "fp64"}
    )
    assert costly == pytest.approx(plain, rel=0.02)
    assert double > 4 * plain


def test_a_program_leaves_less_in_l2_than_a_hot_loop_does():
    def slowdown(elements):
        in_program, in_loop = times_s("rtx-4090", STREAM | {"elements": elements}, {}, {"timing": "loop"})
        return in_program / in_loop

    assert 1.5 < slowdown(2**23) < 4
    assert slowdown(2**29) == pytest.approx(1, abs=0.01)


def test_a_short_list_of_tensors_waits_for_one_block_to_walk_its_chunk():
    plain, chunked = times_s("h100-sxm", STREAM | {"elements": 2**18}, {}, {"access": "chunked"})
    assert plain < 3e-6
    assert 10e-6 < chunked < 25e-6


@pytest.mark.parametrize("gpu", CARDS)
@pytest.mark.parametrize(("library", "most"), [("pytorch", 6), (None, 3)])
def test_narrow_rows_cost_a_few_times_the_same_bytes_in_wide_ones(gpu, library, most):
    for op in ("rmsnorm", "softmax", "reduction"):
        shapes = ({"rows": 110592, "cols": 128}, {"rows": 3456, "cols": 4096})
        narrow, wide = times_s(gpu, {"op": op, "library": library}, *shapes)
        assert narrow / wide < most, op


def test_softmax_slows_where_a_row_outgrows_a_warp():
    in_warp, in_block = times_s("h100-sxm", {"op": "softmax", "rows": 2**16}, {"cols": 2048}, {"cols": 2049})
    assert 3 < in_block / in_warp < 8


def test_batch_norm_over_few_channels_leaves_the_card_idle_unless_they_come_last():
    norm = {"op": "batchnorm", "native": True, "rows": 16, "cols": 2**22}
    few, many, last = times_s("a100-sxm4-80gb", norm, {}, {"rows": 1024, "cols": 2**16}, {"access": "strided"})
    assert few > 5 * max(many, last)


@pytest.mark.parametrize("op", ["layernorm", "rmsnorm", "batchnorm"])
def test_a_backward_pass_moves_three_tensors_for_two(op):
    norm = {"op": op, "rows": 2**16, "cols": 1024, "dtype": "fp32"}
    forward, backward = times_s("rtx-4090", norm, {}, {"backward_pass": True})
    assert backward / forward == pytest.approx(1.5, rel=0.1)
