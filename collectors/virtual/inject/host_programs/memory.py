"""Addresses for the GPU tensors that host code takes pointers to, and the way back from an address to its tensor."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch

from ..blocks import CUDA, block_of
from .errors import NotFollowed

# Nothing is mapped here in the host program, so reading through such a pointer crashes. runtime.cpp has these too.
_FIRST_ADDRESS, _ADDRESSES_END = 0x2000 << 32, 0x5000 << 32
_HOST_ADDRESSES_END = 1 << 48
_GAP_BYTES = 1 << 24
"""Between allocations, so that a pointer a little past the end of one is not taken for the next."""


def is_host_address(address: int) -> bool:
    """Whether it may be in the host program's own memory. What ``data_ptr()`` gives in Python lies beyond that."""
    return _ADDRESSES_END <= address < _HOST_ADDRESSES_END


class Place(NamedTuple):
    tensor: Any
    offset_bytes: int
    """From the tensor's first element."""


class _Allocation(NamedTuple):
    start: int
    end: int
    tensors: dict[int, Any]
    """Those in it whose address was taken, by that address."""


class GpuMemory:
    def __init__(self) -> None:
        self._allocations: dict[Any, _Allocation] = {}
        """By `blocks.GpuBlock`."""
        self.owned: dict[int, Any] = {}
        """What ``cudaMalloc`` gave and ``cudaFree`` has not taken back, by address."""

    def address_of(self, tensor: Any) -> int:
        block = block_of(tensor)
        if block not in self._allocations:
            last_end = max((allocation.end for allocation in self._allocations.values()), default=_FIRST_ADDRESS)
            start = (last_end // _GAP_BYTES + 2) * _GAP_BYTES
            if start + block.size >= _ADDRESSES_END:
                raise NotFollowed("its host code takes the addresses of more memory than any GPU has")
            self._allocations[block] = _Allocation(start, start + block.size, {})
        allocation = self._allocations[block]
        address: int = allocation.start + tensor.storage_offset() * tensor.element_size()
        allocation.tensors[address] = tensor
        return address

    def find(self, address: int) -> Place | None:
        for start, end, tensors in self._allocations.values():
            if start - _GAP_BYTES // 2 <= address <= end + _GAP_BYTES // 2:
                nearest = max((first for first in tensors if first <= address), default=min(tensors))
                return Place(tensors[nearest], address - nearest)
        return None

    def view_at(self, address: int, dtype: Any, shape: Sequence[int], strides: Sequence[int] = (1,)) -> Any:
        """The memory at an address as a tensor. It is a new one if the address is not known, or too near an end."""
        place = self.find(address)
        if place is not None:
            tensor = place.tensor.detach()
            first_byte = tensor.storage_offset() * tensor.element_size() + place.offset_bytes
            span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))
            storage_bytes = tensor.untyped_storage().nbytes()
            if first_byte >= 0 and first_byte + span * dtype.itemsize <= storage_bytes:
                raw = tensor.as_strided((storage_bytes // tensor.element_size(),), (1,), 0).view(torch.uint8)
                typed = raw[: storage_bytes // dtype.itemsize * dtype.itemsize].view(dtype)
                return typed.as_strided(shape, strides, first_byte // dtype.itemsize)
        return torch.empty_strided(shape, strides, dtype=dtype, device=CUDA)

    def keep_only(self, held: Sequence[Any]) -> None:
        """After a call, let go of the memory that host code holds no more."""
        kept = {block_of(tensor) for tensor in (*held, *self.owned.values())}
        self._allocations = {block: allocation for block, allocation in self._allocations.items() if block in kept}
