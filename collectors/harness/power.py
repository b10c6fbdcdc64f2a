"""The GPU's sensors while a worker runs: power over a long loop, and throttling."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple, Self

from perfscope.collectors.harness.target import MeasuredDevice
from perfscope.collectors.harness.wire import CallLoop
from perfscope.collectors.live.nvml import is_busy
from perfscope.collectors.live.sensors import Sensor, SensorSample, close_sensors, open_sensors
from perfscope.collectors.live.visible import index_of
from perfscope.core.errors import UnavailableError
from perfscope.core.throttling import THROTTLES

SETTLE_S = 1.0
"""Many cards report a mean over the last second."""
WINDOW_S = 1.0
"""Ten readings: the sensor changes every 0.1 s."""
_POLL_S = 0.02


class Draw(NamedTuple):
    power_w: float
    call_s: float
    """The loop's time for each call, gaps included."""
    clock_hz: float | None


class Meter:
    """Without a sensor it reads nothing, and ``missing`` says why."""

    def __init__(self, target: MeasuredDevice) -> None:
        self.sensor: Sensor | None = None
        self.missing: str | None = "a CPU has no power sensor that perfscope reads"
        self._opened = False
        self._looks = 0
        self._throttles: Counter[str] = Counter()
        if target.identity is None:
            return
        try:
            sensors, self._opened = open_sensors(), True
        except UnavailableError as error:
            self.missing = str(error)
            return
        index = index_of(target.identity.uuid, sensors)
        found = next((sensor for sensor in sensors if sensor.device.id == index), None)
        if found is None or found.is_sliced:
            self.missing = "a MIG slice has no sensor of its own" if found else "NVML does not list this GPU"
        else:
            self.sensor, self.missing = found, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._opened:
            close_sensors()

    def is_busy(self) -> bool:
        """Whether another program is using the card. Utilisation trails by up to a second, and may be our own."""
        deadline = time.monotonic() + 1.5 * SETTLE_S
        while self.sensor and is_busy((sample := self.sensor.read()).utilization, sample.memory_bytes):
            if time.monotonic() > deadline:
                return True
            time.sleep(_POLL_S)
        return False

    def idle_power_w(self) -> float | None:
        def rest(seconds: float) -> CallLoop:
            start_s = time.monotonic()
            time.sleep(seconds)
            return CallLoop(1, start_s, time.monotonic())

        return draw.power_w if (draw := self.during(rest)) else None

    def look(self) -> None:
        """Note what is slowing the clock at this moment."""
        if self.sensor:
            reasons = self.sensor.read().throttle_reasons or 0
            self._looks += 1
            self._throttles.update({cause for bit, cause in THROTTLES.items() if reasons & bit})

    def throttling(self) -> tuple[str, float] | None:
        """The commonest cause, and the share of the looks that saw it."""
        return next(((cause, count / self._looks) for cause, count in self._throttles.most_common(1)), None)

    def during(self, loop: Callable[[float], CallLoop]) -> Draw | None:
        """The mean power, once the sensor has settled, while ``loop`` runs for the seconds that it is given."""
        if (sensor := self.sensor) is None:
            return None
        samples: list[tuple[float, SensorSample]] = []
        done = threading.Event()

        def poll() -> None:
            while not done.wait(_POLL_S):
                samples.append((time.monotonic(), sensor.read()))

        poller = threading.Thread(target=poll, daemon=True)
        poller.start()
        try:
            span = loop(SETTLE_S + WINDOW_S)
        finally:
            done.set()
            poller.join(5)
        settled = [sample for at, sample in samples if span.start_s + SETTLE_S <= at <= span.end_s]
        if (power_w := _mean([sample.power_w for sample in settled])) is None:
            self.missing = "the GPU reported no power"
            return None
        return Draw(power_w, (span.end_s - span.start_s) / span.calls, _mean([s.sm_clock_hz for s in settled]))


def _mean(readings: list[float]) -> float | None:
    known = [reading for reading in readings if not math.isnan(reading)]
    return fmean(known) if known else None
