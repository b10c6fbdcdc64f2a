"""What `benchmarks/triton_matmul.py` leaves for the suite, which then compiles no Triton."""

import lzma
from pathlib import Path

import msgspec
import pandas as pd

from perfscope.collectors.source.job import Result
from perfscope.models.evaluation.triton_matmul.sample import PARAMETERS, SHAPE

TIMED_VERSION = "3.2"
"""Of Triton, in the published runs."""
_FILE = Path(__file__).with_name("stored.json.xz")


class Stored(msgspec.Struct, frozen=True):
    analyses: dict[str, dict[str, Result]] = {}
    """By Triton's version, and then by the names of `launch_names`. They hold counts, and no time."""
    peer_errors: dict[str, float] = {}
    """Those of nvMatmulHeuristics, by a score's split and subject."""


def launch_names(rows: pd.DataFrame) -> list[str]:
    return [" ".join(map(str, row)) for row in rows[["gpu", *SHAPE, *PARAMETERS]].to_numpy().tolist()]


def read_stored() -> Stored:
    return msgspec.json.decode(lzma.decompress(_FILE.read_bytes()), type=Stored)


def write_stored(stored: Stored) -> None:
    _FILE.write_bytes(lzma.compress(msgspec.json.encode(stored)))
