"""Which of the published configurations are scored. The rule looks at no measured time.

Each GPU's aligned shapes, and its unaligned ones, are put in the order of a hash and dealt in turn to two parts. That
was done before any error was seen. The model was designed on the ``development`` part, and the ``sealed`` part was
scored only afterwards.
"""

import hashlib
from collections.abc import Iterator
from typing import Literal

import pandas as pd

from perfscope.datasets.library import load_table

SOURCE = "triton-autotune"
Part = Literal["development", "sealed"]
PARTS: tuple[Part, ...] = ("development", "sealed")
GPUS = ("a100-sxm4-80gb", "h100-sxm")
SHAPE = ["m", "n", "k"]
PARAMETERS = ["BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages"]
ALIGNMENT = 16
"""Triton compiles wider loads for sizes that are multiples of this."""
_SHAPES = 3
"""For each part, GPU and alignment."""
_CONFIGURATIONS = {"development": 13, "sealed": 16}
"""That are taken from each shape."""
_LEAST_CONFIGURATIONS = 24
"""That a shape must have."""
_MOST_ELEMENTS_PER_THREAD = 768
"""Of the three tiles. That is three times a thread's registers, and larger tiles can take minutes to compile."""
_SEEN_BEFORE = {(8192, 4096, 2048), (4096, 4096, 2048), (5138, 3666, 2140), (1931, 1514, 7997)}
"""An earlier model's errors on these were known, so they are in neither part."""


def sample(part: Part) -> pd.DataFrame:
    """The data set's rows, with ``gpu`` and ``aligned``."""
    return pd.concat([rows for gpu in GPUS for rows in _shapes(gpu, part)], ignore_index=True)


def is_aligned(table: pd.DataFrame) -> "pd.Series[bool]":
    return (table[SHAPE] % ALIGNMENT == 0).all(axis=1)


def is_quick_to_compile(table: pd.DataFrame) -> "pd.Series[bool]":
    rows, columns, depth = table.BLOCK_SIZE_M, table.BLOCK_SIZE_N, table.BLOCK_SIZE_K
    elements_per_thread = (rows * columns + depth * (rows + columns)) / (32 * table.num_warps)
    return elements_per_thread <= _MOST_ELEMENTS_PER_THREAD


def _shapes(gpu: str, part: Part) -> Iterator[pd.DataFrame]:
    table = load_table(SOURCE, gpu)[[*SHAPE, *PARAMETERS, "time_s"]].astype(dict.fromkeys(SHAPE + PARAMETERS, int))
    table = table.assign(gpu=gpu, aligned=is_aligned(table))
    for _, alike in table[is_quick_to_compile(table)].groupby("aligned"):
        shapes = [
            configurations
            for shape, configurations in alike.groupby(SHAPE)
            if len(configurations) >= _LEAST_CONFIGURATIONS and shape not in _SEEN_BEFORE
        ]
        shapes.sort(key=lambda configurations: _hashes(configurations[SHAPE].head(1)).iloc[0])
        for configurations in shapes[PARTS.index(part) :: len(PARTS)][:_SHAPES]:
            order = _hashes(configurations[PARAMETERS]).sort_values().index
            yield configurations.loc[order[: _CONFIGURATIONS[part]]]


def _hashes(table: pd.DataFrame) -> "pd.Series[str]":
    digests = [hashlib.sha256(f"timing {row}".encode()).hexdigest() for row in table.to_numpy().tolist()]
    return pd.Series(digests, table.index)
