"""Forecasts from source against published times and NVIDIA's sample reports."""

from dataclasses import astuple

import msgspec
import pytest

from benchmarks import accuracy_targets
from perfscope.models.evaluation import kernels
from perfscope.models.evaluation.textbook.fitted import fitted_cases
from perfscope.models.kernels.constants import FITTED


@pytest.mark.soak
def test_the_targets_hold_and_the_constants_are_the_fitted_ones(ncu_samples):
    scores = kernels.suite(quick=False)
    assert {score.split for score in scores} == {"the kernel's family", "the publisher", "NVIDIA's samples"}
    stored_form = {"name": "kernels", "scores": msgspec.to_builtins(scores)}
    assert [line for met, line in accuracy_targets.outcomes(stored_form) if not met] == []
    fitted = kernels.fit(kernels.analysed(list(fitted_cases())))
    assert astuple(FITTED) == pytest.approx(astuple(fitted), rel=0.05), fitted
