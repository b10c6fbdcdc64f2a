"""Forecast a list of ops on some GPUs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfscope.analysis.units import counted
from perfscope.core.catalogue import GpuChoice, find_gpus
from perfscope.core.ops import Op
from perfscope.models.forecaster import Forecaster, Setting, add_up
from perfscope.workflows.forecasting.forecast import ESTIMATES, Forecast, Prediction, estimate_of
from perfscope.workflows.forecasting.llm import LlmForecast, LlmWorkload, forecast_llms, llm_json
from perfscope.workflows.forecasting.op_list import Entry, entries_of, read_entries
from perfscope.workflows.forecasting.op_parts import Parts

OPS_EXPLAINED = 5
OpChoice = Op | Mapping[str, Any]


def predict(
    ops: OpChoice | Iterable[OpChoice] | str | PathLike[str],
    gpu: GpuChoice | Iterable[GpuChoice],
    *,
    clock_mhz: float | None = None,
    power_limit_w: float | None = None,
    least_energy: bool = False,
    explain: bool = False,
    calibrated: bool = True,
) -> Prediction:
    """Forecast time, power and energy, each with a 90% interval.

    ``ops`` is one op, several, or the path of a JSON Lines file. ``gpu`` is one or more names, specification files,
    `Gpu` objects or dictionaries with a specification file's keys.
    """
    if isinstance(ops, str | PathLike):
        entries = read_entries(Path(ops))
    else:
        entries = entries_of([ops] if isinstance(ops, Op | Mapping) else ops)
    setting = Setting(clock_mhz=clock_mhz, power_limit_w=power_limit_w)
    return predict_entries(entries, gpu, setting, thrift=least_energy, explain=explain, calibrated=calibrated)


def predict_entries(
    entries: Sequence[Entry],
    gpu: GpuChoice | Iterable[GpuChoice],
    setting: Setting,
    *,
    thrift: bool = False,
    explain: bool = False,
    calibrated: bool = True,
) -> Prediction:
    """``thrift`` asks for the setting that uses the least energy, which any what-if gets too."""
    gpus, warnings = find_gpus(gpu)
    parts = Parts.of(entries)
    workloads = {row: entry.op for row, entry in enumerate(entries) if isinstance(entry.op, LlmWorkload)}
    if thrift and workloads:
        warnings.append("The least energy is not searched for in a list with an llm. Compare values of --power-limit.")
    thrift = (thrift or not setting.is_default) and not workloads
    forecasts = []
    for card in gpus:
        forecaster = Forecaster.for_user(card, setting, calibrated=calibrated)
        ops, thriftiest = parts.forecast(forecaster, thrift=thrift)
        details = _explained(parts, ops, forecaster) if explain else {}
        if workloads:
            llms = dict(zip(workloads, forecast_llms(list(workloads.values()), forecaster), strict=True))
            rows = pd.DataFrame([_llm_row(entries[row], llm) for row, llm in llms.items()], list(llms))
            ops = pd.concat([ops, rows]).sort_index() if len(ops) else rows
            details |= {row: llm_json(llm) for row, llm in llms.items()}
            warnings += [warning for llm in llms.values() for warning in llm.warnings]
        forecasts.append(
            Forecast(
                gpu=card,
                setting=setting,
                **_totals(ops),
                calibration=forecaster.calibration.name if forecaster.calibration else None,
                ops=ops,
                least_energy=thriftiest,
                details=details,
            )
        )
        warnings += [*_cautions(forecasts[-1]), *forecaster.cautions()]
    return Prediction(forecasts, list(dict.fromkeys(warnings)))


def _totals(ops: pd.DataFrame) -> dict[str, Any]:
    used = ops[ops["count"] > 0]
    sums = add_up(used, used["count"].to_numpy("float64"), np.zeros(len(used), int), 1).iloc[0].to_dict()
    blocked = used.infeasible.dropna()
    place = f"Op {blocked.index[0] + 1}: " if len(blocked) and len(ops) > 1 else ""
    estimates = {columns[0]: estimate_of(sums, columns) for columns in ESTIMATES}
    return estimates | {"infeasible": place + blocked.iloc[0] if len(blocked) else None}


def _explained(parts: Parts, ops: pd.DataFrame, forecaster: Forecaster) -> dict[int, dict[str, Any]]:
    costliest = (ops.time_s * ops["count"]).dropna().nlargest(OPS_EXPLAINED).index
    return {int(row): {"nearest": parts.nearest(row, forecaster.gpu)} for row in costliest}


def _llm_row(entry: Entry, llm: LlmForecast) -> dict[str, Any]:
    row: dict[str, Any] = {"op": "llm", "name": entry.name, "count": entry.count, "backward": False}
    for columns in ESTIMATES:
        estimate = getattr(llm, columns[0])
        row |= zip(columns, (estimate.value, estimate.low, estimate.high) if estimate else (np.nan,) * 3, strict=True)
    reasons = {"extrapolation": llm.extrapolation, "infeasible": llm.infeasible, "bound": None}
    return row | {"extrapolated": llm.extrapolation is not None} | reasons


def _cautions(forecast: Forecast) -> Iterator[str]:
    gpu, best = forecast.gpu, forecast.least_energy
    if not forecast.infeasible and (reasons := Counter(forecast.ops.extrapolation.dropna())):
        which = f"{reasons.total():,} of {counted(len(forecast.ops), 'op')} " if len(forecast.ops) > 1 else ""
        why = [reason.rstrip(".") + f" ({count:,})" * (len(reasons) > 1) for reason, count in reasons.most_common(3)]
        yield f"{gpu.id}: {which}extrapolated, so the interval is wider: {'; '.join(why)}."
    if best and gpu.power_limit_w and best.energy_saving > 0.005 and best.power_limit_w < gpu.power_limit_w / 2:
        yield (
            f"{gpu.id}: the driver may refuse a limit as low as {best.power_limit_w:.0f} W "
            "for the least energy. If so, lock the clock instead."
        )
