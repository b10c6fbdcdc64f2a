"""What `perfscope profile` asks of a way to trace kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from perfscope.core.run import Run


@dataclass(frozen=True, kw_only=True)
class WindowRequest:
    """Which part of the program to trace. With nothing set: a short program whole, a long one for one window."""

    skip_s: float | None = None
    duration_s: float | None = None
    on_demand: bool = False
    """Wait for `Tracer.open_window`."""


@dataclass(frozen=True)
class CommandLine:
    """A command line with its whole environment."""

    command: Sequence[str]
    env: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class TraceRequest:
    program: CommandLine
    window: WindowRequest
    scratch: Path
    """An empty folder of the tracer's own, removed after `Tracer.finish`."""


class Tracer(Protocol):
    """One capture. The runs that it returns have Unix times, and devices with UUIDs wherever those can be known."""

    def launch(self) -> CommandLine:
        """What to start in place of the user's program."""

    def open_window(self) -> None:
        """Start tracing now, for a request that was ``on_demand``."""

    def poll(self) -> list[Run]:
        """The traces finished since the last call. Called a few times a second; never raises."""

    def finish(self, exit_status: int) -> list[Run]:
        """The rest, once the program has ended. With no kernels at all, ``info.missing["kernels"]`` says why."""
