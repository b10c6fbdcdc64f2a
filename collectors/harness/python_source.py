"""Loading a Python candidate, inside its worker."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from perfscope.collectors.harness.nursery import described
from perfscope.collectors.harness.wire import CandidateError
from perfscope.core.candidate import Candidate

_CANDIDATE_NAMES = ("ModelNew", "candidate")
_REFERENCE_NAMES = ("Model", "reference")


def load_module(candidate: Candidate, folder: Path) -> ModuleType:
    """The source goes into a real file, because Triton and TorchScript read it back. ``params`` become globals."""
    path = folder / "perfscope_candidate.py"
    path.write_text(candidate.source or "", encoding="utf-8")
    module = sys.modules[path.stem] = ModuleType(path.stem)
    vars(module).update(candidate.params, __file__=str(path))
    try:
        exec(compile(candidate.source or "", str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise CandidateError("compile", described(error, folder)) from error
    vars(module).update(candidate.params)
    return module


def entry_point(module: ModuleType, candidate: Candidate, *, as_reference: bool, is_reference: bool) -> Any:
    """The class or function to measure. Only the reference may stand in for a candidate that is not there."""
    names: tuple[str, ...]
    if as_reference:
        names = _REFERENCE_NAMES + _CANDIDATE_NAMES
    else:
        names = _CANDIDATE_NAMES + (_REFERENCE_NAMES if is_reference else ())
    wanted = (candidate.kernel,) if candidate.kernel else names
    for name in wanted:
        if callable(found := getattr(module, name, None)):
            return found
    raise CandidateError("compile", f"it defines no class or function called {' or '.join(wanted[:2])}")
