"""The kinds of op and their fields, for help texts."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import msgspec

from perfscope.core.ops import KINDS, Op


def command_line_forms() -> list[str]:
    """The sizes that follow each kind's name, such as ``matmul M N K``."""
    return [f"{'|'.join(names)} {' '.join(sizes).upper()}" for sizes, names in _kinds_by(lambda kind: kind.example)]


def json_forms() -> list[str]:
    """Each kind's own fields, such as ``matmul: m, n, k, batch?``. A question mark is for an optional one."""
    return [f"{', '.join(names)}: {', '.join(fields)}" for fields, names in _kinds_by(_own_fields)]


def _own_fields(kind: type[Op]) -> list[str]:
    fields = [field for field in msgspec.structs.fields(kind) if field.name not in Op.__struct_fields__]
    return [field.encode_name if field.required else f"{field.encode_name}?" for field in fields]


def _kinds_by(fields_of: Callable[[type[Op]], Iterable[str]]) -> Iterable[tuple[tuple[str, ...], list[str]]]:
    """Each list of fields, with the names of the kinds that have it."""
    names = defaultdict(list)
    for name, kind in KINDS.items():
        names[tuple(fields_of(kind))].append(name)
    return names.items()
