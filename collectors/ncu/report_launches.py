"""The launches in a whole .ncu-rep, through either of NVIDIA's two readers."""

import math
from pathlib import Path
from typing import Any, Literal

from perfscope.collectors.ncu.csv_pages import parse_csv
from perfscope.collectors.ncu.launches import ProfiledLaunch
from perfscope.collectors.ncu.metrics import DEVICE_NAME, metric_name, unit_scale
from perfscope.collectors.ncu.problems import first_error
from perfscope.collectors.ncu.tool import neutral_options, run_ncu
from perfscope.core.reading.numbers import NumberProblem

_IMPORT_TIMEOUT_S = 1800


class UnreadableReport(Exception):
    """NVIDIA's reader refused the report. The message is what it said."""


def through_ncu(ncu: Path, report: Path, names: Literal["demangled", "mangled"] = "demangled") -> list[ProfiledLaunch]:
    page = ["--page", "raw", "--csv", "--print-units", "base", "--print-kernel-base", names]
    done = run_ncu(ncu, *neutral_options(ncu), "--import", str(report), *page, timeout_s=_IMPORT_TIMEOUT_S)
    if done.returncode:
        raise UnreadableReport(first_error(done.stdout) or f"exit status {done.returncode}")
    try:
        return parse_csv(done.stdout)[0]
    except NumberProblem as problem:
        raise UnreadableReport(str(problem)) from problem


def through_package(report: Path) -> list[ProfiledLaunch]:
    """Raises `ImportError` without the ncu-report package."""
    import ncu_report

    try:
        context = ncu_report.load_report(str(report))
        ranges = [context.range_by_idx(n) for n in range(context.num_ranges())]
        return [_launch(each.action_by_idx(n)) for each in ranges for n in range(each.num_actions())]
    except (OSError, RuntimeError, ValueError) as error:
        raise UnreadableReport("the ncu-report package cannot load it") from error


def _launch(action: Any) -> ProfiledLaunch:
    launch = ProfiledLaunch(name=action.name(action.NameBase_DEMANGLED))
    for stored in action.metric_names():
        if (name := metric_name(stored, "byte")) is None:
            continue
        metric = action.metric_by_name(stored)
        value, scale = metric.value(), unit_scale(name, metric.unit())
        if name == DEVICE_NAME:
            launch.device_name = value
        elif isinstance(value, int | float) and scale and 0 <= value < math.inf:
            launch.metrics[name] = value * scale
    launch.stream = launch.metrics.whole("launch__stream_id")
    return launch
