"""What pages decide, with no browser."""

import json

import pytest

from perfscope.analysis.report import Report
from perfscope.analysis.strips import Strips
from perfscope.core.errors import InputError
from perfscope.dashboard.address import Address
from perfscope.dashboard.figures.style import linear_axis
from perfscope.dashboard.pages.forecast import ForecastPage
from perfscope.dashboard.pages.run import RunPage
from perfscope.workflows.forecasting import what_if
from perfscope.workflows.runs.shelf import Shelf
from perfscope.workflows.searching import pasted
from tests.analysis.build import kernel, run_of
from tests.dashboard.samples import lines, stored


def test_sorting_a_forecast_does_not_ask_again_and_drawing_it_does(monkeypatch):
    asked, compare, shelf = [], what_if.compare_gpus, Shelf()
    monkeypatch.setattr(what_if, "compare_gpus", lambda *given: asked.append(given) or compare(*given))

    def page(query):
        return ForecastPage(shelf, Address.parse(f"/forecast?{query}"))

    page("gpu=l4").layout()
    assert (list(page("gpu=l4&sort=-time_s").sheet().frame.gpu), len(asked)) == (["l4"], 1)
    assert (list(page("gpu=b200&sort=-time_s").sheet().frame.gpu), len(asked)) == (["b200"], 2)
    page("gpu=l4").layout()
    assert len(asked) == 3


def test_a_run_with_nothing_in_it_has_no_timeline():
    drawn = str(RunPage(Shelf(), Address("/run", {"run": [stored("empty", run_of([]))]})).layout())
    assert ("Kernel time" in drawn, "Timeline" in drawn) == (True, False)


def test_short_launches_far_apart_show_as_their_busy_share_until_zoomed_in():
    strips = Strips(Report(run_of([kernel("short", 100 * n, 10) for n in range(900)])))
    whole, near = strips.marks(*strips.extent), strips.marks(0, 0.00995)
    assert whole.table.busy.mean() == pytest.approx(0.1, abs=0.01)
    assert (near.sliced, len(near.table)) == (False, 100)


@pytest.mark.parametrize("high", [1e-6, 0.77, 0.79, 1, 2.4, 3.75, 9.9, 871, 1e9])
def test_an_axis_has_few_enough_ticks_for_a_small_graph(high):
    assert 2 <= len(linear_axis("", 0, high, "W")["tickvals"]) <= 4


def test_sources_are_written_into_their_list():
    listed = lines([{"id": "a", "file": "kernels/a.cu"}, {"id": "b", "file": "b.py"}, {"id": "c"}]).encode()
    digest = pasted.keep_files([("a.cu", b"// a"), ("list.jsonl", listed), ("b.py", b"# b")])
    found = pasted.pasted_candidates(digest)
    assert [one.source for one in found.values()] == ["// a", "# b", None]
    assert (found["b"].language, pasted.pasted_name(digest)) == ("python", "list.jsonl")


def test_a_candidate_s_file_is_never_read_from_the_server_s_disk(tmp_path):
    (tmp_path / "a.cu").write_text("// a")
    digest = pasted.keep(json.dumps({"id": "a", "file": str(tmp_path / "a.cu")}).encode(), "pasted text")
    with pytest.raises(InputError, match=r"^pasted text, line 1: a\.cu is missing"):
        pasted.pasted_candidates(digest)


@pytest.mark.parametrize("names", [("a.cu", "b.cu"), ("a.jsonl", "b.jsonl"), ("a.jsonl", "x/k.cu", "y/k.cu")])
def test_several_files_need_one_list_and_names_that_differ(names):
    with pytest.raises(InputError, match="Choose one list"):
        pasted.keep_files([(name, b"{}") for name in names])


def test_a_list_that_grows_too_long_with_its_sources_is_refused(monkeypatch):
    monkeypatch.setattr(pasted, "MAX_BYTES", 1000)
    listed = lines({"id": n, "file": "a.cu"} for n in range(20)).encode()
    with pytest.raises(InputError, match="the limit here"):
        pasted.keep_files([("list.jsonl", listed), ("a.cu", b"x" * 100)])


@pytest.mark.parametrize("what", ["op", "llm"])
def test_a_cost_is_the_rent_for_the_time_that_the_work_takes(what):
    page = ForecastPage(Shelf(), Address.parse(f"/forecast?what={what}&gpu=h100-sxm&price.h100-sxm=3.6"))
    page.layout()
    (row,) = page.sheet().frame.itertuples()
    cost, per_s = (
        (row.cost_per_million_calls, 1 / row.time_s)
        if what == "op"
        else (row.cost_per_million_tokens, row.tokens_per_s)
    )
    assert cost == pytest.approx(1e6 / per_s * 0.001)
