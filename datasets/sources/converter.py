"""What every converter takes and gives."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from perfscope.core.catalogue import find_gpu
from perfscope.core.gpu import Gpu

Files = Mapping[str, bytes]
"""A publisher's files, by their paths in its repository. Their checksums have been verified."""


@dataclass(frozen=True)
class Converted:
    ops: list[pd.DataFrame] = field(default_factory=list)
    """Measurements of single ops, in the compact form."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Measurements of anything else, such as whole networks."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Rows that were not converted, by reason."""
    gpus: dict[str, Gpu] = field(default_factory=dict)
    """By id, any cards that the catalogue may lack."""
    files: dict[str, bytes] = field(default_factory=dict)
    """By path, any of the publisher's files that are kept as they are."""

    def keep(self, rows: pd.DataFrame, wanted: Any, otherwise: str) -> pd.DataFrame:
        """The ``wanted`` rows. The rest are counted under the reason ``otherwise``."""
        kept: pd.DataFrame = rows[wanted]
        self.leave_out(len(rows) - len(kept), otherwise)
        return kept

    def leave_out(self, count: int, reason: str) -> None:
        if count:
            self.left_out[reason] = self.left_out.get(reason, 0) + count


def read_csv(data: bytes) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(data))


def gpu_ids(names: "pd.Series[Any]") -> "pd.Series[Any]":
    """Catalogue ids for the names that the devices gave themselves."""
    return names.map({name: find_gpu(name).id for name in names.unique()})
