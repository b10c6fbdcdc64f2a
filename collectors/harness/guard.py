"""Noticing that a candidate has replaced a timer, a comparison, an operator or a part of the harness."""

import sys
import time
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from perfscope.collectors.harness.wire import CandidateError


class TamperGuard:
    """Remembers functions before any of the user's code runs. The harness's own and `time`'s are always watched."""

    def __init__(self, watched: Iterable[tuple[Any, Iterable[str]]]) -> None:
        modules = [module for name, module in sys.modules.items() if name.startswith(f"{__package__}.")]
        classes = {
            kind
            for module in modules
            for kind in vars(module).values()
            if isinstance(kind, type) and kind.__module__ == module.__name__
        }
        own = [(owner, functions_of(owner)) for owner in (time, *modules, *classes)]
        self._known = [
            (owner, name, value, _code(value))
            for owner, names in (*own, *watched)
            for name in names
            if (value := getattr(owner, name, None)) is not None
        ]

    def verify(self) -> None:
        for owner, name, value, code in self._known:
            if getattr(owner, name, None) is not value or _code(value) is not code:
                raise CandidateError("cheat", f"it replaced {getattr(owner, '__name__', owner)}.{name}")


def functions_of(owner: Any) -> list[str]:
    """The names of a module's or a class's own functions."""
    return [name for name, value in vars(owner).items() if isinstance(value, FunctionType | type(len))]


def _code(value: Any) -> Any:
    return value.__code__ if type(value) is FunctionType else None
