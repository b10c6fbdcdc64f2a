"""Matches each traced launch to a launch of the same kernel whose hardware counters were collected."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.analysis.codes import by_code
from perfscope.analysis.names import comparable_name
from perfscope.collectors.symbols import function_name
from perfscope.core.tables import LAUNCH_SHAPE

# A profiler's flushed caches and lower clocks stretch a launch, but by no more than this. Past it, the traced launch
# did other work under the same name and launch shape, as persistent kernels do.
_TIME_FACTOR = 4.0
_TIME_SLACK_S = 10e-6
NO_MATCH = -1


def is_own_counters(launches: pd.DataFrame, counters: pd.DataFrame) -> bool:
    """Whether the launches are the very ones that the counters were taken from, as in an ncu file."""
    return bool(
        len(launches) == len(counters) > 0
        and launches.start_ns.isna().all()
        and np.array_equal(launches.time_s, counters.time_s, equal_nan=True)
    )


def match_counters(launches: pd.DataFrame, counters: pd.DataFrame) -> NDArray[np.int64]:
    """For each launch, a row of ``counters`` with its name and launch shape and the nearest time, or `NO_MATCH`."""
    if is_own_counters(launches, counters):
        return np.arange(len(launches))
    matched = np.full(len(launches), NO_MATCH)
    if len(counters) and len(launches):
        for spelling in (comparable_name, function_name):
            pairs = _nearest(_keyed(launches, spelling), _keyed(counters, spelling))
            pairs = pairs[matched[pairs.row] == NO_MATCH]
            matched[pairs.row] = pairs.row_sample
    return matched


def _keyed(table: pd.DataFrame, spelling: Callable[[str], str]) -> pd.DataFrame:
    """The rows that can be matched, by time, each with a ``key`` for its launch shape and its name as so spelled."""
    names = table.name.cat
    name_hashes = by_code([hash(spelling(name)) for name in names.categories], names.codes, missing=0)
    identity = table[list(LAUNCH_SHAPE)].fillna(-1).assign(name=name_hashes)
    keyed = pd.DataFrame(
        {
            "key": pd.util.hash_pandas_object(identity, index=False).to_numpy().view("int64"),
            "name_code": names.codes.to_numpy(),
            "time_s": (table.time_s / table.get("launches", 1)).to_numpy(),
            "row": np.arange(len(table)),
        }
    )
    # A key that stands for two different kernels is no match.
    keyed = keyed[keyed.groupby("key").name_code.transform("nunique") == 1]
    return keyed.assign(log_time=np.log(keyed.time_s.fillna(1).clip(lower=1e-9))).sort_values("log_time")


def _nearest(launches: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Pairs of a launch's ``row`` and the ``row_sample`` with its key whose time is nearest, if that is near enough."""
    pairs = pd.merge_asof(launches, samples, on="log_time", by="key", direction="nearest", suffixes=("", "_sample"))
    times = pairs[["time_s", "time_s_sample"]]
    too_far_apart = times.max(axis=1) > _TIME_FACTOR * times.min(axis=1) + _TIME_SLACK_S
    return pairs[pairs.row_sample.notna() & ~too_far_apart]
