"""Which tensors each operator and kernel is given. It is followed only during the call of a candidate."""

from __future__ import annotations

import weakref
from typing import Any, Sequence

from . import internals
from .blocks import block_of, on_gpu
from .journal import journal


class TensorLog:
    """Its entries are the fields of `collectors.virtual.calls.record.CallTensors`."""

    def __init__(self) -> None:
        self.buffers: list[dict[str, Any]] = []
        self.uses: list[dict[str, Any]] = []
        self._numbers: Any = weakref.WeakKeyDictionary()
        self._first_row = len(journal.history)

    def views(self, tensors: Sequence[Any], role: str = "other") -> list[dict[str, Any]]:
        """Of those that are on the GPU. An allocation keeps the role with which it is first seen."""
        with internals.unseen_by_functions():
            return [self._view(tensor, role) for tensor in tensors if on_gpu(tensor)]

    def add(self, name: str, launched: int, tensors: Sequence[Any], written: Sequence[Any] | None) -> None:
        end = len(journal.history) - self._first_row
        views = {"tensors": self.views(tensors), "written": None if written is None else self.views(written)}
        self.uses.append({"name": name, "rows": list(range(end - launched, end)), **views})

    def _view(self, tensor: Any, role: str) -> dict[str, Any]:
        block = block_of(tensor)
        if block not in self._numbers:
            self._numbers[block] = len(self.buffers)
            self.buffers.append({"size_bytes": tensor.untyped_storage().nbytes(), "role": role})
        return {
            "buffer": self._numbers[block],
            "shape": tuple(tensor.shape),
            "strides": tensor.stride(),
            "offset": tensor.storage_offset(),
            "dtype": str(tensor.dtype)[len("torch.") :],
            "element_bytes": tensor.element_size(),
        }


_logs: list[TensorLog] = []


def follow() -> TensorLog:
    _logs.append(TensorLog())
    return _logs[-1]


def is_followed() -> bool:
    """Work that is set aside, as autotuning's is, uses nothing."""
    return bool(_logs) and journal.capture is None


def note(name: str, launched: int, tensors: Sequence[Any], written: Sequence[Any] | None = None) -> None:
    """Call it after recording the work, which ``launched`` so many activities. ``written`` is unknown by default."""
    if is_followed():
        _logs[-1].add(name, launched, tensors, written)


def note_pointers(pointers: Sequence[Sequence[int]]) -> None:
    """Adds `TensorUse.pointers` to the kernel that was just noted."""
    if is_followed():
        _logs[-1].uses[-1]["pointers"] = pointers
