"""Half-widths of 90% intervals of log time, fitted to errors on rows that were held out."""

import math

import msgspec
import numpy as np

from perfscope.models.runtime.cards import Floats

NORMAL_90 = 1.645
"""A 90% half-width in standard deviations."""
_LEVEL = 0.9
_LEAST_ERROR = 2e-3
_SHRINKAGE = 1e-3
_MOST_ROWS = 3000
"""These settle a few slopes, and the solver slows down with more."""


class Widths(msgspec.Struct, frozen=True):
    """The log of a half-width, as a linear function of a row's description."""

    slopes: list[float]
    intercept: float

    @staticmethod
    def fit(description: Floats, errors: Floats, weights: Floats) -> "Widths":
        """Quantile regression with shrunken slopes, then scaled to cover exactly 90% of the weight."""
        from sklearn.linear_model import QuantileRegressor

        log_sizes = np.log(np.abs(errors) + _LEAST_ERROR)
        some = slice(None, None, math.ceil(len(errors) / _MOST_ROWS))
        regression = QuantileRegressor(quantile=_LEVEL, alpha=_SHRINKAGE, solver="highs-ipm")
        slopes = regression.fit(description[some], log_sizes[some], weights[some] / weights[some].mean()).coef_
        return Widths(slopes.tolist(), quantile(log_sizes - description @ slopes, weights))

    def at(self, description: Floats) -> Floats:
        half_widths: Floats = np.exp(description @ self.slopes + self.intercept)
        return half_widths


def quantile(values: Floats, weights: Floats) -> float:
    """The value below which 90% of the weight lies."""
    return float(np.quantile(values, _LEVEL, weights=weights, method="inverted_cdf"))
