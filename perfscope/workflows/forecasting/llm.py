"""Forecast LLM serving from a description such as ``{"op": "llm", "model": "config.json", "batch": 16}``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import msgspec
import pandas as pd

from perfscope.collectors.model_configs.sources import read_config
from perfscope.core.errors import InputError
from perfscope.core.fields import convert
from perfscope.models.forecast import NO_POWER, Forecast, estimate_columns
from perfscope.models.forecast_parts import ServedModel, Serving
from perfscope.models.forecaster import Forecaster
from perfscope.models.serving.engines import engine_named
from perfscope.models.serving.forecast import LlmForecast, forecast_llms
from perfscope.models.serving.hf_config import language_model_of
from perfscope.models.serving.language_model import LanguageModel
from perfscope.models.serving.quantisation import scheme_named
from perfscope.models.serving.workload import Load, WideType, Workload
from perfscope.workflows.forecasting.question import Question

_ESTIMATES = ("time_s", "power_w", "energy_j", "ttft_s", "itl_s", "median_itl_s", "tokens_per_s", "energy_per_token_j")
SWEPT_BATCHES = tuple(2**power for power in range(11))
_NARROW_TYPES = ("fp8", "int8", "fp4")


class LlmFields(msgspec.Struct, forbid_unknown_fields=True):
    """An llm op: one batch of requests to a model."""

    model: Any
    op: Literal["llm"] = "llm"
    batch: int | None = None
    input_tokens: int | tuple[int, ...] = Workload.input_tokens
    output_tokens: int = Workload.output_tokens
    tensor_parallel: int = 1
    dtype: WideType | Literal["fp8", "int8", "fp4"] | None = None
    quantization: str | None = None
    kv_dtype: Literal["fp8", "fp16", "bf16"] | None = None
    engine: str | None = None
    library: str | None = None
    load: Load = "batch"
    timing: Literal["device", "eager"] = "device"
    top_p: bool = False


_EXPECTED = {
    "input_tokens": "a whole number, or a list with one for each request",
    "dtype": "fp32, tf32, fp16, bf16, fp8, int8 or fp4",
    "kv_dtype": "fp8, fp16 or bf16",
    "load": "batch or server",
    "timing": "device or eager",
    "top_p": "true or false",
    **dict.fromkeys(("batch", "output_tokens", "tensor_parallel"), "a whole number"),
}


class LlmWorkload(Workload):
    @staticmethod
    def from_dict(fields: Mapping[str, Any], folder: Path | None = Path()) -> "LlmWorkload":
        """A relative ``model`` starts at ``folder``. With no folder it must be inline: nothing is read or fetched."""
        given = _checked(fields)
        lengths = given.input_tokens
        if lengths == ():
            raise InputError("input_tokens is an empty list. Give one length, or one for each request.")
        narrow = given.dtype if given.dtype in _NARROW_TYPES else None
        engine = engine_named(given.engine or given.library or "vllm")
        model = _model(given.model, given.quantization or narrow, folder)
        if given.kv_dtype and model.quantisation:
            model = replace(model, quantisation=replace(model.quantisation, fp8_cache=False))
        return LlmWorkload(
            model=model,
            batch=(len(lengths) if isinstance(lengths, tuple) else 1) if given.batch is None else given.batch,
            input_tokens=lengths,
            output_tokens=given.output_tokens,
            tensor_parallel=given.tensor_parallel,
            dtype=None if narrow else given.dtype,  # type: ignore[arg-type]
            kv_dtype="fp8" if given.kv_dtype == "fp8" else None,
            engine=engine,
            load=given.load,
            timing=given.timing,
            top_p=given.top_p,
        )


@dataclass(frozen=True)
class LlmQuestion(Question):
    """At the workload's own batch size, at ``batches``, or with ``sweep`` at each power of two that fits."""

    workload: Workload
    batches: Sequence[int] = ()
    sweep: bool = False

    def __post_init__(self) -> None:
        if self.sweep and isinstance(self.workload.input_tokens, tuple):
            raise InputError("A sweep over batch sizes needs one prompt length, not a list. Give their mean.")

    @property
    def gpus_used(self) -> int:
        return self.workload.tensor_parallel

    def forecasts(self, cards: Sequence[Forecaster]) -> Iterator[Forecast]:
        sizes = SWEPT_BATCHES if self.sweep else self.batches or [self.workload.batch]
        workloads = [replace(self.workload, batch=size) for size in sizes]
        for card in cards:
            found = forecast_llms(workloads, card)
            if self.sweep:
                found = [one for one in found if one.running_requests == one.workload.batch] or found[:1]
            # One reason for a card is enough, however many batch sizes have their own.
            reason = next((one.extrapolation for one in found if one.extrapolation), None)
            for llm in found:
                doubt = [f"{card.gpu.id}: extrapolated: {reason.rstrip('.')}."] if reason and llm.extrapolation else []
                yield Forecast.on(
                    card,
                    time_s=llm.time_s,
                    power_w=llm.power_w,
                    energy_j=llm.energy_j,
                    extrapolated=llm.extrapolation is not None,
                    infeasible=llm.infeasible,
                    why_missing=_why_missing(llm),
                    serving=_serving(llm),
                    ops=pd.DataFrame([llm_row(llm)]),
                    cautions=[*card.cautions(), *llm.warnings, *doubt],
                )


def llm_row(llm: LlmForecast, name: str | None = None, count: float = 1) -> dict[str, Any]:
    """Its row of `Forecast.ops`."""
    return {
        "op": "llm",
        "name": name,
        "count": count,
        "backward": False,
        **estimate_columns(llm.time_s, llm.power_w, llm.energy_j),
        "extrapolated": llm.extrapolation is not None,
        "extrapolation": llm.extrapolation,
        "infeasible": llm.infeasible,
        "missing": _why_missing(llm),
        "bound": None,
        "serving": _serving(llm),
    }


def _serving(llm: LlmForecast) -> Serving:
    workload, model = llm.workload, llm.workload.model
    return Serving(
        model=ServedModel(
            name=model.name,
            model_type=model.model_type,
            parameters=model.parameters,
            active_parameters=model.active_parameters,
        ),
        batch=workload.batch,
        input_tokens=workload.input_tokens,
        output_tokens=workload.output_tokens,
        tensor_parallel=workload.tensor_parallel,
        load=workload.load,
        top_p=workload.top_p,
        dtype=workload.wide_type,
        quantization=model.quantisation.name if model.quantisation else None,
        kv_dtype=workload.cache_type,
        engine=workload.engine.name,
        timing="eager" if workload.eager else "device",
        ttft_s=llm.ttft_s,
        itl_s=llm.itl_s,
        median_itl_s=llm.median_itl_s,
        tokens_per_s=llm.tokens_per_s,
        energy_per_token_j=llm.energy_per_token_j,
        memory_bytes=llm.memory_bytes,
        weight_bytes=llm.weight_bytes,
        cache_bytes=llm.cache_bytes,
        running_requests=llm.running_requests,
        host_share=llm.host_share,
    )


def _why_missing(llm: LlmForecast) -> dict[str, str]:
    unknown = [key for key in _ESTIMATES if getattr(llm, key) is None]
    return {key: llm.infeasible or ("There is only one output token." if "itl" in key else NO_POWER) for key in unknown}


def _checked(fields: Mapping[str, Any]) -> LlmFields:
    try:
        return convert(fields, LlmFields, strict=False)
    except msgspec.ValidationError as error:
        said, _, place = str(error).partition(" - at `$.")
        if (name := place.rstrip("`").partition("[")[0]) in _EXPECTED:
            raise InputError(f"{name} is {fields[name]!r:.60}. Give {_EXPECTED[name]}.") from error
        problem = f"{name or 'it'}{said.removeprefix('Object') if not name else ': ' + said}".replace("`", "")
        raise InputError(f"This is not an llm: {problem[:200]}. See docs/forecast/llm.md for its fields.") from error


def _model(model: Any, quantization: str | None, folder: Path | None) -> LanguageModel:
    if isinstance(model, Mapping):
        config, name = model, str(model.get("_name_or_path") or "the model")[:200]
    elif isinstance(model, str | PathLike) and folder is not None:
        config, name = read_config(fspath(model), folder), fspath(model)
    else:
        forms = "" if folder is None else ", its path, its folder or a hub id"
        raise InputError(f"model is {model!r:.60}. Give the content of a config.json as an object{forms}.")
    if quantization is None:
        return language_model_of(config, name)
    return replace(language_model_of(config, name, quantised=False), quantisation=scheme_named(quantization))
