import math

import pytest

import perfscope as api
from perfscope.analysis.report import Report
from perfscope.core.catalogue import find_gpu
from perfscope.models.forecaster import Forecaster
from perfscope.models.run_forecast import forecast_run
from perfscope.views.spreadsheet import to_csv
from tests.analysis.build import matmul, run_of


def forecast(*operators, copies=(), gpu="h100"):
    launches = [{"name": f"op{row}", "operator": row} for row in range(len(operators))]
    run = run_of([*copies, *launches], operators=operators, gpu=gpu, origin="predicted", collectors=("virtual",))
    return forecast_run(run, Forecaster(find_gpu(gpu)))


def test_an_operator_gets_the_forecast_of_its_op_and_the_report_has_its_intervals():
    op = {"op": "matmul", "m": 4096, "n": 512, "k": 1024, "dtype": "bf16", "library": "pytorch"}
    expected = api.predict(op, "h100").forecasts[0]
    report = Report(forecast(matmul(4096, 512, 1024), matmul(4096, 512, 1024)))
    rows = report.records(report.kernels)
    for key in ("time_s", "energy_j"):
        estimate = getattr(expected, key)
        assert [rows[0][key], *rows[0]["intervals"][key]] == pytest.approx(
            [estimate.value, estimate.low, estimate.high]
        )
        assert rows[0]["origins"][key] == "predicted"
    assert report.totals["intervals"]["kernel_time_s"] == pytest.approx(
        [2 * expected.time_s.low, 2 * expected.time_s.high]
    )
    assert report.totals["mean_power_w"] == pytest.approx(expected.power_w.value)
    assert to_csv(rows, ["time_s"]).startswith("time_s,time_s_low,time_s_high,time_s_origin\n")


def test_a_type_that_the_card_lacks_runs_on_the_pipe_that_it_has():
    run = forecast(*(matmul(4096, 4096, 4096, dtype) for dtype in ("tf32", "fp32", "fp16")), gpu="t4")
    tf32, fp32, fp16 = run.activities.time_s
    assert tf32 == pytest.approx(fp32)
    assert fp16 < fp32 / 2


@pytest.mark.parametrize("operator", [{"name": "op"}, matmul(64, 64, 64, "fp4")])
def test_unknown_work_or_an_unknown_ceiling_gives_no_time(operator):
    run = forecast(operator)
    assert math.isnan(run.activities.time_s.item())
    assert "have no time" in run.info.warnings[0]


def test_unknown_flops_are_timed_by_bytes_and_told():
    run = forecast({"dram_bytes": 3.35e12})
    assert 1 < run.activities.time_s.item() < 1.6
    assert "bytes alone" in run.info.warnings[0]


def test_a_copy_crosses_the_host_link_or_reads_and_writes_memory():
    copies = [{"kind": "copy", "name": f"Memcpy {way}", "bytes": 3.35e9} for way in ("HtoD", "DtoD")]
    across, within = forecast(copies=copies).activities.time_s
    assert 2e-3 < within < 3e-3
    assert across > 3.35e9 / 64e9


def test_an_ordinary_run_and_its_trivial_kernels_have_no_warnings():
    fills = [{"name": "aten::fill_", "flops": 0, "dram_bytes": size, "precision": "fp32"} for size in (4, 6e10)]
    for fill in fills:
        assert forecast(fill).info.warnings == ()
