"""Tracing a process through cupti-python, which any thread can start and stop."""

from __future__ import annotations

import time
from typing import Any

from .cupti_recorder import CuptiRecorder
from .driver import LoadedDriver
from .session import DRAIN_S, CaptureSession

_COLLECT_S = 0.5


class CuptiSession(CaptureSession):
    def __init__(self, path: str, driver: LoadedDriver) -> None:
        super().__init__(path, "cupti")
        self._driver = driver
        self._recorder: CuptiRecorder | None = None
        self._records_seen = 0
        self._collected_s = 0.0

    def _observe(self, now_s: float) -> None:
        if self._recorder is None:
            return
        if now_s - self._collected_s >= _COLLECT_S:
            self._collected_s = now_s
            self._recorder.collect()
        if self._recorder.error:
            raise self._recorder.error
        records = self._recorder.records
        fullness = records / self.policy.settings.max_records
        self.policy.observe(now_s, worked=records > self._records_seen, fullness=fullness)
        self._records_seen = records

    def _start(self, path: str) -> None:
        recorder = CuptiRecorder(path)
        recorder.start()
        self._recorder = recorder
        if self._from_first_use and self._driver.devices_in_use():
            self._from_first_use = False
            self.record.note(
                "The program was already using the GPU when tracing began, so its first kernels may be missing. "
                "To be sure of them, put the code in a `with perfscope.profile():` block."
            )

    def _stop(self, reason: str) -> dict[str, Any]:
        recorder, self._recorder = self._recorder, None
        assert recorder
        self._ending = self._ending or reason  # With no steps to go by, a second window would be no better.
        try:
            if reason == "exit":  # At any other time, the question could break a graph capture.
                self._driver.await_idle(DRAIN_S)
        finally:
            end_ns = time.time_ns()
            recorder.stop()
        if recorder.error:
            raise recorder.error
        return {"end_ns": end_ns, "past_warm_up": True}
