"""The files that ``load_inline`` or ``load`` would compile, each as one text that needs no other of the user's."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .errors import NotFollowed

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
BINDINGS_FILE = "functions="
"""What compilers' messages call the code that is written for the ``functions`` of ``load_inline``."""
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once", re.MULTILINE)
_MOST_HEADERS = 100
# PyTorch passes these to nvcc. The user's flags follow, and may undo them.
_USUAL_CUDA_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
)


class SourceFile(NamedTuple):
    name: str
    text: str
    is_cuda: bool
    flags: tuple[str, ...]


def inline_sources(given: Mapping[str, Any]) -> list[SourceFile]:
    """``given`` has the arguments of ``load_inline`` by name."""
    implicit = "" if given.get("no_implicit_headers") else "#include <torch/extension.h>\n"
    texts = {"main.cpp": "\n".join([*as_list(given["cpp_sources"]), *_bindings(given.get("functions"))])}
    if given.get("cuda_sources"):
        texts["cuda.cu"] = "\n".join(as_list(given["cuda_sources"]))
    return [_source_file(name, implicit, text, [], given) for name, text in texts.items()]


def file_sources(given: Mapping[str, Any]) -> list[SourceFile]:
    """``given`` has the arguments of ``load`` by name."""
    paths = map(Path, as_list(given["sources"]))
    return [_source_file(path.name, "", _read(path), [path.parent], given) for path in paths]


def as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, (str, Path)) else list(items or ())


def _bindings(functions: Any) -> list[str]:
    if functions is None:
        return []
    definitions = " ".join(f'm.def("{name}", {name});' for name in as_list(functions))
    return [f'#line 1 "{BINDINGS_FILE}"', f"PYBIND11_MODULE(module, m) {{ {definitions} }}"]


def _source_file(name: str, implicit: str, text: str, beside: list[Path], given: Mapping[str, Any]) -> SourceFile:
    is_cuda = name.endswith((".cu", ".cuh"))
    flags = shlex.split(" ".join(as_list(given.get("extra_cuda_cflags" if is_cuda else "extra_cflags"))))
    if is_cuda:
        flags = [*_USUAL_CUDA_FLAGS, *flags]
    folders = [*as_list(given.get("extra_include_paths")), *(path for _, path in _values(flags, "-I"))]
    body = _with_headers(name, text, beside, list(map(Path, folders)), [])
    return SourceFile(name, "".join(_definitions(flags)) + implicit + body, is_cuda, tuple(flags))


def _values(flags: Sequence[str], *options: str) -> Iterator[tuple[str, str]]:
    """Each use of one of these two-letter options, with its value, which may be the next flag."""
    for flag, following in zip(flags, [*flags[1:], ""]):
        if flag.startswith(options):
            yield flag[:2], flag[2:] or following


def _definitions(flags: Sequence[str]) -> Iterator[str]:
    for option, definition in _values(flags, "-D", "-U"):
        name, has_value, value = definition.partition("=")
        yield f"#define {name} {value if has_value else 1}\n" if option == "-D" else f"#undef {name}\n"


def _with_headers(name: str, text: str, beside: list[Path], folders: list[Path], seen: list[Path]) -> str:
    """``text`` with the user's own headers in place of the lines that include them."""

    def header(line: re.Match[str]) -> str:
        paths = (folder / line[1] for folder in (*beside, *folders))
        path = next((path.resolve() for path in paths if path.is_file()), None)
        if path is None:
            return line[0]
        contents = _read(path)
        if path in seen and (_PRAGMA_ONCE.search(contents) or "#ifndef" in contents):
            return ""
        seen.append(path)
        if len(seen) > _MOST_HEADERS:
            raise NotFollowed(f"it includes over {_MOST_HEADERS} headers of its own")
        inner = _with_headers(path.name, _PRAGMA_ONCE.sub("", contents), [path.parent], folders, seen)
        number = text.count("\n", 0, line.start()) + 1
        return f'{inner}\n#line {number} "{name}"\n'

    return f'#line 1 "{name}"\n{INCLUDE.sub(header, text)}'


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")
