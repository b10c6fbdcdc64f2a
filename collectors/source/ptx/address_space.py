"""The emulated address space, in which an address alone tells its state space and its buffer.

It is cut into regions of 4 TiB. Region 0 is around the null pointer, the next three are windows onto shared, local and
constant memory, and each further one holds a buffer. A buffer starts in the middle of its region, so that a negative
index still belongs to it.
"""

from typing import TypeVar

from perfscope.collectors.source.ptx.values import Array

_Address = TypeVar("_Address", int, Array)
_REGION_BITS = 42
_REGION_BYTES = 1 << _REGION_BITS
NULL_REGION, _FIRST_BUFFER_REGION = 0, 4
_SPACE_OF_REGION = {1: "shared", 2: "local", 3: "const"}
WINDOWS = {space: region * _REGION_BYTES for region, space in _SPACE_OF_REGION.items()}
"""Where generic addresses reach the other spaces."""


def buffer_address(number: int) -> int:
    return (_FIRST_BUFFER_REGION + number) * _REGION_BYTES


def buffer_number(region: int) -> int:
    """Negative for a region that holds no buffer."""
    return region - _FIRST_BUFFER_REGION


def region_of(address: _Address) -> _Address:
    return (address + _REGION_BYTES // 2) >> _REGION_BITS  # type: ignore[no-any-return]


def space_at(address: int) -> str:
    return _SPACE_OF_REGION.get(region_of(address), "global")
