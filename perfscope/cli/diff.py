"""``perfscope diff``."""

import os
import re
from enum import StrEnum
from typing import Annotated

import typer

from perfscope.cli.output import JsonFlag, print_json
from perfscope.cli.report import Format, PageFormat, chosen_format, terminal_width
from perfscope.core.errors import InputError


class Per(StrEnum):
    RUN = "run"
    STEP = "step"
    ITERATION = "iteration"


def diff(
    runs: Annotated[
        list[str], typer.Argument(metavar="BEFORE AFTER", help="Two runs, or several a side: A1 A2 A3 vs B1 B2 B3.")
    ],
    fail_above: Annotated[
        str | None, typer.Option(metavar="3%", help="Exit 1 if kernel time or energy rose by more, beyond the noise.")
    ] = None,
    kernel: Annotated[str | None, typer.Option(metavar="REGEX", help="Compare only kernels with such names.")] = None,
    per: Annotated[Per | None, typer.Option(help="What totals are divided by. By default, whatever fits.")] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many kernels the table shows.")] = 10,
    form: Annotated[PageFormat | None, typer.Option("--format", help="How to print the result.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what changed between runs, and gate regressions."""
    from perfscope.views.diff import markdown_diff, terminal_diff
    from perfscope.workflows.runs.diff import diff_references

    chosen = chosen_format(Format(form) if form else None, json=as_json)
    limit = None if fail_above is None else _limit(fail_above)
    result = diff_references(*_sides(runs), fail_above=limit, per=per.value if per else None, kernel=kernel)
    if chosen is Format.JSON:
        print_json(result.to_json(), result.warnings)
    elif chosen is Format.MARKDOWN:
        print(markdown_diff(result, top=top))
    else:
        print(terminal_diff(result, top=top, width=terminal_width()))
    if result.verdict == "regression":
        raise typer.Exit(1)


def _sides(runs: list[str]) -> tuple[list[str], list[str]]:
    if runs.count("vs") == 1 and "vs" not in (runs[0], runs[-1]):
        return runs[: runs.index("vs")], runs[runs.index("vs") + 1 :]
    if len(runs) != 2 or "vs" in runs:
        raise InputError(
            "diff takes two runs, or several a side with the word vs between: perfscope diff A1 A2 A3 vs B1 B2 B3"
        )
    before, after = ([side] if os.path.lexists(side) else side.split(",") for side in runs)
    return before, after


def _limit(text: str) -> float:
    """The percent sign is required, since 0.03 could mean 3% or 0.03%."""
    if text.strip() == "0":
        return 0.0
    if not (found := re.fullmatch(r"\s*\+?(\d+\.?\d*|\.\d+)\s*%\s*", text, re.ASCII)):
        raise InputError(f"--fail-above {text!r} is not a percentage. Write it with its sign, like 3% or 0.5%.")
    return float(found[1]) / 100
