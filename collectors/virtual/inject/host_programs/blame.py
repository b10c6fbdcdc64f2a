"""Whose fault it is when host code does not build. It is the source's only where no header could have changed that."""

from __future__ import annotations

import importlib.util
import re
import subprocess
from pathlib import Path
from typing import Sequence

from .errors import ExtensionCompileError, NotFollowed
from .sources import BINDINGS_FILE, SourceFile

_ERROR = re.compile(r"^(?P<file>[^\s:]*):(?P<line>\d+):(?:\d+:)? (?:fatal )?error: (?P<what>.*)", re.MULTILINE)
_LINK_ERROR = re.compile(r"(undefined reference to|multiple definition of) [`']([^'\n]+)'")
_UNDECLARED = re.compile(r"'(\w+)' (?:was not declared in this scope|does not name a type|has not been declared)")
_NOT_IN_TORCH = re.compile(
    r"'(\w+)' (?:is not a member of|in namespace) '(?:at|torch|c10)\b"
    r"|'[\w ]*(?:at|c10)::[^']*'.* has no member named '(\w+)'"
)
_PLAIN_TYPE = (
    r"'(?:const |unsigned |long |short )*(?:float|double|int|char|bool|void|long|int64_t)\**'(?: \{aka '[^']*'\})?"
)
_ALWAYS_WRONG = re.compile(
    rf"(cannot convert|invalid conversion from) {_PLAIN_TYPE} to {_PLAIN_TYPE}|missing terminating|stray '|unterminated"
    r"|assignment of read-only|jump to case label|invalid preprocessing directive"
)
_ABOUT_OWN_NAME = re.compile(
    r"(?:too (?:few|many) arguments to function|redefinition of|redeclaration of|conflicting declaration"
    r"|declaration of(?=.*shadows a parameter)|default argument given for parameter \d+ of) '[^'(]*?(\w+)(?:\(|')"
)
_FROM_A_LIBRARY = re.compile(r"_|cu|CU|nv|NV|make_|Py|py$|thrust$|half|[a-z]+\d$|.*_t$")
"""Names that CUDA, Python or the C library may declare."""
_LONGEST_MESSAGE = 300
_MODULE = "perfscope_bind_module"


def blame(log: str, sources: Sequence[SourceFile]) -> Exception:
    """The error to raise for what the compiler or the linker said."""
    code = "\n".join(source.text for source in sources)
    error = _ERROR.search(log)
    unlinked = _LINK_ERROR.search(log)
    if unlinked:
        return _link_failure(unlinked[1], unlinked[2], code)
    if error is None:
        return NotFollowed(f"g++ failed on its host code: {' '.join(log.split())[-_LONGEST_MESSAGE:]}")
    what = error["what"].replace(_MODULE, "PYBIND11_MODULE")
    said = f"{error['file']}:{error['line']}: {what}"[:_LONGEST_MESSAGE]
    undeclared = _UNDECLARED.match(what)
    if undeclared and error["file"] == BINDINGS_FILE:
        return ExtensionCompileError(f"functions= names {undeclared[1]}, which cpp_sources does not declare")
    if error["file"] == BINDINGS_FILE and "PYBIND11_MODULE" in what:
        return ExtensionCompileError("cpp_sources has a PYBIND11_MODULE, and functions= adds another. Keep one")
    failed = next((source for source in sources if source.name == error["file"]), None)
    if failed and not failed.is_cuda and "<<<" in _line(failed, int(error["line"])):
        return ExtensionCompileError(f"{failed.name}:{error['line']} launches a kernel, which only CUDA sources can")
    if failed and _is_certain(what, failed.text):
        return ExtensionCompileError(f"its host code does not compile: {said}")
    return NotFollowed(
        f"its host code has a mistake, or uses what perfscope's stand-ins for PyTorch and CUDA lack: {said}"
    )


def check_includes(names: Sequence[str]) -> None:
    """Raises `ExtensionCompileError` for a header of PyTorch's that the installed PyTorch does not have."""
    folders = [_torch_headers(), _torch_headers() / "torch/csrc/api/include"]
    for name in names:
        is_checkable = name.startswith(("torch/", "ATen/", "c10/")) and (folders[0] / "c10/cuda").is_dir()
        if is_checkable and not any((folder / name).is_file() for folder in folders):
            raise ExtensionCompileError(f"it includes {name}, which PyTorch does not have")


def _link_failure(problem: str, symbol: str, code: str) -> Exception:
    name = symbol.partition("(")[0]
    if name == _MODULE:
        if problem.startswith("multiple"):
            return ExtensionCompileError("it has two of PYBIND11_MODULE, counting the one that functions= adds")
        return ExtensionCompileError("it gives Python no function. Name them in functions=, or add a PYBIND11_MODULE")
    if problem.startswith("multiple") and name in code:
        return ExtensionCompileError(f"{name} is defined in two of its sources")
    if name in code and not _FROM_A_LIBRARY.match(name) and "at::Tensor" in symbol:
        return ExtensionCompileError(f"{name} is declared, but no source defines it with the same parameters")
    return NotFollowed(f"its host code needs {symbol[:_LONGEST_MESSAGE]}, which none of its sources defines")


def _is_certain(what: str, code: str) -> bool:
    if _ALWAYS_WRONG.match(what):
        return True
    own = _ABOUT_OWN_NAME.match(what)
    if own:
        stand_ins = (path.read_text(encoding="utf-8") for path in Path(__file__).with_name("include").iterdir())
        is_local_variable = what.startswith(("redeclaration", "declaration"))
        return is_local_variable or not any(re.search(rf"\b{own[1]}\b", text) for text in stand_ins)
    missing = _NOT_IN_TORCH.match(what)
    if missing:
        return not _torch_mentions(missing[1] or missing[2])
    undeclared = _UNDECLARED.match(what)
    if not undeclared or _FROM_A_LIBRARY.match(undeclared[1]):
        return False
    name = undeclared[1]
    is_only_a_variable = not re.search(rf"\b{name}\s*(\(|::|<\w+>|\s\w)", code) and (name.islower() or len(name) <= 2)
    return (is_only_a_variable and "using namespace" not in code) or not _torch_mentions(name)


def _line(source: SourceFile, number: int) -> str:
    lines = source.text.partition(f'#line 1 "{source.name}"\n')[2].split("\n")
    return "".join(lines[number - 1 : number])


def _torch_headers() -> Path:
    spec = importlib.util.find_spec("torch")
    return Path(getattr(spec, "origin", None) or "").with_name("include")


def _torch_mentions(name: str) -> bool:
    """Whether PyTorch's real headers may declare it. Macros make some names, such as kFloat from Float."""
    stem = re.sub(r"^k(?=[A-Z])", "", name)
    not_found = 1
    return subprocess.run(["grep", "-rqwF", "-e", name, "-e", stem, str(_torch_headers())]).returncode != not_found
