"""The report that users get: the analysis of a run, given what the models expect of its operators."""

from collections.abc import Sequence

import pandas as pd

from perfscope.analysis.report import Report
from perfscope.core.gpu import Gpu
from perfscope.core.run import Device, Run


def report_of(run: Run) -> Report:
    return Report(run, _expected_times)


def _expected_times(operators: pd.DataFrame, gpu: Gpu, devices: Sequence[Device]) -> pd.DataFrame:
    """The models are loaded only for a run that has shapes."""
    from perfscope.models.forecaster import Forecaster, Setting
    from perfscope.models.programs.expectations import expected_times

    return expected_times(operators, Forecaster.for_user(gpu, Setting.in_force(gpu, devices)))
