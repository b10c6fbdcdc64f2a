"""Move a run to other GPUs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from perfscope.analysis.names import short_name
from perfscope.analysis.units import quantity
from perfscope.core.catalogue import GpuChoice, catalogue, find_gpus, match_name
from perfscope.core.errors import InputError, os_reason
from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu
from perfscope.core.home import new_run_path, run_reference
from perfscope.core.run import Run
from perfscope.core.runfile import SUFFIX, check_writable, save_run
from perfscope.models.forecaster import AS_SHIPPED, Forecaster, Setting
from perfscope.models.programs.cautions import Fit, card_cautions, program_cautions, shares_of_time
from perfscope.models.programs.constants import ProgramModel
from perfscope.models.programs.program import Moved, Program
from perfscope.workflows.runs.load import load_reference, resolve

_NO_POWER = "The specification gives no power limit (tdp_w)."
_CAPPED = 0.95


@dataclass(frozen=True, kw_only=True)
class RunForecast:
    """A run on one GPU. There is no ``moved`` run if it cannot run there."""

    forecaster: Forecaster
    fit: Fit
    moved: Moved | None
    warnings: list[str]
    file: Path | None = None

    @property
    def estimates(self) -> dict[str, Estimate]:
        return self.moved.run.info.estimates if self.moved else {}

    @property
    def time_s(self) -> Estimate | None:
        """The wall time, or the kernels' if the run has no timeline."""
        return self.estimates.get("wall_time_s", self.estimates.get("kernel_time_s"))

    @property
    def energy_j(self) -> Estimate | None:
        return self.estimates.get("energy_j")

    @property
    def power_w(self) -> Estimate | None:
        """Of each GPU."""
        if not self.moved or not (total := self.estimates.get("mean_power_w")):
            return None
        return Estimate(*(watts / len(self.moved.run.info.devices) for watts in msgspec.structs.astuple(total)))

    def to_json(self) -> dict[str, Any]:
        gpu, setting, calibration = self.forecaster.gpu, self.forecaster.setting, self.forecaster.calibration
        moved, totals = self.moved, {"time_s": self.time_s, "power_w": self.power_w, "energy_j": self.energy_j}
        missing = {key: self.fit.infeasible or _NO_POWER for key, value in totals.items() if value is None}
        totals |= {key: self.estimates.get(key) for key in ("kernel_time_s", "wall_time_s")}
        if moved and totals["wall_time_s"] is None:
            missing["wall_time_s"] = "The run has no start times."
        ops = _kernels_json(moved.run) if moved else []
        return {
            "gpu": gpu.id,
            "name": gpu.name,
            **msgspec.to_builtins(totals),
            "busy_fraction": moved and moved.busy_fraction,
            "memory": {"needed_bytes": self.fit.needed_bytes, "card_bytes": gpu.memory_bytes, "fits": self.fit.fits},
            "extrapolated": sum(op["share"] for op in ops if op["extrapolated"]) > 0.5,
            "infeasible": self.fit.infeasible,
            "missing": missing,
            "calibration": calibration and calibration.name,
            "clock_hz": setting.clock_mhz and setting.clock_mhz * 1e6,
            "power_limit_w": setting.power_limit_w,
            "run": self.file and run_reference(self.file),
            "file": self.file and str(self.file),
            "ops": ops,
        }


@dataclass(frozen=True)
class Mover:
    """A run that is ready to be moved."""

    program: Program
    notes: list[str]

    @staticmethod
    def of(run: Run, label: str, measured_on: GpuChoice | None = None, *, calibrated: bool = True) -> "Mover":
        """``label`` names the run in messages. ``measured_on`` overrides the card that the run names."""
        virtual = run.info.origin == "predicted"
        if not (run.activities.kind == "kernel").any():
            raise InputError(f"{label} has no kernels to move. `perfscope report` says why; record a trace of them.")
        if run.info.estimates:
            raise InputError(f"{label} is itself a forecast. Give the run that it was moved from.")
        if virtual and measured_on is not None:
            raise InputError(f"--from names the card that a run was measured on, and {label} is virtual. Leave it out.")
        if virtual and run.operators.dram_bytes.isna().all():
            raise InputError(
                f"The work of every operator in {label} is unknown. Profile it on a GPU, and move that run."
            )
        if virtual:
            return Mover(Program(run, None, ProgramModel.installed()), [])
        if not run.activities.time_s.sum() > 0:
            raise InputError(f"{label} has no kernel times to move. Record a trace, or collect durations with ncu.")
        gpu, notes = _source_card(run, label, measured_on)
        limit_w = min((device.power_limit_w or np.inf for device in run.devices()), default=np.inf)
        setting = AS_SHIPPED
        if limit_w < _CAPPED * (gpu.power_limit_w or 0):
            setting = Setting(power_limit_w=limit_w)
            notes.append(f"It was measured at a limit of {quantity(limit_w, 'W')}, which the forecasts do not keep.")
        source = Forecaster.for_user(gpu, setting, calibrated=calibrated)
        return Mover(Program(run, source, ProgramModel.installed()), notes)

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.notes, *program_cautions(self.program)]

    def to(self, target: Forecaster) -> RunForecast:
        fit = Fit.of(self.program, target)
        if fit.infeasible:
            return RunForecast(forecaster=target, fit=fit, moved=None, warnings=[])
        moved = self.program.on(target)
        own = [*fit.cautions, *card_cautions(self.program, moved.run, target)]
        info = msgspec.structs.replace(moved.run.info, warnings=(*self.warnings, *own))
        moved = replace(moved, run=replace(moved.run, info=info))
        return RunForecast(forecaster=target, fit=fit, moved=moved, warnings=[f"{target.gpu.id}: {one}" for one in own])

    def to_json(self) -> dict[str, Any]:
        run, source = self.program.run, self.program.source
        kernels = run.activities[run.activities.kind == "kernel"]
        return {
            "origin": run.info.origin,
            "gpu": source and source.gpu.id,
            "gpus": int(run.activities.device.nunique()),
            "launches": int(kernels.launches.sum()),
            "kernel_time_s": source and float(kernels.time_s.sum()),
            "wall_time_s": self.program.measured_wall_s,
            "shares": shares_of_time(self.program),
        }


def move_run(run: Run, forecaster: Forecaster) -> Run:
    """The predicted run of the same program on another GPU."""
    forecast = Mover.of(run, "The run").to(forecaster)
    if forecast.moved is None:
        raise InputError(f"The run cannot be moved. {forecast.fit.infeasible}")
    return forecast.moved.run


def predict_run(
    reference: str,
    gpu: GpuChoice | Iterable[GpuChoice],
    setting: Setting,
    *,
    output: Path | None = None,
    measured_on: GpuChoice | None = None,
    calibrated: bool = True,
) -> tuple[dict[str, Any], list[str]]:
    """Moves a run and saves each result. Returns what ``--json`` prints, and the warnings."""
    gpus, warnings = find_gpus(gpu)
    path = resolve(reference)
    stem = re.sub(r"[^\w]+", "-", path.absolute().name.partition(".")[0])[:40] or "run"
    files = output_files(output, path, [f"{stem}-on-{card.id}" for card in gpus])
    mover = Mover.of(load_reference(path), reference, measured_on, calibrated=calibrated)
    warnings += mover.warnings
    forecasts = []
    for card, file in zip(gpus, files, strict=True):
        forecast = mover.to(Forecaster.for_user(card, setting, calibrated=calibrated))
        if forecast.moved:
            forecast = replace(forecast, file=_save(forecast.moved.run, file, f"{stem[:20]}-on-{card.id}"))
        forecasts.append(forecast.to_json())
        warnings += [*forecast.warnings, *forecast.forecaster.cautions()]
    return {"origin": "predicted", "source": {"run": reference, **mover.to_json()}, "forecasts": forecasts}, list(
        dict.fromkeys(warnings)
    )


def _source_card(run: Run, label: str, choice: GpuChoice | None) -> tuple[Gpu, list[str]]:
    if choice is not None:
        gpus, notes = find_gpus(choice)
        if len(gpus) != 1:
            raise InputError("--from takes the one card that the run was measured on.")
        return gpus[0], notes
    cards = [run.gpu(int(device)) for device in run.activities.device.unique()]
    names = {card and card.name for card in cards}
    if len(names) > 1 or (card := cards[0]) is None:
        problem = "ran on more than one kind of GPU" if len(names) > 1 else "does not say which GPU it ran on"
        raise InputError(f"{label} {problem}. Name the card to move it from with --from GPU.")
    if card.peak("fp32") and card.dram_bytes_per_s:
        return card, []
    if guess := next(_lookalikes(card), None):
        return guess, [f"{card.name} is taken to be {guess.id}. If it is not, name the card with --from GPU."]
    raise InputError(f"{label} ran on {card.name}, whose peaks are unknown. Name the card or its file with --from GPU.")


def _lookalikes(card: Gpu) -> Iterator[Gpu]:
    """A slice of a card is not that card, so the count of SMs must agree."""
    named = [match_name(word) for word in card.name.split()]
    for gpu in [
        *filter(None, named),
        *(gpu for gpu in catalogue() if gpu.compute_capability == card.compute_capability),
    ]:
        if card.sm_count and gpu.sm_count == card.sm_count:
            yield gpu


def output_files(output: Path | None, source: Path, names: list[str]) -> list[Path | None]:
    """Where each run goes. Several runs need a folder."""
    if output is None:
        return [None] * len(names)
    if len(names) > 1 and not output.is_dir():
        if output.suffix == SUFFIX or output.exists():
            raise InputError(f"{output} can hold one run, and there are {len(names)} GPUs. Give -o a folder.")
        try:
            output.mkdir()
        except OSError as error:
            raise InputError(f"{output}: cannot make this folder: {os_reason(error)}. Choose another.") from error
    files = [output / (re.sub(r"[^\w.]+", "-", name) + SUFFIX) for name in names] if output.is_dir() else [output]
    if len(set(files)) < len(files):
        raise InputError("Two of the GPUs have the same id, so their runs would share a file. Give each its own id.")
    for file in files:
        check_writable(file)
        if file.exists() and file.samefile(source):
            raise InputError(f"{file} is the run to move, so it is left alone. Choose another name.")
    return [*files]


def _save(run: Run, file: Path | None, hint: str) -> Path:
    path = file or new_run_path(hint)
    try:
        save_run(run, path)
    except BaseException:
        if file is None:
            path.unlink(missing_ok=True)
        raise
    return path


def _kernels_json(run: Run) -> list[dict[str, Any]]:
    """One entry for each name, longest first. As for ops, the estimates are those of one launch."""
    rows = pd.concat([run.activities[["name", "kind", "launches", "time_s"]], run.forecasts], axis=1).dropna(
        subset="time_s"
    )
    for end in ("power_low_w", "power_high_w", "extrapolated"):
        rows[end] = rows[end] * rows.time_s
    sums = rows.groupby(["name", "kind"], observed=True).sum(min_count=1).sort_values("time_s", ascending=False)
    total_s = float(sums.time_s.sum()) or 1.0

    def estimate(value: float, low: float, high: float, per: float) -> dict[str, float] | None:
        ends = {"value": value, "low": min(low, value), "high": max(high, value)}
        return {key: end / per for key, end in ends.items()} if per and value == value else None

    return [
        {
            "name": row["name"],
            "short_name": short_name(row["name"]) if row["kind"] == "kernel" else row["name"],
            "kind": row["kind"],
            "count": row["launches"],
            "share": row["time_s"] / total_s,
            "time_s": estimate(row["time_s"], row["time_low_s"], row["time_high_s"], row["launches"]),
            "power_w": estimate(row["energy_j"], row["power_low_w"], row["power_high_w"], row["time_s"]),
            "energy_j": estimate(row["energy_j"], row["energy_low_j"], row["energy_high_j"], row["launches"]),
            "extrapolated": row["extrapolated"] > row["time_s"] / 2,
        }
        for row in sums.reset_index().to_dict("records")
    ]
