"""A Gaussian process over a `Space`, which takes in one more point at the cost of one pass over the space.

scikit-learn's regressor has no such update. With 20,000 candidates and 100 measurements it takes 61 ms to refit and
predict after each measurement, where this takes 1 ms.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.space import Rows, Singles, Space

_PRIOR_DISTANCE = 1.0
"""Before a fit, the distance between two points that differ in every way."""
_UNFITTED_DISTANCE = 3.0
"""The same for the covariance that is never fitted. It is longer, so a measurement says less about other points."""
_PRIOR_NUGGET = 0.02
_LEAST_NUGGET = 1e-3
_PRIOR_SPREAD = 1.0
"""The prior's standard deviation for the logarithm of each weight."""
_LOG_WEIGHT_BOUNDS = (-12, 4)
_FIT_STEPS = 12
_FEWEST_TO_FIT = 6
_SPARE_ROWS = 32
"""The table of loadings grows by this many rows at a time."""


@dataclass(frozen=True)
class Covariance:
    """Two points correlate by exp(-distance). The nugget is the variance that each has by itself."""

    space: Space
    metric: Singles
    nugget: float

    def between(self, rows: Rows, others: Rows | None = None) -> Singles:
        """The matrix of ``others`` (by default every point) x ``rows``, without the nugget."""
        distances = self.space.distances(self.metric, rows, others)
        return np.exp(np.negative(distances, out=distances), out=distances)

    def among(self, rows: Rows) -> Floats:
        """The square matrix of ``rows``, with the nugget."""
        matrix = self.between(rows, rows).astype(np.float64)
        np.fill_diagonal(matrix, 1 + self.nugget)
        return matrix


def unfitted_covariance(space: Space) -> Covariance:
    """A short-range covariance for the whole space. Measurements crowd around the leaders, so a fit misjudges it."""
    return Covariance(space, space.metric(_UNFITTED_DISTANCE * space.importance), _PRIOR_NUGGET)


def fit_covariance(space: Space, rows: Rows, values: Floats, trends: Floats | None = None) -> Covariance:
    """The likeliest weights of the space's aspects, given values at some rows and any linear trends (rows x trends)."""
    prior = np.log(np.append(_PRIOR_DISTANCE * space.importance, _PRIOR_NUGGET))
    log_weights = prior
    if len(rows) >= _FEWEST_TO_FIT and values.std() > 1e-9 * np.abs(values).max():
        standardised = (values - values.mean()) / values.std()
        given = (prior, space.aspects(rows), _trend_covariance(len(rows), trends), standardised)
        options: Any = {"maxiter": _FIT_STEPS, "maxfun": 2 * _FIT_STEPS, "ftol": 1e-3}
        log_weights = minimize(_negative_log_posterior, prior, given, jac=True, method="L-BFGS-B", options=options).x
    weights = np.exp(np.clip(log_weights, *_LOG_WEIGHT_BOUNDS))
    aspect_weights, nugget = weights[:-1], float(weights[-1])
    return Covariance(space, space.metric(aspect_weights), nugget + _LEAST_NUGGET)


def _trend_covariance(count: int, trends: Floats | None) -> Floats:
    """The part of the covariance that is not fitted: an unknown level, the least nugget, and the trends' slopes."""
    covariance = np.ones((count, count)) + _LEAST_NUGGET * np.eye(count)
    if trends is not None:
        standardised = (trends - trends.mean(0)) / (trends.std(0) + 1e-9)
        covariance += standardised @ standardised.T / max(trends.shape[1], 1)
    return covariance


def _negative_log_posterior(
    log_weights: Floats, prior: Floats, aspects: Singles, trend_covariance: Floats, values: Floats
) -> tuple[float, Floats]:
    """The loss to fit, and its gradient. The last weight is the nugget, and the overall variance is profiled out."""
    count = len(values)
    log_weights = np.clip(log_weights, *_LOG_WEIGHT_BOUNDS)
    weights = np.exp(log_weights)
    correlation = np.exp(-(weights[:-1].astype(np.float32) @ aspects)).reshape(count, count)
    covariance = correlation + trend_covariance
    covariance[np.diag_indices(count)] += weights[-1]

    whitener, log_determinant = _inverse_cholesky(covariance)
    precision = whitener.T @ whitener
    solved = precision @ values
    misfit = values @ solved
    from_prior = (log_weights - prior) / _PRIOR_SPREAD
    loss = (count * np.log(misfit) + log_determinant + from_prior @ from_prior) / 2

    # The chain rule: from the loss to each entry of the covariance, to each weight, to its logarithm.
    by_entry = precision - np.outer(solved, solved * (count / misfit))
    by_aspect_weight = -(aspects @ (by_entry * correlation).astype(np.float32).ravel())
    by_log_weight = np.append(by_aspect_weight, by_entry.trace()) * weights
    return loss, by_log_weight / 2 + from_prior / _PRIOR_SPREAD


class GaussianProcess:
    """The rows at which values are known. It holds no values itself, so one process serves any number of quantities.

    A known row's *innovation* is the part of its value that the rows before it do not predict, at unit variance. A
    point's *loadings* say how far each innovation moves its mean.
    """

    def __init__(self, covariance: Covariance, rows: Rows) -> None:
        self.covariance, self.rows = covariance, rows
        self.whitener = _inverse_cholesky(covariance.among(rows))[0] if len(rows) else np.zeros((0, 0))
        """Turns the values at `rows` into their innovations."""
        self._initial_count = len(rows)
        self._loadings: Singles = np.zeros((0, covariance.space.size), np.float32)
        self._loaded_count = 0
        """How many rows of ``_loadings`` are filled in."""
        self._explained_variance = np.zeros(covariance.space.size, np.float32)

    def append(self, row: int) -> None:
        """Makes one more row known, by adding a row to the inverse Cholesky factor."""
        nugget = self.covariance.nugget
        loadings = self.whitener @ self.covariance.between(self.rows, np.array([row]))[0]
        unexplained_spread = np.sqrt(max(1 + nugget - loadings @ loadings, nugget))
        size = len(self.rows) + 1
        whitener = np.zeros((size, size))
        whitener[:-1, :-1] = self.whitener
        whitener[-1] = np.append(-loadings @ self.whitener, 1) / unexplained_spread
        self.whitener, self.rows = whitener, np.append(self.rows, row)

    def loadings(self, others: Rows | None = None) -> tuple[Singles, Singles]:
        """The loadings of these points, by default all (known rows x points), and the variance left in each."""
        if others is None:
            self._update_loadings()
            loadings, explained = self._loadings[: self._loaded_count], self._explained_variance
        else:
            loadings = (self.whitener @ self.covariance.between(self.rows, others).T).astype(np.float32)
            explained = np.square(loadings).sum(0)
        return loadings, np.maximum(1 - explained, 0) + np.float32(self.covariance.nugget)

    def _update_loadings(self) -> None:
        """The same steps are taken however seldom this is called, so that a replayed search rounds alike."""
        if len(self._loadings) < len(self.rows):
            larger = np.empty((len(self.rows) + _SPARE_ROWS, self.covariance.space.size), np.float32)
            larger[: self._loaded_count] = self._loadings[: self._loaded_count]
            self._loadings = larger
        if self._loaded_count < self._initial_count:
            self._load_initial_rows()
        while self._loaded_count < len(self.rows):
            self._load_next_row()

    def _load_initial_rows(self) -> None:
        count = self._initial_count
        whitener = self.whitener[:count, :count].astype(np.float32)
        covariances = self.covariance.between(self.rows[:count]).T
        self._loadings[:count] = blas.strmm(1.0, whitener, covariances, lower=1, overwrite_b=1)
        self._explained_variance = np.einsum("ij,ij->j", self._loadings[:count], self._loadings[:count])
        self._loaded_count = count

    def _load_next_row(self) -> None:
        at = self._loaded_count
        earlier = self._loadings[:at]
        through_earlier_rows = earlier[:, self.rows[at]].copy() @ earlier
        unexplained = self.covariance.between(self.rows[at : at + 1])[:, 0] - through_earlier_rows
        self._loadings[at] = unexplained * np.float32(self.whitener[at, at])
        self._explained_variance += np.square(self._loadings[at])
        self._loaded_count += 1


def _inverse_cholesky(matrix: Floats) -> tuple[Floats, float]:
    """The inverse of a covariance's lower Cholesky factor, and the covariance's log determinant."""
    factor, not_positive_definite = lapack.dpotrf(matrix, lower=1)
    if not_positive_definite:
        jitter = 0.01 * np.diag(matrix.diagonal())
        return _inverse_cholesky(matrix + jitter)
    return lapack.dtrtri(factor, lower=1)[0], 2 * float(np.log(factor.diagonal()).sum())
