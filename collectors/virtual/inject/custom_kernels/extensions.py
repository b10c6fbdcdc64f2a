"""CUDA extensions.

One that comes as source has its host code run by `host_programs`, which records each launch. For one that is installed,
or whose host code cannot be run here, a call with GPU tensors is recorded by its name.
"""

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

from ..failures import Unsupported
from ..host_programs.errors import ExtensionCompileError, NotFollowed, TouchedGpuMemory
from ..host_programs.extension import HostExtension
from ..host_programs.sources import as_list, file_sources, inline_sources
from ..journal import SETTINGS, journal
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


class FromSource(ModuleType):
    """What ``load`` and ``load_inline`` give for CUDA sources. If its host code fails, it goes on as a `StandIn`."""

    def __init__(self, name: str, extension: HostExtension) -> None:
        super().__init__(name)
        self.__extension: HostExtension | None = extension
        self.__not_followed: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and "__" in name:
            raise AttributeError(name)
        try:
            if self.__extension and not self.__extension.has_function(name):
                raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        except (ExtensionCompileError, NotFollowed) as error:
            _give_up(f"The extension {self.__name__}", error)
            self.__extension = None

        def call(*args: Any, **kwargs: Any) -> Any:
            if self.__extension and name not in self.__not_followed:
                try:
                    return self.__extension.call(name, args, kwargs)
                except NotFollowed as error:
                    _give_up(f"{self.__name__}::{name}", error)
                    self.__not_followed.add(name)
            return _record_by_name(f"{self.__name__}::{name}", [*args, *kwargs.values()], sys._getframe(1))

        setattr(self, name, call)
        return call


def _give_up(subject: str, error: Exception) -> None:
    never_builds = isinstance(error, ExtensionCompileError)
    if SETTINGS["strict"]:
        raise error if never_builds or isinstance(error, TouchedGpuMemory) else Unsupported(str(error))
    verdict = "would not build for a real GPU" if never_builds else "was not followed"
    journal.note("caution", f"{subject} {verdict}, and is timed by its tensors' bytes: {error}.")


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


def replace_builds(cpp_extension: Any) -> None:
    """``load`` and ``load_inline`` need nvcc for CUDA sources. Other sources are built as usual."""
    cpp_extension.load = _unless_cuda(cpp_extension.load, file_sources)
    cpp_extension.load_inline = _unless_cuda(cpp_extension.load_inline, inline_sources)


def _unless_cuda(build: Any, read_sources: Any) -> Any:
    @functools.wraps(build)
    def load(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(build).bind(*args, **kwargs).arguments
        has_cuda_file = any(str(file).endswith(".cu") for file in as_list(given.get("sources")))
        # A candidate has no time for PyTorch's real headers, which take most of a minute to compile.
        if given.get("cuda_sources") or given.get("with_cuda") or has_cuda_file or SETTINGS["strict"]:
            if not given.get("is_python_module", True):
                _give_up(f"The extension {given['name']}", NotFollowed("it registers operators, and is no module"))
                return StandIn(given["name"])
            return FromSource(given["name"], HostExtension(given["name"], lambda: read_sources(given)))
        return build(*args, **kwargs)

    return load


def _recording(name: str, function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = [*args, *kwargs.values()]
        if function and not opaque.gpu_tensors(arguments):
            return function(*args, **kwargs)
        return _record_by_name(name, arguments, sys._getframe(1))

    return call


def _record_by_name(name: str, arguments: list[Any], caller: Any) -> Any:
    tensors = opaque.gpu_tensors(arguments)
    if not tensors:
        return None
    count = _results_taken(caller)
    results = [torch.empty_like(tensors[0]) for _ in range(1 if count is None else count)]
    if results:
        opaque.note_guessed_results(name)
    opaque.doubt_contents(tensors)
    opaque.record(name, tensors + results)
    return results[0] if count is None else tuple(results)


def _results_taken(caller: Any) -> int | None:
    """How many names the caller unpacks the result into: 0 if it drops it, and ``None`` if it keeps it whole."""
    return _unpacked_after(caller.f_code, caller.f_lasti)


@functools.lru_cache(maxsize=None)
def _unpacked_after(code: Any, offset: int) -> int | None:
    steps = (step for step in dis.get_instructions(code) if step.offset > offset and step.opname != "CALL")
    following = next(steps)
    return {"POP_TOP": 0, "UNPACK_SEQUENCE": following.arg}.get(following.opname)
