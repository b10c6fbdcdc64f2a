"""Forecast one launch of a CUDA or PTX kernel from its source."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from perfscope.analysis.report import build_report
from perfscope.collectors.source.includes import MAX_SOURCE_BYTES, with_headers
from perfscope.collectors.source.job import Failure, Launch
from perfscope.collectors.symbols import demangle
from perfscope.core.candidate import Params
from perfscope.core.catalogue import GpuChoice, find_gpus
from perfscope.core.errors import InputError, UnavailableError
from perfscope.core.gpu import Gpu
from perfscope.core.home import run_reference
from perfscope.core.run import Run
from perfscope.core.runfile import save_run
from perfscope.core.text import read_text
from perfscope.models.forecaster import Setting
from perfscope.models.kernels.counters import counters_of, doubts_of, lines_behind, run_of
from perfscope.models.kernels.forecast import KernelForecast
from perfscope.models.kernels.launches import forecast_launches
from perfscope.models.kernels.machine import Machine
from perfscope.models.power import nearest_clock_hz
from perfscope.workflows.forecasting.move import output_files

_ESTIMATES = ("time_s", "power_w", "energy_j")
_NO_POWER = "The specification gives no power limit (tdp_w)."
_BY_LINE = ("instructions", "global_load_sectors", "global_store_sectors", "shared_wavefronts")


def launch_of_words(
    path: Path,
    *,
    grid: str,
    block: str,
    kernel: str | None = None,
    args: str = "",
    defines: Sequence[str] = (),
    folders: Sequence[Path] = (),
    shared_bytes: int = 0,
) -> Launch:
    """A file's kernel, launched as the command line says. It may include what a compiler run by this user could."""
    text = read_text(path, "source file", MAX_SOURCE_BYTES)
    if "\0" in text or not text.strip():
        raise InputError(f"{path} is {'not text' if text.strip() else 'empty'}. Give CUDA source (.cu) or PTX.")
    if path.suffix.lower() == ".py":
        raise InputError(f'{path} is Python. Give CUDA source (.cu) or PTX, such as a Triton kernel\'s asm["ptx"].')
    if absent := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"-I {absent[0]} is not a folder. Check the path.")
    return Launch(
        source=with_headers(text, path.name, [path.parent, *folders], anywhere=True),
        kernel=kernel,
        params=_definitions(defines),
        grid=_shape("--grid", grid),
        block=_shape("--block", block),
        shared_bytes=shared_bytes,
        args=tuple(map(_argument, args.replace(",", " ").split())),
    )


def predict_kernel(
    launch: Launch,
    gpu: GpuChoice | Iterable[GpuChoice],
    *,
    clock_mhz: float | None = None,
    warm: bool = False,
    output: Path | None = None,
    source_file: Path = Path(),
) -> tuple[dict[str, Any], list[str]]:
    """What ``--json`` prints, and the warnings. With ``output``, each forecast is saved as a run."""
    gpus, warnings = find_gpus(gpu)
    setting, file_name = Setting(clock_mhz=clock_mhz), launch.source.name
    files = output_files(output, source_file, [f"{Path(file_name).stem}-on-{card.id}" for card in gpus])
    results = [one for (one,) in forecast_launches([launch], gpus, clock_hz=clock_mhz and clock_mhz * 1e6, warm=warm)]
    name, forecasts = launch.kernel, []
    for card, result, file in zip(gpus, results, files, strict=True):
        if isinstance(result, Failure):
            forecasts.append(_failure_json(result, card, file_name))
            continue
        name = demangle(result.analysis.resources.entry)
        run, findings = _with_findings(run_of(name, launch, result, card), result, file_name)
        if file:
            save_run(run, file)
        forecasts.append(_forecast_json(result, card) | {"findings": findings, "run": file and run_reference(file)})
        warnings += [*doubts_of(result.analysis), *setting.cautions(card), *_clock_cautions(clock_mhz, card)]
    shape = {"grid": launch.grid, "block": launch.block, "args": launch.args}
    conditions = {"clock_hz": clock_mhz and clock_mhz * 1e6, "warm": warm}
    result_json = {
        "origin": "predicted",
        "file": file_name,
        "kernel": name,
        **shape,
        **conditions,
        "forecasts": forecasts,
    }
    return result_json, list(dict.fromkeys(warnings))


def _clock_cautions(clock_mhz: float | None, gpu: Gpu) -> list[str]:
    if not clock_mhz or (used_hz := nearest_clock_hz(clock_mhz * 1e6, Machine.of(gpu).rated_hz)) == clock_mhz * 1e6:
        return []
    return [
        f"{gpu.id} cannot run at {clock_mhz:g} MHz, so this is for its nearest clock, about {used_hz / 1e6:.0f} MHz."
    ]


def _with_findings(run: Run, forecast: KernelForecast, file_name: str) -> tuple[Run, list[dict[str, Any]]]:
    """A saved run has no source, so its notes say where each finding lies."""
    findings = [
        asdict(one) | {"lines": lines_behind(one.kind, forecast.analysis)} for one in build_report(run).findings
    ]
    places = [
        f"{one['title']}: see {', '.join(f'{file_name}:{line}' for line in one['lines'])}."
        for one in findings
        if one["lines"]
    ]
    return replace(run, info=msgspec.structs.replace(run.info, warnings=(*places, *run.info.warnings))), findings


def _forecast_json(forecast: KernelForecast, gpu: Gpu) -> dict[str, Any]:
    analysis, timing = forecast.analysis, forecast.timing
    estimates = {key: msgspec.to_builtins(getattr(forecast, key)) for key in _ESTIMATES}
    return {
        "gpu": gpu.id,
        "name": gpu.name,
        **estimates,
        "ops": [estimates | {"extrapolated": any(doubt.weight == "high" for doubt in analysis.counts.doubts)}],
        "infeasible": None,
        "missing": {key: _NO_POWER for key, value in estimates.items() if value is None},
        "bound": timing.bound,
        "busy": {unit: busy_s / timing.time_s for unit, busy_s in timing.busy_s.items()},
        "sustained_clock_hz": timing.clock_hz,
        "architecture": analysis.resources.architecture,
        "blocks_per_sm": analysis.occupancy.blocks_per_sm,
        "occupancy_limit": analysis.occupancy.limit,
        "counters": counters_of(forecast),
        "lines": [
            {"line": line, **{key: round(getattr(work, key)) for key in (*_BY_LINE, "flops")}}
            for line, work in sorted(analysis.counts.lines.items())
        ],
    }


def _failure_json(failure: Failure, gpu: Gpu, file_name: str) -> dict[str, Any]:
    reason = f"{failure.reason[:1].upper()}{failure.reason[1:].rstrip('.')}."
    if failure.kind == "input":
        raise InputError(f"{file_name}: {reason} The options are --kernel and --args.")
    if failure.kind == "unavailable":
        raise UnavailableError(reason)
    return {
        "gpu": gpu.id,
        "name": gpu.name,
        **dict.fromkeys((*_ESTIMATES, "bound", "counters", "run")),
        "ops": [dict.fromkeys(_ESTIMATES)],
        "infeasible": reason if failure.kind == "infeasible" else None,
        "missing": dict.fromkeys(_ESTIMATES, reason),
        "findings": [],
    }


def _shape(option: str, text: str) -> tuple[int, ...]:
    sides = re.split(r"\s*[,x\s]\s*", text.strip("()[] "))
    if len(sides) > 3 or not all(re.fullmatch(r"0*[1-9][0-9]{0,11}", side) for side in sides):
        raise InputError(f"{option} {text} is not a shape. Give one to three sizes from 1 up, like 128,128.")
    return tuple(map(int, sides))


def _argument(word: str) -> int | float | Literal["ptr"]:
    word = word.strip("[]\"'").lower()
    if word == "ptr":
        return "ptr"
    if word in ("true", "false"):
        return int(word == "true")
    try:
        whole = re.fullmatch(r"[+-]?(0x[0-9a-f]+|[0-9]+)", word)
        number = int(word, 16 if "x" in word else 10) if whole else float(word.removesuffix("f"))
        if -(2**63) <= number < 2**64 if whole else math.isfinite(number):
            return number
    except ValueError:
        pass
    raise InputError(f"--args: {word[:40]!r} is neither a number nor ptr. Write them like --args ptr,ptr,4096,0.5")


def _definitions(defines: Sequence[str]) -> Params:
    params: Params = {}
    for define in defines:
        name, equals, value = define.partition("=")
        if not (name.isascii() and name.isidentifier()):
            raise InputError(f"-D {define} is not a definition. Write it like -D TILE=32.")
        params[name] = value if equals else 1
    return params
