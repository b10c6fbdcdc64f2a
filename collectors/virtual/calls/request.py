"""What to call, with every file that it needs. Its process can read nothing else of the user's."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from perfscope.core.candidate import Params
from perfscope.core.errors import InputError
from perfscope.core.text import read_text

CANDIDATE_NAMES, REFERENCE_NAMES = ("ModelNew", "candidate"), ("Model", "reference")
_MOST_FILES, _MOST_FILE_BYTES = 200, 4 << 20
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+\(?([\w., \t]+)", re.MULTILINE)
_QUOTED_SOURCE = re.compile(r"""["'<]([\w./-]{1,200}\.(?:cu|cuh|cpp|cc|c|h|hpp|ptx))["'>]""")
_TRITON_KERNEL = re.compile(r"^[ \t]*@(?:triton\.)?jit\b[^\n]*\n[ \t]*def[ \t]+(\w+)", re.MULTILINE)
_CUDA_KERNEL = re.compile(r"__global__\s+(?:(?:void|static|inline|__\w+__\s*\([^()]*\))\s*){1,4}(\w+)\s*\(")


class PythonSource(msgspec.Struct, frozen=True):
    text: str
    params: Params = {}
    """They become its globals."""

    def defines(self, *names: str) -> bool:
        """Whether its text gives a meaning to any of these names. That is known without running it."""
        name = rf"(?:{'|'.join(names)})\b"
        binding = rf"^[ \t]*(?:def|class)[ \t]+{name}|^{name}[ \t]*=|^from\b.*\bimport\b.*\b{name}"
        return re.search(binding, self.text, re.MULTILINE) is not None


class CallRequest(msgspec.Struct, frozen=True, kw_only=True):
    source: PythonSource
    entry_names: tuple[str, ...]
    """The first of these that the source defines is called. A class is built first."""
    inputs: PythonSource
    """What defines ``get_inputs`` and ``get_init_inputs``: the source itself, or its reference."""
    files: dict[str, str] = {}
    """By relative path, the text of what lies beside them and is imported, compiled or included."""

    @property
    def kernels_defined(self) -> tuple[str, ...]:
        """The names of the Triton and ``__global__`` functions in the source. A Triton helper is among them."""
        text = self.source.text
        return tuple(dict.fromkeys([*_TRITON_KERNEL.findall(text), *_CUDA_KERNEL.findall(text)]))


def files_named(texts: Sequence[str], folders: Sequence[Path]) -> dict[str, str]:
    """The modules and CUDA or C++ files under ``folders`` that these texts name, and those that they name in turn."""
    files: dict[str, str] = {}
    unread = [(Path(), text) for text in texts] if folders else []
    while unread and len(files) < _MOST_FILES:
        place, text = unread.pop()
        for name in dict.fromkeys(_names_in(text)):
            for relative in (place / name, Path(name)):
                if str(relative) not in files and (found := _text_of(relative, folders)) is not None:
                    files[str(relative)] = found
                    unread.append((relative.parent, found))
    return files


def _names_in(text: str) -> Iterator[str]:
    yield from _QUOTED_SOURCE.findall(text)
    for package, imported in _IMPORT.findall(text):
        for name in re.findall(r"[\w.]+", imported):
            parts = [part for part in f"{package}.{name}".split(".") if part]
            for length in range(1, len(parts) + 1):
                module = "/".join(parts[:length])
                yield from (f"{module}.py", f"{module}/__init__.py")


def _text_of(relative: Path, folders: Sequence[Path]) -> str | None:
    """``None`` unless it is a file that lies inside one of the folders, and is not hidden."""
    if relative.is_absolute() or any(part.startswith(".") for part in relative.parts):
        return None
    for folder in folders:
        path = folder / relative
        try:
            if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
                return read_text(path, "source file", _MOST_FILE_BYTES)
        except (OSError, InputError):
            continue
    return None
