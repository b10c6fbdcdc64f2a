"""However a PyTorch process ends, its status is its own and its trace is saved."""

import json
import signal

import pytest

from perfscope.collectors.live.python_env import INJECT_FOLDER

# Importing PyTorch is slow, so one program forks a child for each way out. RANK tells their traces apart.
WAYS_OUT = """
import asyncio, ctypes, json, multiprocessing, os, signal, sys, threading, time
import torch
from fake_cuda import work

def term():
    os.kill(os.getpid(), signal.SIGTERM)

def term_native_thread():
    # Linux picks any thread, such as one of CUDA's, while the main one has another signal waiting.
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
    threading.Timer(0.5, libc.pthread_kill, [thread, signal.SIGTERM]).start()

def stick():
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex); libc.pthread_mutex_lock(mutex)

def status():
    work(); sys.exit(7)

def exception():
    work(); raise ValueError("the program's own")

def sigint():
    work(); os.kill(os.getpid(), signal.SIGINT); time.sleep(60)

def os_exit():
    work(); os._exit(9)

def os_exit_from_thread():
    work(); threading.Thread(target=os._exit, args=[10]).start(); threading.Event().wait()

def sigterm():
    work()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    term(); time.sleep(60)

def sigterm_to_native_thread():
    work(); term_native_thread(); time.sleep(60)

def sigterm_handled():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(11))
    work(); term(); time.sleep(60)

def sigterm_handled_later():
    work()
    assert signal.signal(signal.SIGTERM, lambda *_: None) is signal.SIG_DFL
    term(); time.sleep(0.3); sys.exit(12)

def sigterm_raised_again():
    signal.signal(signal.SIGTERM, lambda *_: (signal.signal(signal.SIGTERM, signal.SIG_DFL), term()))
    work(); term(); time.sleep(60)

def sigterm_in_asyncio():
    async def serve():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        work(); term()
        await stop.wait()
    asyncio.run(serve())

def sigterm_in_backward():
    work()
    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda grad: term() or time.sleep(0.2))
    x.sum().backward(); time.sleep(60)

def idle_daemon_thread():
    done = threading.Event()
    threading.Thread(target=lambda: (work(), done.set(), time.sleep(60)), daemon=True).start()
    done.wait()

def finished_thread():
    thread = threading.Thread(target=work)
    thread.start(); thread.join()

def joins_every_thread():
    work()
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()

def multiprocessing_child():
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(); child.join(); sys.exit(child.exitcode)

def given_five_seconds():
    ready = multiprocessing.Event()
    child = multiprocessing.get_context("fork").Process(target=lambda: (work(), ready.set(), time.sleep(60)))
    child.start(); ready.wait(); child.terminate(); child.join(5); child.kill(); child.join()
    sys.exit(-child.exitcode)

def forks_and_child_exits():
    work()
    if not os.fork():
        sys.exit(13)
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))

def terminates_a_new_child():
    work()
    for _ in range(10):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
        child.start(); child.terminate(); child.join()
    time.sleep(0.3)

def sigkill():
    work(); os.kill(os.getpid(), signal.SIGKILL)

def sigterm_while_stuck():
    work(); threading.Timer(0.5, term).start(); stick()

def sigterm_to_native_thread_while_stuck():
    work(); term_native_thread(); stick()

def handler_put_back_natively():
    work()
    libc = ctypes.CDLL(None)
    libc.signal.restype = ctypes.c_void_p
    libc.signal(signal.SIGTERM, ctypes.c_void_p(libc.signal(signal.SIGTERM, None)))
    time.sleep(0.5)

statuses = {}
for rank, name in enumerate(NAMES):
    if not (pid := os.fork()):
        os.environ["RANK"] = str(rank)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(40)
        globals()[name]()
        break
    statuses[name] = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
else:
    print(json.dumps(statuses))
"""
SAVED = {
    "status": 7,
    "exception": 1,
    "sigint": -signal.SIGINT,
    "os_exit": 9,
    "os_exit_from_thread": 10,
    "sigterm": -signal.SIGTERM,
    "sigterm_to_native_thread": -signal.SIGTERM,
    "sigterm_handled": 11,
    "sigterm_handled_later": 12,
    "sigterm_raised_again": -signal.SIGTERM,
    "sigterm_in_asyncio": 0,
    "sigterm_in_backward": -signal.SIGTERM,
    "idle_daemon_thread": 0,
    "finished_thread": 0,
    "joins_every_thread": 0,
    "multiprocessing_child": 0,
    "given_five_seconds": signal.SIGTERM,
    "forks_and_child_exits": 13,
    "terminates_a_new_child": 0,
    "handler_put_back_natively": 0,
}
LOST = {
    "sigkill": -signal.SIGKILL,
    "sigterm_while_stuck": -signal.SIGTERM,
    "sigterm_to_native_thread_while_stuck": -signal.SIGTERM,
}
NAMES = [*SAVED, *LOST]


@pytest.fixture(scope="module")
def traced(trace, torch_python):
    return trace(torch_python, f"NAMES = {NAMES}\n{WAYS_OUT}")


@pytest.mark.parametrize("name", SAVED)
def test_the_status_is_kept_and_the_trace_is_saved(traced, name):
    rank = NAMES.index(name)
    assert json.loads(traced.stdout)[name] == SAVED[name], traced.stderr
    assert (traced.kernels["rank"] == rank).sum() == 1
    assert [window.whole for window in traced.run.info.windows if window.rank == rank] == [True]


@pytest.mark.parametrize("name", LOST)
def test_a_process_that_cannot_save_still_dies_and_is_named(traced, name):
    assert json.loads(traced.stdout)[name] == LOST[name]
    (warning,) = (text for text in traced.run.info.warnings if "never saved" in text)
    assert f"rank {NAMES.index(name)} " in warning
    assert warning.count("rank ") == len(LOST)
    assert not traced.run.info.complete


def test_nothing_of_ours_is_printed(traced):
    lines = [line for line in traced.stderr.splitlines() if not line.startswith((" ", "Traceback"))]
    assert lines == ["ValueError: the program's own", "KeyboardInterrupt"]
    assert str(INJECT_FOLDER) not in traced.stderr
