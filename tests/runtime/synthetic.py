"""Made-up measurements whose true times are known."""

import numpy as np

from perfscope.core.catalogue import find_gpu
from perfscope.core.op_table import table_from_columns
from perfscope.models.runtime import RuntimeModel


def matmuls(count, seed=0, **columns):
    sizes = 64 * np.round(2 ** np.random.default_rng(seed).uniform(0, 8, (3, count)))
    return table_from_columns(
        {"op": "matmul", "dtype": "bf16", **dict(zip("mnk", sizes, strict=True))} | columns, count
    )


def measured(ops, gpu, factor=1.0, *, noise=0.02, model=None, seed=0):
    """The model's times (by default the bare physics) times ``factor``, as a measurements table."""
    times = (model or RuntimeModel({})).forecast(ops, find_gpu(gpu)).time_s
    jitter = np.exp(np.random.default_rng(seed).normal(0, noise, len(ops)))
    labels = {"gpu": gpu, "source": "lab", "variant": None, "caveat": None, "shape_group": np.arange(len(ops)) * 25}
    return ops.assign(time_s=times * factor * jitter, **labels)


def write_csv(path, rows):
    rows[["op", "dtype", "m", "n", "k", "timing", "gpu", "time_s"]].astype(dict.fromkeys("mnk", int)).to_csv(
        path, index=False
    )
    return path
