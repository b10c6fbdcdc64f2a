"""A diff of runs on a shelf, and how their kernels moved on the roofline."""

from collections.abc import Sequence
from typing import Any

from perfscope.analysis.diff import Diff, Per, diff_runs
from perfscope.analysis.report import Report
from perfscope.core.errors import InputError
from perfscope.workflows.runs.shelf import Shelf

MAX_RUNS_A_SIDE = 16
Record = dict[str, Any]


def compare_runs(shelf: Shelf, before: Sequence[str], after: Sequence[str], per: Per | None) -> Diff:
    if max(len(before), len(after)) > MAX_RUNS_A_SIDE:
        raise InputError(f"A side has over {MAX_RUNS_A_SIDE} runs, the limit here. Use perfscope diff.")
    return diff_runs(*([shelf.sample(name) for name in side] for side in (before, after)), per=per)


def roofline_pairs(shelf: Shelf, diff: Diff, count: int) -> list[tuple[Record, Record]]:
    """The kernels that changed most and are on the roofline of each side's first run: their records there."""
    reports = [shelf.open(side[0]).report for side in (diff.before, diff.after)]
    placed = [_placed_rows(report) for report in reports]
    pairs: list[tuple[Record, Record]] = []
    for kernel in diff.kernels:
        sides = zip(placed, (kernel.names_before, kernel.names_after), strict=True)
        rows = [min((own[name] for name in names if name in own), default=-1) for own, names in sides]
        if min(rows) >= 0 and len(pairs) < count:
            old, new = (one.records(one.kernels.iloc[[row]])[0] for one, row in zip(reports, rows, strict=True))
            pairs.append((old, new))
    return pairs


def _placed_rows(report: Report) -> dict[str, int]:
    """Each name's longest row."""
    kernels = report.kernels
    names = kernels.name[(kernels.dram_intensity > 0) & (kernels.flops_per_s > 0)].drop_duplicates()
    return dict(zip(names, names.index, strict=True))
