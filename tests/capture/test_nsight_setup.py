"""Nsight tools that are hard to find, or installed and not working."""

import os

import pytest

from perfscope.collectors import ncu, nsight
from perfscope.collectors.live.nsys_trial import export_problem
from perfscope.collectors.live.tracer import WindowRequest
from perfscope.collectors.ncu.problems import known_problem
from perfscope.workflows.profiling.doctor import examine
from perfscope.workflows.profiling.profile import ProfileRequest, profile_program
from perfscope.workflows.profiling.tracers import NoTracer


def script(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("known_by", ["PATH", "CUDA_HOME"])
@pytest.mark.parametrize("place", ["nsight-compute-2025.3.1/host/target-linux-x64", "nsight-systems-2025.3.2/bin"])
def test_nsys_is_found_in_a_toolkit_whose_ncu_is_a_wrapper(tmp_path, monkeypatch, known_by, place):
    for usual_folders in ("_TOOLKITS", "_NSIGHT_COMPUTES", "_NSIGHT_SYSTEMS"):
        monkeypatch.setattr(nsight, usual_folders, ())
    for variable in ("PERFSCOPE_NCU", "PERFSCOPE_NSYS", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    toolkit = tmp_path / "cuda [13]"
    wrapper, nsys = script(toolkit / "bin" / "ncu"), script(toolkit / place / "nsys")
    script(toolkit / "nsight-compute-2024.1.0/host/target-linux-x64/nsys")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(known_by, str(wrapper.parent if known_by == "PATH" else toolkit))
    assert (nsight.find_ncu(), nsight.find_nsys()) == (wrapper, nsys)


def test_real_nsys_without_a_usable_libdw(nsys, tmp_path, monkeypatch):
    (tmp_path / "libdw.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    assert "libdw.so.1. Install it: apt install libdw1" in export_problem(nsys)


def test_doctor_tries_an_export(traced_machine, monkeypatch):
    monkeypatch.setenv("STANDIN_NSYS_RAW", "1")
    (check,) = [check for check in examine() if check.name == "nsys tracing"]
    assert (check.status, "libdw.so.1" in check.detail) == ("unavailable", True)


@pytest.mark.parametrize(
    ("options", "ncu_problem", "outcome"),
    [
        ({}, None, "Tracing with ncu."),
        ({}, "denied", "power and energy only."),
        ({"tracer": "nsys"}, None, "power and energy only."),
        ({"window": WindowRequest(duration_s=1)}, None, "power and energy only."),
    ],
)
def test_auto_falls_back_to_ncu(traced_machine, monkeypatch, options, ncu_problem, outcome):
    monkeypatch.setenv("STANDIN_NSYS_RAW", "1")
    monkeypatch.setattr(ncu, "probe", lambda: ncu_problem)
    monkeypatch.setattr(ncu, "NcuTracer", lambda request: NoTracer(request, "ncu had its turn"))
    said = []
    run = profile_program(ProfileRequest(command=["sh", "-c", "exit 5"], **options), said.append).run
    assert "libdw.so.1" in said[0]
    assert said[0].endswith(outcome)
    assert (run.info.missing["kernels"] == "ncu had its turn") == ("ncu" in outcome)
    assert run.info.program_exit_status == 5


def test_ncu_s_library_not_loaded_is_explained():
    log = (
        "==ERROR== An error was reported by the counter measurement library:\n"
        "==ERROR== Failed to initialize the profiler: LibraryNotLoaded. Check that a compatible driver library is "
        "loaded.\n"
    )
    assert "(LibraryNotLoaded). Install the Nsight Compute" in known_problem(log)
