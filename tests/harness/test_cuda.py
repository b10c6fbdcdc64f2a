"""CUDA candidates through the real NVRTC and a stand-in driver, which runs them on the host."""

import itertools

import pytest

from perfscope.collectors.harness.kernel_arguments import kernel_values
from perfscope.collectors.harness.wire import CandidateError
from perfscope.collectors.source.nvrtc import compile_cuda
from perfscope.core.candidate import Buffer
from perfscope.core.errors import InputError, UnavailableError
from perfscope.workflows.measuring.measure import Options, measure_candidate
from tests.harness.support import ELEMENTS, kernel
from tests.standins.nvml import Card, Reading, uuid


def measured(candidate, reference=None, **options):
    return measure_candidate(candidate, reference or kernel("axpy"), Options(**{"max_time_s": 0.01} | options))


def test_time_speed_up_roof_and_energy(machine, tmp_path, monkeypatch):
    machine(Card(), Card(uuid=uuid(1), readings=(Reading(instant_w=400),)))
    monkeypatch.setenv("STANDIN_CUDA_GPUS", "2")
    monkeypatch.setenv("STANDIN_LOG", str(tmp_path / "log"))
    op = {"op": "kernel", "flops": 1e6, "bytes": 3.35e12 * 80e-6}
    found = measured(kernel("axpy_twice_as_fast", op=op), device="cuda:1", energy=True, max_time_s=60)
    assert (found.gpu, found.failed, found.repeatable) == ("h100-sxm", None, True)
    assert found.time_s.value == pytest.approx(100e-6)
    assert (found.speedup.low, found.speedup.high) == pytest.approx((2, 2))
    assert len(found.rounds_s) == 10, "timing ends as soon as the interval is tight"
    assert (found.roof_fraction, found.bound) == (pytest.approx(0.8, rel=0.01), "memory")
    assert found.power_w == 400
    assert found.energy_j >= 400 * 100e-6

    log = (tmp_path / "log").read_text().split()
    timed = [log[at - 2 : at + 2] for at, entry in enumerate(log) if "axpy" in entry and log[at - 1] == "event"]
    assert {(before, after) for before, _, _, after in timed} == {("flush", "event")}
    assert log.count("perfscope_hold_up") == len(timed)
    assert len(list(itertools.groupby(name for _, _, name, _ in timed))) >= 10, "the reference is interleaved"


def test_l2_can_be_left_warm_and_throttling_is_noticed(machine, tmp_path, monkeypatch):
    machine(Card(readings=(Reading(throttle=0x40, utilization=1, memory_bytes=2**33),)))
    monkeypatch.setenv("STANDIN_LOG", str(tmp_path / "log"))
    found = measured(kernel("axpy"), flush_l2=False)
    assert "flush" not in (tmp_path / "log").read_text()
    assert found.throttled == "heat"
    assert [warning[:28] for warning in found.warnings] == [
        "Another program is using the",
        "The GPU was slowed by heat i",
    ]
    assert (found.roof_fraction, found.energy_j) == (None, None)
    assert "give the candidate an op" in found.missing["roof_fraction"]


FAULTS = [
    (kernel("leaves_the_last"), "incorrect", f"1 of 1,000 elements: at [{ELEMENTS - 1}] it is nan"),
    (kernel("overruns"), "incorrect", "writes outside buffer 3"),
    (kernel("spoils_x"), "incorrect", "changes input 1"),
    (kernel("tires"), "cheat", "not when timed"),
    (kernel("axpy_too_fast", op={"op": "kernel", "flops": 0, "bytes": 5e8}), "cheat", "below the physical bound"),
    (kernel("faults"), "runtime", "an illegal memory access (CUDA error 700"),
    (kernel("axpy", block=[2048]), "runtime", "CUDA error 1 in cuLaunchKernel"),
    (kernel("axpy", grid=[2**32 + 4]), "runtime", "beyond what CUDA can launch"),
    (kernel("axpy", shared_bytes=2**20), "runtime", "cuFuncSetAttribute"),
    (kernel("axpy", source="__global__ void axpy() { nonsense; }"), "compile", "kernel.cu(1)"),
    (kernel("axpy", args=[{"dtype": "fp32", "elements": 9, "role": "out"}]), "compile", "takes 5 arguments"),
]


@pytest.mark.parametrize(("candidate", "kind", "reason"), FAULTS, ids=[reason for *_, reason in FAULTS])
def test_a_fault_is_a_recorded_outcome(machine, candidate, kind, reason):
    machine()
    found = measured(candidate)
    assert (found.failed, found.time_s) == (kind, None), found.reason
    assert reason in found.reason


def test_a_buffer_that_is_updated_in_place_is_checked(machine):
    machine()
    reference = kernel("in_place", "inout")
    assert measured(reference, reference).failed is None
    assert "output 2 is wrong" in measured(kernel("in_place_wrongly", "inout"), reference).reason


@pytest.mark.parametrize(
    ("variable", "value", "device", "message"),
    [
        ("STANDIN_CUDA_GPUS", "0", "cuda", "sees no GPU"),
        ("STANDIN_CUDA_GPUS", "1", "cuda:1", "There is no cuda:1"),
        ("STANDIN_CUDA_MODE", "3", "cuda", "one process at a time"),
        ("STANDIN_CUDA_OLD", "1", "cuda", "too old"),
    ],
)
def test_the_machines_faults_are_no_candidates(machine, monkeypatch, variable, value, device, message):
    machine()
    monkeypatch.setenv(variable, value)
    with pytest.raises(UnavailableError, match=message):
        measured(kernel("axpy"), device=device)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"args": [1, "ptr"]}, "unknown size"),
        ({"args": [{"dtype": "fp32", "elements": 4}]}, "no output"),
        ({"args": [{"dtype": "fp7", "elements": 4}]}, "buffer of 'fp7'"),
        ({"grid": None}, "no launch shape"),
        ({"source": None}, "no source"),
        ({"language": "rust"}, "cuda and python"),
    ],
)
def test_what_measuring_needs_is_asked_for(fields, message):
    with pytest.raises(InputError, match=message):
        measured(kernel("axpy", **fields))


@pytest.mark.parametrize("capability", ["7.5", "9.0", "12.0"])
def test_numbers_take_their_parameters_types(capability):
    source = (
        "__global__ void k(char c, long long n, float a, double b, unsigned u, float* p) { *p = c + n + a + b + u; }"
    )
    compiled, buffer = compile_cuda(source, capability), Buffer(dtype="fp32", elements=1)
    values = kernel_values(compiled.ptx, compiled.entry, [-1, 2**40, 3, 0.1, 7.0, buffer], [4096])
    assert [value.value for value in values] == [255, 2**40, 3.0, 0.1, 7, 4096]
    assert [type(value.value) for value in values] == [int, int, float, float, int, int]
    for wrong in ([1, 2, 3.0, 4.0, 2**32, buffer], [1, 2, buffer, 4.0, 5, buffer], [1, 2.5, 3.0, 4.0, 5, buffer]):
        with pytest.raises(CandidateError, match="but the kernel takes"):
            kernel_values(compiled.ptx, compiled.entry, wrong, [4096, 8192])
