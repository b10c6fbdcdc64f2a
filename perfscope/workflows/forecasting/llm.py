"""Forecast LLM serving from a description such as ``{"op": "llm", "model": "config.json", "batch": 16}``."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import msgspec

from perfscope.collectors.model_configs.sources import read_config
from perfscope.core.catalogue import GpuChoice, find_gpus
from perfscope.core.errors import InputError
from perfscope.core.fields import convert
from perfscope.core.ops import Timing
from perfscope.models.forecaster import Forecaster, Setting
from perfscope.models.serving.architecture import Architecture
from perfscope.models.serving.engines import engine_named
from perfscope.models.serving.forecast import LlmForecast, forecast_llm, forecast_llms
from perfscope.models.serving.hf_config import architecture_of
from perfscope.models.serving.quantisation import scheme_named
from perfscope.models.serving.workload import Load, WideType, Workload

__all__ = ["LlmForecast", "LlmWorkload", "forecast_llm", "forecast_llms", "llm_json", "predict_llm"]

ESTIMATES = ("time_s", "power_w", "energy_j", "ttft_s", "itl_s", "median_itl_s", "tokens_per_s", "energy_per_token_j")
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
    timing: Timing = "device"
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
class LlmPrediction:
    forecasts: Sequence[tuple[Forecaster, LlmForecast]]
    """For each GPU in the order asked, one for each workload."""
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        """What ``perfscope predict llm --json`` prints."""
        forecasts = [_forecast_json(forecaster, forecast) for forecaster, forecast in self.forecasts]
        return {"origin": "predicted", "forecasts": forecasts, "warnings": self.warnings}


def predict_llm(
    workload: Workload,
    gpu: GpuChoice | Iterable[GpuChoice],
    setting: Setting,
    *,
    batches: Sequence[int] = (),
    sweep: bool = False,
    calibrated: bool = True,
) -> LlmPrediction:
    """At the workload's own batch size, at ``batches``, or with ``sweep`` at each power of two that fits."""
    gpus, warnings = find_gpus(gpu)
    if sweep and isinstance(workload.input_tokens, tuple):
        raise InputError("A sweep over batch sizes needs one prompt length, not a list. Give their mean.")
    workloads = [replace(workload, batch=size) for size in (SWEPT_BATCHES if sweep else batches or [workload.batch])]
    forecasts = []
    for card in gpus:
        forecaster = Forecaster.for_user(card, setting, calibrated=calibrated)
        found = forecast_llms(workloads, forecaster)
        if sweep:
            found = [one for one in found if one.running_requests == one.workload.batch] or found[:1]
        forecasts += [(forecaster, one) for one in found]
        warnings += [*forecaster.cautions(), *(warning for one in found for warning in one.warnings)]
        warnings += [
            f"{card.id}: extrapolated: {one.extrapolation.rstrip('.')}." for one in found if one.extrapolation
        ][:1]
    return LlmPrediction(forecasts, list(dict.fromkeys(warnings)))


def llm_json(forecast: LlmForecast) -> dict[str, Any]:
    """An entry of a forecast's ``ops``."""
    workload, model = forecast.workload, forecast.workload.model
    estimates = {key: getattr(forecast, key) for key in ESTIMATES}
    return {
        "op": "llm",
        "model": {
            "name": model.name,
            "model_type": model.model_type,
            "parameters": model.parameters,
            "active_parameters": model.active_parameters,
        },
        **{
            key: getattr(workload, key)
            for key in ("batch", "input_tokens", "output_tokens", "tensor_parallel", "load", "top_p")
        },
        "dtype": workload.wide_type,
        "quantization": model.quantisation and model.quantisation.name,
        "kv_dtype": workload.cache_type,
        "engine": workload.engine.name,
        "timing": "eager" if workload.eager else "device",
        **msgspec.to_builtins(estimates),
        **{key: getattr(forecast, key) for key in ("memory_bytes", "weight_bytes", "cache_bytes", "running_requests")},
        "host_share": forecast.host_share,
        "extrapolated": forecast.extrapolation is not None,
        "extrapolation": forecast.extrapolation,
        "infeasible": forecast.infeasible,
        "missing": {key: forecast.infeasible or _why_missing(key) for key, value in estimates.items() if value is None},
    }


def _forecast_json(forecaster: Forecaster, forecast: LlmForecast) -> dict[str, Any]:
    op, setting = llm_json(forecast), forecaster.setting
    return {
        "gpu": forecaster.gpu.id,
        "name": forecaster.gpu.name,
        **{
            key: op[key]
            for key in ("batch", "engine", *ESTIMATES, "memory_bytes", "extrapolated", "infeasible", "missing")
        },
        "calibration": forecaster.calibration.name if forecaster.calibration else None,
        "clock_hz": setting.clock_mhz and setting.clock_mhz * 1e6,
        "power_limit_w": setting.power_limit_w,
        "ops": [op],
    }


def _why_missing(key: str) -> str:
    return "There is only one output token." if "itl" in key else "The specification gives no power limit (tdp_w)."


def _checked(fields: Mapping[str, Any]) -> LlmFields:
    try:
        return convert(fields, LlmFields, strict=False)
    except msgspec.ValidationError as error:
        said, _, place = str(error).partition(" - at `$.")
        if (name := place.rstrip("`").partition("[")[0]) in _EXPECTED:
            raise InputError(f"{name} is {fields[name]!r:.60}. Give {_EXPECTED[name]}.") from error
        problem = f"{name or 'it'}{said.removeprefix('Object') if not name else ': ' + said}".replace("`", "")
        raise InputError(f"This is not an llm: {problem[:200]}. See docs/llm.md for its fields.") from error


def _model(model: Any, quantization: str | None, folder: Path | None) -> Architecture:
    if isinstance(model, Mapping):
        config, name = model, str(model.get("_name_or_path") or "the model")[:200]
    elif isinstance(model, str | PathLike) and folder is not None:
        config, name = read_config(fspath(model), folder), fspath(model)
    else:
        forms = "" if folder is None else ", its path, its folder or a hub id"
        raise InputError(f"model is {model!r:.60}. Give the content of a config.json as an object{forms}.")
    if quantization is None:
        return architecture_of(config, name)
    return replace(architecture_of(config, name, quantised=False), quantisation=scheme_named(quantization))
