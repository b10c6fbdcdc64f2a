"""The real cupti-python in another environment, on C stand-ins for the driver and CUPTI."""

import signal

import pytest

from perfscope.collectors.live.cupti_trace import read_cupti_trace
from perfscope.collectors.live.python_tracer import WindowLimits
from tests.standins.nvml import uuid

HEAD = "import os, signal, sys, time\nfrom fake_library import *\n"


@pytest.mark.parametrize("env", [{}, {"STANDIN_CUPTI_WSL": "1"}], ids=["linux", "wsl"])
def test_kernels_copies_and_memsets_arrive_with_unix_times(trace, cupti_python, env):
    source = """
start()
kernel("_Z5saxpyIfEvPT_i", 2500, device=1, stream=9)
kernel("triton_poi_0", graph=3)
cupti.standin_copy(4096, 700)
cupti.standin_memset(64, 100)
kernel("unfinished", 0)
cupti.standin_drop(5)
"""
    traced = trace(cupti_python, HEAD + source, env=env)
    assert (traced.status, traced.stdout, traced.stderr) == (0, "", "")
    rows, (window,) = traced.run.activities, traced.run.info.windows
    assert list(rows.name) == [
        "void saxpy<float>(float*, int)",
        "triton_poi_0",
        "Memcpy HtoD (Pageable -> Device)",
        "Memset (Device)",
    ]
    assert list(rows.kind) == ["kernel", "kernel", "copy", "memset"]
    assert list(rows.time_s) == [2.5e-6, 1e-6, 7e-7, 1e-7]
    assert list(rows.bytes[2:]) == [4096, 64] and list(rows.in_graph) == [False, True, False, False]
    first = rows.iloc[0]
    assert (first.device, first.stream, first.grid_x, first.grid_y, first.block_x) == (1, 9, 128, 2, 256)
    assert (first.registers, first.shared_bytes) == (40, 1536)
    assert window.whole and rows.start_ns.between(window.start_ns, window.end_ns).all()
    assert [device.uuid for device in traced.run.info.devices] == [uuid(0), uuid(1)]
    assert "1 GPU activities have no time" in traced.warnings and "dropped 5 records" in traced.warnings


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("1 / 0", 1),
        ("os._exit(9)", 9),
        ("time.sleep(0.3); os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) if os.fork() else 4)", 4),
    ],
)
def test_every_way_out_flushes(trace, cupti_python, ending, status):
    traced = trace(cupti_python, f"{HEAD}start(); kernel()\n{ending}")
    assert (traced.status, len(traced.kernels), traced.run.info.complete) == (status, 1, True)


def test_a_killed_process_leaves_the_buffers_that_were_full(trace, cupti_python):
    traced = trace(cupti_python, HEAD + "start(); [kernel() for _ in range(1500)]; os.kill(os.getpid(), 9)")
    assert 1024 <= len(traced.kernels) <= 1500
    assert "never saved" in traced.warnings and not traced.run.info.complete


def test_a_launcher_is_left_alone_and_its_forked_child_is_traced(trace, cupti_python):
    source = """
import multiprocessing
child = multiprocessing.get_context("fork").Process(target=lambda: (start(), kernel()))
child.start(); child.join()
print(cupti.standin_ever_traced(), cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
"""
    traced = trace(cupti_python, HEAD + source)
    assert (traced.stdout, len(traced.kernels), len(traced.run.info.windows)) == ("0 3\n", 1, 1)


def test_a_long_program_is_bounded_by_its_records_and_runs_on(start, cupti_python):
    source = "start()\nwhile cupti.standin_tracing(): [kernel() for _ in range(20)]; time.sleep(0.01)\ninput()"
    capture = start(cupti_python, HEAD + source, limits=WindowLimits(max_records=2000))
    capture.poll_until(1)
    capture.process.stdin.write("\n")
    traced = capture.finish()
    assert traced.status == 0 and 2000 <= len(traced.kernels) < 20_000
    assert not traced.run.info.windows[0].whole


def test_skip_leaves_the_start_out(trace, cupti_python):
    source = "import json\nstart(); kernel(); print(json.load(open('scratch/settings.json'))['launched_s'])"
    traced = trace(cupti_python, HEAD + source, skip_s=1.5)
    assert traced.run.info.windows[0].start_ns / 1e9 >= float(traced.stdout) + 1.5


def test_a_window_on_demand_reaches_every_process(start, cupti_python):
    source = """
child = os.fork()
make_context(); kernel("early")
os.write(1, b"serving\\n")
wait_for(cupti.standin_tracing); kernel("late")
child and os.wait()
"""
    capture = start(cupti_python, HEAD + source, on_demand=True)
    capture.expect("serving")
    capture.expect("serving")
    capture.tracer.open_window()
    traced = capture.finish()
    assert sorted(zip(traced.kernels["rank"], traced.kernels.name, strict=True)) == [(0, "late"), (1, "late")]


WAIT_FOR_SESSION = """
import glob
make_context(); kernel()
wait_for(lambda: any("notes" in open(f).read() for f in glob.glob("scratch/*.process")))
"""


@pytest.mark.parametrize(
    ("window", "reason"), [({"skip_s": 900}, "after 900 s. Lower --skip"), ({"on_demand": True}, "was opened")]
)
def test_ending_before_the_window_is_explained(trace, cupti_python, window, reason):
    assert reason in trace(cupti_python, HEAD + WAIT_FOR_SESSION, **window).run.info.missing["kernels"]


def test_a_refusal_by_cupti_becomes_a_note(trace, cupti_python):
    source = WAIT_FOR_SESSION.replace('"notes"', '"failed"')
    traced = trace(cupti_python, HEAD + source, env={"STANDIN_CUPTI_ERROR": "39"})
    assert (traced.status, traced.stderr) == (0, "")
    assert "Tracing failed" in traced.run.info.missing["kernels"]


def test_a_trace_with_no_kernel_is_explained(trace, cupti_python):
    assert "holds no kernel" in trace(cupti_python, HEAD + "start()").run.info.missing["kernels"]


def test_pytorch_keeps_cupti_though_it_initialised_the_driver_early(trace, both_python):
    source = (
        "import torch, fake_cuda\ncuda.cuInit(0); time.sleep(0.5); fake_cuda.work(); make_context(); time.sleep(0.2)"
    )
    traced = trace(both_python, f"{HEAD}{source}\nprint(cupti.standin_ever_traced())")
    assert (traced.stdout, traced.run.info.collectors) == ("0\n", ("kineto",))


def test_another_library_keeps_cupti_though_pytorch_is_imported_and_used_later(trace, both_python):
    source = """
import torch, fake_cuda
make_context(); wait_for(cupti.standin_tracing); kernel()
fake_cuda.work(); print(fake_cuda.events)
"""
    traced = trace(both_python, HEAD + source)
    assert (traced.stdout, traced.run.info.collectors) == ("[]\n", ("cupti",))
    assert "before PyTorch did" in traced.warnings and "first kernels may be missing" in traced.warnings
    assert not traced.run.info.windows[0].whole


def test_a_line_cut_off_by_a_kill_is_left_out(tmp_path):
    path = tmp_path / "trace"
    path.write_text('{"memsets":[[5,2000,0,7,0,64,3]]}\n{"memsets":[[9,')
    assert list(read_cupti_trace(path).activities.time_s) == [2e-6]
