"""What one process tells perfscope: a small JSON file, replaced whole at every change."""

from __future__ import annotations

import json
import os
import sys
import threading
from typing import Any

from . import folder
from .driver import LoadedDriver

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


class RecordWriter:
    """`perfscope.collectors.live.python_records.ProcessRecord` is the other end."""

    def __init__(self, path: str, tracer: str) -> None:
        # Containers and hosts that share the folder can have the same process ids.
        self.stem = os.path.join(path, f"{os.getpid()}-{os.urandom(4).hex()}")
        self._fields: dict[str, Any] = {"pid": os.getpid(), "tracer": tracer, "windows": [], "notes": []}
        self._lock = threading.RLock()

    def note(self, text: str) -> None:
        if text not in self._fields["notes"]:
            self._fields["notes"].append(text)
            self.save()

    def open_window(self, start_ns: int) -> str:
        """Announce a window, and return the path for its trace."""
        path = f"{self.stem}.{len(self._fields['windows'])}.json"
        self._fields["windows"].append({"file": os.path.basename(path), "start_ns": start_ns})
        self._identify()
        self.save()
        return path

    def cancel_window(self) -> None:
        self._fields["windows"].pop()
        self.save()

    def close_window(self, **fields: Any) -> None:
        self._fields["windows"][-1].update(fields)
        self._identify()
        self.save()

    def save(self) -> None:
        with self._lock:
            try:
                with open(self.stem + ".tmp", "w", encoding="ascii") as file:
                    file.write(json.dumps(self._fields))
                os.replace(self.stem + ".tmp", self.stem + folder.RECORD_SUFFIX)
            except OSError:
                pass  # perfscope has gone, or the disk is full: it will say that this trace was not saved.

    def _identify(self) -> None:
        driver = LoadedDriver.loaded()
        if driver and not self._fields.get("devices"):
            self._fields["devices"] = driver.describe()
        rank = _rank()
        if rank is not None:
            self._fields["rank"] = rank


def _rank() -> int | None:
    distributed: Any = sys.modules.get("torch.distributed")
    if hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return int(distributed.get_rank())
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), None)
