"""One GPU through the CUDA driver, inside a worker: memory, modules, launches and events, all on one stream."""

import uuid
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_char, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray

from perfscope.collectors.harness.wire import CandidateError
from perfscope.collectors.live.driver import Driver, DriverError
from perfscope.core.describe import DeviceAttributes
from perfscope.core.errors import UnavailableError

_ATTRIBUTES = {"khz": 13, "sms": 16, "mode": 20, "memory_khz": 36, "bus": 37, "l2": 38, "major": 75, "minor": 76}
_MAX_DYNAMIC_SHARED = 8
_NO_DEVICE = 100
_WRONG_IMAGE = (200, 209, 222)
_LEAD_CYCLES = 1_000_000
_NO_GPU = "This needs an NVIDIA GPU. Without one, `measure` and `tune` can run PyTorch code with --device cpu."

HOLD_UP_PTX = """
.version 6.0
.target sm_50
.address_size 64

.visible .entry perfscope_hold_up(.param .u64 cycles)
{
    .reg .pred %more;
    .reg .u64 %until, %now;
    ld.param.u64 %until, [cycles];
    mov.u64 %now, %clock64;
    add.u64 %until, %until, %now;
AGAIN:
    mov.u64 %now, %clock64;
    setp.lt.u64 %more, %now, %until;
    @%more bra AGAIN;
    ret;
}
"""


class Identity(msgspec.Struct, frozen=True):
    attributes: DeviceAttributes
    uuid: str
    exclusive: bool
    """Whether the card admits only one process."""


class Card:
    def __init__(self, device: str, _folder: Path | None = None) -> None:
        try:
            self._driver = Driver()
        except OSError as error:
            raise UnavailableError(f"The CUDA driver is not installed. {_NO_GPU}") from error
        except DriverError as error:
            problem = "The CUDA driver sees no GPU" if error.code == _NO_DEVICE else str(error)
            raise UnavailableError(f"{problem}. {_NO_GPU}") from error
        ordinal, count = int(device.partition(":")[2] or 0), self._get(c_int, "cuDeviceGetCount").value
        if ordinal >= count:
            raise UnavailableError(f"There is no {device}: CUDA sees {count}, numbered from 0. Check --device.")
        self._device = self._get(c_int, "cuDeviceGet", ordinal)
        self._arguments: list[Sequence[Any]] = []
        """Kernels' arguments, which must outlive the addresses that launches take of them."""

    def verify(self) -> None:
        """No user's code runs on the host here."""

    def identity(self) -> Identity:
        said = {
            name: self._get(c_int, "cuDeviceGetAttribute", code, self._device).value
            for name, code in _ATTRIBUTES.items()
        }
        attributes = DeviceAttributes(
            name=self._get(c_char * 256, "cuDeviceGetName", 256, self._device).value.decode(errors="replace"),
            compute_capability=f"{said['major']}.{said['minor']}",
            sm_count=said["sms"],
            clock_hz=said["khz"] * 1e3,
            memory_clock_hz=said["memory_khz"] * 1e3,
            memory_bus_bits=said["bus"],
            memory_bytes=self._get(c_size_t, "cuDeviceTotalMem_v2", self._device).value,
            l2_bytes=said["l2"],
        )
        raw = bytes(self._get(c_char * 16, "cuDeviceGetUuid", self._device))
        return Identity(attributes, f"GPU-{uuid.UUID(bytes=raw)}", said["mode"] != 0)

    def open(self) -> None:
        """Make the context, which all but `identity` needs."""
        self._call("cuCtxSetCurrent", self._get(c_void_p, "cuDevicePrimaryCtxRetain", self._device))
        # A blocking stream: the copies to and from the host, which use the default stream, keep their place in it.
        self._stream = self._get(c_void_p, "cuStreamCreate", 0)
        self._events = [self._get(c_void_p, "cuEventCreate", 0) for _ in range(2)]
        hold_up = self.function(self.module(HOLD_UP_PTX.encode()), "perfscope_hold_up")
        self.hold_up = self.launcher(hold_up, (1,), (1,), 0, [c_uint64(_LEAD_CYCLES)])
        """Keeps the stream busy for half a millisecond, while the host queues what is to be timed."""

    def module(self, image: bytes) -> c_void_p:
        try:
            module: c_void_p = self._driver.get(c_void_p, "cuModuleLoadData", image)
        except DriverError as error:
            if error.code in _WRONG_IMAGE:
                raise UnavailableError("The CUDA driver is too old for this NVRTC. Update it to r580.") from error
            raise self._failure("cuModuleLoadData", error) from error
        return module

    def function(self, module: c_void_p, name: str) -> c_void_p:
        function: c_void_p = self._get(c_void_p, "cuModuleGetFunction", module, name.encode())
        return function

    def launcher(
        self, function: c_void_p, grid: Sequence[int], block: Sequence[int], shared_bytes: int, values: Sequence[Any]
    ) -> Callable[[], None]:
        shape = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], shared_bytes)
        if max(shape) >= 2**31:
            raise CandidateError("runtime", "its grid, block or shared memory is beyond what CUDA can launch")
        if shared_bytes:
            self._call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, shared_bytes)
        pointers = (c_void_p * len(values))(*map(addressof, values))
        self._arguments.append(values)
        return lambda: self._call("cuLaunchKernel", function, *shape, self._stream, pointers, None)

    def graph(self, queue: Callable[[], None]) -> Callable[[], None]:
        """Record what ``queue`` launches, to launch it again without the host's cost."""
        self._call("cuStreamBeginCapture_v2", self._stream, 0)
        queue()
        graph = c_void_p()
        self._call("cuStreamEndCapture", self._stream, byref(graph))
        runnable = self._get(c_void_p, "cuGraphInstantiateWithFlags", graph, c_uint64(0))
        return lambda: self._call("cuGraphLaunch", runnable, self._stream)

    def time_s(self, queue: Callable[[], None]) -> float:
        start, end = self._events
        self._call("cuEventRecord", start, self._stream)
        queue()
        self._call("cuEventRecord", end, self._stream)
        self.wait()
        return float(self._get(c_float, "cuEventElapsedTime", start, end).value) / 1000

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def flush_l2(self) -> None:
        address, size = self._scratch
        self.fill(address, size, 0)

    @cached_property
    def _scratch(self) -> tuple[int, int]:
        size = 2 * self._get(c_int, "cuDeviceGetAttribute", _ATTRIBUTES["l2"], self._device).value
        return self.allocate(size), size

    def allocate(self, size: int) -> int:
        return int(self._get(c_uint64, "cuMemAlloc_v2", c_size_t(size)).value)

    def fill(self, address: int, size: int, byte: int) -> None:
        self._call("cuMemsetD8Async", c_uint64(address), byte, c_size_t(size), self._stream)

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self._call("cuMemcpyDtoDAsync_v2", c_uint64(target), c_uint64(source), c_size_t(size), self._stream)

    def upload(self, address: int, data: NDArray[Any]) -> None:
        self._call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(data.ctypes.data), c_size_t(data.nbytes))

    def download(self, address: int, into: NDArray[Any]) -> NDArray[Any]:
        self._call("cuMemcpyDtoH_v2", c_void_p(into.ctypes.data), c_uint64(address), c_size_t(into.nbytes))
        return into

    def _get(self, kind: Any, name: str, *arguments: Any) -> Any:
        result = kind()
        self._call(name, byref(result), *arguments)
        return result

    def _call(self, name: str, *arguments: Any) -> None:
        try:
            self._driver.call(name, *arguments)
        except DriverError as error:
            raise self._failure(name, error) from error

    def _failure(self, call: str, error: DriverError) -> CandidateError:
        text = c_char_p()
        try:
            self._driver.call("cuGetErrorString", error.code, byref(text))
        except DriverError:
            return CandidateError("runtime", str(error))
        return CandidateError("runtime", f"{(text.value or b'').decode()} (CUDA error {error.code} in {call})")
