"""Weights that a user trained with format 1 still help, although the physics under them has changed.

version-1-slow-card was written by that release: never remake it. Its matmul weights were trained on a few public rows
from an H100, and on the made-up data set ``lab``: an RTX 4090 that took 1.3 times what the release forecast.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from perfscope import datasets
from perfscope.core.catalogue import find_gpu
from perfscope.models.forecaster import Forecaster
from perfscope.models.runtime import RuntimeModel, forecast_times
from tests.runtime.synthetic import matmuls

SLOW_CARD = "rtx-4090"


@pytest.fixture(autouse=True)
def stored(home):
    return shutil.copytree(Path(__file__).with_name("version-1-slow-card"), home, dirs_exist_ok=True)


def errors(rows):
    """The median errors of the shipped weights and of the user's."""
    gpu = find_gpu(SLOW_CARD)
    forecasts = RuntimeModel.load().forecast(rows, gpu), forecast_times(rows, gpu)
    return [(times.time_s / rows.time_s - 1).abs().median() for times in forecasts]


def test_with_their_data_set_they_match_the_card():
    rows = datasets.load("lab")
    assert set(rows.timing) == {"loop"}
    shipped, own = errors(rows)
    assert own < 0.05 < 0.2 < shipped


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"damaged")])
def test_without_their_data_set_they_still_help(stored, lose):
    rows = datasets.load("lab")
    lose(stored / "datasets" / "lab.npz")
    shipped, own = errors(rows)
    assert own < 0.7 * shipped


def test_forecasts_advise_training_again():
    assert "Run `perfscope train`" in list(Forecaster(find_gpu(SLOW_CARD)).cautions())[-1]


def test_the_default_forecast_of_other_shapes_is_slower_too():
    ops, gpu = matmuls(100, seed=1), find_gpu(SLOW_CARD)
    assert 1.2 < np.median(forecast_times(ops, gpu).time_s / RuntimeModel.load().forecast(ops, gpu).time_s) < 1.7


@pytest.mark.parametrize("name", ["h100", "l4"])
def test_other_cards_get_the_shipped_weights(name):
    ops, gpu = matmuls(20), find_gpu(name)
    pd.testing.assert_frame_equal(forecast_times(ops, gpu), RuntimeModel.load().forecast(ops, gpu))
