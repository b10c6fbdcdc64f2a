"""The script that a Python candidate stands for: load it, build it, call it once to set it up, and record a call.

It reads ``request`` in its folder. `collectors.virtual.calls` has the types of that and of the report.
"""

from __future__ import annotations

import errno
import json
import os
import random
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from . import internals, uses
from .blocks import CUDA
from .failures import Unsupported
from .journal import journal

_SEED = 42
_CANDIDATE, _REFERENCE = "perfscope_candidate", "perfscope_reference"
_NEEDS_REAL_GPU = re.compile(
    r"\bmeta\b|with CUDA|CUDA (driver|GPUs)|CUDA_HOME|NVIDIA driver|libcuda|_cuda_|SparseTensorImpl|\bninja\b",
    re.IGNORECASE,
)
_REFUSED_BY_JAIL = (errno.EACCES, errno.EPERM, errno.ENOSYS, errno.EXDEV)


class _Failed(Exception):
    def __init__(self, kind: str, reason: str) -> None:
        self.kind, self.reason = kind, reason


def main(folder: Path) -> dict[str, Any]:
    request = json.loads((folder / "request").read_text(encoding="utf-8"))
    report: dict[str, Any]
    try:
        report = {"tensors": _record(request, folder / "source")}
    except _Failed as failed:
        report = {"failure": {"kind": failed.kind, "reason": failed.reason.encode(errors="replace").decode()}}
    journal.end()
    return report


def _record(request: dict[str, Any], sources: Path) -> dict[str, Any]:
    _lay_out(request["files"], sources)
    torch.set_grad_enabled(False)
    random.seed(_SEED)
    torch.manual_seed(_SEED)

    has_own_inputs = request["inputs"] == request["source"]
    with _Stage("compile"):
        module = _load(_CANDIDATE, request["source"], sources)
    function = _entry_point(module, request["entry_names"])
    with _Stage("inputs"):
        maker = module if has_own_inputs else _load(_REFERENCE, request["inputs"], sources)
        if not hasattr(maker, "get_inputs"):
            raise _Failed("not modelled", "it defines no get_inputs(). Add one, or name a reference that has one")
        init_inputs = list(getattr(maker, "get_init_inputs", list)())
        first_inputs = _inputs(maker)
    with _Stage("runtime"):
        if isinstance(function, type):
            function = function(*init_inputs)
        if isinstance(function, torch.nn.Module):
            function.to(CUDA)
        function(*first_inputs)
    del first_inputs
    # New tensors, so that an answer that was remembered from the first call is not taken for a fast one.
    with _Stage("inputs"):
        inputs = _inputs(maker)
    with _Stage("runtime"):
        return _recorded_call(function, inputs)


def _recorded_call(function: Any, inputs: list[Any]) -> dict[str, Any]:
    journal.forget_work()
    log = uses.follow()
    given = log.views(internals.tensors_within(inputs), "input")
    if isinstance(function, torch.nn.Module):
        log.views([*function.parameters(), *function.buffers()], "weight")
    returned = function(*inputs)
    journal.record_held_work()
    outputs = log.views(internals.tensors_within(returned))
    return {"buffers": log.buffers, "inputs": given, "outputs": outputs, "uses": log.uses}


def _lay_out(files: dict[str, str], sources: Path) -> None:
    sources.mkdir()
    for name, text in files.items():
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        (sources / name).write_text(text, encoding="utf-8")
    os.chdir(sources)
    sys.path.append(str(sources))
    sys.argv = [f"{_CANDIDATE}.py"]


def _load(name: str, source: dict[str, Any], sources: Path) -> ModuleType:
    """As the harness does: from a real file, which Triton reads back, and with ``params`` set before and after."""
    path = sources / f"{name}.py"
    path.write_text(source["text"], encoding="utf-8")
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(source["params"], __file__=str(path))
    exec(compile(source["text"], str(path), "exec", dont_inherit=True), vars(module))
    vars(module).update(source["params"])
    return module


def _entry_point(module: ModuleType, names: list[str]) -> Any:
    for name in names:
        if callable(vars(module).get(name)):
            return vars(module)[name]
    raise _Failed("compile", f"it defines no class or function called {' or '.join(names[:2])}")


def _inputs(maker: Any) -> list[Any]:
    """They are made on the virtual GPU, where gigabytes of noise cost nothing, unless the code needs the CPU."""
    try:
        with CUDA:
            made = maker.get_inputs()
    except Exception:
        made = maker.get_inputs()
    arguments = list(made) if isinstance(made, (list, tuple)) else [made]
    return list(internals.map_tensors(lambda tensor: tensor.detach().to(CUDA), arguments))


class _Stage:
    """Turns whatever is raised inside it into a failure: of its own kind, if a real GPU would see the same."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        """There is nothing to prepare."""

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if error is None or isinstance(error, _Failed):
            return
        if journal.stopped:
            raise _Failed("limit", f"it runs over {len(journal.history):,} operators")
        said = _described(error)
        if self._kind == "inputs":
            raise _Failed("not modelled", f"its inputs cannot be made: {said}")
        doubt = _why_only_here(error)
        if doubt:
            raise _Failed("not modelled", f"{doubt}: {said}")
        raise _Failed("compile" if _is_from_compiler(error) else self._kind, said)


def _is_from_compiler(error: BaseException) -> bool:
    return isinstance(error, SyntaxError) or any("Compil" in kind.__name__ for kind in type(error).__mro__)


def _why_only_here(error: BaseException) -> str | None:
    """Why this error may not happen on a machine with a real GPU."""
    if isinstance(error, Unsupported):
        return "the virtual GPU cannot run it"
    if _is_from_compiler(error):
        return None
    if isinstance(error, ModuleNotFoundError):
        return "it needs a module that is not installed here"
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return "it needs more memory than this machine has"
    if any(isinstance(cause, OSError) and cause.errno in _REFUSED_BY_JAIL for cause in _causes(error)):
        return "it is confined, with no network and none of your files"
    if isinstance(error, OSError):
        return "it needs a file, a program or a network that it does not have here"
    if _NEEDS_REAL_GPU.search(str(error)) or _is_gap_in_stand_in(error):
        return "it needs a real GPU"
    if journal.noted("placeholder") or journal.noted("guessed_results"):
        return "it failed after using values or shapes that are unknown without a GPU"
    return None


def _is_gap_in_stand_in(error: BaseException) -> bool:
    """Whether it asked a stand-in, such as a stream or the card's properties, for something that only the real has."""
    kind = type(getattr(error, "obj", None))
    return isinstance(error, AttributeError) and (kind is SimpleNamespace or kind.__module__.startswith(__package__))


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _described(error: BaseException) -> str:
    """In one line, with the last line of the user's source that it passed through."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, SyntaxError):
        is_fence = (error.text or "").lstrip().startswith("```")
        text = "this is a Markdown fence. Give only the code inside it" if is_fence else error.msg
        places.append((error.filename or "", error.lineno))
    elif hasattr(error, "error_message"):  # Triton's quotes a dozen lines of source, and then says what is wrong
        text = _triton_message(error)
    labels = {_CANDIDATE: "line", _REFERENCE: "the reference's line"}
    lines = [f"{labels[Path(file).stem]} {line}: " for file, line in places if Path(file).stem in labels]
    return f"{''.join(lines[-1:])}{type(error).__name__}{': ' if text else ''}{text}"


def _triton_message(error: BaseException) -> str:
    innermost = _causes(error)[-1]
    said = getattr(innermost, "error_message", None) or getattr(error, "error_message", None) or str(innermost)
    source, line = getattr(error, "src", None), getattr(getattr(error, "node", None), "lineno", None)
    statement = source.splitlines()[line - 1 : line] if source and line else []
    return f"{said}, in `{statement[0].strip()}`" if statement else str(said)
