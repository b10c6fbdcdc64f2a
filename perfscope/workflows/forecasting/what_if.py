"""One question (an op, an LLM or a run) put to several GPUs, with cost, and over a range of sizes or power limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.models.forecaster import Forecaster, Setting
from perfscope.workflows.forecasting.llm import LlmWorkload, predict_llm
from perfscope.workflows.forecasting.move import Mover
from perfscope.workflows.forecasting.op_list import POSITIONAL, entries_of_arguments
from perfscope.workflows.forecasting.predict import predict_entries

Json = dict[str, Any]
Cost = Literal["cost_per_million_calls", "cost_per_million_tokens", "cost_per_thousand_runs"]
MAX_FORECASTS = 300
_ESTIMATES = ("time_s", "power_w", "energy_j", "kernel_time_s", "ttft_s", "itl_s", "tokens_per_s", "energy_per_token_j")
_LIMIT_SHARES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_HOUR_S = 3600


@dataclass(frozen=True)
class Question:
    ask: Callable[[Gpu, Setting], tuple[Json, list[str]]]
    """Gives an entry of ``forecasts`` as ``predict --json`` prints it, and warnings."""
    cost: Cost
    gpus_used: int = 1


@dataclass(frozen=True)
class Answer:
    records: list[Json]
    """Values with ``origins``, ``intervals`` and ``missing``, as in a report. A sweep's have ``swept`` too."""
    warnings: list[str]


def op_question(kind: str, words: Sequence[str]) -> Question:
    """``words`` follow the op's name on the command line."""
    if kind not in POSITIONAL or not words:
        raise InputError(f"{kind[:40]} is not an op with its sizes. The ops are {', '.join(POSITIONAL)}.")
    entries = entries_of_arguments([kind, *words], {})

    def ask(gpu: Gpu, setting: Setting) -> tuple[Json, list[str]]:
        prediction = predict_entries(entries, gpu, setting)
        forecast = prediction.forecasts[0].to_json()
        return forecast | {"bound": forecast["ops"][0]["bound"]}, prediction.warnings

    return Question(ask, "cost_per_million_calls", getattr(entries[0].op, "gpus", 1))


def llm_question(fields: Mapping[str, Any]) -> Question:
    """The model is a config's content, so nothing is read or fetched."""
    workload = LlmWorkload.from_dict(fields, None)

    def ask(gpu: Gpu, setting: Setting) -> tuple[Json, list[str]]:
        prediction = predict_llm(workload, gpu, setting)
        return prediction.to_json()["forecasts"][0], prediction.warnings

    return Question(ask, "cost_per_million_tokens", workload.tensor_parallel)


def run_question(mover: Mover) -> Question:
    """Unlike ``predict RUN``, it stores no run."""

    def ask(gpu: Gpu, setting: Setting) -> tuple[Json, list[str]]:
        forecast = mover.to(Forecaster.for_user(gpu, setting))
        return forecast.to_json(), [*mover.warnings, *forecast.warnings, *forecast.forecaster.cautions()]

    return Question(ask, "cost_per_thousand_runs", mover.program.run.activities.device.nunique())


def compare_gpus(question: Question, gpus: Sequence[Gpu], setting: Setting, prices: Mapping[str, float]) -> Answer:
    """``prices`` are for one GPU for an hour, by id. A GPU without one has no cost."""
    return _answer([(question, gpu, setting, {}) for gpu in gpus], prices)


def sweep_size(
    question_at: Callable[[int], Question],
    sizes: Sequence[int],
    gpus: Sequence[Gpu],
    setting: Setting,
    prices: Mapping[str, float],
) -> Answer:
    """A size that makes no valid op or workload is left out, with a warning."""
    _check_count(len(sizes) * len(gpus))
    questions, refusals = {}, []
    for size in sizes:
        try:
            questions[size] = question_at(size)
        except InputError as error:
            refusals.append(f"Left out {size:,}: {error}")
    if not questions:
        raise InputError(refusals[0])
    answer = _answer([(one, gpu, setting, {"swept": size}) for gpu in gpus for size, one in questions.items()], prices)
    return replace(answer, warnings=[*refusals[:1], *answer.warnings])


def sweep_power(
    question: Question, limits_w: Sequence[int], gpus: Sequence[Gpu], setting: Setting, prices: Mapping[str, float]
) -> Answer:
    """With no ``limits_w``, from 40% of each card's own limit up to it."""
    cases = [
        (question, gpu, replace(setting, power_limit_w=limit_w), {"swept": limit_w})
        for gpu in gpus
        for limit_w in limits_w or [max(round(share * (gpu.power_limit_w or 0)), 10) for share in _LIMIT_SHARES]
    ]
    return _answer(cases, prices)


def doublings(size: int) -> list[int]:
    """Eight sizes around this one, each twice the last."""
    first = max(size >> 4, 1)
    return [first << power for power in range(8)]


def _check_count(count: int) -> None:
    if count > MAX_FORECASTS:
        raise InputError(f"That is {count:,} forecasts, and the limit is {MAX_FORECASTS}. Take fewer GPUs or values.")


def _answer(cases: Sequence[tuple[Question, Gpu, Setting, Json]], prices: Mapping[str, float]) -> Answer:
    _check_count(len(cases))
    if wrong := [gpu for gpu, price in prices.items() if not 0 < price < 1e9]:
        raise InputError(f"The price of {wrong[0]} is {prices[wrong[0]]:g}. Give what one costs for an hour, above 0.")
    records, warnings = [], []
    for question, gpu, setting, label in cases:
        forecast, said = question.ask(gpu, setting)
        records.append({"gpu": gpu.id, **label, **_record(question, forecast, prices.get(gpu.id))})
        warnings += said
    return Answer(records, list(dict.fromkeys(warnings)))


def _record(question: Question, forecast: Json, price: float | None) -> Json:
    estimates = {key: forecast[key] for key in _ESTIMATES if key in forecast}
    estimates[question.cost] = price and _cost(question, forecast, price)
    known = {key: estimate for key, estimate in estimates.items() if estimate}
    facts: dict[str, Any] = {
        key: forecast[key] for key in ("bound", "busy_fraction", "memory_bytes") if key in forecast
    }
    no_cost = {} if question.cost in known else {question.cost: forecast["infeasible"] or "It has no price."}
    return {
        **{key: estimate and estimate["value"] for key, estimate in estimates.items()},
        **facts,
        **{key: forecast[key] for key in ("extrapolated", "infeasible", "calibration")},
        "origins": dict.fromkeys([*known, *(key for key, fact in facts.items() if fact is not None)], "predicted"),
        "intervals": {key: [estimate["low"], estimate["high"]] for key, estimate in known.items()},
        "missing": forecast["missing"] | no_cost,
    }


def _cost(question: Question, forecast: Json, price: float) -> dict[str, float] | None:
    """The rent of the GPUs while they do nothing else."""
    per_s = price * question.gpus_used / _HOUR_S
    if question.cost == "cost_per_million_tokens":
        rate, ends = forecast["tokens_per_s"], {"value": "value", "low": "high", "high": "low"}
        return {end: 1e6 * per_s / rate[other] for end, other in ends.items()} if rate else None
    count = 1e6 if question.cost == "cost_per_million_calls" else 1e3
    return {end: count * per_s * time_s for end, time_s in forecast["time_s"].items()} if forecast["time_s"] else None
