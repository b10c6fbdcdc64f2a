"""Gives each parameter of a kernel its value from the launch's arguments.

A structure that is passed by value takes one argument for each of its fields. PTX keeps only its size and the offsets
that are read, so its layout is searched for by C's rules of alignment, and must be the only one that fits.
A tensor map is one field, and its argument is a `TensorMap`, or "ptr" if nothing is known of it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.ptx.address_space import WINDOWS, buffer_address
from perfscope.collectors.source.ptx.syntax import Function, Instruction, Variable, bits_of
from perfscope.collectors.source.ptx.values import Array, round_up, uniform
from perfscope.collectors.source.structure import Structure
from perfscope.collectors.source.tensor_map import MAP_ALIGNMENT, MAP_BYTES, TensorMap
from perfscope.core.candidate import Argument
from perfscope.core.errors import InputError

LaunchArgument = Argument | TensorMap | Structure
_MAX_FIELDS = 128
_PARAMETER_SPACING = 2**20
"""Between the addresses of parameters that hold tensor maps, which lie beyond all of constant and shared memory."""
_MAP_TYPE = f"b{8 * MAP_BYTES}"
_MAX_SCRATCH_POINTERS = 2
"""Triton appends up to this many pointers to scratch memory, which its users never see."""
_SCALAR_SIZES = (1, 2, 4, 8)
_UNREAD_SIZES_TO_TRY = ((4,), (4, 8), _SCALAR_SIZES)
"""The sizes that fields may have if the kernel never reads them, from the likeliest guess to the loosest."""
_Fields = Mapping[int, str]
"""The types that the kernel reads from a parameter, by offset."""
_Placing = tuple[tuple[Variable, int], ...]
"""Fields, each with the number of its argument."""


class Binding(NamedTuple):
    values: dict[str, Array]
    """By the names that inlining gives to parameters: the name, a plus and the offset."""
    map_places: dict[int, int]
    """For each argument that may be a tensor map or point to one, the generic address of that map."""


def bind(entry: Function, instructions: Sequence[Instruction], args: Sequence[LaunchArgument]) -> Binding:
    parameters = entry.parameters
    if any(isinstance(arg, Structure) for arg in args):
        return Binding(dict(_one_for_each(parameters, _read_fields(instructions), args)), {})
    not_given = parameters[len(args) :]
    may_be_triton = bool(entry.required_block)
    if may_be_triton and len(not_given) <= _MAX_SCRATCH_POINTERS and all(each.is_pointer for each in not_given):
        scratch: list[LaunchArgument] = ["ptr"] * len(not_given)
        args = [*args, *scratch]
    if any(map(_is_structure, parameters)):
        placing = _place(parameters, _read_fields(instructions), args)
    elif len(args) == len(parameters):
        placing = tuple((_field(parameter, 0, parameter.type), n) for n, parameter in enumerate(parameters))
    else:
        kinds = ", ".join(parameter.type for parameter in parameters) or "none"
        raise InputError(
            f"The kernel takes {len(parameters)} arguments ({kinds}), and {len(args)} were given. "
            'Give a number for each scalar and "ptr" for each buffer.'
        )
    values = {field.name: _value(n, field, args[n]) for field, n in placing if field.type != _MAP_TYPE}
    map_places = {n: buffer_address(n) for _, n in placing if not isinstance(args[n], int | float)}
    addresses = {each.name: n * _PARAMETER_SPACING for n, each in enumerate(parameters, 1) if _may_hold_maps(each)}
    for field, n in placing:
        if field.type == _MAP_TYPE:
            name, _, offset = field.name.rpartition("+")
            map_places[n] = WINDOWS["const"] + addresses[name] + int(offset)
    return Binding(values | {name: uniform(address, "i8") for name, address in addresses.items()}, map_places)


def _one_for_each(
    parameters: Sequence[Variable], fields: Mapping[str, _Fields], args: Sequence[LaunchArgument]
) -> Iterator[tuple[str, Array]]:
    """Values by name, where each structure comes whole, so that no layout has to be searched for."""
    for n, (parameter, arg) in enumerate(zip(parameters, args, strict=False)):
        if not isinstance(arg, Structure):
            yield f"{parameter.name}+0", _value(n, _field(parameter, 0, parameter.type), arg)
            continue
        contents = bytearray.fromhex(arg.contents)
        if len(contents) != parameter.size_bytes:
            raise NotModelledError(f"Argument {n + 1} has {len(contents)} bytes, and the kernel expects another size.")
        for offset, buffer in arg.pointers:
            contents[offset : offset + 8] = buffer_address(buffer).to_bytes(8, "little")
        for offset, kind in fields.get(parameter.name, {}).items():
            size = bits_of(kind) // 8
            bits = uniform(int.from_bytes(contents[offset : offset + size], "little"), f"u{size}")
            yield f"{parameter.name}+{offset}", bits.view(f"f{size}") if kind[0] == "f" else bits


def _may_hold_maps(parameter: Variable) -> bool:
    return _is_structure(parameter) and parameter.alignment >= MAP_ALIGNMENT and parameter.size_bytes >= MAP_BYTES


def _is_structure(parameter: Variable) -> bool:
    """PTX declares a structure as an array of bytes."""
    return parameter.type == "b8"


def _field(parameter: Variable, offset: int, kind: str) -> Variable:
    return replace(parameter, name=f"{parameter.name}+{offset}", type=kind, size_bytes=bits_of(kind) // 8)


def _read_fields(instructions: Sequence[Instruction]) -> dict[str, dict[int, str]]:
    """For each parameter, the types that the kernel reads from it, by offset."""
    fields: dict[str, dict[int, str]] = defaultdict(dict)
    for instruction in instructions:
        if instruction.op == "mov" and instruction.sources:
            name, _, offset = instruction.sources[0].rpartition("+")
            if offset.isdecimal():
                may_be_half = instruction.type == "u16"
                fields[name][int(offset)] = "b16" if may_be_half else instruction.type
    return fields


def _place(parameters: Sequence[Variable], fields: Mapping[str, _Fields], args: Sequence[LaunchArgument]) -> _Placing:
    """The one way to spread the arguments over the parameters and their fields."""
    found: set[_Placing] = set()
    if len(args) <= _MAX_FIELDS:
        attempts = (_placings(parameters, fields, args, sizes) for sizes in _UNREAD_SIZES_TO_TRY)
        found = next(filter(None, attempts), set())
    if len(found) != 1:
        problem = "fit its fields in several ways" if found else "do not fit its fields"
        raise NotModelledError(
            f"The kernel takes a structure by value, and the {len(args)} arguments {problem}. "
            'In its place give a number or "ptr" for each field, in order, or pass the fields apart.'
        )
    return found.pop()


def _placings(
    parameters: Sequence[Variable],
    fields: Mapping[str, _Fields],
    args: Sequence[LaunchArgument],
    unread: tuple[int, ...],
) -> set[_Placing]:
    """Up to two ways to use all the arguments, if each number that is not read has one of the ``unread`` sizes."""
    by_arguments_used: dict[int, set[_Placing]] = {0: {()}}
    for parameter in parameters:
        earlier, by_arguments_used = by_arguments_used, defaultdict(set)
        for first, placings in earlier.items():
            for used, own in _layouts(parameter, fields.get(parameter.name, {}), args, first, unread):
                _keep_two(by_arguments_used[used], (placing + own for placing in placings))
    return by_arguments_used.get(len(args), set())


def _layouts(
    parameter: Variable, fields: _Fields, args: Sequence[LaunchArgument], first: int, unread: tuple[int, ...]
) -> Iterator[tuple[int, _Placing]]:
    """Ways to fill one parameter from argument ``first`` on, each with the number of the argument that comes next."""
    if not _is_structure(parameter):
        yield first + 1, ((_field(parameter, 0, parameter.type), first),)
        return
    if parameter.size_bytes == 1 and not fields:  # An empty functor, which may have been given a number.
        yield from ((first, ()), (first + 1, ()))
        return
    is_one_map = _may_hold_maps(parameter) and parameter.size_bytes <= 2 * MAP_BYTES and not fields
    if is_one_map and first < len(args) and not isinstance(args[first], int | float):  # CuTe's has more, unread.
        yield first + 1, ((_field(parameter, 0, _MAP_TYPE), first),)
        return
    # A layout is complete once it covers every field that is read, and leaves only padding.
    last_byte_to_cover = max([parameter.size_bytes - parameter.alignment, *fields])
    by_bytes_filled: dict[int, set[_Placing]] = {0: {()}}
    for n in range(first, len(args)):
        earlier, by_bytes_filled = by_bytes_filled, defaultdict(set)
        is_number = isinstance(args[n], int | float)
        for filled, placings in earlier.items():
            for size in _sizes_of(args[n]):
                alignment = min(size, MAP_ALIGNMENT)
                start = round_up(filled, alignment)
                end = start + size
                if end > parameter.size_bytes or alignment > parameter.alignment:
                    continue
                read_offsets = [offset for offset in fields if filled <= offset < end]
                if read_offsets == [start] and bits_of(fields[start]) == 8 * size:
                    own = _field(parameter, start, fields[start]), n
                    _keep_two(by_bytes_filled[end], ((*placing, own) for placing in placings))
                elif not read_offsets and size == MAP_BYTES:
                    own = _field(parameter, start, _MAP_TYPE), n
                    _keep_two(by_bytes_filled[end], ((*placing, own) for placing in placings))
                elif not read_offsets and (size in unread or not is_number):
                    _keep_two(by_bytes_filled[end], iter(placings))
        for filled, placings in by_bytes_filled.items():
            if filled > last_byte_to_cover:
                yield from ((n + 1, placing) for placing in placings)


def _sizes_of(argument: LaunchArgument) -> tuple[int, ...]:
    """The sizes of the fields that an argument can fill."""
    if isinstance(argument, int | float):
        return _SCALAR_SIZES
    return (MAP_BYTES,) if isinstance(argument, TensorMap) else (8, MAP_BYTES)


def _keep_two(kept: set[_Placing], placings: Iterator[_Placing]) -> None:
    """Two are enough to show that the layout is ambiguous."""
    kept.update(placing for placing in placings if len(kept) < 2)


def _value(n: int, field: Variable, value: LaunchArgument) -> Array:
    """Argument ``n`` as the bits of its field. A buffer becomes its address."""
    size, kind = field.size_bytes, field.type
    if size not in _SCALAR_SIZES:
        raise NotModelledError(f"Argument {n + 1} has the type {kind}, which is not modelled.")
    if not isinstance(value, int | float):
        if size != 8 or kind == "f64":
            raise InputError(f"Argument {n + 1} is a scalar ({kind}), not a buffer. Give a number for it.")
        return uniform(buffer_address(n), "i8")
    is_float = kind[0] == "f" or (kind[0] == "b" and isinstance(value, float))
    fits_a_double = isinstance(value, float) or abs(value) < 2**1000
    if is_float and fits_a_double and size > 1:
        return uniform(value, f"f{size}")
    if not -(2 ** (8 * size - 1)) <= value < 2 ** (8 * size) or value != int(value):
        raise InputError(
            f"Argument {n + 1} is an integer of {8 * size} bits, which cannot hold {value}. "
            "Check the order of the arguments."
        )
    return uniform(int(value) % 2 ** (8 * size), f"u{size}")
