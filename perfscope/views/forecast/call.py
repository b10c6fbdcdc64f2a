"""The text of a forecast of one call of a Python candidate: its totals, and its longest launches."""

from collections.abc import Sequence

from perfscope.models.forecast import Forecast
from perfscope.views.forecast.ops import breakdown
from perfscope.views.forecast.sections import Sections, figures_table, star_legend, totals


def sections(forecasts: Sequence[Forecast], top: int, width: int) -> Sections:
    timed = [forecast for forecast in forecasts if forecast.time_s]
    return Sections(
        subject="one call of a Python candidate, without the host's time",
        figures=[figures_table(forecasts, totals(forecasts), width) + star_legend(forecasts)] if timed else [],
        details=[breakdown(forecast, top, width) for forecast in timed],
    )
