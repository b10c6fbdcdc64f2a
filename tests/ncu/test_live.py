"""The probe, the counters run and the last-resort tracer, from end to end with the stand-in ncu."""

import os
import subprocess
import sys

import pytest

from perfscope.collectors.live.tracer import CommandLine, TraceRequest, WindowRequest
from perfscope.collectors.ncu import NcuTracer, collect_counters, permission, probe
from perfscope.collectors.ncu.tracer import MAX_TRACED_LAUNCHES
from tests.ncu import standin
from tests.ncu.helpers import kernel, trace

TRACED = "void scale<float>(float*, int)"
SCALE = {"name": "void scale<float>(T1 *, int)", "mangled": "_Z5scaleIfEvPT_i"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(*arguments, **options):
        monkeypatch.setenv("PERFSCOPE_NCU", str(standin.install(tmp_path / "bin", *arguments, **options)))

    return install


def program(code="pass", **env):
    return CommandLine([sys.executable, "-S", "-c", code], {**os.environ, **env})


def run_program(launch):
    return subprocess.run(launch.command, env=launch.env).returncode


@pytest.mark.parametrize(
    ("mode", "fix"),
    [
        ("denied", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("busy", "dcgmi profile --pause"),
        ("mismatch", "Update the driver"),
        ("unsupported", "--list-chips"),
        ("no-driver", "nvidia-smi"),
        ("unknown", "Unknown Error on device 0"),
    ],
)
def test_the_probe_tells_problems_apart(install, mode, fix):
    install(mode=mode)
    problem = probe()
    assert fix in problem and "\n" not in problem


def test_the_drivers_setting_is_a_hint_and_no_more(install, tmp_path, monkeypatch):
    (tmp_path / "params").write_text("ResmanDebugLevel: 4\nRmProfilingAdminOnly: 1\n")
    monkeypatch.setattr(permission, "DRIVER_PARAMETERS", tmp_path / "params")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    install()
    assert probe() is None
    install(mode="unknown")
    assert "likely cause" in probe()


def test_without_ncu(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFSCOPE_NCU", "")
    run = collect_counters(program(), trace([kernel(TRACED)]), tmp_path, run_program=run_program)
    assert "conda install" in probe() and run.info.missing == {"counters": probe()}


@pytest.mark.parametrize("old", [False, True])
def test_counters_carry_the_traced_names_and_devices(install, tmp_path, old):
    small, large = standin.launch(**SCALE), standin.launch(**SCALE, grid=(128, 1, 1), ffma=2_000_000)
    warm_up = standin.launch(**SCALE, ffma=1)
    install([warm_up, *[small] * 4, *[large] * 5, *[standin.launch("ncclDevKernel_scale")] * 5], old=old)
    traced = trace([kernel(TRACED, device=2)] * 5 + [kernel(TRACED, device=2, grid=(128, 1, 1))] * 5)
    run = collect_counters(program(), traced, tmp_path, run_program=run_program)
    assert run.counters[["name", "device", "grid_x", "flops_fp32", "occupancy"]].values.tolist() == (
        [[TRACED, 2, 64, 2e6, 0.75]] * 2 + [[TRACED, 2, 128, 4e6, 0.75]] * 2
    )
    assert run.activities.empty and not run.info.warnings and not run.info.missing


def test_the_program_keeps_its_environment_and_output(install, tmp_path, capfd):
    install([standin.launch(**SCALE)])
    launches = []
    user = program("import os; print(os.environ['LC_NUMERIC'], os.environ.get('LC_ALL'))", LC_NUMERIC="de_DE")
    collect_counters(
        user, trace([kernel(TRACED)]), tmp_path, run_program=lambda it: launches.append(it) or run_program(it)
    )
    assert capfd.readouterr().out == f"de_DE {os.environ.get('LC_ALL')}\n"
    assert launches[0].env == user.env and "--clock-control none" in " ".join(launches[0].command)


def test_unmatched_kernels_are_listed_and_autotuning_is_dropped(install, tmp_path):
    install([standin.launch(**SCALE, grid=(3, 1, 1)), standin.launch(**SCALE)])
    run = collect_counters(program(), trace([kernel(TRACED), kernel("gone(int)")]), tmp_path, run_program=run_program)
    assert run.counters.grid_x.tolist() == [64]
    assert "1 of the top 2 kernels have no counters" in run.info.warnings[0] and "gone" in run.info.warnings[0]


def test_one_gpu_of_a_distributed_job(install, tmp_path):
    install([standin.launch(**SCALE, device=n, grid=(64 + n, 1, 1)) for n in (0, 1)])
    traced = trace([kernel(name, device=n + 4, grid=(64 + n, 1, 1)) for n in (0, 1) for name in (TRACED, "ncclKernel")])
    run = collect_counters(program(CUDA_VISIBLE_DEVICES="4,5"), traced, tmp_path, run_program=run_program)
    assert run.counters.device.tolist() == [4] and "GPU 4 alone" in run.info.warnings[0]


@pytest.mark.parametrize(("mode", "reason"), [("busy", "DCGM"), ("unknown", "Unknown Error"), ("ok", "none was of")])
def test_a_failure_of_ncu_is_a_reason_and_not_an_exception(install, tmp_path, mode, reason):
    install([standin.launch("other")], mode=mode)
    run = collect_counters(program(), trace([kernel(TRACED)]), tmp_path, run_program=run_program)
    assert run.counters.empty and reason in run.info.missing["counters"] and reason in run.info.warnings[0]


@pytest.mark.parametrize(
    ("mode", "code", "rows", "status"), [("killed", "pass", 1, 137), ("ok", "raise SystemExit(4)", 2, 4)]
)
def test_an_early_end_keeps_what_was_profiled(install, tmp_path, mode, code, rows, status):
    install([standin.launch(**SCALE)] * 3, mode=mode)
    run = collect_counters(program(code), trace([kernel(TRACED)] * 3), tmp_path, run_program=run_program)
    assert len(run.counters) == rows and f"status {status}" in run.info.warnings[0]


def traced_by_ncu(user, scratch, status=0):
    tracer = NcuTracer(TraceRequest(program=user, window=WindowRequest(), scratch=scratch))
    assert run_program(tracer.launch()) == status
    (run,) = tracer.poll() + tracer.finish(status)
    return run


def test_the_tracer_times_launches_and_flags_them(install, tmp_path, capfd):
    install([standin.launch("ncclDevKernel"), *[standin.launch(**SCALE)] * (MAX_TRACED_LAUNCHES + 5)])
    run = traced_by_ncu(program("print('mine'); raise SystemExit(7)"), tmp_path, status=7)
    assert capfd.readouterr().out == "mine\n"
    assert run.activities.name.tolist() == [SCALE["name"]] * MAX_TRACED_LAUNCHES and run.counters.empty
    assert run.activities.time_s.sum() == pytest.approx(MAX_TRACED_LAUNCHES * 50e-6)
    for phrase, warning in zip(["not production's", "first 1,000"], run.info.warnings, strict=True):
        assert phrase in warning


@pytest.mark.parametrize(("mode", "reason"), [("denied", "ERR_NVGPUCTRPERM"), ("no-driver", "nvidia-smi")])
def test_where_ncu_cannot_work_the_program_runs_without_it(install, tmp_path, capfd, mode, reason):
    install(mode=mode)
    run = traced_by_ncu(program("print('mine')"), tmp_path)
    assert capfd.readouterr().out == "mine\n" and reason in run.info.missing["kernels"]


DRIVER = """
#include <stdio.h>
#include <string.h>
#define HANDLE ((void *)0x123456789abcULL)
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xab, 16); return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = HANDLE; return 0; }
int cuCtxSetCurrent(void *context) { return context != HANDLE; }
int cuModuleLoadData(void **module, const char *ptx) { *module = HANDLE; return !strstr(ptx, ".entry"); }
int cuModuleGetFunction(void **kernel, void *module, const char *name) { *kernel = module; return module != HANDLE; }
int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    printf("%u threads", gx * gy * gz * bx * by * bz);
    return kernel != HANDLE || shared || stream || parameters || extra;
}
int cuCtxSynchronize(void) { return 0; }
"""


def test_the_probe_program_against_a_stand_in_driver(install, cc, tmp_path):
    subprocess.run(
        [cc, "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=DRIVER.encode(), check=True
    )
    user = program(LD_LIBRARY_PATH=str(tmp_path))
    assert (
        subprocess.run(permission.PROBE_PROGRAM, env=user.env, capture_output=True, check=True).stdout == b"32 threads"
    )
    install([standin.launch(**SCALE)])
    assert traced_by_ncu(user, tmp_path).info.devices[0].uuid == "GPU-abababab-abab-abab-abab-abababababab"
