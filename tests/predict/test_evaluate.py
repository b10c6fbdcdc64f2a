from statistics import geometric_mean, median

import pandas as pd
import pytest

from perfscope.datasets import splits
from perfscope.models.evaluation import folds
from perfscope.models.evaluation.scores import score
from perfscope.models.runtime import RuntimeModel
from tests.support import perfscope, perfscope_json

RESULTS = pd.DataFrame(
    {
        "gpu": ["a", "a", "a", "b"],
        "measured": 10.0,
        "forecast": [11, 9, 11, None],
        "low": [8, 8, 10.5, None],
        "high": [12, 12, 12, None],
        "baseline:roofline": 5.0,
    }
)


def test_a_refusal_is_a_full_error_and_is_not_covered():
    pooled, by_gpu = (score(RESULTS, "split", "subject", average_gpus=flag) for flag in (False, True))
    assert (pooled.error, by_gpu.error, pooled.coverage) == pytest.approx((0.325, 0.55, 0.5))
    assert pooled.baselines == {"roofline": 0.5}


@pytest.mark.usefixtures("measurements")
def test_an_unseen_architecture_leaves_none_of_its_cards_to_the_model_or_the_baseline(monkeypatch):
    rows, fitted_on = splits.sample_per_gpu(splits.benchmark_rows("gemm"), 300), []

    def fit(training, effort):
        fitted_on.append(training)
        return RuntimeModel({})

    def fit_trees(training, like):
        fitted_on.append(training)
        return lambda asked: asked.time_s.to_numpy() * 2

    monkeypatch.setattr(RuntimeModel, "fit", fit)
    monkeypatch.setattr(folds, "fit_trees", fit_trees)
    table = folds.Folds(rows, {"product": rows}, quick=True).unseen_architectures(["Hopper"], calibrate=True)
    assert set(table.gpu) == {"h100-sxm", "h200-sxm"}
    assert [set(training.gpu) for training in fitted_on] == [set(rows.gpu) - set(table.gpu)] * 2
    assert not any(splits.is_test_shape(training).any() for training in fitted_on)

    before, after = table[~table.calibrated], table[table.calibrated]
    assert sorted(after.measured) == sorted(before.measured)
    assert list(before[folds.TREES]) == pytest.approx(list(2 * before.measured))
    assert list(after[folds.TREES]) == pytest.approx(list(after.measured))


@pytest.mark.soak
@pytest.mark.parametrize("name", ["matmul", "laboratories", "power"])
def test_the_quick_form_runs_and_mostly_beats_the_strongest_baseline(measurements, name):
    answer = perfscope_json("evaluate", name, "--quick", timeout=900)
    scores = [one for one in answer["suites"][0]["scores"] if one["baselines"]]
    # The quick form gives the model a twentieth of its training and the baselines all of theirs, so some rows lose.
    ratios = [one["error"] / min(one["baselines"].values()) for one in scores]
    assert max(median(ratios), geometric_mean(ratios)) < 1, ratios
    assert "not the models' accuracy" in answer["warnings"][0]


@pytest.mark.parametrize(("name", "status", "advice"), [("matmul", 3, "datasets fetch"), ("gemm", 2, "The suites are")])
def test_missing_data_and_unknown_suites_are_explained(name, status, advice):
    done = perfscope("evaluate", name)
    assert (done.returncode, advice in done.stderr) == (status, True)
