"""Source as a forecaster of the surrogate, and the child processes that compile it."""

import pytest

from perfscope import Surrogate
from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import Analysis, Job, KernelLaunch
from perfscope.collectors.source.occupancy import Target
from perfscope.collectors.source.workers import Workers
from perfscope.core.catalogue import find_gpu

COPY = """
__global__ void copy(float* out, const float* in) {
    const size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    out[i] = in[i * STRIDE];
}"""
CHASE = """
__global__ void chase(float* out, const int* next) {
    int at = threadIdx.x;
    while (next[at] >= 0) at = next[at];
    out[threadIdx.x] = at;
}"""
ENDLESS = "__global__ void spin(volatile float* out, const float*) { for (;;) out[threadIdx.x] = 1; }"
UNROLLED = """
template <int DEPTH, int PATH> struct Tree {
    static constexpr int leaves = Tree<DEPTH - 1, 2 * PATH>::leaves + Tree<DEPTH - 1, 2 * PATH + 1>::leaves;
};
template <int PATH> struct Tree<0, PATH> { static constexpr int leaves = 1; };
__global__ void grow(float* out, const float*) { *out = Tree<28, 1>::leaves; }"""
BLOCKS, THREADS = 65536, 256


def candidate(name, source=COPY, stride=1, **more):
    launch = {"grid": [BLOCKS], "block": [THREADS], "args": ["ptr", "ptr"]}
    return {"id": name, "source": source, "params": {"STRIDE": stride}, **launch, **more}


def ranked(*candidates):
    return {row.id: row for row in Surrogate(candidates, gpu="a100").rank()}


def job(source):
    shape = {"grid": (BLOCKS,), "block": (THREADS,), "args": ("ptr", "ptr")}
    return Job(KernelLaunch(source=SourceText(source), params={"STRIDE": 1}, **shape), Target.of(find_gpu("a100")))


def test_candidates_get_times_and_counters_with_no_measurement():
    rows = ranked(candidate("strided", stride=8), candidate("dense"))
    assert list(rows) == ["dense", "strided"]
    warps = BLOCKS * THREADS // 32
    assert [row.notes["counters"]["global_load_sectors"] for row in rows.values()] == [4 * warps, 32 * warps]
    streaming_s = 8 * BLOCKS * THREADS / find_gpu("a100").dram_bytes_per_s
    assert streaming_s < rows["dense"].time_s.value < 1.4 * streaming_s
    assert rows["dense"].p_best > 0.95


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"source": COPY.replace("out[i]", "output[i]")}, 'kernel.cu(4): error: identifier "output" is undefined'),
        ({"block": [2048]}, "2,048 threads"),
        ({"grid": [1, 70_000]}, "70,000 along y"),
        ({"shared_bytes": 200_000}, "200,000 bytes of shared memory"),
        ({"kernel": "paste"}, "no kernel called paste"),
    ],
)
def test_what_cannot_compile_or_launch_is_infeasible(change, words):
    row = ranked(candidate("bad", **change))["bad"]
    assert (row.decision, row.time_s, row.p_best) == ("infeasible", None, 0)
    assert words in row.reason


@pytest.mark.parametrize("source", [CHASE, ENDLESS])
def test_a_loop_of_unknown_length_costs_one_forecast(source):
    rows = ranked(candidate("loop", source), candidate("dense"))
    assert (rows["loop"].decision, rows["loop"].time_s) == ("measure", None)
    assert "loop" in rows["loop"].reason
    assert rows["dense"].time_s


@pytest.mark.parametrize(("limits", "words"), [({"cpu_s": 3}, "over 3 s"), ({"memory_bytes": 400 << 20}, "memory")])
def test_a_compiler_past_its_limit_costs_one_job(limits, words):
    workers = Workers(**limits)
    hopeless, fine = workers.start([job(UNROLLED), job(COPY)])()
    workers.close()
    assert (hopeless.kind, words in hopeless.reason) == ("limit", True)
    assert isinstance(fine, Analysis)


def test_results_are_cached_by_content(tmp_path, monkeypatch):
    workers = Workers()
    first = workers.start([job(COPY)], tmp_path)()
    ran = []
    monkeypatch.setattr(workers, "_run", lambda job: ran.append(job) or first[0])
    assert workers.start([job(COPY), job(COPY + " ")], tmp_path)()[0] == first[0]
    assert ran == [job(COPY + " ")]
    workers.close()
