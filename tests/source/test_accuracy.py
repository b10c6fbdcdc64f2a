"""Forecasts from source against published times and NVIDIA's sample reports."""

from dataclasses import astuple

import msgspec
import pytest

from benchmarks import accuracy_targets
from perfscope.datasets.fetch import fetch
from perfscope.models.evaluation import kernels
from perfscope.models.evaluation.textbook.fitted import fitted_cases
from perfscope.models.evaluation.triton_matmul import suite as triton
from perfscope.models.evaluation.triton_matmul.sample import GPUS, PARTS, SOURCE, sample
from perfscope.models.evaluation.triton_matmul.stored import TIMED_VERSION, launch_names, read_stored
from perfscope.models.kernels.constants import FITTED
from tests.measurements import MEASUREMENTS
from tests.support import require


@pytest.mark.soak
def test_the_targets_hold_and_the_constants_are_the_fitted_ones(ncu_samples):
    scores = kernels.suite(quick=False)
    assert {score.split for score in scores} == {"the kernel's family", "the publisher", "NVIDIA's samples"}
    stored_form = {"name": "kernels", "scores": msgspec.to_builtins(scores)}
    assert [line for met, line in accuracy_targets.outcomes(stored_form) if not met] == []
    fitted = kernels.fit(kernels.analysed(list(fitted_cases())))
    assert astuple(FITTED) == pytest.approx(astuple(fitted), rel=0.05), fitted


def test_the_triton_targets_hold_on_the_development_shapes_and_the_constants_are_the_fitted_ones():
    require(MEASUREMENTS.is_dir(), "needs the publishers' files in ../shared/measurements")
    assert (triton.suite(quick=False), "--from DIR" in triton.omissions()[0]) == ([], True)
    assert [outcome.state for outcome in fetch([SOURCE], folders=[MEASUREMENTS])] == ["converted"]
    analyses = read_stored().analyses[TIMED_VERSION]
    assert sorted(analyses) == sorted(name for part in PARTS for name in launch_names(sample(part)))

    development = triton.analysed(sample("development"), analyses)
    held_out = {gpu: triton.fit(development[development.gpu != gpu]) for gpu in GPUS}
    scores = list(triton.scores(triton.forecasts(development, held_out), triton.SEALED))
    stored_form = {"name": "triton", "scores": msgspec.to_builtins(scores)}
    assert [line for met, line in accuracy_targets.outcomes(stored_form) if not met] == []
    fitted = triton.fit(development)
    assert astuple(FITTED) == pytest.approx(astuple(fitted), rel=0.05), fitted
