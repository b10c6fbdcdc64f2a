"""Operators that are slower than their shapes explain, or slow because of their layout."""

import json

import pytest

from perfscope.core.ops import Elementwise
from perfscope.core.runfile import save_run
from perfscope.workflows.runs.reporting import report_of
from tests.analysis.build import SHAPE, call, kernel, matmul, run_of
from tests.programs.test_move import model_s, virtual
from tests.support import perfscope_json

PRODUCT = matmul(4096, 4096, 4096)
SLOW = "slower_than_expected"


def timed(operators, slowness, beside=(), **run):
    """One call of each operator, each taking so many times what is expected of it."""
    kernels = [
        kernel(f"gemm{row}", 100_000 * row, model_s(operator, "h100") * 1e6 * factor, operator=row, stream=7)
        for row, (operator, factor) in enumerate(zip(operators, slowness, strict=True))
    ]
    return run_of([*kernels, *beside], operators=operators, **run)


def findings(run):
    return {finding.kind: finding for finding in report_of(run).findings}


def copy_of(**fields):
    op = Elementwise(elements=2**26, dtype="bf16", **fields)
    work = {"flops": 0, "dram_bytes": op.dram_bytes, "precision": "fp32"}
    return {"name": "aten::copy_", "ops": json.dumps([op.to_dict()]), **work}


def test_a_slow_operator_is_named_with_the_time_that_it_loses():
    found = findings(timed([PRODUCT, matmul(2048, 4096, 4096)], [4, 1]))[SLOW]
    assert found.gain_s == pytest.approx(3 * model_s(PRODUCT, "h100"))
    assert found.kernels == ("gemm0",)
    assert PRODUCT["shapes"] in found.evidence and "is predicted" in found.evidence


@pytest.mark.parametrize("slowness", [0.5, 1, 1.35])
def test_an_operator_near_its_forecast_is_left_alone(slowness):
    assert SLOW not in findings(timed([PRODUCT], [slowness]))


def test_one_slow_call_among_usual_ones_is_left_alone():
    assert SLOW not in findings(timed([PRODUCT] * 3, [20, 1, 1]))


def test_a_card_that_is_slow_throughout_blames_only_what_is_slower_still():
    products = [matmul(1024 * n, 4096, 4096) for n in range(2, 8)]
    assert SLOW not in findings(timed(products, [3] * 6))
    assert findings(timed(products, [3] * 5 + [12]))[SLOW].kernels == ("gemm5",)


def test_an_operator_that_shares_the_gpu_with_another_stream_is_left_alone():
    assert SLOW not in findings(timed([PRODUCT], [4], beside=[kernel("ncclAllReduce", 0, 900, stream=8)]))


def test_warm_up_steps_are_left_out():
    steps = [call("step", f"ProfilerStep#{n}", 100_000 * n, 90_000) for n in range(2)]
    assert SLOW not in findings(timed([PRODUCT] * 2, [20, 1], calls=steps))
    assert SLOW in findings(timed([PRODUCT] * 2, [1, 20], calls=steps))


def test_an_unknown_card_and_nsight_computes_own_times_have_no_expectation():
    assert SLOW not in findings(timed([PRODUCT], [4], gpu=None))
    counted = {"name": "gemm", **SHAPE, "time_s": 2e-3}
    assert SLOW not in findings(run_of([counted | {"operator": 0}], operators=[PRODUCT], counters=[counted]))


def test_a_strided_operator_is_told_with_what_a_contiguous_one_would_take():
    transposed, contiguous = copy_of(access="transposed", dimensions=2), copy_of()
    gain_s = model_s(transposed, "h100") - model_s(contiguous, "h100")
    for run in (timed([transposed], [1]), virtual(transposed)):
        found = findings(run)
        assert found["strided_tensors"].gain_s == pytest.approx(gain_s)
        assert SLOW not in found


def test_a_layout_that_did_not_slow_the_measurement_is_left_alone():
    quick = kernel("copy", 0, model_s(copy_of(), "h100") * 1e6, operator=0)
    assert "strided_tensors" not in findings(run_of([quick], operators=[copy_of(access="transposed", dimensions=2)]))


def test_misaligned_sizes_are_told_once_with_the_gain_of_padding():
    odd = matmul(4096, 4095, 4095)
    (found,) = [one for one in report_of(timed([odd], [1])).findings if one.kind == "misaligned_shapes"]
    assert found.gain_s == pytest.approx(model_s(odd, "h100") - model_s(PRODUCT, "h100"), rel=0.01)


def test_damaged_weights_cost_the_comparison_and_not_the_report(home):
    run = timed([PRODUCT], [4])
    (home / "weights").mkdir()
    (home / "weights/runtime-matmul.npz").write_text("not weights")
    report = report_of(run)
    assert SLOW not in {finding.kind for finding in report.findings}
    assert any("were not compared" in warning for warning in report.warnings)


def test_the_command_has_the_finding(tmp_path):
    save_run(timed([PRODUCT], [4]), tmp_path / "slow.perfscope")
    assert SLOW in {finding["kind"] for finding in perfscope_json("report", tmp_path / "slow.perfscope")["findings"]}
