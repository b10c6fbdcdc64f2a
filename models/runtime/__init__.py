"""Forecasts of time."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from perfscope.core.gpu import Gpu
from perfscope.core.home import home_folder
from perfscope.models.runtime.inputs import LIBRARIES
from perfscope.models.runtime.model import SHIPPED, RuntimeModel
from perfscope.models.runtime.nearest import nearest_measurements

if TYPE_CHECKING:
    from perfscope.models.calibration import Calibration

__all__ = [
    "LIBRARIES",
    "RuntimeModel",
    "forecast_times",
    "installed_model",
    "local_weights_path",
    "nearest_measurements",
    "weights_folder",
]


def local_weights_path() -> Path:
    return home_folder() / "weights"


def weights_folder() -> Path | None:
    """Where the user's own trained weights are, if forecasts use those and not the shipped ones."""
    return local_weights_path() if any(local_weights_path().glob("runtime-*.npz")) else None


def installed_model() -> RuntimeModel:
    """The user's own weights where there are any, and the shipped ones for the other families."""
    shipped, own = RuntimeModel.load(SHIPPED), RuntimeModel.load(local_weights_path())
    return RuntimeModel({**shipped.fitted, **own.fitted}, own.for_own_cards)


def forecast_times(ops: pd.DataFrame, gpu: Gpu, calibration: "Calibration | None" = None) -> pd.DataFrame:
    """The time of each row of an op table.

    The columns are ``time_s`` with its 90% interval ``time_low_s`` to ``time_high_s``; ``device_time_s``, the GPU's
    busy part of it; ``extrapolated`` and the reason, ``extrapolation``; ``least_s``, which nothing can beat;
    ``compute_s`` and ``memory_s``, the work at data-sheet peaks;
    ``bound``; and ``waves`` and ``sustained_clock_hz``, NaN where they mean nothing.
    """
    model = installed_model()
    return model.forecast(ops, gpu, calibration.adjustments(model, gpu) if calibration else None)
