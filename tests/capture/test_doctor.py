"""`perfscope doctor`, and the self-test's judgement of right and wrong answers."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pynvml
import pytest

from perfscope.collectors.live.known_kernels import BLOCK, COPY, FMA, LAUNCHES, MATMUL_SIZE, PTX
from perfscope.collectors.live.python_env import PythonEnvironment
from perfscope.collectors.ncu import probe_kernel
from perfscope.core.run import Device, Run, RunInfo
from perfscope.core.tables import make_table
from perfscope.workflows.profiling import doctor, known_answers, self_test
from perfscope.workflows.profiling.doctor import examine
from tests.ncu import standin
from tests.standins.nvml import BUSY, Card
from tests.support import perfscope, perfscope_json, require

EVENTS = dict.fromkeys([FMA.name, COPY.name, "aten::mm"], (LAUNCHES - 1) * 1e-3)


def wrong(compare, **parts):
    return [comparison.what for comparison in compare(Run(**parts), EVENTS) if not comparison.agrees]


def test_with_no_gpu_doctor_explains_and_the_self_test_refuses(machine):
    machine(init_error=pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    done = perfscope("doctor")
    assert done.returncode == 0
    assert "conda install -c conda-forge nsight-compute\n" in done.stdout
    assert all(len(line) <= 80 for line in done.stdout.splitlines() if "/" not in line)
    done = perfscope("doctor", "--self-test")
    assert (done.returncode, done.stdout) == (3, "")


def test_doctor_on_a_working_machine(traced_machine):
    checks = {check["name"]: check["status"] for check in perfscope_json("doctor")["checks"]}
    assert {checks[name] for name in ("driver", "GPU 0", "GPU 1", "power", "nsys tracing", "saved runs")} == {"ok"}
    assert checks["counters"] == "unavailable"


def test_doctor_names_a_busy_gpu_and_missing_sensors(machine):
    machine(Card(readings=(BUSY,), faults={"TotalEnergyConsumption": pynvml.NVML_ERROR_NOT_SUPPORTED}))
    checks = {check.name: check for check in examine()}
    assert checks["GPU 0"].status == checks["power"].status == "limited"
    assert "no energy counter" in checks["power"].detail


def checks_with(monkeypatch, on_path, own):
    found = {"python": on_path, sys.executable: own}
    monkeypatch.setattr(
        doctor,
        "inspect_program",
        lambda launch: PythonEnvironment(executable=launch.command[0], **found[launch.command[0]]),
    )
    return {check.name: check for check in examine()}


def test_doctor_names_the_python_that_has_pytorch(machine, monkeypatch):
    machine()
    check = checks_with(monkeypatch, {"has_cupti": True}, {"has_torch": True})["virtual GPU"]
    assert check.status == "ok"
    assert check.detail.endswith(f"-- {sys.executable} train.py")


def test_doctor_does_not_advise_replacing_pytorchs_cupti(machine, monkeypatch):
    machine()
    checks = checks_with(monkeypatch, {"has_torch": True, "torch_has_cuda": True}, {})
    assert checks["PyTorch tracing"].status == "ok"
    assert "pip install" not in checks["CUPTI tracing"].detail


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_the_ptx_compiles(tmp_path, architecture):
    ptxas = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas"), None)
    require(ptxas, "needs ptxas: pip install nvidia-cuda-nvcc")
    for ptx, names in ((PTX, [FMA.name, COPY.name]), (probe_kernel.PTX, ["perfscope_probe"])):
        (tmp_path / "known.ptx").write_text(ptx)
        command = [ptxas, "-v", "-arch", architecture, "known.ptx"]
        log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
        assert all(name in log for name in names)


def test_a_trial_through_the_stand_ins(traced_machine, monkeypatch):
    assert self_test.run_trial(self_test.NSYS).status == "ok"
    monkeypatch.setenv("STANDIN_NSYS_FAILS", "stop")
    check = self_test.run_trial(self_test.NSYS)
    assert check.status == "wrong"
    assert "launches: 0 against 20" in check.detail
    assert "not responding" in check.detail


def test_the_counters_trial_needs_no_other_tracer(traced_machine, monkeypatch, tmp_path):
    shapes = [{"name": kernel.name, "grid": (kernel.grid, 1, 1)} for kernel in (FMA, COPY)]
    launches = [standin.launch(**shape, ffma=FMA.flops // 2) for shape in shapes for _ in range(3)]
    for launch in launches:
        launch["metrics"]["dram__bytes.sum"] = COPY.dram_bytes
    monkeypatch.setenv("PERFSCOPE_NCU", str(standin.install(tmp_path / "ncu", launches)))
    monkeypatch.setenv("PERFSCOPE_NSYS", "")
    check = self_test.run_trial(self_test.COUNTERS)
    assert check.status == "ok", check.detail


def test_a_wrong_answer_exits_1(traced_machine):
    # The stand-in card stays at its idle 70 W, a tenth of its limit, under what should be a full load.
    done = perfscope("doctor", "--self-test", "--json")
    checks = {check["name"]: check["status"] for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 1
    assert (checks["power"], checks["nsys tracing"], checks["counters"]) == ("wrong", "ok", "unavailable")


@pytest.mark.parametrize(
    ("launches", "time_s", "block", "expected"),
    [(LAUNCHES, 1.03e-3, BLOCK, 0), (LAUNCHES - 1, 1e-3, BLOCK, 2), (LAUNCHES, 1.0, BLOCK, 2), (LAUNCHES, 1e-3, 1, 4)],
)
def test_traces_are_judged_by_launches_shape_and_time(launches, time_s, block, expected):
    rows = {"name": [FMA.name, COPY.name] * launches, "grid_x": [FMA.grid, COPY.grid] * launches}
    activities = make_table("activities", {**rows, "block_x": block, "time_s": time_s, "start_ns": 0})
    assert len(wrong(known_answers.compare_trace, activities=activities)) == expected


@pytest.mark.parametrize(("factor", "expected"), [(2, []), (1, ["matmul FLOPs"]), (None, ["matmul FLOPs"])])
def test_matmul_flops_must_be_the_closed_form(factor, expected):
    work = {"flops": factor and factor * MATMUL_SIZE**3, "dram_bytes": 12 * MATMUL_SIZE**2}
    operators = make_table("operators", {"name": ["aten::mm"] * LAUNCHES, **work})
    activities = make_table("activities", {"operator": list(range(LAUNCHES)), "time_s": 1e-3, "start_ns": 0})
    assert wrong(known_answers.compare_matmul, operators=operators, activities=activities) == expected


@pytest.mark.parametrize(("scale", "expected"), [(1, 0), (0.5, 2)])
def test_counters_must_be_the_known_work(scale, expected):
    work = {"flops_fp32": [FMA.flops * scale, 0], "dram_bytes": [0, COPY.dram_bytes * 0.95 * scale]}
    counters = make_table("counters", {"name": [FMA.name, COPY.name], **work})
    assert len(wrong(known_answers.compare_counters, counters=counters)) == expected
    assert len(wrong(known_answers.compare_counters)) == 2


@pytest.mark.parametrize(("energy_j", "expected"), [(2050, 0), (2.05, 1), (0, 1), (None, 0)])
def test_power_must_integrate_to_the_counter(energy_j, expected):
    power = make_table("power", {"time_ns": [0, 4 * 10**9], "power_w": 500.0, "energy_j": [0, energy_j]})
    info = RunInfo(devices=(Device(id=0, power_limit_w=700),))
    assert len(wrong(known_answers.compare_power, power=power, info=info)) == expected
