"""Times of Triton's grouped matmul, for many configurations of each shape: one table for each GPU."""

from perfscope.datasets.sources.converter import Converted, Files, read_csv


def convert(files: Files) -> Converted:
    """A table is named by its GPU. It has ``m``, ``n``, ``k``, ``dtype``, ``triton``, the parameters and ``time_s``."""
    tables = {path.removeprefix("matmul__").removesuffix(".csv"): read_csv(data) for path, data in files.items()}
    return Converted(tables={gpu: rows.assign(time_s=rows.pop("time_ms") * 1e-3) for gpu, rows in tables.items()})
