"""Every real file in the corpus gives the totals that independent tools gave."""

import csv

import pytest

from perfscope.analysis.report import Report
from perfscope.core.errors import PerfscopeError
from perfscope.workflows.runs.load import load_reference
from tests.support import ROOT

EXPECTED = ROOT.parent / "shared" / "profiles" / "expected.tsv"
ROWS = (
    list(csv.DictReader(EXPECTED.read_text().splitlines(), delimiter="\t")) if EXPECTED.exists() else [{"file": "none"}]
)
TOTALS = {
    "launches": "launches",
    "kernel_time_s": "kernel_time_s",
    "power_samples": "power_samples",
    "mean_w": "mean_power_w",
    "joules": "energy_j",
    "span_s": "power_span_s",
}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_totals_are_as_expected(profiles, row):
    if "permission error" in row["checked_by"]:
        with pytest.raises(PerfscopeError, match=r"(?i)permission"):
            load_reference(profiles / row["file"])
        return
    run = load_reference(profiles / row["file"])
    totals = Report(run).to_json()["totals"]
    expected = {ours: float(row[theirs]) for theirs, ours in TOTALS.items() if row[theirs]}
    assert {key: totals[key] for key in expected} == pytest.approx(expected, rel=1e-7)
    assert run.info.complete
    if "no timestamps" in row["checked_by"]:
        assert totals["energy_j"] is None
        assert "--interval" in totals["missing"]["energy_j"]
