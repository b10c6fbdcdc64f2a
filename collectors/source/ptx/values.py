"""PTX's types, literals and arithmetic, on NumPy arrays that broadcast to (blocks, warps, lanes).

`operation` gives the function for an instruction. Each follows the PTX ISA, whose operand names (a, b, c) it keeps.
"""

import operator
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from perfscope.collectors.source.ptx.syntax import Instruction, integer
from perfscope.core.errors import InputError

Array = NDArray[Any]
_Whole = TypeVar("_Whole", int, Array)
WARP = 32
DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(bool),
    "f32": np.dtype("float32"),
    "f64": np.dtype("float64"),
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"uint{bits}") for kind in "bu" for bits in (8, 16, 32, 64)},
}
_ORDERED = ("eq", "ne", "lt", "le", "gt", "ge")
RELATIONS = {
    **{name: name for name in _ORDERED},
    **{f"{name}u": name for name in _ORDERED},  # These also hold if an operand is not a number.
    "lo": "lt",
    "ls": "le",
    "hi": "gt",
    "hs": "ge",
}
"""The comparisons of ``setp``, each with its name in Python's `operator`."""
_ROUNDING = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **_LOGIC,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mul24": operator.mul,
    "neg": operator.neg,
    "not": operator.invert,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "mov": lambda a: a,
    "cnot": lambda a: (a == 0).astype(a.dtype),
    "mad": lambda a, b, c: a * b + c,
    "mad24": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: (a.astype("f8") * b + c).astype(a.dtype),
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
    "rem": np.fmod,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "copysign": lambda a, b: np.copysign(b, a),
    "popc": lambda a: np.bitwise_count(a).astype("u4"),
    "clz": lambda a: (8 * a.itemsize - _bit_length(a)).astype("u4"),
    "brev": lambda a: sum(((a >> n) & 1) << (8 * a.itemsize - 1 - n) for n in range(8 * a.itemsize)),
}


class Operation(NamedTuple):
    """A function of the sources, each read as its type. With several results it returns a tuple."""

    function: Callable[..., Any]
    types: tuple[str, ...]


def ceil_div(value: _Whole, divisor: int) -> _Whole:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def cast(value: Array, dtype: np.dtype[Any]) -> Array:
    """The same bits as another type, cut or extended where the sizes differ."""
    if value.dtype == dtype:
        return value
    if value.itemsize == dtype.itemsize and dtype.kind != "b":
        return value.view(dtype)
    if value.dtype.kind == "f":
        value = value.view(f"u{value.itemsize}")
    return value.astype(f"u{dtype.itemsize}").view(dtype) if dtype.kind == "f" else value.astype(dtype)


def uniform(value: float, dtype: Any) -> Array:
    """A value that every lane shares."""
    return np.full((1, 1, 1), value, dtype)


@lru_cache(maxsize=4096)
def constant(literal: str, ptx_type: str) -> Array:
    """A literal: an integer, a decimal, or the bits of a float in hexadecimal after ``0f`` or ``0d``."""
    dtype, whole = DTYPES[ptx_type], integer(literal)
    if whole is not None:
        return uniform(whole, dtype) if dtype.kind == "f" else uniform(whole % 2**64, "u8").astype(dtype)
    try:
        if literal[:2].lower() not in ("0f", "0d"):
            return uniform(float(literal), dtype)
        code = literal[1].lower()  # Both struct and NumPy call a float f and a double d.
        value = uniform(struct.unpack(f">{code}", bytes.fromhex(literal[2:]))[0], code)
    except (ValueError, struct.error):
        raise InputError(f"{literal[:40]!r} in the PTX is not a number. Check the file.") from None
    return value.astype(dtype) if dtype.kind == "f" else cast(value, dtype)


def operation(instruction: Instruction) -> Operation | None:
    """How to compute an instruction that works lane by lane, or None where there is no way."""
    if not instruction.types or any(kind not in DTYPES for kind in instruction.types) or "cc" in instruction.modifiers:
        return None
    op, kind, modifiers, count = instruction.op, instruction.type, instruction.modifiers, len(instruction.sources)
    same = (kind,) * count
    if op == "mov" and (count > 1 or len(instruction.results) > 1):
        return _pack_or_unpack(kind, count, len(instruction.results))
    if op in ("mul", "mad") and ("wide" in modifiers or "hi" in modifiers):
        return _wide_or_high_product(instruction)
    if op in _ELEMENTWISE:
        if "sat" in modifiers and kind[0] == "f":
            return Operation(lambda *values: np.clip(_ELEMENTWISE[op](*values), 0, 1), same)
        return Operation(_ELEMENTWISE[op], same) if count < 3 or op not in ("min", "max") else None
    if op in ("setp", "set"):
        return _comparison(instruction)
    if op == "cvt" and len(instruction.types) == 2 and count == 1:
        return Operation(_conversion(DTYPES[instruction.types[0]], modifiers), same)
    mixed_types: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
        "shl": (lambda a, n: a << np.minimum(n, 64).astype(a.dtype), (kind, "u32")),
        "shr": (lambda a, n: a >> np.minimum(n, 64).astype(a.dtype), (kind, "u32")),
        "selp": (lambda a, b, p: np.where(p, a, b), (kind, kind, "pred")),
        "slct": (lambda a, b, c: np.where(c >= 0, a, b), (instruction.types[0], instruction.types[0], kind)),
        "bfe": (_extract_field, (kind, "u32", "u32")),
        "bfi": (_insert_field, (kind, kind, "u32", "u32")),
        "bfind": (lambda a: _top_bit(a, "shiftamt" in modifiers), same),
        "bmsk": (lambda start, length: _bit_mask(start, length, "clamp" in modifiers), same),
        "szext": (
            lambda a, n: _extract_field(a, n & 0, n & 31 if "wrap" in modifiers else np.minimum(n, 32)),
            (kind, "u32"),
        ),
        "lop3": (_truth_table, same),
        "shf": (lambda a, b, n: _funnel_shift(a, b, n, modifiers), same),
    }
    if op == "prmt" and len(modifiers) == 1:
        return Operation(_permute_bytes, same)
    return Operation(*mixed_types[op]) if op in mixed_types else None


def _bit_length(value: Array) -> Array:
    length: Array = np.frexp(value.astype("f8"))[1]
    return length


def _top_bit(value: Array, as_shift: bool) -> Array:
    """``bfind``: the place of the highest bit that is not a sign bit, or the shift that would bring it to the top."""
    top = _bit_length(np.where(value < 0, ~value, value)) - 1
    return np.where(as_shift & (top >= 0), 8 * value.itemsize - 1 - top, top).astype("i4")


def _pack_or_unpack(kind: str, sources: int, results: int) -> Operation | None:
    """A ``mov`` between one register and a vector of its parts, the lowest first."""
    bits = 8 * DTYPES[kind].itemsize // max(sources, results)
    if f"b{bits}" not in DTYPES:
        return None
    part, whole = DTYPES[f"b{bits}"], f"u{DTYPES[kind].itemsize}"
    if results > 1:
        return Operation(lambda a: tuple((a.view(whole) >> (n * bits)).astype(part) for n in range(results)), (kind,))
    return Operation(
        lambda *parts: sum(a.astype(whole) << (n * bits) for n, a in enumerate(parts)), (f"b{bits}",) * sources
    )


def _wide_or_high_product(instruction: Instruction) -> Operation:
    kind, dtype, wide = instruction.type, DTYPES[instruction.type], "wide" in instruction.modifiers
    bits = 8 * dtype.itemsize
    double = f"{kind[0]}{min(2 * bits, 64)}"

    def product(a: Array, b: Array, c: Array | None = None) -> Array:
        whole = a.astype(DTYPES[double]) * b
        result: Array = whole
        if not wide:
            result = _high_half(a, b) if bits == 64 else (whole >> bits).astype(dtype)
        return result if c is None else result + c

    return Operation(product, (kind, kind, double if wide else kind)[: len(instruction.sources)])


def _high_half(a: Array, b: Array) -> Array:
    """The top 64 bits of a product of 64-bit numbers, by long multiplication of their 32-bit halves."""
    x, y, low_bits = a.view("u8"), b.view("u8"), 2**32 - 1
    x_high, x_low, y_high, y_low = x >> 32, x & low_bits, y >> 32, y & low_bits
    middle = x_high * y_low + ((x_low * y_low) >> 32)
    other_middle = x_low * y_high + (middle & low_bits)
    unsigned = x_high * y_high + (middle >> 32) + (other_middle >> 32)
    # Read as unsigned, a negative operand is 2**64 too large, which adds the other operand to the top half.
    result: Array = (unsigned - y * (a < 0) - x * (b < 0)).view(a.dtype)
    return result


def _comparison(instruction: Instruction) -> Operation | None:
    name = instruction.modifiers[0]
    if name not in RELATIONS and name not in ("nan", "num"):
        return None
    combine = next((_LOGIC[modifier] for modifier in instruction.modifiers if modifier in _LOGIC), None)

    def compare(a: Array, b: Array, c: Array | None = None) -> Any:
        holds = getattr(operator, RELATIONS[name])(a, b) if name in RELATIONS else uniform(name == "num", bool)
        if a.dtype.kind == "f":
            holds_for_nan = name.endswith("u") or name == "nan"
            holds = np.where(np.isnan(a) | np.isnan(b), holds_for_nan, holds)
        results = [holds, ~holds] if len(instruction.results) > 1 else [holds]
        if combine:
            results = [combine(result, c) for result in results]
        if instruction.op == "set":
            return results[0].astype("f4") if instruction.types[0] == "f32" else -results[0].astype("i4")
        return tuple(results)

    return Operation(compare, (instruction.type, instruction.type, "pred")[: len(instruction.sources)])


def _conversion(dtype: np.dtype[Any], modifiers: tuple[str, ...]) -> Callable[[Array], Array]:
    rounding = next((_ROUNDING[modifier] for modifier in modifiers if modifier in _ROUNDING), None)

    def convert(value: Array) -> Array:
        if rounding:
            value = rounding(value)
        if dtype.kind != "f" and (value.dtype.kind == "f" or "sat" in modifiers):
            value = np.clip(np.nan_to_num(value.astype("f8")), np.iinfo(dtype).min, np.iinfo(dtype).max)
        elif "sat" in modifiers:
            value = np.clip(value, 0, 1)
        return value.astype(dtype)

    return convert


def _extract_field(value: Array, start: Array, length: Array) -> Array:
    """``bfe``. Shifting the field to the top and back extends its sign."""
    bits = 8 * value.itemsize
    spare = (bits - np.minimum(length & 255, bits)).astype(value.dtype)
    field: Array = ((value >> np.minimum(start & 255, 64).astype(value.dtype)) << spare) >> spare
    return field


def _insert_field(field: Array, into: Array, start: Array, length: Array) -> Array:
    start, length = (start & 255).astype(into.dtype), (length & 255).astype(into.dtype)
    mask = ((1 << length) - 1) << start
    result: Array = (into & ~mask) | ((field << start) & mask)
    return result


def _bit_mask(start: Array, length: Array, clamps: bool) -> Array:
    start, length = ((np.minimum(bits, 32) if clamps else bits & 31).astype("u8") for bits in (start, length))
    mask: Array = (((1 << length) - 1) << start).astype("u4")
    return mask


def _truth_table(a: Array, b: Array, c: Array, table: Array) -> Array:
    """``lop3``: each set bit of the table adds one combination of a, b and c."""
    result = np.zeros_like(a)
    for row in range(8):
        if (table.item() >> row) & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _funnel_shift(low: Array, high: Array, count: Array, modifiers: tuple[str, ...]) -> Array:
    both = (high.astype("u8") << 32) | low
    count = np.minimum(count, 32) if "clamp" in modifiers else count & 31
    result: Array = ((both << count) >> 32 if "l" in modifiers else both >> count).astype("u4")
    return result


def _permute_bytes(low: Array, high: Array, selectors: Array) -> Array:
    """``prmt``: each four bits of ``selectors`` pick one of the eight bytes, or with their top bit, its sign."""
    both, result = (high.astype("u8") << 32) | low, np.zeros_like(low)
    for n in range(4):
        selector = selectors >> (4 * n)
        byte = (both >> (8 * (selector & 7))).astype("u4") & 255
        sign = (byte >> 7) * 255
        result = result | (np.where(selector & 8, sign, byte) << (8 * n))
    return result
