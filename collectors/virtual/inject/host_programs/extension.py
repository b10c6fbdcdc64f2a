"""An extension whose host code runs: built at its first use, and called as pybind11 would call it."""

from __future__ import annotations

import hashlib
import json
import os
import threading
from pathlib import Path
from typing import Any, Callable, Sequence

from ..journal import SETTINGS
from . import toolchain
from .cuda_runtime import CudaRuntime
from .errors import NotFollowed
from .process import HostProcess, Refused, Signature
from .sources import SourceFile

_SCRATCH = Path(SETTINGS["folder"]) / "extensions"


class HostExtension:
    """Both methods raise `ExtensionCompileError` or `NotFollowed` if the host code cannot be run."""

    def __init__(self, name: str, read_sources: Callable[[], Sequence[SourceFile]]) -> None:
        self._name = name
        self._lock = threading.RLock()
        self._processes: dict[int, HostProcess] = {}
        """By the process that started each, since a forked one cannot share its parent's pipes."""
        self._sources: Sequence[SourceFile] | NotFollowed
        try:
            self._sources = read_sources()  # at once, while the files and the working folder are as the script meant
        except NotFollowed as error:
            self._sources = error

    def has_function(self, name: str) -> bool:
        with self._lock:
            return any(signature.name == name for signature in self._process().signatures)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self._lock:
            process = self._process()
            for number, signature in enumerate(process.signatures):
                arguments = _in_order(signature, args, kwargs) if signature.name == name else None
                if arguments is not None:
                    try:
                        return process.call(number, arguments)
                    except Refused:
                        continue
        given = [*(type(arg).__name__ for arg in args), *(f"{key}={type(arg).__name__}" for key, arg in kwargs.items())]
        advice = ". Keywords need py::arg, which functions= does not give" if kwargs else ""
        if not kwargs and any(arg is None for arg in args):
            advice = ". Only a std::optional parameter takes None"
        raise TypeError(f"{name}(): incompatible function arguments. It was given ({', '.join(given)}){advice}")

    def _process(self) -> HostProcess:
        process = self._processes.get(os.getpid())
        if process is None or not process.close.alive:
            try:
                process = self._processes[os.getpid()] = self._start()
            except OSError as error:
                raise NotFollowed(f"its host code cannot be built or started here: {error}") from error
        return process

    def _start(self) -> HostProcess:
        if isinstance(self._sources, NotFollowed):
            raise self._sources
        # A confined script is given the prepared header, which it can only read, and builds in its scratch folder.
        cache = Path(os.environ.get(toolchain.CACHE_VARIABLE, _SCRATCH))
        prepared = os.environ.get(toolchain.PREPARED_VARIABLE)
        built = toolchain.build(self._sources, Path(prepared) if prepared else toolchain.prepare(cache), cache)
        overloaded = (built / toolchain.OVERLOADED).read_text(encoding="utf-8").split()
        runtime = CudaRuntime(self._name, [_device_file(source) for source in self._sources], overloaded)
        return HostProcess(built / toolchain.PROGRAM, runtime)


def _device_file(source: SourceFile) -> str:
    """Leave a source where `compiled_launches` finds it when the script has ended."""
    text = json.dumps(source._asdict())
    path = _SCRATCH / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.json"
    _SCRATCH.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return str(path)


def _in_order(signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any] | None:
    """Every parameter's value, or ``None`` if the call does not fit."""
    arguments, unused = list(args), dict(kwargs)
    for name, *default in signature.keywords[len(args) :]:
        arguments += [unused.pop(name)] if name in unused else default
    return arguments if len(arguments) == signature.parameters and not unused else None
