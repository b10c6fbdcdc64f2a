"""The suite of real programs: its split, its traces, and its recordings of timm's networks."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from perfscope.core.errors import UnavailableError
from perfscope.datasets import load_table, store
from perfscope.datasets.fetch import fetch
from perfscope.datasets.manifest import pinned_files
from perfscope.models.evaluation.real import networks, recordings, suite
from perfscope.models.evaluation.real.split import NETWORKS, TRACED_PROGRAMS
from perfscope.models.evaluation.real.totals import BASELINE
from perfscope.models.evaluation.real.traces import Trace, TraceResult, forecast_trace, read_traces
from perfscope.workflows.modelling.evaluate import evaluate
from tests.measurements import MEASUREMENTS

pytestmark = pytest.mark.usefixtures("measurements")

STAND_IN_TIMM = """
import sys
import torch

sys.modules["timm.layers"] = sys.modules["timm.utils"] = sys.modules[__name__]

def set_fast_norm():
    pass

def reparameterize_model(network, inplace):
    return network

def create_model(name):
    channels = 3 if name == "resnet18" else 4  # the images have three, so any other network fails
    return torch.nn.Sequential(torch.nn.Conv2d(channels, 8, 3), torch.nn.ReLU())
"""


def test_every_trace_is_kept_whole_and_is_on_one_side_of_the_split():
    traces = load_table("tracelens", "traces")
    assert sorted(set(traces.program)) == sorted(TRACED_PROGRAMS["sealed"] + TRACED_PROGRAMS["development"])
    pinned = [file for file in pinned_files("tracelens") if not file.is_notice]
    assert len(pinned) == len(traces) == 12
    assert all(file.matches(store.read_kept_file("tracelens", file.path)) for file in pinned)


@pytest.mark.parametrize("mode", networks.MODES)
def test_every_network_has_one_measurement_and_one_side(mode):
    assert len(networks.measured_batches(NETWORKS["sealed"] + NETWORKS["development"], mode)) == 26 + 28 + 58


def test_a_stored_timm_without_the_batches_still_opens_and_is_fetched_again():
    contents, models = store.read_contents("timm"), load_table("timm", "models")
    store.path_of("timm").unlink()
    store.write("timm", msgspec.structs.replace(contents, rows={"models": len(models)}), {"models": models})
    assert len(load_table("timm", "models")) == len(models)
    with pytest.raises(UnavailableError, match="datasets fetch timm"):
        load_table("timm", "batches")
    assert [outcome.state for outcome in fetch(["timm"], folders=[MEASUREMENTS])] == ["converted"]
    assert set(load_table("timm", "batches")["mode"]) == set(networks.MODES)


def test_a_traces_forecast_does_not_see_its_measurements():
    (trace,) = read_traces(["norms"])
    before = forecast_trace(trace)
    assert before.operators.measured.sum() == pytest.approx(trace.kernels.time_s.sum())
    trace.run.activities["time_s"] *= 3
    after = forecast_trace(trace)
    assert after.total == pytest.approx(before.total | {"measured": 3 * before.total["measured"]})


def test_the_rows_of_traces_give_the_mean_the_worst_and_the_time_left_out():
    (trace,) = read_traces(["norms"])
    measured_s = trace.kernels.time_s.sum() / 2

    def result(program, ratio):
        ratios = {"measured": 1, "forecast": ratio, "low": ratio / 1.2, "high": ratio * 1.2, BASELINE: 0.5}
        total = {column: factor * measured_s for column, factor in ratios.items()}
        return TraceResult(Trace(program, "t4", trace.run), pd.DataFrame([total | {"gpu": "t4"}]), total)

    rows = {row.subject: row for row in suite.trace_scores([result("a", 1.1), result("b", 0.7)], "sealed")}
    totals, worst = rows["a trace's total"], rows["the worst trace's total"]
    assert (totals.error, totals.coverage, totals.width, worst.error) == pytest.approx((0.2, 0.5, 1.44, 0.3))
    assert {row.data_role for row in rows.values()} == {"shaped nothing"}
    assert totals.baselines == pytest.approx({"derated roofline": 0.5})
    assert rows["share of kernel time with no forecast"].error == pytest.approx(0.5)
    assert rows["a on t4, 50% of its time"].error == pytest.approx(0.1)


def test_the_quick_form_reads_nothing_sealed_and_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(recordings, "_PACKAGES", ("timm-that-is-absent",))
    evaluation = evaluate(["real"], quick=True, progress=print)
    rows = evaluation.scores["real"]
    assert {(row.split, row.data_role) for row in rows} == {("nothing", "in view")}
    assert {row.subject.partition(" on ")[0] for row in rows if " on " in row.subject} == {"qwen", "timesformer"}
    assert rows[0].error < rows[0].baselines["derated roofline"]
    assert "pip install timm-that-is-absent" in evaluation.omissions[0]


def test_networks_are_recorded_once_and_one_that_fails_is_a_full_error(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (tmp_path / "timm.py").write_text(STAND_IN_TIMM)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(recordings, "_PACKAGES", ("torch",))
    first = networks.forecast_networks(["resnet18", "resnet34"], "eager")
    (tmp_path / "timm.py").write_text("raise ImportError")
    again = networks.forecast_networks(["resnet18", "resnet34"], "eager")
    pd.testing.assert_frame_equal(first.totals, again.totals)

    ran, failed = first.totals.itertuples()
    assert ran.low < ran.forecast < ran.high
    assert ran.forecast == pytest.approx(first.operators.query("model == 'resnet18'").forecast.sum())
    assert np.isnan(failed.forecast)
    assert suite.network_score(first.totals.tail(1), "eager", "development").error == 1
