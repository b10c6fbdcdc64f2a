"""A run as Python and notebook users hold it."""

from dataclasses import fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from perfscope.analysis.finding import Finding
from perfscope.analysis.report import Report
from perfscope.core.run import Run
from perfscope.core.runfile import check_writable, save_run
from perfscope.views.terminal import terminal_report
from perfscope.workflows.runs.load import load_reference
from perfscope.workflows.runs.reporting import report_of


class Result(Run):
    """A `Run` with its report: `kernels` and `by_operator` are pandas tables, and printing it gives the summary."""

    def fill(self, run: Run) -> None:
        """Take on the content of ``run``."""
        for field in fields(Run):
            setattr(self, field.name, getattr(run, field.name))
        self.__dict__.pop("_report", None)

    @cached_property
    def _report(self) -> Report:
        return report_of(self)

    @property
    def kernels(self) -> pd.DataFrame:
        """One row per device and kernel name, longest first."""
        return self._report.public(self._report.kernels)

    @property
    def by_operator(self) -> pd.DataFrame:
        """One row per device, operator and shapes, longest first."""
        return self._report.public(self._report.operators)

    @property
    def copies(self) -> pd.DataFrame:
        """One row per device and kind of copy or memset, longest first."""
        return self._report.public(self._report.copies)

    @property
    def totals(self) -> dict[str, Any]:
        return self._report.totals

    @property
    def findings(self) -> list[Finding]:
        return self._report.findings

    @property
    def warnings(self) -> list[str]:
        return self._report.warnings

    def to_json(self) -> dict[str, Any]:
        """What ``perfscope report --json`` prints, with the origin of every number."""
        return {**self._report.to_json(), "warnings": self.warnings}

    def save(self, path: str | PathLike[str]) -> None:
        check_writable(Path(path))
        save_run(self, Path(path))

    def __str__(self) -> str:
        return terminal_report(self._report, None)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """What IPython and Jupyter show."""
        printer.text(str(self))


def load(run: str | PathLike[str]) -> Result:
    """Open a run by its name, or a run file, or any profiler file that ``perfscope import`` reads."""
    result = Result()
    result.fill(load_reference(run if isinstance(run, str) else Path(run)))
    return result
