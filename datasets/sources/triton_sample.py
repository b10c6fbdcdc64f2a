"""Two of the files behind ``triton-autotune``, as their publisher holds them, so that they can be downloaded."""

import json
import re
from collections.abc import Iterator

import pandas as pd

from perfscope.core.catalogue import find_gpu
from perfscope.datasets.sources.converter import Converted, Files

_PARAMETERS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")


def convert(files: Files) -> Converted:
    """A table is named by its GPU. It has ``m``, ``n``, ``k``, the parameters and ``time_s``, all for FP16."""
    converted = Converted()
    for path, data in files.items():
        (device,) = re.findall(r"/gpu_([^/]+)/", path)
        rows = pd.DataFrame(_rows(data))
        has_time = rows.time_s.between(0, float("inf"), inclusive="neither")
        converted.tables[find_gpu(device.replace("_", " ")).id] = converted.keep(rows, has_time, "it did not run")
    return converted


def _rows(data: bytes) -> Iterator[dict[str, float]]:
    """A shape is written like ``('512', '4096', '16', ...)``, and a configuration like ``num_warps: 2, ...``."""
    for key, timings in json.loads(data)["timings"].items():
        shape = dict(zip("mnk", map(int, re.findall(r"'(\d+)'", key)), strict=True))
        for timing in timings:
            settings = dict(re.findall(r"(\w+): (\w+)", timing["config"]))
            yield shape | {name: int(settings[name]) for name in _PARAMETERS} | {"time_s": timing["runtime"] * 1e-3}
