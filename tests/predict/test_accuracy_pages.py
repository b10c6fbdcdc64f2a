"""The stored scores, and the pages that are written from them."""

import json

import msgspec
import pytest

from benchmarks import accuracy, accuracy_targets
from perfscope.models.evaluation.scores import Score
from perfscope.views.accuracy import markdown_accuracy, markdown_headlines, terminal_accuracy
from perfscope.views.accuracy_summary import verdicts
from perfscope.workflows.modelling.accuracy import shipped_accuracy
from perfscope.workflows.modelling.evaluate import SUITES
from tests.support import ROOT

TOTAL = Score(
    split="the programs",
    subject="a trace's total",
    data_role="shaped nothing",
    rows=5,
    statistic="mean",
    error=0.325,
    baselines={"weak": 0.9, "strong": 0.3},
    coverage=0.6,
    width=1.5,
)
FLATTERING = msgspec.structs.replace(TOTAL, split="nothing", data_role="in view", error=0.011)


def suite_of(name, *scores):
    return {"name": name, "title": SUITES[name], "scores": msgspec.to_builtins(list(scores))}


def test_a_headline_is_of_data_that_shaped_nothing_and_stands_beside_the_strongest_baseline():
    suites = [suite_of("real", FLATTERING, TOTAL)]
    summary, details = markdown_accuracy(suites).split("## Real programs")
    for text in (summary, markdown_headlines(suites)):
        assert "| 32.5% mean | 30.0% (strong) | 60% | 5 PyTorch traces" in text
        assert "1.1%" not in text
    assert details.index("shaped nothing") < details.index("32.5%") < details.index("in view") < details.index("1.1%")


def test_a_kind_with_only_data_in_view_gets_no_headline():
    suites = [suite_of("real", FLATTERING)]
    summary, _ = markdown_accuracy(suites).split("## Real programs")
    assert "from its shapes](#real-programs) | no fair test yet | - |" in summary
    assert "1.1%" not in summary + markdown_headlines(suites)


def test_the_terminal_says_what_the_data_did():
    lines = terminal_accuracy([suite_of("real", TOTAL)]).splitlines()
    assert lines[2] == "Kept out of the fit: the programs. Data: shaped nothing."
    assert lines[4].split()[-4:] == ["32.5%", "30.0%", "60%", "1.50"]


def test_the_readme_and_the_manual_agree_with_the_stored_scores():
    for path, text in accuracy.pages(ROOT).items():
        assert path.read_text() == text, "run: python benchmarks/accuracy.py --pages-only"


@pytest.mark.parametrize("name", SUITES)
def test_each_suite_is_stored_with_the_rows_that_its_headlines_and_targets_name(name):
    stored = [suite for suite in shipped_accuracy() if suite["name"] == name]
    assert stored, f"run: make accuracy ARGS={name}"
    assert [verdict.kind for verdict in verdicts(stored) if verdict.kind.subject and not verdict.score] == []
    assert [line for _, line in accuracy_targets.outcomes(stored[0]) if "no such row" in line] == []


def test_targets_are_checked_against_the_figures():
    outcomes = list(accuracy_targets.outcomes(suite_of("real", TOTAL, FLATTERING)))
    assert [met for met, _ in outcomes[:3]] == [False, False, True]
    assert outcomes[0][1] == "a trace's total [the programs]: error 32.5%, at most 12.0%"


def test_a_suite_that_is_redone_replaces_only_itself_and_one_that_fails_loses_nothing(tmp_path, monkeypatch):
    def evaluate(name):
        if name == "power":
            raise RuntimeError("it broke")
        return {"suites": [suite_of(name, TOTAL)], "warnings": ["Rows are left out."] if name == "search" else []}

    old = [suite_of(name, FLATTERING) for name in ("matmul", "power", "kernels", "search")]
    path = tmp_path / accuracy.SCORES
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"suites": old}))
    monkeypatch.setattr(accuracy, "ROOT", tmp_path)
    monkeypatch.setattr(accuracy, "evaluate", evaluate)
    assert sorted(accuracy.evaluate_and_store(["power", "matmul", "real", "search"], jobs=2)) == ["power", "search"]
    assert json.loads(path.read_text())["suites"] == [suite_of("real", TOTAL), suite_of("matmul", TOTAL), *old[1:]]
