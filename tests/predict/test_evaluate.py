import msgspec
import pandas as pd
import pytest

from perfscope.models.evaluation.scores import score
from perfscope.views.accuracy import markdown_accuracy, terminal_accuracy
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


def test_a_missed_target_stands_out():
    row = score(RESULTS, "unseen GPU", "GEMM", target=0.3, coverage_target=(0.4, 1))
    suites = [{"name": "matmul", "title": "Products", "scores": [msgspec.to_builtins(row) | {"misses": row.misses}]}]
    assert "|mean **32.5** (30)|roofline 50.0|50.0 (40)|" in markdown_accuracy(suites)
    assert terminal_accuracy(suites).splitlines()[2].split()[1:5] == ["32.5!", "30.0", "50.0", "50.0"]


@pytest.mark.soak
@pytest.mark.parametrize("name", ["matmul", "laboratories", "power"])
def test_the_quick_form_runs_and_mostly_beats_the_plain_baselines(measurements, name):
    answer = perfscope_json("evaluate", name, "--quick", timeout=900)
    scores = [one for one in answer["suites"][0]["scores"] if one["baselines"]]
    assert sum(one["error"] < max(one["baselines"].values()) for one in scores) > 0.7 * len(scores)
    assert "not the models' accuracy" in answer["warnings"][0]


@pytest.mark.parametrize(("name", "status", "advice"), [("matmul", 3, "datasets fetch"), ("gemm", 2, "The suites are")])
def test_missing_data_and_unknown_suites_are_explained(name, status, advice):
    done = perfscope("evaluate", name)
    assert (done.returncode, advice in done.stderr) == (status, True)
