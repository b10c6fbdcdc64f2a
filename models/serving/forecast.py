"""Forecasts of LLM workloads on one GPU."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from perfscope.analysis.units import counted, quantity
from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu
from perfscope.models.forecaster import Forecaster
from perfscope.models.serving import memory
from perfscope.models.serving.constants import ServingModel
from perfscope.models.serving.intervals import ends_of
from perfscope.models.serving.operators import ROLES
from perfscope.models.serving.overheads import costs_of
from perfscope.models.serving.passes import forecast_passes
from perfscope.models.serving.schedule import PassSchedule, schedule_of
from perfscope.models.serving.totals import Totals, totals_of
from perfscope.models.serving.workload import Workload


@dataclass(frozen=True, kw_only=True)
class LlmForecast:
    """The estimates are ``None`` if the workload is infeasible, and those of power if the card states no limit."""

    workload: Workload
    """With the types that it runs in on this card."""
    memory_bytes: float
    """On each GPU, with the whole batch in the cache."""
    weight_bytes: float
    cache_bytes: float
    running_requests: int = 0
    """How many run at once. It is less than the batch if the cache cannot hold them all, and the rest wait."""
    time_s: Estimate | None = None
    """For ``batch`` requests."""
    ttft_s: Estimate | None = None
    """In a batch, until every request has its first token. In a server, for one new request, without any queue."""
    itl_s: Estimate | None = None
    """The mean time between a request's tokens; ``None`` if it has only one."""
    median_itl_s: Estimate | None = None
    tokens_per_s: Estimate | None = None
    """Output tokens of all requests."""
    power_w: Estimate | None = None
    """Of each GPU."""
    energy_j: Estimate | None = None
    """Of all GPUs."""
    energy_per_token_j: Estimate | None = None
    host_share: float | None = None
    """The share of the time in which the GPUs wait for the host."""
    infeasible: str | None = None
    extrapolation: str | None = None
    warnings: tuple[str, ...] = ()


def forecast_llms(workloads: Sequence[Workload], forecaster: Forecaster) -> list[LlmForecast]:
    """A forecast for each workload, in order. Many cost little more than one."""
    model = ServingModel.installed()
    plans = [ServingPlan.of(workload, forecaster.gpu) for workload in workloads]
    feasible = [plan for plan in plans if plan.infeasible is None]
    timed = iter(_timed(feasible, forecaster, model) if feasible else ())
    return [plan.forecast() if plan.infeasible else next(timed) for plan in plans]


@dataclass(frozen=True)
class ServingPlan:
    """How a workload would run on a card."""

    workload: Workload
    schedule: PassSchedule
    infeasible: str | None
    warnings: tuple[str, ...]

    @staticmethod
    def of(asked: Workload, gpu: Gpu) -> "ServingPlan":
        workload, notes = asked.as_run_on(gpu)
        infeasible = memory.why_infeasible(workload, gpu)
        schedule = schedule_of(workload, math.inf if infeasible else memory.cache_room_bytes(workload, gpu))
        return ServingPlan(workload, schedule, infeasible, (*notes, *_cautions(workload, schedule, gpu)))

    def forecast(self) -> LlmForecast:
        """What is known without the operator models."""
        weights = memory.weight_bytes(self.workload)
        return LlmForecast(
            workload=self.workload,
            memory_bytes=weights + self.schedule.cache_bytes + memory.working_bytes(self.workload),
            weight_bytes=weights,
            cache_bytes=self.schedule.cache_bytes,
            running_requests=0 if self.infeasible else self.schedule.running,
            infeasible=self.infeasible,
            warnings=self.warnings,
        )


def _timed(plans: Sequence[ServingPlan], forecaster: Forecaster, model: ServingModel) -> Iterator[LlmForecast]:
    table = forecast_passes([(plan.workload, plan.schedule.steps) for plan in plans], forecaster)
    passes = {name: column.to_numpy() for name, column in table.items()}
    costs = costs_of(passes, model.constants)
    ends = (totals_of(passes, costs), *ends_of(passes, costs, model.margins))
    operator_reasons = _operators_extrapolated(table)
    for number, plan in enumerate(plans):
        figures = {name: [float(getattr(end, name)[number]) for end in ends] for name in Totals._fields}
        extrapolation = operator_reasons.get(number)
        if plan.workload.unmeasured:
            extrapolation = f"no measurement of serving covers {plan.workload.unmeasured}"
        yield replace(_with_estimates(plan, figures), extrapolation=extrapolation)


def _with_estimates(plan: ServingPlan, figures: dict[str, list[float]]) -> LlmForecast:
    """Each figure is a value with its low and high ends."""
    workload, time_s, power_w = plan.workload, np.array(figures["time_s"]), np.array(figures["power_w"])
    tokens = workload.batch * workload.output_tokens
    value_s, low_s, high_s = time_s
    # Errors of time and of power are taken as independent.
    margins = np.hypot(np.log(time_s / time_s[0]), np.log(power_w / power_w[0])) * [0, -1, 1]
    energy_j = workload.tensor_parallel * power_w[0] * time_s[0] * np.exp(margins)
    return replace(
        plan.forecast(),
        time_s=_estimate(time_s),
        ttft_s=_estimate(figures["ttft_s"]),
        itl_s=_estimate(figures["itl_s"]),
        median_itl_s=_estimate(figures["median_itl_s"]),
        tokens_per_s=_estimate((tokens / value_s, tokens / high_s, tokens / low_s)),
        power_w=_estimate(power_w),
        energy_j=_estimate(energy_j),
        energy_per_token_j=_estimate(energy_j / tokens),
        host_share=figures["host_share"][0],
    )


def _estimate(ends: Iterable[float]) -> Estimate | None:
    value, low, high = map(float, ends)
    return None if math.isnan(value) else Estimate(value, low, high)


def _operators_extrapolated(passes: pd.DataFrame) -> dict[int, str]:
    """For each workload that spends most of its time in extrapolated operators, why those are extrapolated."""
    workload = passes.workload.to_numpy()
    time_s = (passes.repeats * passes[[f"{role}_s" for role in ROLES]].sum(axis=1)).to_numpy()
    extrapolated_s = time_s * passes.extrapolated_share.to_numpy()
    is_mostly_extrapolated = np.bincount(workload, extrapolated_s) > np.bincount(workload, time_s) / 2
    reasons = passes.extrapolation.to_numpy()
    found = {}
    # The pass with the most extrapolated time comes last, and overwrites the others.
    for row in np.argsort(extrapolated_s):
        if is_mostly_extrapolated[workload[row]]:
            found[int(workload[row])] = reasons[row]
    return found


def _cautions(workload: Workload, schedule: PassSchedule, gpu: Gpu) -> Iterator[str]:
    model, longest = workload.model, int(np.max(workload.input_tokens)) + workload.output_tokens
    yield from model.notes
    if model.max_positions and longest > model.max_positions:
        yield f"{longest:,} tokens are more than the model's {model.max_positions:,} positions, so engines may refuse."
    if workload.host_assumed:
        yield "The host's cost with this engine and load rests on few measurements or none, so the interval is wider."
    if gpu.memory_bytes is None:
        yield f"The specification of {gpu.id} gives no memory size, so the fit was not checked."
    if schedule.running < workload.batch:
        cache, room = quantity(schedule.cache_bytes, "B"), quantity(memory.cache_room_bytes(workload, gpu), "B")
        yield (
            f"{gpu.id}: a batch of {workload.batch:,} does not fit. Its cache takes {cache} and there is room for "
            f"{room}, so the engine runs about {counted(schedule.running, 'request')} at once and the rest wait."
        )
