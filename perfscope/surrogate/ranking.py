"""Every candidate in order, with its decision and the reason for it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from perfscope.core.candidate import Candidate, Objective, Outcome
from perfscope.core.estimate import Estimate
from perfscope.surrogate import policy
from perfscope.surrogate.belief import LOG_COST_BOUNDS, Belief
from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.panel import Panel
from perfscope.surrogate.ranked import Decision, RankedCandidate, slowness
from perfscope.surrogate.verdicts.work import NOISE


def ranking(
    candidates: Sequence[Candidate], outcomes: Mapping[int, Outcome], belief: Belief, panel: Panel, objective: Objective
) -> list[RankedCandidate]:
    """Best first: by expected cost, then those that could not be read, the flagged, and those that cannot run."""
    verdicts = panel.verdicts
    unmeasured = np.isnan(belief.log_cost)
    unmeasured[[*panel.infeasible, *verdicts.flags]] = False
    log_costs = belief.log_costs()
    costs = np.exp(np.clip(log_costs, *LOG_COST_BOUNDS)).T.tolist()
    problems = verdicts.rows_by_problem()
    p_best, skip = _chances_and_skips(belief, unmeasured, log_costs, problems)
    has_opinion = np.asarray(belief.advice.has_figure.any(0))
    superlative = "fastest" if objective == "time" else "thriftiest"

    def reason_for_unmeasured(row: int, doubts: Sequence[str] | None) -> str:
        if doubts and not has_opinion[row] and not skip[row]:
            return f"its source gives no forecast. {doubts[0]}"
        if belief.chance_of_working[row] < 0.5:
            return "likely to fail, as others like it did" + ("" if skip[row] else f", but may be the {superlative}")
        if skip[row]:
            return f"very unlikely to be within 5% of the {superlative}"
        if has_opinion[row] or len(belief.worked):
            return f"may be within 5% of the {superlative}"
        return "nothing is known about it yet"

    def ranked(row: int, leader: int | None) -> RankedCandidate:
        outcome, notes = outcomes.get(row), panel.notes.get(candidates[row].id, {})
        time_s = energy_j = None
        origin: Literal["measured", "predicted"] | None = "measured" if outcome else None
        decision: Decision
        if outcome and outcome.failed:
            decision, reason = "infeasible", f"it failed when measured: {outcome.failed}"
        elif outcome:
            time_s, energy_j = _exactly(outcome.time_s), _exactly(outcome.energy_j)
            over_best = math.exp(belief.log_cost[row] - belief.best_log_cost)
            decision, reason = "skip", f"measured: {_compared_with_best(over_best, superlative)} so far"
        elif row in panel.infeasible:
            decision, reason = "infeasible", panel.infeasible[row]
        elif row in verdicts.flags:
            decision, reason = "measure", f"probably wrong: {'; '.join(flag.reason for flag in verdicts.flags[row])}"
            time_s, energy_j = verdicts.work[row].time_s, verdicts.work[row].energy_j
            origin = "predicted" if time_s else None
        else:
            decision = "skip" if skip[row] else "measure"
            reason = reason_for_unmeasured(row, notes.get("doubts"))
            if not math.isnan(costs[row][0]):
                origin, forecast = "predicted", Estimate(*costs[row])
                time_s, energy_j = (forecast, None) if objective == "time" else (None, forecast)
                time_s, energy_j = time_s or _of_call(notes, "time_s"), energy_j or _of_call(notes, "energy_j")
        causes = causes_of_gap(row, leader) if decision != "infeasible" else []
        slower_than = candidates[leader].id if causes and leader is not None else None
        return RankedCandidate(
            id=candidates[row].id,
            time_s=time_s,
            energy_j=energy_j,
            p_best=p_best[row],
            decision=decision,
            reason=f"{reason}. {slowness(slower_than, causes)}" if slower_than else reason,
            origin=origin,
            flags=tuple(verdicts.flags.get(row, ())),
            slower_than=slower_than,
            slower_because=tuple(causes),
            notes=notes,
        )

    def causes_of_gap(row: int, leader: int | None) -> list[str]:
        """Measurements may have closed a gap that the counts show."""
        if leader is None or row not in verdicts.work:
            return []
        log_cost, leading = (belief.log_cost[one] if one in outcomes else log_costs[0, one] for one in (row, leader))
        return [] if log_cost - leading < math.log(NOISE) else verdicts.slower_because(row, leader, objective)

    def is_unread(row: int) -> bool:
        """Its code could not be read, and neither a forecaster nor measurements of its parameters speak for it."""
        has_evidence = has_opinion[row] or (len(belief.worked) and candidates[row].params)
        return bool(unmeasured[row] and not has_evidence and panel.notes.get(candidates[row].id, {}).get("doubts"))

    order = _best_first(belief, unmeasured, forecast_log_cost=log_costs[0])
    if panel.notes:
        cannot_run = ~unmeasured & ~np.isfinite(belief.log_cost)
        cannot_run[[row for row in verdicts.flags if row not in outcomes and row not in panel.infeasible]] = False
        order.sort(key=lambda row: (bool(cannot_run[row]), row in verdicts.flags, is_unread(row)))
    contenders = [row for row in order if unmeasured[row] or np.isfinite(belief.log_cost[row])]
    overall_leader, leaders = verdicts.first_sound(contenders), dict[int, int | None]()
    for rivals in map(set, problems if len(problems) > 1 else ()):
        leaders |= dict.fromkeys(rivals, verdicts.first_sound(row for row in contenders if row in rivals))
    return [ranked(row, leaders.get(row, overall_leader)) for row in order]


def _chances_and_skips(
    belief: Belief, unmeasured: policy.Mask, log_costs: Floats, problems: Sequence[Sequence[int]]
) -> tuple[list[float], list[bool]]:
    """Each row's chance of being best, and whether to skip it. None is skipped for the speed of another problem's."""
    p_best = policy.chance_of_best(belief, unmeasured)
    if len(problems) <= 1:
        return p_best.tolist(), policy.skippable(belief, unmeasured, log_costs).tolist()
    skip = np.zeros_like(unmeasured)
    if not len(belief.worked):  # After that, the policy holds all to the one best measurement.
        for rows in map(list, problems):
            rivals = np.zeros_like(unmeasured)
            rivals[rows] = unmeasured[rows]
            p_best[rows] = policy.chance_of_best(belief, rivals)[rows]
            skip[rows] = policy.skippable(belief, rivals, log_costs)[rows]
    return p_best.tolist(), skip.tolist()


def _best_first(belief: Belief, unmeasured: policy.Mask, forecast_log_cost: Floats) -> list[int]:
    """Every row. A candidate that may fail is marked down by its chance of working."""
    if len(belief.worked):
        cost = np.where(unmeasured, forecast_log_cost - np.log(belief.chance_of_working), belief.log_cost)
    else:
        # Forecasters may know the order without the level, so this goes by relative speed.
        mean_speed, _ = belief.speeds
        cost = np.where(unmeasured, -mean_speed * belief.chance_of_working, np.inf)
    unknown_last = np.where(np.isnan(cost), np.inf, cost)
    return list(np.argsort(unknown_last, kind="stable").tolist())


def _compared_with_best(factor: float, superlative: str) -> str:
    if factor == 1:
        return f"the {superlative}"
    if factor < 1.01:
        return f"within 1% of the {superlative}"
    return f"{factor:.3g} times the {superlative}"


def _of_call(notes: Mapping[str, Any], key: str) -> Estimate | None:
    """The figure that is not the objective. One call of a Python candidate gives both."""
    estimate = notes.get("call", {}).get(key)
    return Estimate(**estimate) if estimate else None


def _exactly(value: float | None) -> Estimate | None:
    return None if value is None else Estimate(value, value, value)
