"""The search suite's tables that shaped nothing."""

import json
from importlib.resources import files

import pandas as pd
import pytest

from perfscope.datasets import store
from perfscope.datasets.fetch import fetch
from perfscope.surrogate.evaluation import baselines, suite
from perfscope.surrogate.evaluation.cases import ALONE, UNSEEN_SOURCE, unseen_cases
from tests.measurements import MEASUREMENTS
from tests.support import require


def test_the_unseen_tables_are_those_that_tpe_was_recorded_on():
    require(MEASUREMENTS.is_dir(), "needs the publishers' files in ../shared/measurements")
    assert [outcome.state for outcome in fetch([UNSEEN_SOURCE], folders=[MEASUREMENTS])] == ["converted"]
    recorded = json.loads(files("perfscope.surrogate.evaluation").joinpath(baselines.RECORDED).read_text())["tables"]
    chosen = list(unseen_cases())
    assert [case.table.gpu for case in chosen] == ["a100-sxm4-80gb"] * 6 + ["h100-sxm"] * 6
    for case in chosen:
        assert (case.kinds, len(case.table.candidates) >= 50) == ([ALONE], True)
        assert len(recorded[baselines.fingerprint(case.table)]["counts"][baselines.TPE]) == 15
    assert suite.omissions() == []


def test_the_extracts_are_not_downloaded_and_their_absence_is_explained():
    (outcome,) = fetch([UNSEEN_SOURCE])
    assert (outcome.state, store.stored_names()) == ("absent", [])
    assert "--from DIR" in str(outcome.error)
    assert "--from DIR" in suite.omissions()[0]


def test_a_count_is_the_geometric_mean_of_the_tables_medians():
    runs = pd.DataFrame({"table": ["a", "a", "a", "b"], "kind": ALONE, "reached": [1, 4, 300, 16]})
    tuners = pd.DataFrame({"weak": [50, 200], "strong": [2, 50]}, index=["a", "b"])
    (row,) = suite._measurement_count_scores(runs, tuners, "split")
    assert (row.error, row.unit, row.rows) == (pytest.approx(8), "measurements", 2)
    assert row.baselines == pytest.approx({"weak": 100, "strong": 10})
    assert row.baseline_by_gpu == pytest.approx({"a": 2, "b": 50})
