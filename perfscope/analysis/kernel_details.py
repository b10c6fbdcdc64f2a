"""What is known of one kernel beyond its row in the kernel table."""

from typing import Any

import numpy as np
import pandas as pd

from perfscope.analysis.report import Report

_OF_A_SAMPLE = (
    *("tensor_fraction", "theoretical_occupancy", "occupancy_limit", "waves", "global_sectors"),
    *("global_sectors_ideal", "shared_wavefronts", "shared_conflicts", "local_bytes"),
)


def kernel_details(report: Report, row: int) -> dict[str, Any]:
    """The row's record with its median launch, the shape of its longest launch, and its longest sample's counters."""
    record = report.records(report.kernels.iloc[[row]])[0]
    launches = report.launches
    has_name = record["name"] in launches.name.cat.categories
    named = launches.name == record["name"] if has_name else launches.name.isna()
    own = launches.loc[named & (launches.device == record["device"]), ["time_s", "launches", "sample"]]
    each_s = own.time_s / own.launches
    longest = report.run.activities.iloc[int(each_s.fillna(0).idxmax())]
    for part in ("grid", "block"):
        sizes = [longest[f"{part}_{axis}"] for axis in "xyz"]
        record[part] = None if pd.isna(sizes).any() else " x ".join(map(str, sizes))

    more = {key: longest[key] for key in ("registers", "shared_bytes")}
    if len(own) > 1 and (own.launches == 1).all():
        more["median_time_s"] = each_s.median()
    if len(sampled := each_s[own["sample"] >= 0].fillna(0)):
        counters = report.run.counters.iloc[own["sample"][sampled.idxmax()]]
        more |= {key: counters[key] for key in _OF_A_SAMPLE}
    for key, value in more.items():
        if not pd.isna(value):
            record[key] = value.item() if isinstance(value, np.generic) else value
            record["origins"][key] = report.run.info.origin
    return record
