"""A candidate's arguments as the values that its kernel's parameters take."""

import re
from collections.abc import Sequence
from ctypes import c_double, c_float, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

from perfscope.collectors.harness.arrays import STORAGE, dtype_name
from perfscope.collectors.harness.wire import CandidateError
from perfscope.core.candidate import Argument, Buffer, Candidate
from perfscope.core.errors import InputError

_WHOLE = {8: c_uint8, 16: c_uint16, 32: c_uint32, 64: c_uint64}
_REAL = {32: c_float, 64: c_double}
_FORM = '{"dtype": "fp32", "elements": 1024, "role": "out"}'


def check_launch(candidate: Candidate) -> None:
    """What measuring needs of a CUDA candidate beyond what a forecast does."""
    name = f"The candidate {candidate.id!r:.60}"
    if not (candidate.grid and candidate.block):
        raise InputError(f"{name} has no launch shape. Give its grid and block.")
    if "ptr" in candidate.args:
        raise InputError(f'{name} has a "ptr" of unknown size. Write each buffer like {_FORM}.')
    buffers = [argument for argument in candidate.args if isinstance(argument, Buffer)]
    for buffer in buffers:
        if dtype_name(buffer.dtype) is None:
            raise InputError(f"{name} has a buffer of {buffer.dtype!r:.30}. Give one of {', '.join(STORAGE)}.")
    if all(buffer.role == "in" for buffer in buffers):
        raise InputError(f"{name} has no output to check. Mark each one like {_FORM}.")


def kernel_values(ptx: str, entry: str, arguments: Sequence[Argument], addresses: Sequence[int]) -> list[Any]:
    """The PTX says how wide each parameter is. ``addresses`` are the buffers', in order."""
    declared = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^)]*)\)", ptx)
    parameters = [text for text in (declared[1] if declared else "").split(",") if text.strip()]
    if len(parameters) != len(arguments):
        raise CandidateError("compile", f"its kernel takes {len(parameters)} arguments, and args has {len(arguments)}")
    places = iter(addresses)
    return [
        _value(parameter, next(places) if isinstance(argument, Buffer) else argument, argument, number)
        for number, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True), 1)
    ]


def _value(parameter: str, value: Any, argument: Argument, number: int) -> Any:
    typed = re.search(r"\.([usfb])(8|16|32|64)\b", parameter)
    if typed is None or "[" in parameter:
        raise CandidateError("compile", f"parameter {number} is a structure. Pass numbers and pointers")
    kind, bits = typed[1], int(typed[2])
    if isinstance(argument, Buffer):
        if bits != 64 or kind == "f":
            raise CandidateError("compile", f"argument {number} is a buffer, but the kernel takes a number there")
    elif ".ptr" in parameter and value != 0:
        raise CandidateError("compile", f"argument {number} is a number, but the kernel takes a pointer there")
    # Newer compilers give only a parameter's width. The argument's own form then decides: 1 or 1.0.
    elif bits in _REAL and (kind == "f" or (kind == "b" and isinstance(value, float))):
        return _REAL[bits](value)
    elif value != int(value) or not -(2 ** (bits - 1)) <= value < 2**bits:
        raise CandidateError(
            "compile", f"argument {number} is {value}, but the kernel takes a {bits}-bit integer there"
        )
    return _WHOLE[bits](int(value))
