"""Forecasts of power and energy. `perfscope.models.power.fit` makes the constants that they use."""

from perfscope.models.power.constants import PowerModel
from perfscope.models.power.forecast import forecast_power
from perfscope.models.power.limiter import Mix, nearest_clock_hz
from perfscope.models.power.thrift import Thrift, least_energy

__all__ = ["Mix", "PowerModel", "Thrift", "forecast_power", "least_energy", "nearest_clock_hz"]
