"""Each slow kernel here differs from its leader in one way, which the first reason must name."""

import pytest

from perfscope.core.candidate import Outcome
from tests.support import ROOT
from tests.verdicts.support import ranked

pytestmark = pytest.mark.xdist_group("verdicts")
SIZE = 1 << 24
SUM = """
__global__ void sum(const float* x, float* total, int n) {
    float own = 0;
    for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < n; at += gridDim.x * blockDim.x) own += x[at];
    atomicAdd(total, own);
}
"""
MANY_SUMS = """
__global__ void __launch_bounds__(256, BLOCKS) sums(const float* x, float* y, int n) {
    float own[64] = {};
    int at = blockIdx.x * 256 + threadIdx.x;
    for (int step = 0; step < n; step++) {
        float value = x[step * 256 + threadIdx.x];
        #pragma unroll
        for (int i = 0; i < 64; i++) own[i] = own[i] * value + i;
    }
    #pragma unroll
    for (int i = 0; i < 64; i++) y[i * gridDim.x * 256 + at] = own[i];
}
"""


def transpose(id, **params):
    source = (ROOT / "examples" / "transpose.cu").read_text()
    launch = {"grid": [128, 128], "block": [32, 8], "args": ["ptr", "ptr", 4096]}
    return {"id": id, "source": source, "params": params, **launch}


def summing(id, blocks):
    return {"id": id, "source": SUM, "grid": [blocks], "block": [256], "args": ["ptr", "ptr", SIZE]}


def many_sums(id, blocks_per_sm):
    launch = {"grid": [1728], "block": [256], "args": ["ptr", "ptr", 1024]}
    return {"id": id, "source": MANY_SUMS, "params": {"BLOCKS": blocks_per_sm}, **launch}


@pytest.mark.parametrize(
    ("leader", "slow", "words"),
    [
        (transpose("leader", PAD=1), transpose("slow", PAD=0), "of them from bank conflicts"),
        (transpose("leader", PAD=1), transpose("slow", SHARED=0), "uncoalesced global stores touch 8.0 times"),
        (summing("leader", 216), summing("slow", 8), "launches only 8 blocks for 108 SMs"),
        (summing("leader", 216), summing("slow", SIZE // 256), "16,777,216 atomics take turns on one address"),
        (many_sums("leader", 2), many_sums("slow", 8), "spills "),
    ],
    ids=["bank conflicts", "uncoalesced", "idle SMs", "atomics", "spills"],
)
def test_the_first_reason_names_the_difference(leader, slow, words):
    rows = ranked(slow, leader)
    causes = rows["slow"]["slower_because"]
    assert 1 <= len(causes) <= 3 and words in causes[0]
    assert rows["slow"]["slower_than"] == "leader" and causes[0] in rows["slow"]["reason"]
    assert (rows["leader"]["slower_than"], rows["leader"]["slower_because"]) == (None, [])


def test_nothing_is_said_of_a_gap_within_the_noise():
    assert not any(row["slower_because"] for row in ranked(transpose("a", PAD=1), transpose("b", PAD=3)).values())


def test_nothing_is_said_of_a_gap_that_measurements_have_closed():
    measured = {"a": Outcome(time_s=1e-4), "b": Outcome(time_s=1.02e-4)}
    assert not ranked(transpose("a", PAD=1), transpose("b", PAD=0), measured=measured)["b"]["slower_because"]
