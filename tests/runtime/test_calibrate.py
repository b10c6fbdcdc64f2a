"""``perfscope calibrate`` and ``perfscope train``, and what forecasts then make of them."""

import json

import numpy as np
import pandas as pd
import pytest

from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError, UnavailableError
from perfscope.core.op_table import table_from_columns
from perfscope.core.run import Run, RunInfo
from perfscope.core.runfile import save_run
from perfscope.models.calibration import calibration_path, find_calibration
from perfscope.models.runtime import RuntimeModel, forecast_times, nearest_measurements, weights_folder
from perfscope.workflows.modelling import train as training
from perfscope.workflows.modelling.calibrate import calibrate, list_calibrations, remove_calibration
from perfscope.workflows.modelling.datasets import add_dataset
from tests.runtime.synthetic import matmuls, measured, write_csv
from tests.support import perfscope, perfscope_json

GPU = "rtx-4090"


def timed(count, factor, **options):
    return measured(matmuls(count, seed=options.get("seed", 0)), GPU, factor, model=RuntimeModel.load(), **options)


def calibrated(tmp_path, rows, gpu=None):
    (report,), warnings = calibrate([str(write_csv(tmp_path / "times.csv", rows))], gpu)
    return report, warnings


def test_the_command_calibrates_lists_and_removes(tmp_path):
    path = write_csv(tmp_path / "times.csv", timed(16, 1.5))
    (report,) = perfscope_json("calibrate", path)["calibrations"]
    (family,) = report["families"]
    assert family["error_after"] < 0.08 < 0.3 < family["error_before"]
    assert GPU in perfscope("calibrate", "--list").stdout
    assert perfscope_json("calibrate", "--remove", "4090")["removed"] == GPU
    assert find_calibration(find_gpu(GPU)) is None


def test_unseen_shapes_improve_despite_a_stray_measurement(tmp_path):
    rows = timed(16, 1.5)
    rows.loc[3, "time_s"] *= 6
    calibrated(tmp_path, rows)
    truth, gpu = timed(200, 1.5, seed=1), find_gpu(GPU)
    times = forecast_times(truth, gpu, find_calibration(gpu))
    assert (times.time_s / truth.time_s - 1).abs().mean() < 0.08
    assert truth.time_s.between(times.time_low_s, times.time_high_s).mean() > 0.85
    assert find_calibration(find_gpu("h100")) is None


def test_a_slow_host_is_learned_from_eager_times():
    model, gpu, ops = RuntimeModel.load(), find_gpu(GPU), matmuls(24, timing="eager")
    device_s = model.forecast(ops, gpu).device_time_s
    adjustments = model.adjustments(ops.assign(time_s=np.maximum(device_s, 3e-5)), gpu)
    eager, device = (
        model.forecast(matmuls(1, m=64, n=64, k=64, timing=timing), gpu, adjustments).time_s[0]
        for timing in ("eager", "device")
    )
    assert eager == pytest.approx(3e-5, rel=0.2)
    assert device < 5e-6


def test_measurements_that_do_not_help_change_nothing(tmp_path):
    calibrated(tmp_path, timed(16, 1.5))
    before = calibration_path(GPU).read_bytes()
    report, _ = calibrated(tmp_path, timed(4, np.array([1.1, 0.9, 0.9, 1.1]), noise=0))
    assert (report["path"], report["kept"]) == (None, ["matmul"])
    assert report["families"][0]["reason"] == "it does not help"
    assert calibration_path(GPU).read_bytes() == before


@pytest.mark.parametrize(("count", "factor", "message"), [(2, 1.5, "Too few"), (8, 1e3, "unit"), (8, 1e-3, "unit")])
def test_unusable_measurements_are_refused(tmp_path, count, factor, message):
    with pytest.raises(InputError, match=message):
        calibrated(tmp_path, timed(count, factor))
    assert list_calibrations() == ([], [])


def test_a_forecast_is_refused_as_a_measurement(tmp_path):
    save_run(Run(info=RunInfo(origin="predicted")), tmp_path / "forecast.perfscope")
    with pytest.raises(InputError, match="forecast, not a measurement"):
        calibrate([str(tmp_path / "forecast.perfscope")], GPU)


def test_an_edited_specification_is_another_card(tmp_path):
    spec = tmp_path / "mine.toml"
    spec.write_text(f'like = "{GPU}"')
    calibrated(tmp_path, timed(8, 1.5).assign(gpu=""), str(spec))
    assert find_calibration(find_gpu(str(spec)))
    spec.write_text(f'like = "{GPU}"\nbw_gbs = 2000')
    assert find_calibration(find_gpu(str(spec))) is None


@pytest.mark.parametrize(
    ("text", "message", "advice"),
    [("{", "cannot use", "--remove"), (json.dumps({"format": 9}), "format version 9", "Upgrade")],
)
def test_an_unreadable_calibration_is_named_and_can_be_removed(text, message, advice):
    calibration_path(GPU).parent.mkdir()
    calibration_path(GPU).write_text(text)
    with pytest.raises(InputError, match=f"{message}.*{advice}"):
        find_calibration(find_gpu(GPU))
    assert message in list_calibrations()[1][0]
    assert remove_calibration(GPU) == GPU


def test_the_nearest_measurements_come_from_data_sets_and_the_calibration(tmp_path):
    rows, gpu = timed(8, 1.5), find_gpu(GPU)
    assert nearest_measurements(rows.iloc[2], gpu, 2).empty
    add_dataset("lab", [str(write_csv(tmp_path / "lab.csv", rows.assign(gpu="rtx-4080")))], gpu=None, replace=False)
    calibrated(tmp_path, rows)
    nearest = nearest_measurements(rows.iloc[2], gpu, 2)
    assert nearest.source.tolist() == ["your calibration", "lab"]
    assert nearest.m.tolist() == [rows.m[2]] * 2


def test_train_needs_the_data_behind_the_shipped_weights(tmp_path):
    assert perfscope("train").returncode == 3
    add_dataset("lab", [str(write_csv(tmp_path / "lab.csv", timed(60, 2)))], gpu=None, replace=False)
    with pytest.raises(UnavailableError, match="datasets fetch"):
        training.train(None, progress=print)
    assert weights_folder() is None


def test_forecasts_use_weights_that_were_trained_here(tmp_path):
    copies = pd.DataFrame({"op": "copy", "dtype": "int8", "bytes": np.geomspace(1e6, 1e9, 80).astype(int), "gpu": GPU})
    ops = table_from_columns({"op": "copy", "bytes": copies.bytes}, 80)
    shipped_s = forecast_times(ops, find_gpu(GPU)).time_s
    copies.assign(time_s=1.5 * shipped_s).to_csv(tmp_path / "lab.csv", index=False)
    add_dataset("lab", [str(tmp_path / "lab.csv")], gpu=None, replace=False)
    trained = training.train(None, progress=print, effort=0.05)
    assert (trained.models, trained.in_use, weights_folder()) == (["copy"], True, trained.folder)
    assert any(warning.startswith("matmul keeps its weights") for warning in trained.warnings)
    assert (forecast_times(ops, find_gpu(GPU)).time_s / shipped_s).median() == pytest.approx(1.5, rel=0.1)


def test_the_table_names_operators_and_not_their_model(tmp_path):
    lines = [f"softmax,{8192 * n},1024,fp32,{n}e-4" for n in (1, 2, 4)]
    (path := tmp_path / "times.csv").write_text("\n".join(["op,rows,cols,dtype,time_s", *lines]))
    assert "\n  norm/softmax/sum " in perfscope("calibrate", path, "--gpu", GPU).stdout
