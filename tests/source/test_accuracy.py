"""Forecasts from source against published times and NVIDIA's sample reports."""

from dataclasses import astuple

import pytest

from perfscope.models.evaluation import kernels
from perfscope.models.evaluation.textbook.fitted import fitted_cases
from perfscope.models.kernels.constants import FITTED


@pytest.mark.soak
def test_the_targets_hold_and_the_constants_are_the_fitted_ones(ncu_samples):
    scores = kernels.suite(quick=False)
    assert {score.split for score in scores} == {"kernel family", "further sources", "NVIDIA's samples"}
    assert [(score.split, score.subject) for score in scores if "error" in score.misses] == []
    fitted = kernels.fit(kernels.analysed(list(fitted_cases())))
    assert astuple(FITTED) == pytest.approx(astuple(fitted), rel=0.05), fitted
