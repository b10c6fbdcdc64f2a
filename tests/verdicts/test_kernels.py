"""Flags on CUDA candidates, and what a search makes of them."""

import json

import numpy as np
import pytest

from perfscope import Surrogate
from perfscope.surrogate.forecaster import Opinions
from perfscope.workflows.searching.searches import create_search, open_search
from tests.rank.support import run, write_lines
from tests.verdicts.support import MATMUL, N, buffer, eighth, flagged, product, ranked

pytestmark = pytest.mark.xdist_group("verdicts")
EVIDENCE = {"an op": {"op": MATMUL}, "declared buffers": {"declared": True}, "peers alone": {}}
SUM = """
__global__ void sum(const float* x, float* sums, int n) {
    float own = 0;
    for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < n; at += gridDim.x * blockDim.x) own += x[at];
    atomicAdd(sums + blockIdx.x, own);
}
"""


@pytest.mark.parametrize("evidence", EVIDENCE.values(), ids=EVIDENCE)
def test_an_eighth_of_the_grid_ranks_last_and_causes_no_skip(evidence):
    rows = ranked(eighth(**evidence), product("whole", **evidence))
    assert list(rows) == ["whole", "eighth"] and list(flagged(rows)) == ["eighth"]
    assert (rows["whole"]["decision"], rows["whole"]["p_best"], rows["eighth"]["p_best"]) == ("measure", 1, 0)
    assert rows["eighth"]["reason"].startswith("probably wrong: it ") and "12%" in rows["eighth"]["reason"]
    assert rows["eighth"]["time_s"]["value"] < rows["whole"]["time_s"]["value"] / 4


@pytest.mark.parametrize("evidence", EVIDENCE.values(), ids=EVIDENCE)
def test_a_short_loop_is_flagged_and_better_algorithms_are_not(evidence):
    split_k = {"FIRST": "blockIdx.z * n / 4", "END": "(blockIdx.z + 1) * n / 4", "grid": (N // 16, N // 16, 4)}
    rows = ranked(
        product("whole", **evidence),
        product("short", END="n / 16", **evidence),
        product("silent", STORE="", **evidence),
        product("triangular", END="row + 1", **evidence),
        product("diagonal", FIRST="row", END="row + 1", **evidence),
        product("split-k", STORE="atomicAdd(c + row * n + column, sum)", **split_k, **evidence),
    )
    kinds = flagged(rows)
    assert set(kinds) == {"short", "silent"}
    assert "too little work" in kinds["short"] and "unwritten output" in kinds["silent"]


def test_a_lone_candidate_is_held_to_its_op_or_its_buffers():
    assert flagged(ranked(eighth(op=MATMUL))) == {"eighth": ["too little work"]}
    assert flagged(ranked(eighth(declared=True))) == {"eighth": ["unwritten output"]}
    assert not flagged(ranked(eighth()))


@pytest.mark.parametrize("evidence", EVIDENCE.values(), ids=EVIDENCE)
def test_a_faulty_reference_is_the_one_that_is_flagged(evidence):
    assert list(flagged(ranked(eighth(reference=True, **evidence), product("whole", **evidence)))) == ["eighth"]


def test_a_strided_layout_does_not_make_a_dense_one_look_idle():
    source = "__global__ void c(float* y, float* x) { int i = STEP * (blockIdx.x * 256 + threadIdx.x); y[i] = x[i]; }"
    launch = {"source": source, "grid": [4096], "block": [256], "args": ["ptr", "ptr"]}
    copies = [{"id": str(step), "params": {"STEP": step}, **launch} for step in (1, 8)]
    assert list(flagged(ranked(*copies, copies[0] | {"id": "eighth", "grid": [512]}))) == ["eighth"]


def test_a_grid_stride_loop_may_leave_room_in_its_partial_sums():
    args = [buffer(1 << 24), buffer(4096, "out"), 1 << 24]
    sums = [
        {"id": str(blocks), "source": SUM, "grid": [blocks], "block": [256], "args": args} for blocks in (108, 2048)
    ]
    assert not flagged(ranked(*sums))


def test_a_search_asks_for_the_flagged_last_and_a_measurement_clears_them():
    search = Surrogate([eighth(), eighth("twin"), product("whole")], "a100")
    assert [candidate.id for candidate in search.ask(2)] == ["whole", "eighth"]
    search.tell("whole", 8e-3)
    assert search.should_stop() and search.rank()[0].p_best == 1
    search.tell("eighth", 1e-3)
    assert not any(row.flags for row in search.rank()) and search.rank()[-1].id == "whole"


def test_a_failed_measurement_clears_nothing_and_a_search_of_flagged_ones_goes_on():
    search = Surrogate([eighth(op=MATMUL), eighth("twin", op=MATMUL)], "a100")
    search.tell(search.ask()[0].id, failed="incorrect")
    assert not search.should_stop()
    assert [(row.id, row.decision, len(row.flags)) for row in search.rank()] == [
        ("twin", "measure", 1),
        ("eighth", "infeasible", 1),
    ]


def test_a_later_candidate_exposes_an_earlier_one_in_a_stored_search(tmp_path):
    search = create_search([eighth()], "a100", name=tmp_path / "s.search")
    assert not search.rank()[0].flags
    search.add([product("whole")])
    for opened in (search, open_search(search.path)):
        assert [(row.id, bool(row.flags)) for row in opened.rank()] == [("whole", False), ("eighth", True)]
    assert search.ask()[0].id == "whole"


def test_a_costly_forecaster_sees_flags_and_reasons():
    class Listener:
        name, costly = "listener", True

        def forecast(self, candidates, evidence):
            self.notes = evidence.notes
            return Opinions(np.full(len(candidates), np.nan), np.ones(len(candidates)), absolute=False)

    listener = Listener()
    ranked(eighth(), product("whole"), product("double", SUM="double"), forecasters=[listener])
    notes = json.loads(json.dumps(listener.notes))
    assert notes["eighth"]["flags"][0]["kind"] == "too little work"
    assert notes["double"]["slower_because"] and "slower_because" not in notes["whole"]


def test_the_text_says_what_is_flagged_and_why_others_are_slower(tmp_path):
    candidates = [eighth(declared=True), product("whole", declared=True), product("double", SUM="double")]
    text = " ".join(run("rank", write_lines(tmp_path / "c.jsonl", candidates), "--gpu", "l4").stdout.split())
    assert "1 flagged" in text and "eighth: probably wrong: it writes only 12% of its output, argument 3" in text
    assert "Slower than whole: double: computes in FP64, which the leader avoids" in text
