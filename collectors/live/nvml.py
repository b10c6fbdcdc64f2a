"""Sampling every GPU's power, energy, clocks, temperature and memory in the background."""

import math
import threading
import time
from collections import deque

import msgspec

from perfscope.collectors.live.sensors import Sensor, SensorSample, close_sensors, open_sensors
from perfscope.core.errors import UnavailableError
from perfscope.core.run import Device, Run, RunInfo
from perfscope.core.tables import make_table

INTERVAL_S = 0.1
"""The sensors themselves change about this often."""
BUSY_UTILIZATION = 0.05
"""A desktop on the card stays at or below this."""
CONTEXT_BYTES = 64 << 20
"""Less than the smallest CUDA context takes."""
_STUCK_S = 5.0


def is_busy(utilization: float, memory_bytes: float) -> bool:
    """Work needs a context. Without one, the load is the driver scrubbing memory as it starts."""
    return utilization > BUSY_UTILIZATION and not memory_bytes < CONTEXT_BYTES


class PowerSampler:
    """Samples all GPUs, since which ones a program uses shows only later (`perfscope.collectors.live.used_gpus`).

    Nothing here raises for a fault of NVML. Without NVML the runs are empty and ``missing["power"]`` says why.
    """

    def __init__(self) -> None:
        self.sensors: list[Sensor] = []
        self.info = RunInfo()
        self._samples: deque[SensorSample] = deque()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._sample_until_stopped, name="perfscope-nvml", daemon=True)

    def open(self) -> None:
        """Read idle power. Call this before any test kernel, after which a GPU draws more for a while."""
        try:
            self.sensors = open_sensors()
        except UnavailableError as error:
            self.info = RunInfo(missing={"power": str(error)})
            return
        devices = tuple(_with_idle_power(sensor.device, sensor.read()) for sensor in self.sensors)
        self.info = RunInfo(collectors=("nvml",), devices=devices)

    def start(self) -> None:
        """Take the first sample, which stands for the state before the program, and keep sampling."""
        if not self.sensors:
            self.open()
        if self.sensors:
            self._sample()
            self._thread.start()

    def drain(self) -> Run:
        """The samples since the last call."""
        samples = [self._samples.popleft() for _ in range(len(self._samples))]
        columns = {name: [getattr(sample, name) for sample in samples] for name in SensorSample._fields}
        return Run(info=self.info, power=make_table("power", columns))

    def stop(self) -> Run:
        """Take the last sample, and return those not yet drained."""
        if self.sensors and self._thread.ident is None and not self._stopping.is_set():
            close_sensors()
        self._stopping.set()
        if self._thread.is_alive():
            # NVML can block for good on a GPU that has fallen off the bus.
            self._thread.join(_STUCK_S)
        return self.drain()

    def _sample_until_stopped(self) -> None:
        due = time.monotonic() + INTERVAL_S
        # However slow the driver is, leave it alone between rounds: its lock is also the program's.
        while not self._stopping.wait(max(due - time.monotonic(), INTERVAL_S / 4)):
            due = time.monotonic() + INTERVAL_S
            self._sample()
        self._sample()
        close_sensors()

    def _sample(self) -> None:
        for sensor in self.sensors:
            self._samples.append(sensor.read())


def _with_idle_power(device: Device, before: SensorSample) -> Device:
    if before.utilization <= BUSY_UTILIZATION and not math.isnan(before.power_w):
        return msgspec.structs.replace(device, idle_power_w=before.power_w)
    return device
