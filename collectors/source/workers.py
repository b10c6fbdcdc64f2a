"""Analysing launches in child processes, one for each core, with limits on time and memory."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from perfscope.collectors.source.cache import ResultCache
from perfscope.collectors.source.job import AnalysisFailure, Job, Result
from perfscope.collectors.source.libraries import load_library

CPU_LIMIT_S, MEMORY_LIMIT_BYTES = 30.0, 2 << 30
_WALL_PER_CPU = 10
"""A busy machine may stretch a job this much before it is given up."""
_ONE_THREAD_NO_GPU = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "-1"}
_decode = msgspec.json.Decoder(Result).decode


class Workers:
    """Processes start when needed and are used again. One that passes a limit costs only its own job."""

    def __init__(self, cpu_s: float = CPU_LIMIT_S, memory_bytes: int = MEMORY_LIMIT_BYTES) -> None:
        self._cpu_s, self._memory_bytes = cpu_s, memory_bytes
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        self._threads = ThreadPoolExecutor(cores, "perfscope-source")
        self._idle: list[subprocess.Popen[bytes]] = []

    def start(self, jobs: Sequence[Job], cache_folder: Path | None = None) -> Callable[[], list[Result]]:
        """Begin the jobs, and return a function that waits for their results. Raises if NVRTC is not installed."""
        load_library("nvrtc")
        results = ResultCache(cache_folder)
        keys = [results.key(job) for job in jobs]
        futures: dict[str, Future[Result]] = {}
        for key, job in zip(keys, jobs, strict=True):
            if key not in futures:
                futures[key] = self._threads.submit(results.through, key, job, self._run)

        def wait() -> list[Result]:
            try:
                return [futures[key].result() for key in keys]
            finally:
                for future in futures.values():
                    future.cancel()

        return wait

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        while self._idle:
            _end(self._idle.pop())

    def _run(self, job: Job) -> Result:
        process = self._take()
        assert process.stdin and process.stdout
        overdue = threading.Timer(_WALL_PER_CPU * self._cpu_s + 60, process.kill)
        overdue.start()
        try:
            process.stdin.write(msgspec.json.encode(job) + b"\n")
            process.stdin.flush()
            result: Result = _decode(process.stdout.readline())
        except (OSError, msgspec.DecodeError):
            _end(process)
            if sys.platform != "win32" and process.returncode == -signal.SIGPROF:
                return AnalysisFailure("limit", f"compiling and emulating it takes over {self._cpu_s:g} s")
            return AnalysisFailure("limit", "the compiler stopped on it, probably for want of memory or stack")
        finally:
            overdue.cancel()
        if isinstance(result, AnalysisFailure) and result.kind == "limit":
            _end(process)
        else:
            self._idle.append(process)
        return result

    def _take(self) -> "subprocess.Popen[bytes]":
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                _end(process)
            return process
        module = "perfscope.collectors.source.worker"
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(self._cpu_s), str(self._memory_bytes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ONE_THREAD_NO_GPU,
        )


def shared_workers() -> Workers:
    """This process's own. A forked process gets new ones."""
    return _workers_of(os.getpid())


@cache
def _workers_of(process: int) -> Workers:
    workers = Workers()
    atexit.register(lambda: workers.close() if os.getpid() == process else None)
    return workers


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:
        pass
