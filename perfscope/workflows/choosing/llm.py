"""Choose GPUs, tensor parallelism and batch sizes for serving an LLM."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec
import numpy as np

from perfscope.analysis.spans import Floats
from perfscope.collectors.prices import Offer
from perfscope.core.estimate import Estimate
from perfscope.models.choosing.mix import MixProblem, cheapest_mix
from perfscope.models.choosing.queues import Latencies, LatencyLimits, Replica
from perfscope.models.forecast import Forecast
from perfscope.models.forecaster import Forecaster
from perfscope.models.serving.forecast import forecast_llms
from perfscope.models.serving.workload import Workload
from perfscope.workflows.choosing import choose
from perfscope.workflows.choosing.choose import Json
from perfscope.workflows.choosing.request import Kind, Requirements

TENSOR_PARALLEL = (1, 2, 4, 8)
_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_AS_GOOD = 0.99
_TRICKLE = 1e-9


@dataclass(frozen=True)
class _Service:
    """One kind of request on one GPU type, at one tensor parallelism."""

    forecasts: Sequence[Forecast]
    limits: LatencyLimits

    @cached_property
    def replica(self) -> Replica:
        return Replica.of(self.forecasts)

    @cached_property
    def best(self) -> tuple[int, float]:
        """The smallest batch size that serves about the most requests a second within the limits, and that rate."""
        if self.forecasts[0].infeasible:
            return 0, 0.0
        rates = {batch: self.replica.capacity(batch, self.limits, self.limits.z) for batch in self.replica.batches}
        return next(item for item in rates.items() if item[1] >= _AS_GOOD * max(rates.values()))

    def latencies(self, rate: float, z: float) -> Latencies:
        return self.replica.latencies(rate, self.best[0], self.limits.share, z)

    def why_not(self) -> tuple[float, str]:
        """The chance that a lone request meets the limits, and that in words."""
        if reason := self.forecasts[0].infeasible:
            return 0.0, reason
        alone = partial(self.latencies, _TRICKLE)
        return self.limits.chance(alone), choose.too_slow(self.limits, alone)


@dataclass(frozen=True)
class _Deployment:
    """One way to use an offer's machines."""

    offer: Offer
    parallel: int
    servers: list[_Service]
    """By kind of request."""
    idle_w: float

    def loads(self, rates: Floats) -> Floats:
        """How many replicas each kind's rate fills."""
        capacities = np.array([server.best[1] for server in self.servers])
        return np.asarray(np.divide(rates, capacities, out=np.where(rates > 0, np.inf, 0), where=capacities > 0))

    def busy_w(self) -> Floats:
        """By kind, what a replica draws above idle when that kind fills it."""
        watts = [s.replica.mean_power_w(s.best[1], s.best[0], self.idle_w) if s.best[1] else 0 for s in self.servers]
        return np.array([(power_w - self.idle_w) * self.parallel for power_w in watts])

    def to_json(self, rates: Floats, replicas: int, kinds: Sequence[Kind]) -> Json:
        """With several kinds, each sees a replica that is as full as this one, of its own kind alone."""
        machines, replicas, gpus = choose.rent(self.offer, replicas, self.parallel)
        loads, limits = self.loads(rates), self.servers[0].limits
        fill, served = float(loads.sum()) / replicas, [(self.servers[n], n) for n in np.flatnonzero(rates)]

        def worst(z: float) -> Latencies:
            each = [server.latencies(fill * server.best[1], z) for server, _ in served]
            return {key: max(latencies[key] for latencies in each) for key in each[0]}

        power_w, utilization = np.full(3, self.idle_w * (gpus - replicas * self.parallel)), 0.0
        for server, n in served:
            (batch, capacity), part = server.best, loads[n] / loads.sum()
            mean_w = server.replica.mean_power_w(fill * capacity, batch, self.idle_w)
            doubt = server.forecasts[len(server.forecasts) // 2].power_w or Estimate(1, 1, 1)
            power_w += part * replicas * self.parallel * mean_w * np.array(msgspec.structs.astuple(doubt)) / doubt.value
            utilization += part * fill * capacity / server.replica.per_s[batch - 1]
        price, rate = self.offer.price_per_gpu_hour, float(rates.sum())
        tokens = float(rates @ [kind.output_tokens for kind in kinds]) / rate
        return {
            **choose.offer_json(self.offer, machines, gpus),
            "replicas": replicas,
            "tensor_parallel": self.parallel,
            "batch": max(server.best[0] for server, _ in served),
            "requests_per_s": rates.tolist(),
            "utilization": float(utilization),
            "extrapolated": any(server.forecasts[0].extrapolated for server, _ in served),
            **choose.latency_json(limits, worst),
            **choose.cost_json(
                price and price * gpus, None if np.isnan(power_w[0]) else Estimate(*power_w.tolist()), rate, tokens
            ),
        }


def choose_for_llm(
    workload: Workload, kinds: Sequence[Kind], parallel: Sequence[int], request: Requirements
) -> tuple[Json, list[str]]:
    """What ``perfscope choose llm --json`` prints, and the warnings. ``parallel`` are the degrees to try."""
    rates, warnings = request.rate * np.array([kind.share for kind in kinds]), list(request.prices.warnings)
    parallel = [degree for degree in parallel if workload.model.splits_across(degree)] or parallel
    pools: list[_Deployment] = []
    found: list[Json] = []
    for gpu, offers in choose.offers_by_gpu(request):
        forecaster = Forecaster.for_user(gpu, calibrated=request.calibrated)
        servers, idle_w = _servers(workload, kinds, parallel, forecaster, request.limits), forecaster.idle_w
        warnings += _cautions(servers, forecaster)
        for offer in offers:
            own = [
                _Deployment(offer, n, each, idle_w or math.nan) for n, each in servers.items() if n <= (offer.gpus or n)
            ]
            found += _options(offer, own, rates, kinds)
            pools += own
    about = {"model": workload.model.name, "engine": workload.engine.name, "kinds": [vars(kind) for kind in kinds]}
    result = choose.result_json(about, request, found)
    if len(kinds) > 1:
        result["mix"] = _mix(pools, rates, kinds, request)
    return result, list(dict.fromkeys(warnings))


def _servers(
    workload: Workload, kinds: Sequence[Kind], parallel: Sequence[int], forecaster: Forecaster, limits: LatencyLimits
) -> dict[int, list[_Service]]:
    lengths = [{"input_tokens": kind.input_tokens, "output_tokens": kind.output_tokens} for kind in kinds]
    workloads = [
        replace(workload, load="server", tensor_parallel=degree, batch=batch, **each)  # type: ignore[arg-type]
        for degree in parallel
        for each in lengths
        for batch in _BATCHES
    ]
    forecasts = iter(forecast_llms(workloads, forecaster))

    def server() -> _Service:
        found = [next(forecasts) for _ in _BATCHES]
        return _Service([one for one in found if not one.infeasible] or found, limits)

    return {degree: [server() for _ in kinds] for degree in parallel}


def _cautions(servers: dict[int, list[_Service]], forecaster: Forecaster) -> Iterator[str]:
    """Those of a lone request, since the larger batches were only trials."""
    for each in servers.values():
        for alone in (server.forecasts[0] for server in each if server.best[1]):
            yield from alone.cautions
    yield from forecaster.cautions()
    if forecaster.calibration:
        yield f"{forecaster.gpu.id} uses the calibration {forecaster.calibration.name}."


def _options(offer: Offer, pools: Sequence[_Deployment], rates: Floats, kinds: Sequence[Kind]) -> list[Json]:
    """One for each tensor parallelism that serves all requests; if none does, why the most promising does not."""
    options, reasons = [], [(-1.0, f"A machine has {offer.gpus} GPUs, fewer than the tensor parallelism.")]
    for pool in pools:
        if (load := pool.loads(rates).sum()) == np.inf:
            chance, why = min(server.why_not() for server in pool.servers if not server.best[1])
            reasons.append((chance, why if len(pools) == 1 else f"At best, at TP {pool.parallel}: {why}"))
            continue
        machines, replicas, gpus = choose.rent(offer, math.ceil(load), pool.parallel)
        if lack := choose.out_of_stock(offer, machines, gpus):
            reasons.append((1 + 1 / gpus, lack))
        else:
            options.append(pool.to_json(rates, replicas, kinds))
    return options or [choose.refusal(offer, max(reasons)[1])]


def _mix(pools: Sequence[_Deployment], rates: Floats, kinds: Sequence[Kind], request: Requirements) -> Json | None:
    by_cost = request.by == "cost"
    pools = [pool for pool in pools if by_cost or pool.idle_w > 0]
    if not pools:
        return None
    offers = list({id(pool.offer): pool.offer for pool in pools}.values())
    loads = np.array([pool.loads(rates) for pool in pools]).T
    sizes = np.array([pool.offer.gpus or pool.parallel for pool in pools])
    per_gpu = [pool.offer.price_per_gpu_hour if by_cost else pool.idle_w for pool in pools]
    problem = MixProblem(
        loads=loads,
        per_machine=sizes // [pool.parallel for pool in pools],
        machine_cost=sizes * np.array(per_gpu),
        serving_cost=np.zeros_like(loads)
        if by_cost
        else np.nan_to_num(loads, posinf=0) * np.array([pool.busy_w() for pool in pools]).T,
        uses=np.array([[(p.offer is offer) * (1 if offer.gpus else p.parallel) for p in pools] for offer in offers]),
        available=np.array([np.inf if offer.available is None else offer.available for offer in offers]),
    )
    if (mix := cheapest_mix(problem)) is None:
        return None
    parts = [
        pools[n].to_json(rates * mix.shares[:, n], int(mix.machines[n] * problem.per_machine[n]), kinds)
        for n in np.flatnonzero(mix.shares.any(axis=0))
    ]
    power_w = None
    if all(part["total_power_w"] for part in parts):
        power_w = Estimate(*(sum(part["total_power_w"][end] for part in parts) for end in ("value", "low", "high")))
    per_hour = sum(part["cost_per_hour"] or 0 for part in parts) or None
    tokens = sum(kind.share * kind.output_tokens for kind in kinds)
    return {"pools": parts, **choose.cost_json(per_hour, power_w, request.rate, tokens)}
