"""Questions to the CUDA driver that neither load nor initialise it, and make no context."""

from __future__ import annotations

import ctypes
import os
import time
from typing import Any

# By the field of `DeviceAttributes` that each fills: the CUdevice_attribute, and the factor to base units.
_ATTRIBUTES = {
    "sm_count": (16, 1),
    "clock_hz": (13, 1000),
    "memory_clock_hz": (36, 1000),
    "memory_bus_bits": (37, 1),
    "l2_bytes": (38, 1),
}
_CAPABILITY = (75, 76)
_NOT_READY = 600


class LoadedDriver:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    @classmethod
    def loaded(cls) -> LoadedDriver | None:
        """The driver, if the program has loaded it."""
        try:
            return cls(ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD))
        except OSError:
            return None

    def initialised(self) -> bool:
        return bool(self._integer("cuDeviceGetCount"))

    def devices_in_use(self) -> list[int]:
        """Those on which the process has its primary context."""
        return [device for device in self._devices() if self._has_context(device)]

    def describe(self) -> list[dict[str, Any]]:
        """Every visible device, in the order in which traces number them."""
        return [self._describe(device) for device in self._devices()]

    def await_idle(self, timeout_s: float) -> None:
        """Wait for the default streams. Synchronising instead could block for ever."""
        deadline = time.monotonic() + timeout_s
        for device in self.devices_in_use():
            context = ctypes.c_void_p()
            if self._library.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0:
                self._library.cuCtxPushCurrent_v2(context)
                while self._library.cuStreamQuery(None) == _NOT_READY and time.monotonic() < deadline:
                    time.sleep(0.005)
                self._library.cuCtxPopCurrent_v2(ctypes.byref(context))
                self._library.cuDevicePrimaryCtxRelease_v2(device)

    def _devices(self) -> range:
        return range(self._integer("cuDeviceGetCount") or 0)

    def _has_context(self, device: int) -> bool:
        flags, active = ctypes.c_uint(), ctypes.c_int()
        self._library.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        return bool(active.value)

    def _describe(self, device: int) -> dict[str, Any]:
        name, uuid, memory = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16), ctypes.c_size_t()
        self._library.cuDeviceGetName(name, len(name), device)
        # Unlike its _v2, this names a MIG slice's whole card, which is what has a power sensor.
        has_uuid = self._library.cuDeviceGetUuid(uuid, device) == 0
        self._library.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
        major, minor = (self._integer("cuDeviceGetAttribute", code, device) for code in _CAPABILITY)
        attributes: dict[str, Any] = {
            key: factor * (self._integer("cuDeviceGetAttribute", code, device) or 0) or None
            for key, (code, factor) in _ATTRIBUTES.items()
        }
        attributes.update(
            name=name.value.decode(errors="replace") or None,
            memory_bytes=memory.value or None,
            compute_capability=f"{major}.{minor}" if major else None,
        )
        groups = (uuid.raw[start:end].hex() for start, end in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))
        return {"uuid": "GPU-" + "-".join(groups) if has_uuid else None, "attributes": attributes}

    def _integer(self, function: str, *arguments: int) -> int | None:
        value = ctypes.c_int()
        return value.value if self._library[function](ctypes.byref(value), *arguments) == 0 else None
