"""Plainer ways to forecast an operator's time, which the runtime model is scored beside."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from perfscope.datasets import gpu_of, splits
from perfscope.models.roofline import operator_times_s
from perfscope.models.runtime.cards import Floats, cards_of
from perfscope.models.runtime.host import HOST_PRIORS, timing_masks
from perfscope.models.runtime.model import family_rows

_ROWS_PER_GPU = 2000
_LEAST_ROWS = 200
_TREES = 200
_TREE_SETTINGS = {
    "max_depth": 6,
    "eta": 0.08,
    "subsample": 0.8,
    "colsample_bytree": 0.8,
    "min_child_weight": 5,
    "max_bin": 128,
    "nthread": 1,
}
_TILES = ((64, 64), (128, 128), (128, 256))


def roofline_s(rows: pd.DataFrame) -> Floats:
    """The derated roofline's time for each measurement, with the host's cost where the measurement includes it."""
    times_s = np.empty(len(rows))
    for gpu, positions in rows.groupby("gpu").indices.items():
        times_s[positions] = operator_times_s(rows.iloc[positions], gpu_of(str(gpu)))
    _, timed_alone = timing_masks(rows)
    return times_s + np.where(timed_alone, HOST_PRIORS["single_call_s"].value, 0)


def fit_trees(training: pd.DataFrame, like: pd.DataFrame) -> Callable[[pd.DataFrame], Floats]:
    """Boosted trees that correct the derated roofline, fitted to the training rows that most resemble ``like``."""
    import xgboost

    for column in ("op", "dtype", "library", "variant"):
        if (is_alike := training[column].isin(like[column].unique())).sum() >= _LEAST_ROWS:
            training = training[is_alike]
    training = splits.sample_per_gpu(training, _ROWS_PER_GPU)
    sizes = [size for family, _ in family_rows(like) for size in family.sizes]
    log_ratios = np.log(training.time_s.to_numpy() / roofline_s(training))
    known = np.isfinite(log_ratios)
    examples = xgboost.DMatrix(_features(training, sizes)[known], log_ratios[known], nthread=1)
    trees = xgboost.train(_TREE_SETTINGS | {"base_score": float(log_ratios[known].mean())}, examples, _TREES)

    def times_s(rows: pd.DataFrame) -> Floats:
        corrections = np.exp(trees.predict(xgboost.DMatrix(_features(rows, sizes), nthread=1)))
        return np.asarray(roofline_s(rows) * corrections, float)

    return times_s


def _features(rows: pd.DataFrame, sizes: list[str]) -> Floats:
    """The roofline's terms, the card's balance, the sizes with their alignment, and how tiles fill the SMs."""

    def numbers(column: str) -> Floats:
        return rows[column].to_numpy(float, na_value=1.0)

    gpu_of_row, names = pd.factorize(rows.gpu)
    cards = cards_of(rows, [gpu_of(name) for name in names], gpu_of_row)
    compute_s, memory_s = numbers("flops") / cards.peak_flops_per_s, numbers("dram_bytes") / cards.dram_bytes_per_s
    features = [
        compute_s,
        memory_s,
        compute_s / memory_s,
        np.maximum(compute_s, memory_s),
        numbers("dram_bytes") / cards.l2_bytes,
        cards.peak_flops_per_s / cards.dram_bytes_per_s,
        cards.peak_flops_per_s / cards.power_limit_w,
        *(numbers(size) for size in sizes),
        *(np.gcd(numbers(size).astype(np.int64), 64) for size in sizes),
    ]
    if {"m", "n"} <= set(sizes):
        m, n, batch = numbers("m"), numbers("n"), numbers("batch")
        for height, width in _TILES:
            tiles = np.ceil(m / height) * np.ceil(n / width)
            waves = batch * tiles / cards.sm_count
            features += [np.ceil(waves), waves / np.ceil(waves), m * n / (tiles * height * width)]
    logs: Floats = np.log(np.maximum(np.column_stack(features), np.finfo(float).tiny))
    return logs
