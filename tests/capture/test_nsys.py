"""The nsys tracer: its command lines against the real nsys, and kernels through a stand-in."""

import os
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from perfscope.collectors.live import nsys_tracer
from perfscope.collectors.live.nsys_session import JoinedSession, WrappedSession
from perfscope.collectors.live.nsys_tracer import NsysTracer
from perfscope.collectors.live.tracer import CommandLine, TraceRequest, WindowRequest
from perfscope.core.errors import UnavailableError
from perfscope.workflows.profiling.profile import ProfileRequest, profile_program
from tests.capture.programs import KNOWN_KERNELS, launching, python, read_until, wait_for
from tests.standins.nvml import Nvml
from tests.support import perfscope, perfscope_json


@pytest.fixture
def start(traced_machine, tmp_path):
    """Starts a program under a tracer. Returns the tracer and a function that ends both."""

    def start(command, **window):
        (tmp_path / "scratch").mkdir()
        program = CommandLine(command, dict(os.environ))
        request = TraceRequest(program=program, window=WindowRequest(**window), scratch=tmp_path / "scratch")
        tracer = NsysTracer(request, os.environ["PERFSCOPE_NSYS"])
        launch = tracer.launch()
        process = subprocess.Popen(launch.command, env=launch.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()

        def finish():
            process.communicate()
            assert process.returncode == 0
            return tracer.finish(0)

        return tracer, finish

    return start


READY = "print(flush=True)"


def test_real_nsys_leaves_the_program_its_output_group_and_status(nsys, tmp_path):
    # nsys would load the stand-in NVML too, and needs more of it than there is.
    wrapper = tmp_path / "nsys"
    wrapper.write_text(f'#!/bin/sh\nunset LD_LIBRARY_PATH\nexec "{nsys}" "$@"\n')
    wrapper.chmod(0o755)
    env = Nvml(tmp_path).env | {"PERFSCOPE_NSYS": str(wrapper), "PERFSCOPE_NCU": ""}
    code = "import os; print(input(), os.getpgrp(), 'CUDA_INJECTION64_PATH' in os.environ); raise SystemExit(7)"
    done = perfscope("profile", "--", *python(code), env=env, input="hello\n")
    assert done.returncode == 7
    assert done.stdout.startswith(f"hello {os.getpgrp()} True\n")
    assert "nsys-rep" not in done.stdout + done.stderr
    assert "failed before nsys saw a kernel" in " ".join(done.stdout.split())


def test_real_nsys_traces_a_process_that_it_did_not_start_and_lets_it_run_on(nsys, tmp_path):
    (tmp_path / "a b").mkdir()
    session = JoinedSession(nsys, CommandLine(python("print(flush=True); input()"), dict(os.environ)), tmp_path / "a b")
    with closing(session):
        launch = session.open(tracing=True)
        # With no driver to load nsys's library into the program, nsys's own preloaded one is asked to.
        env = {**launch.env, "QUADD_INJECTION_PROXY": "NVTX"}
        process = subprocess.Popen(launch.command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        first = session.stop()
        session.start()
        second = session.stop()
    process.communicate(b"\n")
    assert process.returncode == 0
    assert second != first
    with closing(sqlite3.connect(first)) as database:
        rows = database.execute("SELECT globalPid FROM DIAGNOSTIC_EVENT WHERE text LIKE '%initialized%'").fetchall()
    assert process.pid in {global_pid >> 24 & 0xFFFFFF for (global_pid,) in rows}


@pytest.mark.parametrize("tracing", [True, False])
def test_real_nsys_as_a_wrapper_gives_windows_and_the_programs_status(nsys, tmp_path, tracing):
    program = CommandLine(python("print('up', flush=True); input(); raise SystemExit(7)"), dict(os.environ))
    with closing(WrappedSession(nsys, program, tmp_path)) as session:
        launch = session.open(tracing=tracing)
        with subprocess.Popen(launch.command, env=launch.env, stdin=-1, stdout=-1, text=True) as process:
            if not tracing:
                session.start()
            read_until(process.stdout, "up")
            first = session.stop()
            session.start()
            process.communicate("\n")
        assert process.returncode == 7
        assert session.stop() != first


def test_real_nsys_as_a_wrapper_opens_no_window_before_its_launch(nsys, tmp_path, monkeypatch):
    monkeypatch.setattr("perfscope.collectors.live.nsys_session._EXIT_TIMEOUT_S", 1)
    with closing(WrappedSession(nsys, CommandLine(python("pass"), dict(os.environ)), tmp_path)) as session:
        session.open(tracing=False)
        with pytest.raises(UnavailableError, match="no session"):
            session.start()


@pytest.mark.parametrize(
    ("blind_to", "kernels", "wrapped"), [("nothing of ours", 3, False), ("/proc/$$/environ", 3, True), ("", 0, False)]
)
def test_nsys_starts_the_program_only_if_that_alone_captures_a_kernel(
    traced_machine, monkeypatch, blind_to, kernels, wrapped
):
    monkeypatch.setenv("STANDIN_NSYS_BLIND_TO", blind_to)
    run = profile_program(ProfileRequest(command=launching(until="launches == 3")), lambda _: None).run
    assert list(run.activities.name) == ["step"] * kernels
    assert (WrappedSession.caveat in run.info.warnings) == wrapped


def test_kernels_end_to_end(traced_machine, tmp_path):
    report = perfscope_json("profile", "--tracer", "nsys", "--", *KNOWN_KERNELS, "ptx", tmp_path / "times")
    rows = {(row["name"], row["device"], row["launches"], round(row["time_s"], 6)) for row in report["kernels"]}
    assert rows == {("perfscope_fma", 1, 20, 0.02), ("perfscope_copy", 1, 20, 0.02)}
    assert report["totals"]["mean_power_w"] == pytest.approx(70, rel=0.3)


def test_a_short_program_is_traced_whole(start):
    _, finish = start(launching(before=READY, until="launches == 5"))
    (trace,) = finish()
    assert (len(trace.activities), [window.whole for window in trace.info.windows]) == (5, [True])
    assert "power" not in trace.info.missing
    assert "--counters" in trace.info.missing["counters"]


def test_a_long_program_gets_a_window_past_its_loading_and_runs_on(start, monkeypatch):
    monkeypatch.setattr(nsys_tracer, "WINDOW_S", 0.5)
    tracer, finish = start(launching(before=f"{READY}; time.sleep(1.5)"))
    traces = wait_for(tracer.poll) + finish()
    assert len(traces) <= 3
    for trace in traces:
        (window,) = trace.info.windows
        assert not window.whole
        assert trace.activities.start_ns.between(window.start_ns, window.end_ns).all()


def test_skip_and_duration_give_one_window(start):
    tracer, finish = start(launching(before=READY), skip_s=0.5, duration_s=2)
    (trace,) = wait_for(tracer.poll)
    assert trace.info.windows[0].end_ns - trace.info.windows[0].start_ns >= 2e9
    assert finish() == []


def test_an_on_demand_window_holds_nothing_from_before(start):
    tracer, finish = start(launching(before=READY), on_demand=True, duration_s=1)
    demanded_ns = time.time_ns()
    tracer.open_window()
    (trace,) = wait_for(tracer.poll)
    assert trace.activities.start_ns.min() > demanded_ns
    assert finish() == []


@pytest.mark.parametrize(("window", "reason"), [({"skip_s": 900}, "--skip"), ({"on_demand": True}, "signal")])
def test_a_window_that_never_opened_is_explained(start, window, reason):
    _, finish = start(launching(before=READY), **window)
    assert reason in finish()[0].info.missing["kernels"]


def test_a_folder_that_nsys_would_misread_is_refused(tmp_path):
    with pytest.raises(UnavailableError, match="TMPDIR"):
        JoinedSession("nsys", CommandLine(["app"], {}), tmp_path / "%h" / "scratch")


@pytest.mark.parametrize("command", ["launch", "start", "stop"])
def test_a_failing_nsys_costs_the_kernels_and_not_the_job(traced_machine, monkeypatch, command):
    monkeypatch.setenv("STANDIN_NSYS_FAILS", command)
    run = profile_program(ProfileRequest(command=["sh", "-c", "exit 5"]), lambda _: None).run
    assert run.info.program_exit_status == 5
    assert f"`nsys {command}` failed (The agent is not responding)" in run.info.missing["kernels"]
    assert len(run.power)
