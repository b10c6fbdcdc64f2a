"""NVIDIA's compiler libraries and device headers, as cuda-pathfinder finds them: in wheels, conda or a CUDA toolkit.

Everything here opens files, so call it before `confinement.confined` and not inside it.
"""

import importlib
import os
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Literal

from platformdirs import user_cache_path

from perfscope.core.errors import missing_extra

Library = Literal["nvrtc", "nvJitLink"]
_FEATURE = "Compiling CUDA source"


def load_library(name: Library) -> Path:
    """Load a library and return its file. Raises `UnavailableError` if it is not installed."""
    pathfinder = _import("cuda.pathfinder", "cuda-pathfinder")
    try:
        return Path(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except RuntimeError as error:
        raise missing_extra(_FEATURE, f"NVIDIA's {name} library", "cuda") from error


@cache
def bindings(name: Library) -> ModuleType:
    """The module of cuda-bindings for a library, with the library loaded."""
    load_library(name)
    return _import(f"cuda.bindings.{name.lower()}", "cuda-bindings")


@cache
def header_folders() -> tuple[Path, ...]:
    """Where ``cuda_fp16.h``, ``mma.h`` and the like are. NVRTC's own copies come first, since they match it."""
    if bundled := _unpack_bundled_headers():
        return bundled, bundled / "cccl"
    pathfinder = _import("cuda.pathfinder", "cuda-pathfinder")
    folders = (pathfinder.find_nvidia_header_directory(package) for package in ("cudart", "cccl"))
    return tuple(Path(folder) for folder in folders if folder)


def _unpack_bundled_headers() -> Path | None:
    """The folder that holds them, unpacked on first use. ``None`` where NVRTC or its bindings predate them."""
    nvrtc, build = bindings("nvrtc"), load_library("nvrtc").stat().st_size
    for place in _places_for_headers():
        folder = place / f"headers-{build}"
        try:
            status, *_ = nvrtc.nvrtcInstallBundledHeaders(os.fsencode(folder), 0)
        except (AttributeError, RuntimeError):
            return None
        if status == nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return folder
    return None


def _places_for_headers() -> Iterator[Path]:
    yield user_cache_path("perfscope", appauthor=False)
    yield Path(tempfile.mkdtemp(prefix="perfscope-"))


def _import(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(_FEATURE, package, "cuda") from error
