"""The JSON that tuners write: Kernel Tuner's cache, the T4 results format, and KTT's output."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from perfscope.core.errors import InputError
from perfscope.core.json_lines import json_problem, json_start
from perfscope.surrogate.history.records import Record, Recording, outcome_of, positive
from perfscope.surrogate.params import params_from, plain_value

_TOOLS = re.compile(r'"(tune_params_keys|cache|configuration|ComputationResults)"\s*:')
_CACHE = re.compile(r'"cache"\s*:\s*\{')
_ENTRY = re.compile(r'[\s,]*"(?:[^"\\]|\\.)*+"\s*:\s*')
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "milliseconds": 1e-3, "miliseconds": 1e-3}
_SECONDS |= {"us": 1e-6, "microseconds": 1e-6, "ns": 1e-9, "nanoseconds": 1e-9}
_JOULES = {"": 1.0, "J": 1.0, "mJ": 1e-3, "uJ": 1e-6}
_KERNEL_TUNER_FAILURES = ("CompilationFailedConfig", "RuntimeFailedConfig", "InvalidConfig", "ErrorConfig")


def read_tuner_file(text: str) -> Recording | None:
    """``None`` if it is no tuner's file."""
    if not _TOOLS.search(text):
        return None
    try:
        whole, warnings = _parsed(text)
        if not isinstance(whole, dict):
            return None
        if "cache" in whole and "tune_params_keys" in whole:
            return Recording(_kernel_tuner(whole), warnings)
        if "results" in whole:
            return Recording(_t4(whole))
        return Recording(_ktt(whole)) if "Results" in whole else None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        lack = f"lacks {error}" if isinstance(error, KeyError) else "has a field of the wrong type"
        raise InputError(f"it looks like a tuner's file, but {lack}. Use it as the tool wrote it.") from error


def kernel_tuner_result(entry: Mapping[str, Any], names: Iterable[str], gpu: str | None = None) -> Record:
    """An entry of a cache, or a result of a running search. Its times are in milliseconds."""
    params = params_from({name: entry[name] for name in names})
    results = {name: value for name, value in entry.items() if name not in params}
    status = next(
        (str(value) for value in results.values() if isinstance(value, str) and str(value) in _KERNEL_TUNER_FAILURES),
        None,
    )
    spent = sum(positive(results.get(name)) or 0 for name in ("compile_time", "verification_time", "benchmark_time"))
    energy_j = next((positive(results[name]) for name in results if is_energy(name)), None)
    outcome = outcome_of(positive(results.get("time"), 1e-3), energy_j, status)
    return Record(params, outcome, gpu, cost_s=positive(spent, 1e-3))


def is_energy(name: str) -> bool:
    """Each of Kernel Tuner's observers has its own name for joules per launch, like ``nvml_energy``."""
    return name.lower() == "energy" or name.endswith("_energy")


def _parsed(text: str) -> tuple[Any, list[str]]:
    try:
        whole, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError) as error:
        if cache := _CACHE.search(text):
            return _unclosed_cache(text, cache.end())
        where = f" in line {error.lineno:,}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"its JSON is cut off or damaged{where} ({json_problem(error)}). Copy it again.") from error
    if isinstance(whole, dict) and "params" not in whole and json_start(text, end) is not None:
        raise InputError("more follows the end of its JSON. Keep each run in a file of its own.")
    return whole, []


def _unclosed_cache(text: str, position: int) -> tuple[Any, list[str]]:
    """Kernel Tuner appends an entry a line, and closes the braces only when its run ends."""
    decoder, entries = json.JSONDecoder(), []
    whole = decoder.decode(text[:position] + "}}")
    while key := _ENTRY.match(text, position):
        try:
            entry, position = decoder.raw_decode(text, key.end())
        except ValueError:
            break
        entries.append(entry)
    line, rest = text.count("\n", 0, position) + 2, text[position:].strip(", \t\n\0")
    if re.search(r"\}\s*,\s*\"", rest):
        raise InputError(f"its JSON is damaged near line {line:,}. Remove that entry.")
    lost = ["its last entry is cut off, and was left out."] if rest.strip("}, \n") else []
    return whole | {"cache": dict(enumerate(entries))}, lost


def _kernel_tuner(whole: Mapping[str, Any]) -> list[Record]:
    gpu = str(whole.get("device_name") or "").strip() or None
    return [kernel_tuner_result(entry, whole["tune_params_keys"], gpu) for entry in whole["cache"].values()]


def _t4(whole: Mapping[str, Any]) -> list[Record]:
    metadata, records = whole.get("metadata") or {}, []
    gpu = metadata["device"] if isinstance(metadata.get("device"), str) else None
    for result in whole["results"]:
        readings = {reading["name"].lower(): reading for reading in result.get("measurements") or ()}
        time, times = readings.get("time", {}), result.get("times") or {}
        runs = [run for given in times.get("runtimes") or () if (run := positive(given))]
        unit = metadata.get("timeunit") or time.get("unit")
        if "value" in time:
            time_s = positive(time["value"]) and positive(time["value"], _seconds(time.get("unit") or unit))
        else:
            time_s = sum(runs) / len(runs) * _seconds(unit) if runs else None
        energy: Any = next((reading for name, reading in readings.items() if is_energy(name)), {})
        energy_j = positive(energy.get("value"), _JOULES[energy.get("unit") or ""])
        spent = [times.get(name) for name in ("compilation", "compilation_time", "validation")]
        cost = sum(positive(part) or 0 for part in (*spent, times.get("benchmark") or sum(runs)))
        outcome, params = outcome_of(time_s, energy_j, _t4_failure(result)), params_from(result["configuration"])
        records.append(Record(params, outcome, gpu or None, cost_s=positive(cost, _seconds(unit)) if unit else None))
    return records


def _t4_failure(result: Mapping[str, Any]) -> str | None:
    status: str | None = result.get("invalidity", "correct")
    if status != "correct":
        return status
    return "correctness" if result.get("correctness") == 0 else None


def _ktt(whole: Mapping[str, Any]) -> list[Record]:
    metadata, records = whole["Metadata"], []
    scale = _seconds(metadata.get("TimeUnit"))
    if len(kernels := sorted({str(result.get("KernelName")) for result in whole["Results"]})) > 1:
        raise InputError(f"it holds several kernels ({', '.join(kernels)[:100]}). Save the results of each apart.")
    for result in whole["Results"]:
        launches = result.get("ComputationResults") or ()
        time = result.get("TotalDuration", sum(launch["Duration"] for launch in launches))
        energy_j = positive(sum(positive(launch.get("EnergyConsumption")) or 0 for launch in launches))
        params = params_from({pair["Name"]: pair["Value"] for pair in result["Configuration"]})
        records.append(
            Record(
                {name: plain_value(value) for name, value in params.items()},
                outcome_of(positive(time, scale), energy_j, None if result["Status"] == "Ok" else result["Status"]),
                str(metadata.get("Device") or "") or None,
                cost_s=positive((positive(time) or 0) + (positive(result.get("TotalOverhead")) or 0), scale),
            )
        )
    return records


def _seconds(unit: Any) -> float:
    if scale := _SECONDS.get(str(unit).lower()):
        return scale
    problem = f"its time unit {unit!r:.40} is unknown" if unit else "it names no time unit"
    raise InputError(f"{problem}. Set the one in its metadata to seconds, milliseconds, microseconds or nanoseconds.")
