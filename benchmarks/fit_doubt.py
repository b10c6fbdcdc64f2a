"""Derives the figures in models/runtime/doubt.py, from held-out publishers and the development programs.

    python benchmarks/fit_doubt.py

It needs the public data sets, and takes about a minute. It reads no sealed program, and no source without a licence.
"""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

from perfscope.core.gpu import Gpu
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Elementwise, MatrixOp
from perfscope.datasets import gpu_of
from perfscope.models.evaluation.real.split import TRACED_PROGRAMS
from perfscope.models.evaluation.real.traces import Trace, forecast_trace, read_traces
from perfscope.models.runtime import RuntimeModel, family_model, forecast_times
from perfscope.models.runtime.families.registry import FAMILIES
from perfscope.models.runtime.host import timing_masks
from perfscope.models.runtime.settings import LibrarySetting, position_of
from perfscope.models.runtime.training import training_pool

SHARES = (0, 0.25, 0.5, 0.75, 1)
ROWS_PER_SETTING, EFFORT, MOST_TESTED = 400, 0.1, 3000
LEAST_ROWS = 20
"""A publisher or a program with fewer says too little."""
SHORT = 0.5
"""A kernel is short if the launch is more than this share of its time."""
NEW_PROGRAM_HALF_WIDTH = 0.23
"""The physics was shaped on the development programs, so a new one has this independent error besides. It is a
judgement, which makes a new program on a common card about as doubtful as a held-out publisher."""


def is_uncommon(gpu: Gpu) -> bool:
    return LibrarySetting(*position_of(gpu), arithmetic=(False, 4), library=None).is_uncommon


def errors_by_share(forecast_s: Callable[[], pd.Series], measured_s: pd.Series) -> pd.DataFrame:
    """A column of absolute log errors for each share of the residual."""
    columns = {}
    for share in SHARES:
        with patch.object(family_model, "LENT_SHARE", share):
            columns[share] = np.log(forecast_s() / measured_s).abs()
    return pd.DataFrame(columns)


def model_s(model: RuntimeModel, rows: pd.DataFrame, gpu: Gpu) -> pd.Series:
    return model.forecast(rows, gpu).time_s


def trace_s(trace: Trace) -> pd.Series:
    return forecast_trace(trace).known_operators.forecast


def publishers_errors() -> pd.DataFrame:
    """Each publisher's rows, forecast for a typical library by a model that was fitted to the others'."""
    parts = []
    for family in FAMILIES:
        pool = training_pool(family, ROWS_PER_SETTING)
        queued, _ = timing_masks(pool)
        for source in pool.source.unique():
            model = RuntimeModel.fit(pool[pool.source != source], effort=EFFORT)
            if not model.fitted:
                continue
            tested = pool[(pool.source == source) & ~queued].assign(library=None)
            for name, rows in tested.sample(min(len(tested), MOST_TESTED), random_state=0).groupby("gpu"):
                gpu = gpu_of(str(name))
                errors = errors_by_share(partial(model_s, model, rows, gpu), rows.time_s)
                labels = {
                    "name": f"{source} {family.name}",
                    "uncommon": is_uncommon(gpu),
                    "products": issubclass(family.kinds[0], MatrixOp),
                    "extrapolated": model.forecast(rows, gpu).extrapolated,
                }
                parts.append(errors.assign(**labels))
    return pd.concat(parts, ignore_index=True)


def programs_errors() -> pd.DataFrame:
    """Each development trace's operators, forecast by the installed model."""
    parts = []
    for trace in read_traces(TRACED_PROGRAMS["development"]):
        gpu, operators = gpu_of(trace.gpu), forecast_trace(trace).known_operators
        launch_s = forecast_times(ops_table([Elementwise(elements=1, dtype="fp32")]), gpu).time_s[0]
        errors = errors_by_share(partial(trace_s, trace), operators.measured)
        launch_share = np.minimum(launch_s / operators.forecast, 1)
        parts.append(errors.assign(name=trace.name, uncommon=is_uncommon(gpu), launch_share=launch_share))
    return pd.concat(parts, ignore_index=True)


def print_half_width(title: str, errors: pd.Series, names: pd.Series, besides: float = 0) -> None:
    """The median, over the publishers or programs, of what covers 90% of the errors of each."""
    groups = errors.groupby(names)
    each = groups.quantile(0.9)[groups.size() >= LEAST_ROWS]
    details = ", ".join(f"{name} {half_width:.2f}" for name, half_width in each.items())
    print(f"{title:30}{np.hypot(each.median(), besides):.2f}   ({details})")


def main() -> None:
    publishers, programs = publishers_errors(), programs_errors()
    groups = pd.concat([publishers, programs]).groupby("name")
    mean_errors = groups[list(SHARES)].mean()[groups.size() >= LEAST_ROWS]
    print(f"Mean absolute log error, by the share of the residual:\n{mean_errors.round(3).to_string()}\n")
    share = mean_errors.mean().idxmin()
    print(f"LENT_SHARE {share}")

    # Where no other publisher measured the like, the error is that of an unmeasured card or type, which training fits.
    loops = publishers[~publishers.extrapolated]
    print_half_width("loop", loops[share], loops.name)
    products = publishers[publishers.products & publishers.uncommon]
    print_half_width("UNCOMMON_PRODUCTS_HALF_WIDTH", products[share], products.name)
    for uncommon, rows in programs.groupby("uncommon"):
        cards = "UNCOMMON" if uncommon else "COMMON"
        short, long = rows[rows.launch_share > SHORT], rows[rows.launch_share <= SHORT]
        print_half_width(f"{cards} program", long[share], long.name, NEW_PROGRAM_HALF_WIDTH)
        print_half_width(f"{cards} short_in_program", short[share], short.name, NEW_PROGRAM_HALF_WIDTH)


if __name__ == "__main__":
    main()
