"""A measured run forecast from its shapes, and set beside its measurements."""

import pytest

import perfscope as api
from perfscope.core.errors import InputError
from perfscope.core.runfile import save_run
from tests.analysis.build import kernel, matmul, run_of
from tests.programs.test_move import BIG, model_s, one_product, virtual
from tests.support import perfscope, perfscope_json

SMALL = matmul(1024, 1024, 1024)


def from_shapes(run, gpu="h100", **options):
    return api.predict(run, gpu, from_shapes=True, **options).forecasts[0]


def half_known(product_us):
    kernels = [kernel("gemm", 5, product_us, 0, operator=0), kernel("mine", 10 + product_us, product_us, 20)]
    return run_of(kernels, operators=[BIG])


@pytest.mark.parametrize("gpu", ["h100", "l4"])
@pytest.mark.parametrize("measured_us", [1, 1700, 50_000])
def test_the_measured_time_of_known_work_is_ignored(gpu, measured_us):
    assert from_shapes(one_product(measured_us), gpu).program.kernel_time_s.value == pytest.approx(model_s(BIG, gpu))


def test_the_kernels_of_one_call_share_one_forecast():
    run = run_of([kernel("gemm", 0, 900, operator=0), kernel("splitKreduce", 900, 100, operator=0)], operators=[BIG])
    forecast = from_shapes(run)
    assert forecast.ops.time_s.tolist() == pytest.approx([share * model_s(BIG, "h100") for share in (0.9, 0.1)])
    assert [operator.calls for operator in forecast.program.from_shapes.operators] == [1]


def test_unknown_work_keeps_its_time_and_stays_out_of_the_comparison():
    expected_s = model_s(BIG, "h100")
    program = from_shapes(half_known(4 * expected_s * 1e6)).program
    assert program.kernel_time_s.value == pytest.approx(5 * expected_s)
    check = program.from_shapes
    assert (check.share, check.total.error) == pytest.approx((0.5, -0.75))
    assert (check.total.inside, check.calls_inside) == (False, 0)


def test_operators_are_listed_longest_first_each_with_its_own_verdict():
    big_us, small_us = (model_s(operator, "h100") * 1e6 for operator in (BIG, SMALL))
    lengths_us = [10 * small_us, big_us, 10 * small_us]
    kernels = [kernel("gemm", 5000 * row, length, operator=row) for row, length in enumerate(lengths_us)]
    check = from_shapes(run_of(kernels, operators=[SMALL, BIG, SMALL])).program.from_shapes
    assert [(one.shapes, one.calls, one.inside) for one in check.operators] == [
        (BIG["shapes"], 1, True),
        (SMALL["shapes"], 2, False),
    ]
    assert check.calls_inside == pytest.approx(1 / 3)


@pytest.mark.parametrize(("gpu", "setting"), [("a100", {}), ("h100", {"power_limit_w": 300})])
def test_another_card_or_setting_is_not_compared_with_the_measurement(gpu, setting):
    check = from_shapes(one_product(1700), gpu, **setting).program.from_shapes
    assert (check.share, check.total, check.operators) == (1, None, [])


def test_a_virtual_run_is_from_its_shapes_already():
    assert from_shapes(virtual(BIG)).time_s == api.predict(virtual(BIG), "h100").forecasts[0].time_s


def test_what_has_no_shapes_is_refused():
    with pytest.raises(InputError, match="record_shapes=True"):
        from_shapes(run_of([kernel("mine", 0, 5)]))
    with pytest.raises(InputError, match="from_shapes is not for ops"):
        from_shapes({"op": "matmul", "m": 8, "n": 8, "k": 8, "dtype": "bf16"})


def test_the_command_shows_the_comparison_as_text_and_as_json(tmp_path):
    save_run(half_known(9000), path := tmp_path / "step.perfscope")
    check = perfscope_json("predict", path, "--gpu", "h100", "--from-shapes")["forecasts"][0]["from_shapes"]
    assert check["total"]["measured_s"] == check["operators"][0]["measured_s"] == pytest.approx(9e-3)
    text = perfscope("predict", "--from-shapes", path, "--gpu", "h100", env={"COLUMNS": "80"}).stdout
    assert "50% of the measured kernel time is forecast from shapes" in text
    assert next(line for line in text.splitlines() if line.startswith("all of them")).endswith(" no")
