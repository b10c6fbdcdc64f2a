"""Building host code with the machine's C++ compiler. It needs no virtual GPU, so perfscope itself can `prepare`."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from .blame import blame, check_includes
from .errors import NotFollowed
from .sources import INCLUDE, SourceFile
from .stubs import with_stubs

PROGRAM, OVERLOADED = "program", "overloaded"
"""The files of a build: the executable, and the names that several of its kernels share."""
CACHE_VARIABLE, PREPARED_VARIABLE = "PERFSCOPE_VIRTUAL_EXTENSIONS", "PERFSCOPE_VIRTUAL_PREPARED"
"""How a script is told of a cache that it may write, or else of what `prepare` has made for it."""
_HERE = Path(__file__).parent
_HEADERS = (*sorted((_HERE / "include").iterdir()), _HERE.parents[2] / "source" / "include" / "torch_types.h")
_FLAGS = ("-std=c++20", "-O0", "-w", "-pipe", "-fPIE", "-fno-var-tracking", "-fdiagnostics-plain-output")
_VERSIONS = ("-DCUDA_VERSION=13000", "-DCUDART_VERSION=13000", "-DTORCH_VERSION_MAJOR=2")
_PUT_OFF_INCLUDE = re.compile(r"^#pragma perfscope_include <(.*)>", re.MULTILINE)
_STOOD_IN_FOR = re.compile(
    r"(torch|ATen|c10|THC|pybind11|thrust|crt|nv)\b|cu(?!char)|cooperative_groups|mma"
    r"|(device|vector|math|sm|driver|builtin|library)_"
)
_FUNCTION_OPTIONS = re.compile(r"\b[A-Z]\w+FuncOptions\b")
_LONGEST_STEP_S = 300
_KEPT_PREPARED, _KEPT_BUILDS = 2, 200


def compiler() -> str:
    found = shutil.which("g++")
    if found is None:
        raise NotFollowed("reading its launches needs the C++ compiler g++, version 11 or newer. Install that")
    return found


def prepare(cache: Path) -> Path:
    """The folder in ``cache`` with the precompiled header and the runtime. Making it takes some seconds, once."""
    tools = [compiler(), str(Path(compiler()).stat().st_mtime), importlib.metadata.version("torch")]
    own_code = [path.read_text(encoding="utf-8") for path in (*_HEADERS, _HERE / "declarations.py")]
    folder = cache / "prepared" / _digest([*tools, *_FLAGS, *own_code])
    if not folder.is_dir():
        import fcntl

        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "preparing").open("w", encoding="utf-8") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                _precompile(folder)
    return folder


def _precompile(folder: Path) -> None:
    from .declarations import headers

    with _making(folder, _KEPT_PREPARED) as scratch:
        for header in _HEADERS:
            shutil.copyfile(header, scratch / header.name)
        for name, text in headers().items():
            (scratch / name).write_text(text, encoding="utf-8")
        try:
            _run(scratch, "-x", "c++-header", "standard.h", "-o", "standard.h.gch")
            _run(scratch, "-include", "standard.h", "-c", "runtime.cpp")
        except subprocess.CalledProcessError as error:
            first = next((line for line in error.stderr.splitlines() if "error" in line), error.stderr[:200])
            raise NotFollowed(f"g++ cannot build perfscope's headers (they need version 11): {first}") from None


def build(sources: Sequence[SourceFile], prepared: Path, cache: Path) -> Path:
    """The folder in ``cache`` with the extension's program. Raises `ExtensionCompileError` or `NotFollowed`."""
    own_code = [(_HERE / name).read_text(encoding="utf-8") for name in ("stubs.py", "toolchain.py")]
    folder = (
        cache / "built" / _digest([prepared.name, *own_code, *(f"{source.name}\n{source.text}" for source in sources)])
    )
    if folder.is_dir():
        return folder
    with _making(folder, _KEPT_BUILDS) as scratch:
        objects = [f"{number}.o" for number in range(len(sources))]
        overloaded = []
        try:
            for number, source in enumerate(sources):
                text = _preprocessed(source, scratch)
                if source.is_cuda:
                    text, names = with_stubs(text, number)
                    overloaded += names
                header = str(prepared / "standard.h")
                _run(
                    scratch,
                    "-include",
                    header,
                    "-fmax-errors=1",
                    "-x",
                    "c++",
                    "-c",
                    "-",
                    "-o",
                    objects[number],
                    text=text,
                )
            # Made executable beforehand, since a confined linker may not change a file's mode.
            (scratch / PROGRAM).touch(0o700)
            quicker_linker = ["-fuse-ld=gold"] if shutil.which("ld.gold") else []
            _run(scratch, *quicker_linker, "-s", *objects, str(prepared / "runtime.o"), "-o", PROGRAM)
        except subprocess.CalledProcessError as error:
            raise blame(error.stderr, sources) from None
        (scratch / OVERLOADED).write_text(" ".join(overloaded), encoding="utf-8")
        for name in objects:
            (scratch / name).unlink()
    return folder


def _preprocessed(source: SourceFile, folder: Path) -> str:
    """With its own macros expanded, since they may hold kernels and launches. Those of its libraries stay."""
    put_off = INCLUDE.sub(r"#pragma perfscope_include <\1>", source.text)
    text = _run(folder, "-E", *_VERSIONS, *(["-D__CUDACC__"] if source.is_cuda else []), "-x", "c++", "-", text=put_off)
    check_includes(_PUT_OFF_INCLUDE.findall(text))

    def include(line: re.Match[str]) -> str:
        return "" if _STOOD_IN_FOR.match(line[1]) else f"#include <{line[1]}>"

    return _FUNCTION_OPTIONS.sub("FuncOptions", _PUT_OFF_INCLUDE.sub(include, text))


def _run(folder: Path, *arguments: str, text: str = "") -> str:
    try:
        return subprocess.run(
            [compiler(), *_FLAGS, *arguments],
            input=text,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_LONGEST_STEP_S,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        raise NotFollowed(f"compiling its host code takes over {_LONGEST_STEP_S} s") from None


@contextlib.contextmanager
def _making(folder: Path, kept: int) -> Iterator[Path]:
    """A scratch folder that becomes ``folder`` once it is whole. Of the folders beside it, the newest are ``kept``."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    try:
        yield scratch
        with contextlib.suppress(OSError):  # another process has made it meanwhile, or is tidying too
            scratch.rename(folder)
            for old in sorted(folder.parent.glob("[!.]*"), key=lambda path: path.stat().st_mtime)[:-kept]:
                shutil.rmtree(old)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:24]
