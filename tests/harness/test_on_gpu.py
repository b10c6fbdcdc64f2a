"""The harness, the microbenchmarks and the sweep on a real, idle GPU."""

import csv
import json
from pathlib import Path

import pytest

from perfscope.collectors.harness.operators import operators_lacking
from perfscope.core.ceilings import find_ceilings
from perfscope.workflows.measuring.measure import Options, find_target, measure_candidate
from perfscope.workflows.modelling import calibrate_device
from tests.harness.support import REFERENCE, kernel, python, run_json
from tests.support import ROOT

pytestmark = pytest.mark.gpu

SIDE_STREAM = """
side = torch.cuda.Stream()

def candidate(x, w):
    out = torch.empty(len(x), w.shape[1], device=x.device)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        out.copy_(torch.softmax(x @ w, -1))
    return out
"""


@pytest.fixture
def gpu():
    return find_target("cuda").gpu


@pytest.fixture
def cuda_pytorch():
    if lacking := operators_lacking(find_target("cuda")):
        pytest.skip(lacking)


def test_the_example_kernels_are_correct_and_no_faster_than_dram(gpu):
    rows = run_json("measure", ROOT / "examples" / "candidates.jsonl", "--no-energy")["measurements"]
    failed = {row["id"]: row["failed"] for row in rows if row["failed"]}
    assert failed == {"64x32-padded": "runtime"}, "only its block is too large"
    least_s = (2 * 4 * 4096**2 - gpu.l2_bytes) / gpu.dram_bytes_per_s
    assert all(row["time_s"] > 0.7 * least_s for row in rows if not row["failed"])


def test_a_kernel_has_a_time_and_a_power_within_the_limit(gpu):
    found = measure_candidate(kernel("axpy"), None, Options(energy=True))
    assert (found.failed, found.repeatable) == (None, True), found.reason
    assert found.time_s.value > 0
    assert "energy_j" in found.missing or 0 < found.power_w < 1.2 * gpu.power_limit_w


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("leaves_the_last", "incorrect"),
        ("overruns", "incorrect"),
        ("spoils_x", "incorrect"),
        ("tires", "cheat"),
        ("faults", "runtime"),
    ],
)
def test_a_faulty_kernel_is_a_recorded_outcome(name, kind):
    found = measure_candidate(kernel(name), kernel("axpy"), Options(max_time_s=0.1))
    assert found.failed == kind, found.reason


def test_the_gpu_works_after_a_kernel_that_never_ends():
    source = "__global__ void axpy(int, float, float*, const float*, volatile float* out) { for (;;) *out = 1; }"
    assert measure_candidate(kernel("axpy", source=source), kernel("axpy"), Options(timeout_s=10)).failed == "timeout"
    assert measure_candidate(kernel("axpy"), None, Options(max_time_s=0.1)).failed is None


@pytest.mark.usefixtures("cuda_pytorch")
def test_pytorch_passes_unless_it_leaves_work_on_another_stream():
    (honest,) = run_json("measure", ROOT / "examples" / "scaled_softmax.py", "--no-energy")["measurements"]
    assert honest["failed"] is None, honest["reason"]
    found = measure_candidate(python(SIDE_STREAM), python(REFERENCE, "reference"), Options(max_time_s=0.1))
    assert found.failed == "cheat", found.reason


def test_the_measured_ceilings_are_near_the_data_sheets(gpu, monkeypatch):
    monkeypatch.setattr(calibrate_device, "SHAPES", 4)
    run_json("calibrate", "--measure")
    ceilings = find_ceilings(gpu.id)
    assert 0.6 < ceilings.dram_bytes_per_s / gpu.dram_bytes_per_s < 1.1
    assert 0.5 < ceilings.peak_flops_per_s["fp32"] / gpu.peak("fp32") < 1.3
    assert ceilings.l2_bytes_per_s > ceilings.dram_bytes_per_s
    assert 0 < ceilings.graph_launch_s < 1e-4


@pytest.mark.usefixtures("cuda_pytorch")
def test_a_sweep_makes_a_data_set_and_resumes(tmp_path):
    ops = [{"op": "matmul", "m": side, "n": side, "k": side, "dtype": "fp16"} for side in (512, 4096)]
    (path := tmp_path / "ops.jsonl").write_text("".join(json.dumps(op) + "\n" for op in ops))
    found = run_json("measure", "--sweep", path)
    small, large = csv.DictReader(Path(found["path"]).read_text().splitlines())
    assert 0 < float(small["time_s"]) < float(large["time_s"])
    assert found["dataset"].startswith("sweep-")
    assert run_json("measure", "--sweep", path)["measured"] == 0
