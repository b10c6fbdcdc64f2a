"""One GPU as NVML shows it. This is the only module that reads NVML, and a failed call costs one field."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from perfscope.core.architectures import with_capability
from perfscope.core.describe import DeviceAttributes, describe
from perfscope.core.errors import UnavailableError
from perfscope.core.run import Device

_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
"""The members of a field value's union, in the order of nvmlValueType_t."""
_FIXES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "Power needs an NVIDIA GPU and driver; in Docker, --gpus all.",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The driver was updated while loaded: reboot.",
}


class SensorSample(NamedTuple):
    """A row of the ``power`` table."""

    device: int
    time_ns: int
    power_w: float
    instant_power_w: float
    energy_j: float
    sm_clock_hz: float
    memory_clock_hz: float
    temperature_c: float
    throttle_reasons: int | None
    memory_bytes: float
    utilization: float


class Sensor:
    """A physical GPU. Its device id is NVML's index."""

    def __init__(self, index: int, handle: Any) -> None:
        self._handle = handle
        mig_mode = self._ask(pynvml.nvmlDeviceGetMigMode)
        self.is_sliced = bool(mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
        self.slice_uuids = self._slice_uuids() if self.is_sliced else ()
        name = self._ask(pynvml.nvmlDeviceGetName)
        self.device = Device(
            id=index,
            name=name,
            uuid=self._ask(pynvml.nvmlDeviceGetUUID),
            # A program gets one slice of a MIG card, so the whole card's ceilings would mislead.
            gpu=None if self.is_sliced else describe(self._attributes(name)),
            power_limit_w=_scaled(self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit), 1e-3),
        )

    def read(self) -> SensorSample:
        time_ns = time.time_ns()
        instant_w = self._instant_power_w()
        power_w = instant_w or _scaled(self._ask(pynvml.nvmlDeviceGetPowerUsage), 1e-3)
        energy_j = _scaled(self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption), 1e-3)
        memory, rates = self._memory(), self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        temperature_c = self._temperature_c()
        return SensorSample(
            device=self.device.id,
            time_ns=time_ns,
            power_w=power_w or math.nan,
            instant_power_w=instant_w or math.nan,
            energy_j=energy_j or math.nan,
            sm_clock_hz=self._clock_hz(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM) or math.nan,
            memory_clock_hz=self._clock_hz(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM) or math.nan,
            temperature_c=math.nan if temperature_c is None else temperature_c,
            throttle_reasons=self._throttle_reasons(),
            memory_bytes=memory.used if memory else math.nan,
            utilization=rates.gpu / 100 if rates else math.nan,
        )

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        return _attempt(call, self._handle, *arguments)

    def _first_answer(self, names: tuple[str, ...], *arguments: Any) -> int | None:
        """For a call that was replaced: pynvml and the driver may each have only the old one or only the new."""
        for name in names:
            call = getattr(pynvml, name, None)
            answer: int | None = self._ask(call, *arguments) if call else None
            if answer is not None:
                return answer
        return None

    def _temperature_c(self) -> int | None:
        """The older call goes in CUDA 14."""
        names = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
        return self._first_answer(names, pynvml.NVML_TEMPERATURE_GPU)

    def _instant_power_w(self) -> float | None:
        """The usual power call is a one-second average on most recent cards. A failed field does not raise."""
        fields = self._ask(pynvml.nvmlDeviceGetFieldValues, [pynvml.NVML_FI_DEV_POWER_INSTANT])
        if not fields or fields[0].nvmlReturn != pynvml.NVML_SUCCESS or fields[0].valueType >= len(_VALUE_MEMBERS):
            return None
        return _scaled(getattr(fields[0].value, _VALUE_MEMBERS[fields[0].valueType], None), 1e-3)

    def _memory(self) -> Any:
        """The second version leaves the driver's own reserve out of ``used``."""
        call = pynvml.nvmlDeviceGetMemoryInfo
        return self._ask(call, pynvml.nvmlMemory_v2) or self._ask(call)

    def _throttle_reasons(self) -> int | None:
        """The call was renamed in driver 535."""
        names = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
        reasons = self._first_answer(names)
        return reasons if reasons is not None and reasons < 1 << 63 else None

    def _clock_hz(self, call: Callable[..., int], clock: int) -> float | None:
        return _scaled(self._ask(call, clock), 1e6)

    def _attributes(self, name: str | None) -> DeviceAttributes:
        version, memory = self._ask(pynvml.nvmlDeviceGetCudaComputeCapability), self._memory()
        capability = "{}.{}".format(*version) if version else None
        cores = self._ask(pynvml.nvmlDeviceGetNumGpuCores)
        return DeviceAttributes(
            name=name,
            compute_capability=capability,
            sm_count=cores // with_capability(float(capability)).fp32_lanes_per_sm if cores and capability else None,
            clock_hz=self._clock_hz(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
            memory_clock_hz=self._clock_hz(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_MEM),
            memory_bus_bits=self._ask(pynvml.nvmlDeviceGetMemoryBusWidth),
            memory_bytes=memory.total if memory else None,
        )

    def _slice_uuids(self) -> tuple[str, ...]:
        places = range(self._ask(pynvml.nvmlDeviceGetMaxMigDeviceCount) or 0)
        handles = [self._ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, place) for place in places]
        return tuple(uuid for handle in handles if handle and (uuid := _attempt(pynvml.nvmlDeviceGetUUID, handle)))


def open_sensors() -> list[Sensor]:
    """Every GPU that NVML lets us read. Pair with `close_sensors`; NVML counts its users, so others are unharmed."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        fix = _FIXES.get(error.value, "Check that `nvidia-smi` works here.")
        raise UnavailableError(f"NVML does not start: {_reason(error)}. {fix}") from error
    count = _attempt(pynvml.nvmlDeviceGetCount) or 0
    handles = [_attempt(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
    if sensors := [Sensor(index, handle) for index, handle in enumerate(handles) if handle is not None]:
        return sensors
    close_sensors()
    raise UnavailableError("NVML starts but shows no GPU. Check that `nvidia-smi` lists one here.")


def close_sensors() -> None:
    _attempt(pynvml.nvmlShutdown)


def _attempt(call: Callable[..., Any], *arguments: Any) -> Any:
    # WSL has returned names that are not UTF-8.
    with suppress(pynvml.NVMLError, UnicodeDecodeError):
        return call(*arguments)
    return None


def _reason(error: pynvml.NVMLError) -> str:
    """pynvml asks the library, which may be the thing that is broken, for the text of codes that it does not know."""
    return str(_attempt(str, error) or f"error {error.value}")


def _scaled(reading: float | None, unit: float) -> float | None:
    """No powered GPU draws 0 W or runs at 0 Hz: virtual GPUs answer 0 for what they do not know."""
    return reading * unit if reading else None
