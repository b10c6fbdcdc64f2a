"""The power model against three laboratories that it is never fitted to.

Two of them give no operator lists. There each program is stood in for by a kernel that is as busy as it has to be to
draw the power measured at one setting, and what is judged is the change to the other settings.
"""

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.gpu import Gpu
from perfscope.core.op_table import table_from_columns
from perfscope.datasets import gpu_of, load_table
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.power import PowerModel, forecast_power
from perfscope.models.runtime.cards import Floats

SOURCE = "the laboratory"
_BUSY = np.linspace(0.001, 0.9, 200)


def sweep_scores(model: PowerModel) -> list[Score]:
    limited = pd.concat(_zeus(model))
    tables = {
        "kernel power (nv-dvfs)": pd.concat(_nv_dvfs(model)),
        "kernel power at another clock (Kernel Tuner)": pd.concat(_kernel_tuner(model)),
        "training time under a power limit (Zeus)": limited[limited["unit"] == "s"].drop(columns="baseline:the limit"),
        "training power under a power limit (Zeus)": limited[limited["unit"] == "w"].dropna(axis="columns"),
    }
    return [score(table, SOURCE, subject, statistic="median") for subject, table in tables.items()]


def _nv_dvfs(model: PowerModel) -> Iterator[pd.DataFrame]:
    """From each kernel's counted work and measured time, at the highest memory clock of its series."""
    sweep = load_table("nv-dvfs", "sweep")
    top = sweep.groupby("gpu")["memory_clock_hz"].transform("max")
    sweep = sweep[sweep["memory_clock_hz"] == top]
    fraction = sweep["power_w"] / sweep["gpu"].map(lambda name: gpu_of(name).power_limit_w)
    for name, rows in sweep.groupby("gpu"):
        gpu = gpu_of(str(name))
        nearest_hz = min(rows["clock_hz"], key=lambda clock_hz: abs(clock_hz - (gpu.boost_clock_hz or 0)))
        shipped = rows[rows["clock_hz"] == nearest_hz].set_index("program")
        for _, at_clock in rows.groupby("clock_hz"):
            clock_hz = at_clock["clock_hz"].iloc[0]
            work = shipped.loc[at_clock["program"]]
            ops, times = _kernels(gpu, *(work[key].to_numpy() for key in ("flops_fp32", "dram_bytes", "time_s")))
            forecast = forecast_power(ops, times, gpu, clock_hz=clock_hz, model=model)
            plain = {"baseline:fraction of the limit": fraction[sweep["gpu"] != name].median() * gpu.power_limit_w}
            yield _compared(gpu, at_clock["power_w"], forecast, "power", "w").assign(**plain)


def _kernel_tuner(model: PowerModel) -> Iterator[pd.DataFrame]:
    for name, rows in load_table("kernel-tuner-clocks", "sweep").groupby("gpu"):
        gpu = gpu_of(str(name))
        known = rows[rows["locked_clock_hz"] <= gpu.boost_clock_hz].sort_values("locked_clock_hz").iloc[-1]
        ops, times = _stand_ins(gpu, [known["power_w"]], model, memory=0, clock_hz=known["locked_clock_hz"])
        others = rows.drop(index=known.name)
        locks_hz = others["locked_clock_hz"].to_numpy()
        forecast = pd.concat([forecast_power(ops, times, gpu, clock_hz=hz, model=model) for hz in locks_hz])
        plain = {"baseline:in step with the clock": known["power_w"] * locks_hz / known["locked_clock_hz"]}
        yield _compared(gpu, others["power_w"], forecast, "power", "w").assign(**plain)


def _zeus(model: PowerModel) -> Iterator[pd.DataFrame]:
    """The rows whose limit is below what the program drew under the highest one."""
    for name, rows in load_table("zeus", "sweep").groupby("gpu"):
        gpu, free = gpu_of(str(name)), rows.sort_values("power_limit_w").groupby("program").last()
        bound = rows[rows["power_limit_w"] < rows["program"].map(free["power_w"])]
        for _, at_limit in bound.groupby("power_limit_w"):
            limit_w = at_limit["power_limit_w"].iloc[0]
            free_s, free_w = (free[key][at_limit["program"]].to_numpy() for key in ("time_s", "power_w"))
            ops, times = _stand_ins(gpu, free_w, model, memory=1)
            forecast = forecast_power(ops, times, gpu, power_limit_w=limit_w, model=model)
            scaled = forecast[["time_s", "time_low_s", "time_high_s"]].mul(free_s, axis="index")
            plain = {
                "baseline:no change": free_s,
                "baseline:cube root of the power": free_s * np.cbrt(free_w / limit_w),
            }
            yield _compared(gpu, at_limit["time_s"], scaled, "time", "s").assign(**plain)
            yield _compared(gpu, at_limit["power_w"], forecast, "power", "w").assign(**{"baseline:the limit": limit_w})


def _stand_ins(
    gpu: Gpu, power_w: npt.ArrayLike, model: PowerModel, *, memory: float, clock_hz: float | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Kernels of one second that draw ``power_w``. ``memory`` is their use of the memory over that of the FP32 pipe."""

    def kernels(busy: Floats) -> tuple[pd.DataFrame, pd.DataFrame]:
        moved = memory * busy * (gpu.dram_bytes_per_s or np.nan)
        return _kernels(gpu, busy * gpu.peak_flops_per_s["fp32"], moved, np.ones_like(busy))

    drawn_w = forecast_power(*kernels(_BUSY), gpu, clock_hz=clock_hz, model=model)["power_w"]
    return kernels(np.interp(np.asarray(power_w, float), np.maximum.accumulate(drawn_w), _BUSY))


def _kernels(gpu: Gpu, flops: Floats, moved: Floats, time_s: Floats) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Ops, and a table like that of `forecast_times` with times that are known."""
    ops = table_from_columns({"op": "kernel", "work_flops": flops, "bytes": moved}, len(flops))
    known = dict.fromkeys(("time_s", "time_low_s", "time_high_s", "device_time_s"), time_s)
    ideal = {"compute_s": flops / gpu.peak_flops_per_s["fp32"], "memory_s": moved / (gpu.dram_bytes_per_s or np.nan)}
    return ops, pd.DataFrame(known | ideal).assign(bound=None, extrapolated=False, extrapolation=None)


def _compared(gpu: Gpu, measured: "pd.Series[float]", forecast: pd.DataFrame, what: str, unit: str) -> pd.DataFrame:
    ends = {"forecast": f"{what}_{unit}", "low": f"{what}_low_{unit}", "high": f"{what}_high_{unit}"}
    columns = {name: forecast[column].to_numpy() for name, column in ends.items()}
    return pd.DataFrame({"gpu": gpu.id, "unit": unit, "measured": measured.to_numpy(), **columns})
