"""``perfscope doctor``."""

import textwrap
from typing import Annotated

import typer

from perfscope.cli.output import JsonFlag, print_json, printable, say
from perfscope.core.errors import UnavailableError

_DETAIL_COLUMN = 30


def doctor(
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Profile kernels of known work with each collector. Needs a GPU.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what works on this machine, and how to fix the rest."""
    import msgspec

    from perfscope.workflows.profiling import self_test as trials
    from perfscope.workflows.profiling.doctor import examine

    checks = trials.self_test(say) if self_test else examine()
    if as_json:
        print_json({"checks": msgspec.to_builtins(checks)})
    else:
        for check in checks:
            print(_row(f"{check.name:<17}{check.status}", check.detail))
    statuses = {check.status for check in checks}
    if "wrong" in statuses:
        raise typer.Exit(1)
    if self_test and statuses == {"unavailable"}:
        raise UnavailableError("No collector could be tested on this machine. Install one of them.")


def _row(label: str, detail: str) -> str:
    """A command after the last colon gets a line of its own, unbroken, so that it can be copied."""
    text, colon, last = printable(detail).rpartition(": ")
    is_command = bool(colon) and (" install " in last or last.startswith("perfscope ")) and not last.endswith(".")
    row = textwrap.fill(
        f"{text}:" if is_command else text + colon + last,
        80,
        initial_indent=label.ljust(_DETAIL_COLUMN),
        subsequent_indent=" " * _DETAIL_COLUMN,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return f"{row}\n{' ' * max(2, min(_DETAIL_COLUMN, 80 - len(last)))}{last}" if is_command else row
