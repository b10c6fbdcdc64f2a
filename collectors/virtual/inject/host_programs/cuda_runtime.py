"""What host code asks of CUDA's runtime: launches, memory, and facts about the card."""

from __future__ import annotations

import ctypes
import json
import math
import struct
from typing import Any, NamedTuple, Sequence

import torch

from .. import uses
from ..blocks import CUDA
from ..custom_kernels import opaque
from ..journal import SETTINGS, journal
from ..operators.dispatch import record_copy
from .memory import GpuMemory, Place, is_host_address
from .stubs import kernel_expression

_CARD = {**SETTINGS["gpu"]["properties"], **dict(zip(("major", "minor"), SETTINGS["gpu"]["capability"]))}
_MOST_RESIDENT_BLOCKS = 32
_POINTER = struct.Struct("=q")


class Pointer(NamedTuple):
    """A kernel's argument that is an address."""

    address: int


class CudaRuntime:
    """Each public method answers the request of its name."""

    def __init__(self, module: str, device_files: Sequence[str], overloaded: list[str]) -> None:
        """``device_files`` has, for each of the extension's sources, the file from which its kernels are compiled."""
        self.memory = GpuMemory()
        self._module, self._device_files, self._overloaded = module, device_files, overloaded
        self._allowed_shared_bytes = _CARD["shared_memory_per_block"]

    def launch(
        self, captured: list[Any], grid: list[int], block: list[int], shared_bytes: int, cluster: list[int] | None
    ) -> None:
        source, local_type, arguments = captured
        name, expression = kernel_expression(local_type, self._overloaded)
        if not all(grid):
            return
        if shared_bytes > self._allowed_shared_bytes:
            self._refuse_launch(name, shared_bytes)
            return
        if any(isinstance(value, Pointer) and is_host_address(value.address) for value in arguments):
            journal.note("caution", f"{name} is given a pointer to host memory. A GPU can read it only if pinned.")
        args, places = self._described(arguments)
        tensors = opaque.gpu_tensors([place.tensor for place in places.values()])
        positions = {id(tensor): position for position, tensor in enumerate(tensors)}
        launch = {
            "cuda": self._device_files[source],
            "kernel": expression,
            "grid": grid,
            "block": block,
            "cluster": cluster,
            "shared_bytes": shared_bytes,
            "args": args,
            "buffers": [[number, positions[id(tensor)], offset] for number, (tensor, offset) in places.items()],
        }
        opaque.doubt_contents(tensors)
        opaque.seen.telling_kernels += 1
        # As for operators, a float such as a learning rate may differ between launches that do the same work.
        alike = {**launch, "args": [arg for arg in args if not isinstance(arg, float)], "buffers": None}
        opaque.record(f"{self._module}::{name}", tensors, json.dumps(alike), launches=[launch])
        uses.note_pointers([(number, positions[id(tensor)]) for number, (tensor, _) in places.items()])

    def _refuse_launch(self, name: str, shared_bytes: int) -> None:
        reason = (
            f"{name} is launched with {shared_bytes:,} bytes of dynamic shared memory, and CUDA refuses more than "
            f"{self._allowed_shared_bytes:,} unless cudaFuncSetAttribute allows it"
        )
        if SETTINGS["strict"]:
            raise RuntimeError(reason)
        journal.note("caution", f"{reason}. It is left out, since it would not run.")

    def _described(self, arguments: list[Any]) -> tuple[list[Any], dict[int, Place]]:
        """The arguments as `KernelLaunch` takes them, and where each buffer is, by its position among them."""
        args: list[Any] = []
        places, next_inner = {}, len(arguments)
        for position, value in enumerate(arguments):
            if isinstance(value, Pointer):
                args.append("ptr" if value.address else 0)
                places[position] = self.memory.find(value.address)
            elif isinstance(value, bytes):
                contents, pointers = bytearray(value), []
                for offset in range(0, len(value) - _POINTER.size + 1, _POINTER.size):
                    place = self.memory.find(*_POINTER.unpack_from(value, offset))
                    if place:
                        _POINTER.pack_into(contents, offset, 0)
                        pointers.append([offset, next_inner])
                        places[next_inner], next_inner = place, next_inner + 1
                args.append({"type": "Structure", "contents": contents.hex(), "pointers": pointers})
            elif not math.isfinite(value):  # a launch travels to the analysis as JSON, which has no infinity
                args.append(math.copysign(torch.finfo(torch.float32).max, value))
            else:
                args.append(int(value) if isinstance(value, bool) else value)
        args += ["ptr"] * (next_inner - len(arguments))
        return args, {number: place for number, place in places.items() if place}

    def allow_shared_bytes(self, size: int) -> None:
        self._allowed_shared_bytes = max(self._allowed_shared_bytes, size)

    def card_property(self, name: str) -> int:
        return int(_CARD[name])

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        by_threads = _CARD["max_threads_per_multi_processor"] // max(threads, 1)
        return int(
            min(by_threads, _CARD["shared_memory_per_multiprocessor"] // max(shared_bytes, 1), _MOST_RESIDENT_BLOCKS)
        )

    def address(self, tensor: Any) -> int:
        return self.memory.address_of(tensor)

    def view(self, address: int, dtype: Any, shape: list[int]) -> Any:
        strides = [torch.Size(shape[axis + 1 :]).numel() for axis in range(len(shape))]
        return self.memory.view_at(address, dtype, shape, strides)

    def malloc(self, size: int) -> int:
        tensor = torch.empty(size, dtype=torch.uint8, device=CUDA)
        address = self.memory.address_of(tensor)
        self.memory.owned[address] = tensor
        return address

    def free(self, address: int) -> None:
        self.memory.owned.pop(address, None)

    def memset(self, address: int, byte: int, size: int) -> None:
        self._bytes_at(address, size).fill_(byte % 256)

    def copy_to_gpu(self, destination: int, source: int, size: int, contents: bytes | None) -> None:
        """``contents`` are sent only from the host, and only if they are few."""
        if contents:
            self._bytes_at(destination, size).copy_(torch.frombuffer(bytearray(contents), dtype=torch.uint8))
        elif self.memory.find(source):
            self._bytes_at(destination, size).copy_(self._bytes_at(source, size))
        else:
            opaque.doubt_contents([self._bytes_at(destination, size)])
            record_copy(size, "HtoD", "Pageable")

    def copy_to_host(self, source: int, size: int, wants_contents: bool) -> bytes:
        place = self.memory.find(source)
        dtype = place.tensor.dtype if place and size % place.tensor.element_size() == 0 else torch.uint8
        copy = self.memory.view_at(source, dtype, (size // dtype.itemsize,)).cpu()
        return ctypes.string_at(copy.data_ptr(), size) if wants_contents else b""

    def whole_pass(self, operator: str, dtype: Any, count: int, source: int, destination: int) -> None:
        """One of CUB's reductions or scans."""
        result = self.memory.view_at(destination, dtype, (count if operator == "cumsum" else 1,))
        keeps_axis = {} if operator == "cumsum" else {"keepdim": True}
        getattr(torch, operator)(self.memory.view_at(source, dtype, (count,)), 0, **keeps_axis, out=result)

    def copy_to_symbol(self, source: int, size: int) -> None:
        record_copy(size, *(("DtoD", "Device") if self.memory.find(source) else ("HtoD", "Pageable")))

    def copy_from_symbol(self, size: int) -> None:
        journal.note("placeholder")
        record_copy(size, "DtoH", "Pageable")

    def _bytes_at(self, address: int, size: int) -> Any:
        return self.memory.view_at(address, torch.uint8, (size,))
