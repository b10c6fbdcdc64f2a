"""Source and the headers that it may include. The compiler gets them as text, and never a path of the user's."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from perfscope.core.errors import InputError
from perfscope.core.text import read_text

MAX_SOURCE_BYTES = 8 << 20
MAX_HEADERS = 500
_MAX_WITH_LIBRARIES = 2000

_SPLICE = re.compile(r"\\[^\S\n]*\n")
_LOCAL = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', re.MULTILINE)
_NAME = r"[\w+-][\w.+-]*(?:/[\w+-][\w.+-]*)*"
# Whatever could be a directive, even in a comment or a string: agreeing with the compiler on those is not needed.
_DIRECTIVE = re.compile(
    rf'((?:#|%:|\?\?=|\*/)[^!-~]*)(?:include[ \t]*(?:<({_NAME})>|"({_NAME})")|(?:include(?:_next)?|import|embed)\b)',
    re.ASCII,
)
_PROBE = re.compile(rf'\b__has_include\w*(?:[ \t]*\([ \t]*(?:[<"]({_NAME})[>"]|[^()\n]*)[ \t]*\))?', re.ASCII)
_CODE_FLAG = re.compile(
    r"(?<!\S)--?(use_fast_math|maxrregcount|ftz|prec-div|prec-sqrt|fmad)([ =](?:\d{1,3}|true|false))?(?!\S)", re.ASCII
)
_STANDARD_BY_MACRO = re.compile(r"(?<=#include )CUDA_STD_HEADER\((\w+)\)", re.ASCII)
"""How CUTLASS names the headers of libcu++."""
_WITH_HOST_CODE = ("cutlass/util/", "cutlass/cluster_launch.hpp", "cute/arch/cluster_sm100.hpp")
_REFUSAL = "error only CUDA headers, and headers in folders that the command line names, can be included:"


class SourceText(msgspec.Struct, frozen=True):
    text: str
    name: str = "kernel.cu"
    """For messages. It is never opened."""
    headers: dict[str, str] = {}
    flags: tuple[str, ...] = ()
    """What nvcc would be given. Only `code_options` reach the compiler."""

    @property
    def code_options(self) -> list[str]:
        """The flags that change a kernel's machine code, and can do nothing else."""
        return [
            f"--{flag[1]}{re.sub('[ =]+', '=', flag[2] or '')}" for flag in _CODE_FLAG.finditer(" ".join(self.flags))
        ]


def with_headers(text: str, name: str, folders: Sequence[Path], *, anywhere: bool = False) -> SourceText:
    """Read what ``text`` includes from ``folders``. Only with ``anywhere`` may a name lead out of them."""
    roots = [Path(os.path.realpath(folder)) for folder in folders]
    keys: dict[Path, str] = {}
    headers: dict[str, str] = {}
    pending: list[Path] = []

    def linked(text: str, beside: list[Path]) -> str:
        def link(match: re.Match[str]) -> str:
            searched = roots if match[0].endswith(">") else [*beside, *roots]
            places = (Path(os.path.realpath(root / match[2].replace("\0", ""))) for root in searched)
            allowed = (path for path in places if anywhere or any(map(path.is_relative_to, roots)))
            if (path := next(filter(os.path.isfile, allowed), None)) is None:
                return match[0]
            if path not in keys:
                key = _name_in_library(path, roots) or plain_name(path.name)
                keys[path] = f"{len(keys)}-{key}" if key in (name, *keys.values()) else key
                pending.append(path)
            return f'{match[1]}"{keys[path]}"'

        return _LOCAL.sub(link, text)

    text = linked(text, []) if roots else text
    while pending:
        if sum(not is_library_header(key) for key in keys.values()) > MAX_HEADERS or len(keys) > _MAX_WITH_LIBRARIES:
            raise InputError(f"{name} includes over {MAX_HEADERS} headers. Put the kernel in a file of its own.")
        path = pending.pop()
        headers[keys[path]] = linked(read_text(path, "header", MAX_SOURCE_BYTES), [path.parent])
    return SourceText(text, name, headers)


def is_library_header(name: str) -> bool:
    """Whether it is CuTe's or CUTLASS's. These are written for NVRTC too, but for a few that hold host code."""
    return name.startswith(("cute/", "cutlass/")) and not name.startswith(_WITH_HOST_CODE)


def _name_in_library(path: Path, roots: Sequence[Path]) -> str | None:
    names = (path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root))
    name = min(names, key=len, default="")  # From the nearest folder, since a whole checkout may be called cutlass.
    return name if is_library_header(name) and re.fullmatch(_NAME, name) else None


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", name, flags=re.ASCII)


def closed(text: str) -> tuple[str, set[str]]:
    """``text`` with every include but of a plain relative name made an error, and those plain names."""
    text = _joined(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\0", " "))
    text = _STANDARD_BY_MACRO.sub(r"<cuda/std/\1>", text)
    names: set[str] = set()

    # In angle brackets, a name is not looked for in the working folder.
    def include(match: re.Match[str]) -> str:
        if name := match[2] or match[3]:
            names.add(name)
            return f"{match[1]}include <{name}>"
        return match[1] + _REFUSAL

    def probe(match: re.Match[str]) -> str:
        return f"__has_include(<{match[1]}>)" if match[1] else match[0] if match[0] == "__has_include" else "0"

    return _PROBE.sub(probe, _DIRECTIVE.sub(include, text)), names


def _joined(text: str) -> str:
    """With no continued lines left for the compiler to join. Later lines keep their numbers."""
    lines, parts = [], []
    for line in f"{text}\n\n".split("\n"):
        if _SPLICE.search(line + "\n"):
            parts.append(line.rstrip()[:-1])
        else:
            lines += [_unspliced("".join([*parts, line])), *[""] * len(parts)]
            parts = []
    return "\n".join(lines)


def _unspliced(line: str) -> str:
    """A backslash before the end of a line that has been joined would make the compiler join it again."""
    return line.replace("\\", "\\/**/") if re.search(r"\\[^!-~]*$", line) else line
