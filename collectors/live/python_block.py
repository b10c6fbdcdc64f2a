"""Tracing a block of code in this process, with the recorders that traced programs use."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from perfscope.collectors.live.inject.cupti_recorder import CuptiRecorder
from perfscope.collectors.live.inject.driver import LoadedDriver
from perfscope.collectors.live.inject.kineto import KinetoRecorder, await_launched_work, before_other_profilers
from perfscope.collectors.live.inject.startup import under_nsight
from perfscope.collectors.live.python_records import DeviceRecord, ProcessRecord, WindowRecord, read_window
from perfscope.core.errors import PerfscopeError, missing_extra
from perfscope.core.run import Run, RunInfo

_DRAIN_S = 60.0
_TAKEN = "Another profiler is running, and a process can have only one. Stop it to trace kernels."
_YIELDED = "The block started its own PyTorch profiler, so only the work before that was traced. Use one of the two."


class BlockTracer:
    """Start and stop it on the thread that does the work. A failure becomes `problem`, and the block runs anyway."""

    _running: ClassVar["BlockTracer | None"] = None

    def __init__(self, scratch: Path) -> None:
        self.problem: str | None = None
        self._path = scratch / "trace.json"
        self._torch: Any = None
        self._recorder: KinetoRecorder | CuptiRecorder | None = None
        self._unhook: Callable[[], None] | None = None
        self._start_ns = self._end_ns = 0

    def start(self) -> None:
        try:
            self._torch = _torch_with_cuda()
            if BlockTracer._running or under_nsight(os.environ) or self._torch_is_profiling():
                self.problem = _TAKEN
            elif self._torch or find_spec("cupti"):
                self._start()
            else:
                self.problem = str(
                    missing_extra("Tracing kernels without a CUDA build of PyTorch", "cupti-python", "cupti")
                )
        except Exception as error:
            self.problem = _failure(error)

    def await_work(self) -> None:
        """Wait for the kernels that the block launched. Any failure is left for `stop` to report."""
        with suppress(Exception):
            self._drain()

    def stop(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            return
        BlockTracer._running = None
        if self._unhook:
            self._unhook()
        try:
            try:
                self._drain()
            finally:
                self._end_ns = time.time_ns()
                recorder.stop()
        except Exception as error:
            self.problem = _failure(error)

    def read(self) -> Run:
        try:
            run = self._read() if self._end_ns else Run()
        except (PerfscopeError, OSError, ValueError) as error:
            run, self.problem = Run(), self.problem or _failure(error)
        if not (run.activities.kind == "kernel").any():
            reason = self.problem or "The block launched no kernel. Check that its data is on the GPU."
            info = RunInfo(collectors=run.info.collectors, devices=run.info.devices, missing={"kernels": reason})
            return Run(info=info, activities=run.activities, operators=run.operators)
        if self.problem:
            run.info = msgspec.structs.replace(run.info, warnings=(*run.info.warnings, self.problem))
        return run

    def _torch_is_profiling(self) -> bool:
        return bool(self._torch and self._torch.autograd._profiler_enabled())

    def _start(self) -> None:
        recorder: KinetoRecorder | CuptiRecorder
        if self._torch:
            recorder = KinetoRecorder(self._torch, str(self._path))
        else:
            _load_driver()
            recorder = CuptiRecorder(str(self._path))
        self._drain()  # Earlier work is not the block's.
        recorder.start()
        self._start_ns, self._recorder, BlockTracer._running = time.time_ns(), recorder, self
        if self._torch:
            self._unhook = before_other_profilers(self._torch, self._yield)

    def _yield(self, profiler: object) -> None:
        self.problem = _YIELDED
        self.stop()

    def _drain(self) -> None:
        driver = LoadedDriver.loaded()
        if driver and self._torch and self._torch.cuda.is_initialized():
            await_launched_work(self._torch, driver.devices_in_use(), _DRAIN_S)
        elif driver:
            driver.await_idle(_DRAIN_S)

    def _read(self) -> Run:
        driver = LoadedDriver.loaded()
        process = ProcessRecord(
            pid=os.getpid(),
            tracer="kineto" if self._torch else "cupti",
            devices=msgspec.convert(driver.describe() if driver else (), tuple[DeviceRecord, ...]),
        )
        window = WindowRecord(
            file=self._path.name, start_ns=self._start_ns, end_ns=self._end_ns, whole=not self.problem
        )
        return read_window(self._path.parent, process, window, rank=0)


def _torch_with_cuda() -> Any:
    torch = import_module("torch") if find_spec("torch") else None
    return torch if torch and torch.cuda.is_available() else None


def _load_driver() -> None:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise OSError("there is no CUDA driver") from error


def _failure(error: Exception) -> str:
    return f"Kernels could not be traced: {str(error).strip().rstrip('.')}. Run perfscope doctor to check this machine."
