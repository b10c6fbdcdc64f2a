"""Every kind of input reaches the same `Forecast`, whose totals agree with the report's."""

import json

import jsonschema
import msgspec
import pytest

import perfscope as api
from perfscope.analysis.report import Report
from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError
from perfscope.core.home import named_runs, new_run_path
from perfscope.core.runfile import save_run
from perfscope.models.forecast import Forecast
from perfscope.models.forecaster import Forecaster
from perfscope.models.run_forecast import forecast_run
from perfscope.server import answers
from perfscope.views.estimates import estimate_cells
from perfscope.views.forecast.prediction import terminal_prediction
from tests.analysis.build import kernel, matmul, run_of
from tests.support import ROOT

GEMM = {"op": "matmul", "m": 4096, "n": 4096, "k": 1024, "dtype": "bf16"}
LLM = {"op": "llm", "model": "Llama-3.1-8B", "output_tokens": 8}
KERNEL = {
    "source": (ROOT / "examples" / "transpose.cu").read_text(),
    "grid": [256, 256],
    "block": [32, 8],
    "args": ["ptr", "ptr", 8192],
}
SHAPES = [(4096, 4096, 1024), (2048, 8192, 1024), (4096, 1024, 4096)]


def measured():
    return run_of([kernel("gemm", 5, 1700, launched=0, operator=0)], operators=[matmul(8192, 8192, 8192)])


def training(shapes=SHAPES, steps=4):
    """A virtual run on an H100, with the same products in each step."""
    operators = [matmul(*shape) for _ in range(steps) for shape in shapes]
    launches = [{"name": "mm", "operator": row, "step": row // len(shapes)} for row in range(len(operators))]
    run = run_of(launches, operators=operators, origin="predicted", collectors=("virtual",))
    return forecast_run(run, Forecaster(find_gpu("h100")))


def ends(estimate):
    return pytest.approx([estimate.low, estimate.high])


@pytest.mark.parametrize(
    "what",
    [lambda: GEMM, lambda: [GEMM, LLM], lambda: ROOT / "examples" / "ops.jsonl", lambda: LLM, training, lambda: KERNEL],
    ids=["op", "mixed", "file", "llm", "run", "kernel"],
)
def test_any_input_gives_forecasts_with_a_table_text_and_the_described_json(what):
    prediction = api.predict(what(), "h100,l4")
    fast, slow = prediction.forecasts
    assert isinstance(fast, Forecast)
    assert (fast.gpu, fast.time_s.high < slow.time_s.low) == ("h100-sxm", True)
    assert list(prediction.table.gpu.unique()) == ["h100-sxm", "l4"]
    assert fast.op_forecast(0).time_s.value == prediction.table.time_s[0]
    text = terminal_prediction(prediction)
    assert "h100-sxm" in text and "h100 means" not in text

    schema = msgspec.json.schema(answers.Prediction)
    for name in ("Prediction", "Forecast", "OpForecast"):
        schema["$defs"][name]["additionalProperties"] = False
    jsonschema.validate(json.loads(json.dumps({"schema": 1, **prediction.to_json()}, allow_nan=False)), schema)


def test_a_run_may_be_given_in_any_form_and_nothing_is_stored():
    save_run(measured(), path := new_run_path("step"))
    forms = [measured(), api.load(path), path.stem, path, str(path)]
    forecasts = [api.predict(form, "l4").forecasts[0] for form in forms]
    assert len({forecast.time_s for forecast in forecasts}) == 1
    assert forecasts[0].predicted_run.gpu(0).id == "l4"
    assert list(named_runs()) == [path]
    assert api.predict(path, "l4", measured_on="l4").forecasts[0].time_s.value == pytest.approx(1705e-6)


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        (None, {}, "None cannot be forecast"),
        (3.5, {}, "3.5 cannot be forecast"),
        (b"matmul", {}, "cannot be forecast"),
        ([measured()], {}, "is not an op"),
        ("no-such-run", {}, "no such file, folder or run"),
        ("transpose.cu", {}, "needs a launch"),
        (api.Candidate(id="tiles", params={"tile": 4}), {}, "tiles is not a launch"),
        (KERNEL, {"power_limit_w": 50}, "not forecast under a power limit"),
        (measured(), {"explain": True}, "explain is not for a run"),
        (GEMM, {"measured_on": "h100"}, "measured_on is not for ops"),
    ],
)
def test_anything_else_gets_the_next_step(what, options, message):
    with pytest.raises(InputError, match=message):
        api.predict(what, "l4", **options)


def test_the_report_the_moved_run_and_the_list_of_its_ops_have_one_interval():
    run = training()
    interval = Report(run).totals["intervals"]["kernel_time_s"]
    assert interval == ends(api.predict(run, "h100").forecasts[0].program.kernel_time_s)
    ops = [GEMM | {"m": m, "n": n, "k": k, "library": "pytorch"} for m, n, k in SHAPES]
    for listed in (ops * 4, [op | {"count": 4} for op in ops]):
        # The run's kernels share one clock, and the list's each have their own.
        total = api.predict(listed, "h100").forecasts[0].time_s
        assert interval == pytest.approx([total.low, total.high], rel=0.005)
    assert run.forecasts.time_low_s.sum() * 1.02 < interval[0] < interval[1] < run.forecasts.time_high_s.sum() / 1.02
    assert Report(run).step["intervals"]["time_s"] == pytest.approx([end / 4 for end in interval])


def test_a_moved_run_has_its_steady_step():
    prediction = api.predict(training(), "l4")
    program = prediction.forecasts[0].program
    assert (program.step.count, program.step.time_s.value) == (4, pytest.approx(program.kernel_time_s.value / 4))
    assert "typical one of 4 steps" in terminal_prediction(prediction)
    assert api.predict(measured(), "l4").forecasts[0].program.step is None


def test_a_step_that_waits_for_the_host_has_the_hosts_doubt_and_draws_idle_power():
    (forecast,) = api.predict(training([(8, 8, 8)] * 20), "h100").forecasts
    step = forecast.program.step
    assert step.time_s.high > 1.9 * step.time_s.value
    assert step.energy_j.value / step.time_s.value == pytest.approx(forecast.power_w.value, rel=0.02)


def test_any_forecast_says_when_the_clock_gives_way_to_the_cards_nearest():
    assert "nearest clock, about 169 MHz" in api.predict(GEMM, "a100", clock_mhz=100).warnings[-1]


@pytest.mark.parametrize(
    ("value", "unit", "cells"),
    [
        (0.0123, "s", ["12.3 ms", "6.15-24.6"]),
        (0.9996, "s", ["1.00 s", "0.5-2"]),
        (4e-10, "s", ["0.40 ns", "0.2-0.8"]),
        (2000, "W", ["2,000 W", "1000-4000"]),
        (2000, "J", ["2.00 kJ", "1-4"]),
        (0, "J", ["0 J", "0-0"]),
    ],
)
def test_an_interval_is_shown_in_the_unit_of_its_value(value, unit, cells):
    assert estimate_cells(api.Estimate(value, value / 2, value * 2), unit) == cells


def test_a_moved_run_prints_and_saves_as_a_loaded_one_does(tmp_path):
    (forecast,) = api.predict(measured(), "l4").forecasts
    moved = forecast.predicted_run
    assert str(moved).startswith("Predicted for")
    assert moved.kernels.time_s.sum() == pytest.approx(forecast.program.kernel_time_s.value)
    moved.save(tmp_path / "moved.perfscope")
    assert api.load(tmp_path / "moved.perfscope").totals["kernel_time_s"] == moved.totals["kernel_time_s"]


def test_one_number_stands_for_both_sides_of_a_pair():
    conv = {"op": "conv2d", "batch": 8, "in_channels": 32, "out_channels": 32, "dtype": "bf16"}
    short, full = ({"size": 56, "kernel": 3, "padding": 1}, {"size": [56, 56], "kernel": [3, 3], "padding": [1, 1]})
    assert api.predict([conv | short, conv | full], "h100").table.flops.tolist() == [2 * 8 * 32 * 32 * 56 * 56 * 9] * 2
