"""Time by ``nn.Module`` or named range."""

import re

import pandas as pd

from perfscope.analysis.steps import SteadySteps
from perfscope.core.run import Run

OUTSIDE = "(no module)"
_POSITION = re.compile(r"(?<=[._# ])\d+(?=\.|$)")


def module_table(run: Run, launches: pd.DataFrame, steps: SteadySteps | None) -> pd.DataFrame:
    """The kernels of the steady step, or of the whole run if it has none, by the innermost module. Longest first.

    Modules that differ only in their position, such as a transformer's layers, share a row.
    """
    if steps:
        launches = launches[launches.index.isin(steps.typical)]
    place = run.activities.loc[launches.index, ["module", "phase"]]
    name = place.module.map(lambda path: _POSITION.sub("*", path), na_action="ignore").astype(object)
    name = name.fillna(place.phase.astype(object).map({"optimizer": "(optimiser)"})).fillna(OUTSIDE)
    summed = [key for key in launches if str(key).startswith(("time_", "energy_"))]
    backward_time_s = launches.time_s.where(place.phase == "backward", 0.0).where(place.phase.notna())
    table = launches[["device", "launches", *summed, "flops"]].assign(name=name, backward_time_s=backward_time_s)
    if place.module.isna().all():
        table = table.head(0)
    sums = table.groupby(["name", "device"]).sum(min_count=1).reset_index()
    return sums.sort_values("time_s", ascending=False, ignore_index=True)
