"""The launch of a kernel that a user asks about: from words on the command line, or from Python values."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from perfscope.collectors.source.includes import MAX_SOURCE_BYTES, with_headers
from perfscope.collectors.source.job import KernelLaunch
from perfscope.core.candidate import Candidate, Params
from perfscope.core.errors import InputError
from perfscope.core.text import read_text


def launch_of_words(
    path: Path,
    *,
    grid: str,
    block: str,
    kernel: str | None = None,
    args: str = "",
    defines: Sequence[str] = (),
    folders: Sequence[Path] = (),
    shared_bytes: int = 0,
) -> KernelLaunch:
    """A file's kernel, launched as the command line says. It may include what a compiler run by this user could."""
    text = read_text(path, "source file", MAX_SOURCE_BYTES)
    if "\0" in text or not text.strip():
        raise InputError(f"{path} is {'not text' if text.strip() else 'empty'}. Give CUDA source (.cu) or PTX.")
    if path.suffix.lower() == ".py":
        raise InputError(f'{path} is Python. Give CUDA source (.cu) or PTX, such as a Triton kernel\'s asm["ptx"].')
    if absent := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"-I {absent[0]} is not a folder. Check the path.")
    return KernelLaunch(
        source=with_headers(text, path.name, [path.parent, *folders], anywhere=True),
        kernel=kernel,
        params=_definitions(defines),
        grid=_shape("--grid", grid),
        block=_shape("--block", block),
        shared_bytes=shared_bytes,
        args=tuple(map(_argument, args.replace(",", " ").split())),
    )


def launch_of_candidate(given: Candidate | Mapping[str, Any]) -> KernelLaunch:
    """A dictionary has a candidate's fields, and needs no ``id``."""
    from perfscope.surrogate.candidates import candidates_of

    (candidate,) = candidates_of([given if isinstance(given, Candidate) else {"id": "kernel", **given}])
    if (launch := KernelLaunch.of(candidate)) is None:
        raise InputError(f"{candidate.id} is not a launch. Give it CUDA or PTX source, a grid and a block.")
    return launch


def _shape(option: str, text: str) -> tuple[int, ...]:
    sides = re.split(r"\s*[,x\s]\s*", text.strip("()[] "))
    if len(sides) > 3 or not all(re.fullmatch(r"0*[1-9][0-9]{0,11}", side) for side in sides):
        raise InputError(f"{option} {text} is not a shape. Give one to three sizes from 1 up, like 128,128.")
    return tuple(map(int, sides))


def _argument(word: str) -> int | float | Literal["ptr"]:
    word = word.strip("[]\"'").lower()
    if word == "ptr":
        return "ptr"
    if word in ("true", "false"):
        return int(word == "true")
    try:
        whole = re.fullmatch(r"[+-]?(0x[0-9a-f]+|[0-9]+)", word)
        number = int(word, 16 if "x" in word else 10) if whole else float(word.removesuffix("f"))
        if -(2**63) <= number < 2**64 if whole else math.isfinite(number):
            return number
    except ValueError:
        pass
    raise InputError(f"--args: {word[:40]!r} is neither a number nor ptr. Write them like --args ptr,ptr,4096,0.5")


def _definitions(defines: Sequence[str]) -> Params:
    params: Params = {}
    for define in defines:
        name, equals, value = define.partition("=")
        if not (name.isascii() and name.isidentifier()):
            raise InputError(f"-D {define} is not a definition. Write it like -D TILE=32.")
        params[name] = value if equals else 1
    return params
