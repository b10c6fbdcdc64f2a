"""How far to believe each forecaster: a Bayesian regression on their opinions, with a Gaussian process for the rest.

Several hypotheses compete: that no forecaster knows anything, that one alone does, and that all do. Each is weighted by
how well it explains this search's measurements, so a misleading forecaster fades and a twin takes over.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.gaussian_process import GaussianProcess
from perfscope.surrogate.space import Rows, Singles

_RESIDUAL_SPREADS = np.geomspace(0.004, 8, 34)
"""The residual's standard deviation is unknown, so the regression is averaged over this grid of them."""
_RESIDUAL_LOG_SPREAD = 0.8
"""The prior of that standard deviation is log-normal, and this wide."""
_LEAST_RESIDUAL, _UNINFORMED_RESIDUAL = 0.03, 0.6
"""The residual to expect with the best of forecasters, and with none."""
_CHANCE_OF_NONE, _CHANCE_OF_ONE, _CHANCE_OF_ALL = 0.3, 0.3, 0.4
"""The prior chances that so many of the forecasters know something."""
_SLOPE, _SLOPE_SPREAD = 0.8, 0.4
"""The prior of the slope of a forecaster that knows something."""
_INTERCEPT_SPREAD = 30.0
"""Wide enough to say nothing."""


@dataclass(frozen=True)
class Blend:
    """A fitted regression. Its regressors are a constant, and then each forecaster's opinion."""

    process: GaussianProcess
    coefficients: Floats
    coefficient_covariance: Floats
    residual_spread: float
    whitened_regressors: Floats
    """Known rows x regressors."""
    whitened_residuals: Floats

    @property
    def slopes(self) -> Floats:
        """The coefficient of each forecaster."""
        return self.coefficients[1:]

    def predict(self, opinions: Singles, rows: Rows | None = None) -> tuple[Singles, Singles]:
        """The mean and variance at these rows (by default all), given the opinions on them (forecasters x rows)."""
        loadings, process_variance = self.process.loadings(rows)
        known = np.column_stack([self.whitened_residuals, self.whitened_regressors])
        interpolated = known.T.astype(np.float32) @ loadings
        interpolated_residuals, interpolated_regressors = interpolated[0], interpolated[1:]
        regressors = np.vstack([np.ones((1, len(process_variance)), np.float32), opinions])
        mean = self.coefficients.astype(np.float32) @ regressors + interpolated_residuals

        # An error in a coefficient matters only as far as the process cannot make up for it from nearby rows.
        regressors -= interpolated_regressors
        from_slopes = np.einsum("ij,ij->j", self.coefficient_covariance.astype(np.float32) @ regressors, regressors)
        return mean, process_variance * np.float32(self.residual_spread**2) + np.maximum(from_slopes, 0)


class _Hypotheses(NamedTuple):
    """Priors, with a row for each hypothesis. Slopes have a column for each forecaster."""

    chances: Floats
    slopes: Floats
    slope_spreads: Floats
    residual_spreads: Floats


def fit_blend(process: GaussianProcess, values: Floats, opinions: Singles, claimed_spreads: Floats) -> Blend:
    """Regresses the ``values`` at the process's rows on ``opinions`` (forecasters x rows), which are on their scale.

    In the subscripts below, h is a hypothesis, s a residual spread, and i, j and k are coefficients.
    """
    coefficient_count = len(opinions) + 1
    regressors = process.whitener @ np.column_stack([np.ones(len(values)), opinions.T])
    target = process.whitener @ values

    hypotheses = _hypotheses(claimed_spreads)
    prior_intercepts = values.mean() - hypotheses.slopes @ opinions.mean(1)
    prior_means = np.column_stack([prior_intercepts, hypotheses.slopes])
    prior_spreads = np.column_stack([np.full(len(prior_means), _INTERCEPT_SPREAD), hypotheses.slope_spreads])
    prior_residuals = target - prior_means @ regressors.T

    # Along the eigenvectors of the scaled Gram matrix the coefficients are independent, so that one decomposition
    # for each hypothesis solves the regression at every residual spread.
    scaled_gram = prior_spreads[:, :, None] * (regressors.T @ regressors) * prior_spreads[:, None, :]
    eigenvalues, eigenvectors = np.linalg.eigh(scaled_gram)
    axes = prior_spreads[:, :, None] * eigenvectors
    projections = np.einsum("hi,hij->hj", prior_residuals @ regressors, axes)[:, None, :]
    variances = np.square(_RESIDUAL_SPREADS)
    damped_eigenvalues = np.maximum(eigenvalues, 0)[:, None, :] + variances[:, None]
    fitted = prior_means[:, None, :] + (projections / damped_eigenvalues) @ axes.transpose(0, 2, 1)

    # The deviance is -2 times the log of the marginal likelihood.
    misfit = np.square(prior_residuals).sum(1)[:, None] - (np.square(projections) / damped_eigenvalues).sum(2)
    freedom = len(values) - coefficient_count
    deviance = np.maximum(misfit, 0) / variances + np.log(damped_eigenvalues).sum(2) + freedom * np.log(variances)
    posterior = _posterior(hypotheses, deviance)

    # The average of the fits. Its covariance is that within each fit, and that between them.
    coefficients = np.einsum("hs,hsi->i", posterior, fitted)
    axis_variances = np.einsum("hs,hsi->hi", posterior * variances, 1 / damped_eigenvalues)
    within_fits = np.einsum("hik,hk,hjk->ij", axes, axis_variances, axes)
    deviations = (fitted - coefficients).reshape(-1, coefficient_count)
    between_fits = (deviations.T * posterior.ravel()) @ deviations
    return Blend(
        process=process,
        coefficients=coefficients,
        coefficient_covariance=within_fits + between_fits,
        residual_spread=float(np.sqrt(posterior.sum(0) @ variances)),
        whitened_regressors=regressors,
        whitened_residuals=target - regressors @ coefficients,
    )


def _hypotheses(claimed_spreads: Floats) -> _Hypotheses:
    """In order: that no forecaster knows anything, that each alone does, and that all do."""
    count = len(claimed_spreads)
    if not count:
        return _Hypotheses(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0)), np.array([_UNINFORMED_RESIDUAL]))
    residuals = np.clip(claimed_spreads, _LEAST_RESIDUAL, _UNINFORMED_RESIDUAL)
    by_precision = residuals**-2 / (residuals**-2).sum()
    shares = np.vstack([np.zeros(count), np.eye(count), by_precision])
    return _Hypotheses(
        chances=np.array([_CHANCE_OF_NONE, *(_CHANCE_OF_ONE * by_precision), _CHANCE_OF_ALL]),
        slopes=_SLOPE * shares,
        slope_spreads=_SLOPE_SPREAD * np.sqrt(shares),
        residual_spreads=np.array([_UNINFORMED_RESIDUAL, *residuals, residuals.min()]),
    )


def _posterior(hypotheses: _Hypotheses, deviance: Floats) -> Floats:
    """The chance of each pair of a hypothesis and a residual spread, after the measurements. They sum to 1."""
    from_expected = np.log(_RESIDUAL_SPREADS / hypotheses.residual_spreads[:, None]) / _RESIDUAL_LOG_SPREAD
    log_chances = np.log(hypotheses.chances)[:, None] - (deviance + np.square(from_expected)) / 2
    chances: Floats = np.exp(log_chances - log_chances.max())
    chances /= chances.sum()
    return chances
