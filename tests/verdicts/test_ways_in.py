"""Flags and reasons reach every way of asking."""

import anyio
import pytest

from perfscope.dashboard.pages.ranking import ranked_record
from perfscope.server.mcp import create_server
from perfscope.workflows.searching.rank import rank
from tests.server.conftest import client
from tests.verdicts.support import eighth, product

__all__ = ["client"]
pytestmark = pytest.mark.xdist_group("verdicts")
CANDIDATES = [eighth(), product("whole"), product("double", SUM="double")]


def test_over_http(client):
    once = client.post("/v1/rank", json={"gpu": "l4", "candidates": CANDIDATES}).json()["ranking"]
    assert [(row["id"], len(row["flags"]), row["slower_than"]) for row in once] == [
        ("whole", 0, None),
        ("double", 0, "whole"),
        ("eighth", 1, None),
    ]
    client.post("/v1/searches", json={"id": "s", "gpu": "l4", "candidates": CANDIDATES})
    asked = client.post("/v1/searches/s/ask", json={"n": 3}).json()["candidates"]
    assert [candidate["id"] for candidate in asked] == ["whole", "double", "eighth"]


def test_over_mcp():
    answer = anyio.run(create_server([]).call_tool, "rank", {"gpu": "l4", "candidates": CANDIDATES})
    assert "eighth: probably wrong" in answer.content[0].text and "Slower than whole" in answer.content[0].text


def test_in_the_dashboard():
    _, slower, wrong = map(ranked_record, rank(CANDIDATES, "l4").rows)
    assert wrong["decision"] == "flagged" and "Slower than whole: computes in FP64" in slower["reason"]
