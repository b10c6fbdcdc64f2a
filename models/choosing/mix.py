"""The cheapest machines for several kinds of request, as a mixed-integer linear program."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp

from perfscope.analysis.spans import Floats
from perfscope.core.errors import InputError

_SECONDS = 30
_OUT_OF_TIME = 1


@dataclass(frozen=True)
class MixProblem:
    """A pool is one way to use one offer's machines: replicas of so many GPUs each."""

    loads: Floats
    """By kind and pool, the replicas that all requests of that kind would fill; infinite if it cannot serve them."""
    per_machine: NDArray[np.int64]
    """By pool, the replicas on one machine."""
    machine_cost: Floats
    """By pool, the cost of one machine."""
    uses: NDArray[np.int64]
    """By offer and pool, how much of what is ``available`` of that offer one machine takes."""
    available: Floats
    serving_cost: Floats
    """By kind and pool, what it costs beyond the machines to serve all requests of that kind there."""


@dataclass(frozen=True)
class Mix:
    machines: NDArray[np.int64]
    shares: Floats
    """By kind and pool, the share of that kind's requests that is sent there."""
    cost: float


def cheapest_mix(problem: MixProblem) -> Mix | None:
    """The solution, or ``None`` if the machines that are available cannot serve the load.

    The variables are the machines of each pool, and then the shares of each kind's requests, kind by kind.
    """
    kinds, pools = problem.loads.shape
    can_serve = np.isfinite(problem.loads)
    costs = np.r_[problem.machine_cost, np.where(can_serve, problem.serving_cost, 0).ravel()]
    solution = milp(
        costs,
        constraints=_constraints(problem),
        integrality=np.r_[np.ones(pools), np.zeros(kinds * pools)],
        bounds=Bounds(0, np.r_[np.full(pools, np.inf), can_serve.ravel()]),
        options={"time_limit": _SECONDS, "mip_rel_gap": 1e-6},
    )
    if solution.status == _OUT_OF_TIME:
        raise InputError(f"The cheapest mix was not found in {_SECONDS} s. Name fewer GPUs with --gpu, or fewer kinds.")
    if solution.x is None:
        return None
    machines = np.round(solution.x[:pools]).astype("int64")
    shares = solution.x[pools:].reshape(kinds, pools)
    is_rounding_error = (shares <= 1e-9) | (machines == 0)
    shares = np.where(is_rounding_error, 0, shares)
    shares /= shares.sum(axis=1, keepdims=True)
    return Mix(machines, shares, float(costs @ np.r_[machines, shares.ravel()]))


def _constraints(problem: MixProblem) -> list[LinearConstraint]:
    """Each matrix has the machines' columns on the left, and the shares' on the right."""
    kinds, pools = problem.loads.shape
    loads = np.where(np.isfinite(problem.loads), problem.loads, 0)
    shares_of_each_kind = np.hstack([np.zeros((kinds, pools)), np.kron(np.eye(kinds), np.ones(pools))])
    load_over_capacity = np.hstack([-np.diag(problem.per_machine), *map(np.diag, loads)])
    # Without this, a tiny load would fit on no machine at all, within the solver's tolerance.
    share_over_machines = np.hstack([-np.tile(np.eye(pools), (kinds, 1)), np.eye(kinds * pools)])
    stock_used = np.hstack([problem.uses, np.zeros((len(problem.uses), kinds * pools))])
    return [
        LinearConstraint(shares_of_each_kind, lb=1, ub=1),
        LinearConstraint(load_over_capacity, ub=0),
        LinearConstraint(share_over_machines, ub=0),
        LinearConstraint(stock_used, lb=0, ub=problem.available),
    ]
