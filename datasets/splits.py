"""The rows and splits on which accuracy is reported.

A shape's side of a split depends only on a checksum of its sizes, so it is the same on every GPU and every machine.
Matrix products on a dense grid are grouped by ``n`` and ``k``, which keeps neighbours in ``m`` on one side.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from perfscope.core.architectures import architecture_of
from perfscope.core.catalogue import catalogue
from perfscope.datasets.library import load

Mask = npt.NDArray[np.bool_]


@dataclass(frozen=True)
class Benchmark:
    source: str
    op: str
    dtype: str
    library: str
    variant: str | None
    """``None`` for all."""
    training_rows_per_gpu: int
    """What the published baselines were fitted to."""


BENCHMARKS = {
    "gemm": Benchmark("aiconfigurator", "matmul", "bf16", "vllm", None, 2000),
    "prefill": Benchmark("aiconfigurator", "attention", "bf16", "vllm", "prefill", 2000),
    "decode": Benchmark("aiconfigurator", "attention", "bf16", "vllm", "decode", 2000),
    "linear": Benchmark("neusight", "matmul", "fp32", "pytorch", "linear", 1500),
    "bmm": Benchmark("neusight", "matmul", "fp32", "pytorch", "bmm", 1500),
    "elementwise": Benchmark("neusight", "elementwise", "fp32", "pytorch", None, 1500),
}


def benchmark_rows(name: str) -> pd.DataFrame:
    """Every row of one of the `BENCHMARKS`, test shapes and others."""
    benchmark = BENCHMARKS[name]
    rows = load(benchmark.source, ops=benchmark.op, dtypes=benchmark.dtype, libraries=benchmark.library)
    return rows[in_benchmark(rows, name)].reset_index(drop=True)


def in_benchmark(rows: pd.DataFrame, name: str) -> Mask:
    benchmark = BENCHMARKS[name]
    # The rows with power are an older version's, beside the newest for the same card.
    chosen = ~(rows["window"] > 0) & rows["power_w"].isna()
    for column in ("source", "op", "dtype", "library", "variant"):
        if (wanted := getattr(benchmark, column)) is not None:
            chosen &= rows[column] == wanted
    return chosen.to_numpy()


def is_test_shape(rows: pd.DataFrame) -> Mask:
    """A fifth of the shapes. They are for reporting only."""
    return (rows["shape_group"] % 5 == 0).to_numpy()


def inner_fold(rows: pd.DataFrame, folds: int) -> npt.NDArray[np.int64]:
    """A fold number by shape, unrelated to `is_test_shape`: for choices made within the training rows."""
    return (rows["shape_group"] // 5 % folds).to_numpy("int64")


def gpus_of_architecture(name: str) -> tuple[str, ...]:
    """The ids of the cards with this `Architecture.name`. Holding out just one of them flatters a model."""
    ids = tuple(gpu.id for gpu in catalogue() if architecture_of(gpu).name == name)
    if not ids:
        raise ValueError(f"no card of the catalogue has the architecture {name!r}")
    return ids


def training_rows(rows: pd.DataFrame, without_gpus: Collection[str] = ()) -> pd.DataFrame:
    """What a model may learn from when it is tested on test shapes, and on ``without_gpus`` as unseen cards."""
    allowed: Mask = (rows["trainable"] & ~rows["gpu"].isin(without_gpus)).to_numpy()
    return rows[allowed & ~is_test_shape(rows)]


def sample_per_gpu(rows: pd.DataFrame, limit: int) -> pd.DataFrame:
    """At most ``limit`` rows of each GPU, always the same ones."""
    return rows[rows.groupby("gpu")["shape_order"].rank(method="first") <= limit]
