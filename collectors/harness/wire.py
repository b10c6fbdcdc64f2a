"""Messages between the harness and its workers: MessagePack, followed by the bytes of any arrays in it."""

import os
import struct
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any, Literal

import msgspec
import numpy as np

from perfscope.collectors.harness.arrays import Array

Kind = Literal["compile", "runtime", "timeout", "incorrect", "cheat", "input", "unavailable"]
"""The last two are faults of the request and of the machine, and say nothing about a candidate."""
_LENGTH = struct.Struct("<Q")
_MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 40


class CandidateError(Exception):
    """Why a candidate has no time."""

    def __init__(self, kind: Kind, reason: str) -> None:
        super().__init__(reason)
        self.kind, self.reason = kind, reason


class CallOutputs(msgspec.Struct, frozen=True):
    """What one call gave."""

    outputs: list[Array]
    changed: list[int] = []
    """The positions of the input tensors that it wrote to."""


class CallLoop(msgspec.Struct, frozen=True):
    """Calls made back to back between two readings of the system's monotonic clock."""

    calls: int
    start_s: float
    end_s: float


def loop_for(seconds: float, call: Callable[[], object], batch: int, wait: Callable[[], object]) -> CallLoop:
    """Whole batches of calls, at least one, with a ``wait`` for the device after each."""
    calls, start_s = 0, monotonic()
    while not calls or monotonic() < start_s + seconds:
        for _ in range(batch):
            call()
        wait()
        calls += batch
    return CallLoop(calls, start_s, monotonic())


def frames(message: Any) -> Iterator[memoryview]:
    attached: list[memoryview] = []

    def attach(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, Array):
            raise TypeError(f"a {type(value).__name__} is no tensor, number, text, list or dictionary")
        attached.append(value.raw.view("uint8").data)
        return msgspec.msgpack.Ext(1, msgspec.msgpack.encode([value.dtype, value.shape, value.strides]))

    head = memoryview(msgspec.msgpack.encode(message, enc_hook=attach))
    return (part for frame in (head, *attached) for part in (memoryview(_LENGTH.pack(len(frame))), frame))


def receive(read_into: Callable[[memoryview], int]) -> Any:
    """Raises EOFError if the other side has gone, and ValueError if what it sent is no message."""

    def exactly(size: int) -> memoryview:
        if size > _MEMORY_BYTES:
            raise ValueError("a message is larger than memory")
        whole, filled = np.empty(size, "uint8").data, 0
        while filled < size:
            if not (count := read_into(whole[filled:])):
                raise EOFError
            filled += count
        return whole

    def frame() -> memoryview:
        return exactly(_LENGTH.unpack(exactly(_LENGTH.size))[0])

    def attached(_code: int, description: memoryview) -> Array:
        dtype, shape, strides = msgspec.msgpack.decode(description)
        return Array(dtype, shape, frame(), strides)

    try:
        return msgspec.msgpack.decode(frame(), ext_hook=attached)
    except (KeyError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from error
