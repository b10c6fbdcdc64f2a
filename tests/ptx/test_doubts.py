"""What data decides is said, and what is not modelled is refused."""

import pytest

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.ptx import emulate
from tests.ptx.support import P, grave, kernel_of, launch, line_of, per_warp


@pytest.mark.parametrize(
    ("case", "kind", "mark"),
    [
        (("threshold", 100, 128, P, P), "branch", "// chosen"),
        (("search", 100, 128, P, P, 1000), "branch", "// early"),
        (("spmv", 100, 128, P, P, P), "loop", "// ragged"),
        (("histogram", 100, 256, P, P, 2**24), "address", "// scattered"),
        (("gather", 100, 128, P, P, P, 2**20), "address", "KERNEL gather"),
        (("idle_unless", 100, 128, P, P), "branch", "if (value > 0)"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_dependence_on_data_is_named_with_its_line(case, kind, mark):
    assert (kind, line_of(mark), "high") in {(doubt.kind, doubt.line, doubt.weight) for doubt in launch(*case).doubts}


@pytest.mark.parametrize(
    ("case", "kinds"),
    [
        (("spmv_warp", 1024, 256, P, P, P, P, P, 8192), {"branch", "loop", "address"}),
        (("spmv_ell", 256, 256, P, P, P, P, 2**16, 27), {"address"}),
        (("histogram_global", 100, 256, P, P, 2**20), {"address"}),
        (("reduce_last_block", 256, 256, P, P, P, 2**20), {"branch"}),
        (("sized_by_constant", 100, 256, P, P), {"branch", "loop"}),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_sparse_and_scattered_kernels_are_doubted(case, kinds):
    assert grave(launch(*case)) == kinds


def test_what_is_assumed():
    assert per_warp(launch("threshold", 100, 128, P, P), "global_store_requests") == (1,)
    assert per_warp(launch("search", 100, 128, P, P, 1000), "global_load_requests") == (1000,)
    assert per_warp(launch("spmv", 100, 128, P, P, P), "fp32_flops") == (8 * 32,)
    assert per_warp(launch("gather", 100, 128, P, P, P, 2**20), "global_load_sectors")[0] == pytest.approx(36, rel=0.01)


@pytest.mark.parametrize(
    "case",
    [
        ("embedding", 100, 256, P, P, P),
        ("batched", 100, 256, P, P, 4096),
        ("gelu", 100, 256, P, P, 25_600),
        ("option", 100, 256, P, P),
        ("softmax_online", 4, 256, P, P, 1024),
    ],
    ids=lambda case: case[0],
)
def test_data_that_hardly_changes_the_cost_weighs_little(case):
    assert {doubt.weight for doubt in launch(*case).doubts} == {"low"}


def test_assertions_pass_and_angles_are_ordinary():
    checked, waves = launch("checked", 10, 32, P, P), launch("waves", 10, 32, P, P)
    assert (per_warp(checked, "global_store_requests"), checked.doubts) == ((1,), ())
    assert (waves.total.local_requests, grave(waves)) == (0, set())


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (("forever", 1, 32, P, 0), f"loop at line {line_of('// stuck')} never ends"),
        (("wander", 1, 32, P, 2), "had not ended after 5,000 steps"),
        (("float_steps", 1, 32, P, 1e-6), "had not ended after 5,000 steps"),
        (("recursive", 1, 32, P, 10), "recursive"),
        (("sampled", 1, 32, P, 1), "textures"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_abstains(case, reason):
    with pytest.raises(NotModelledError, match=reason):
        launch(*case, max_steps=5000)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("again: bra again;", "never ends"),
        ("cp.async.bulk.tensor.3d.shared::cluster.global.im2col [%r0], [%rd0, {0, 0, 0}], [%r0], {0};", "im2col"),
        ("cp.async.bulk.tensor.1d.global.shared::cta [%rd0, {%r0}], [%r0];", "no barrier's expected bytes"),
        ("ld.global.u32 %r1, [%rd0]; tcgen05.mma.kind::f16 [%r0], %rd0, %rd0, %r1, 0;", "shape of a tcgen05"),
        ("setp.eq.u32 %p1, %r0, 0; @%p1 bra b; a: add.u32 %r0, %r0, 1; b: @%p1 bra a;", "middle of a loop"),
    ],
)
def test_abstains_on_ptx(body, reason):
    with pytest.raises(NotModelledError, match=reason):
        emulate(kernel_of(body), None, (1,), (32,), [P])


def test_unknown_instruction_is_named_and_taints_its_result():
    body = "novel.u64 %rd1, %rd0; ld.global.u32 %r1, [%rd1];"
    doubts = emulate(kernel_of(body), None, (1,), (32,), [P]).doubts
    assert {doubt.kind for doubt in doubts} == {"instruction", "address"}
    assert (doubts[0].weight, "novel.u64 is unknown" in doubts[0].message) == ("high", True)
