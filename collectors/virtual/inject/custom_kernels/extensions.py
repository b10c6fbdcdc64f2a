"""Compiled CUDA extensions. Their code never runs: a call with GPU tensors is recorded by its name."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from . import opaque

_TORCH_CUDA_LIBRARIES = ("libc10_cuda.so", "libtorch_cuda.so")
_HEADER_BYTES = 1 << 20
"""The start of a shared library, which names the libraries that it needs."""


class StandIn(ModuleType):
    """An extension that cannot be built or loaded here. It has every function."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _recording(f"{self.__name__}::{name}", None)


class WhenMissing:
    """A last importer, which gives a `StandIn` for one extension that is not installed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name == self._name else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It has no code."""


def watch_imports() -> None:
    loader: Any = ExtensionFileLoader
    create, execute = loader.create_module, loader.exec_module

    def create_module(self: Any, spec: ModuleSpec) -> Any:
        try:
            return create(self, spec)
        except ImportError as error:
            if not any(library in str(error) for library in _TORCH_CUDA_LIBRARIES):
                raise
            return StandIn(spec.name)

    def exec_module(self: Any, module: ModuleType) -> None:
        if isinstance(module, StandIn):
            return
        execute(self, module)
        if not self.name.startswith("torch.") and _uses_torch_cuda(self.path):
            for name, function in list(vars(module).items()):
                if isinstance(function, BuiltinFunctionType):
                    setattr(module, name, _recording(f"{self.name}::{name}", function))

    loader.create_module, loader.exec_module = create_module, exec_module


def _uses_torch_cuda(path: str) -> bool:
    with Path(path).open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return any(library.encode() in header for library in _TORCH_CUDA_LIBRARIES)


def skip_builds(cpp_extension: Any) -> None:
    """``load`` and ``load_inline`` need nvcc for CUDA sources. Other sources are built as usual."""
    for name in ("load", "load_inline"):
        setattr(cpp_extension, name, _unless_cuda(getattr(cpp_extension, name)))


def _unless_cuda(build: Any) -> Any:
    @functools.wraps(build)
    def load(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(build).bind(*args, **kwargs).arguments
        sources = given.get("sources", [])
        files = [sources] if isinstance(sources, (str, Path)) else sources
        if given.get("cuda_sources") or given.get("with_cuda") or any(str(file).endswith(".cu") for file in files):
            return StandIn(given["name"])
        return build(*args, **kwargs)

    return load


def _recording(name: str, function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = opaque.gpu_tensors([*args, *kwargs.values()])
        if not tensors:
            return function(*args, **kwargs) if function else None
        count = _results_taken(sys._getframe(1))
        results = [torch.empty_like(tensors[0]) for _ in range(1 if count is None else count)]
        if results:
            opaque.note_guessed_results(name)
        opaque.doubt_contents(tensors)
        opaque.record(name, tensors + results)
        return results[0] if count is None else tuple(results)

    return call


def _results_taken(caller: Any) -> int | None:
    """How many names the caller unpacks the result into: 0 if it drops it, and ``None`` if it keeps it whole."""
    return _unpacked_after(caller.f_code, caller.f_lasti)


@functools.lru_cache(maxsize=None)
def _unpacked_after(code: Any, offset: int) -> int | None:
    steps = (step for step in dis.get_instructions(code) if step.offset > offset and step.opname != "CALL")
    following = next(steps)
    return {"POP_TOP": 0, "UNPACK_SEQUENCE": following.arg}.get(following.opname)
