"""Converted data sets in ``$PERFSCOPE_HOME/datasets``: one NumPy archive each, with a member for every column."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from perfscope.core.errors import UnavailableError, os_reason
from perfscope.core.gpu import Gpu
from perfscope.core.home import home_folder
from perfscope.core.ops import KINDS
from perfscope.core.stored import check_version, replacing, version_of

FORMAT = 2
"""Goes up whenever the layout or a converter's output changes. `read_table` brings older ones up to date."""


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    """What a stored data set holds."""

    format: int = FORMAT
    licence: str
    trainable: bool
    """Whether shipped weights may be fitted to it."""
    rows: dict[str, int]
    """By table. A table of single ops is named after their kind."""
    left_out: dict[str, int] = {}
    """How many of the publisher's rows were not converted, by reason."""
    gpus: list[Gpu] = []
    """The cards in it that the catalogue lacks."""


def datasets_folder() -> Path:
    return home_folder() / "datasets"


def path_of(name: str) -> Path:
    return datasets_folder() / f"{name}.npz"


def stored_names() -> list[str]:
    return sorted(path.stem for path in datasets_folder().glob("*.npz"))


def write(
    name: str, contents: Contents, tables: Mapping[str, pd.DataFrame], files: Mapping[str, bytes] | None = None
) -> None:
    members: dict[str, Any] = {"contents": np.frombuffer(msgspec.json.encode(contents), "uint8")}
    members |= {f"files/{path}": np.frombuffer(data, "uint8") for path, data in (files or {}).items()}
    for table, rows in tables.items():
        for column, values in rows.items():
            if pd.api.types.is_numeric_dtype(values):
                members[f"{table}/{column}"] = _narrowest(values.to_numpy())
            else:
                text = values.astype("category").cat.remove_unused_categories().cat
                members[f"{table}/{column}"] = text.codes.to_numpy()
                members[f"texts/{table}/{column}"] = np.array(list(text.categories), str)
    with replacing(path_of(name)) as file:
        np.savez_compressed(file, allow_pickle=False, **members)


def read_contents(name: str) -> Contents:
    with _opened(name) as archive:
        text = archive["contents"].tobytes()
        check_version(path_of(name), "a data set", version_of(text), FORMAT)
        return msgspec.json.decode(text, type=Contents)


def read_table(name: str, table: str) -> pd.DataFrame:
    """One table, with its text as categories."""
    columns = {}
    with _opened(name) as archive:
        for member in archive.files:
            if member.startswith(f"{table}/"):
                values = archive[member]
                if f"texts/{member}" in archive.files:
                    values = pd.Categorical.from_codes(values, archive[f"texts/{member}"].tolist())
                elif values.dtype == "float32":
                    values = values.astype("float64")
                columns[member.partition("/")[2]] = values
        stored_format = version_of(archive["contents"].tobytes())
    rows = pd.DataFrame(columns, copy=False)
    if stored_format == 1 and table in KINDS:
        rows = _with_loops_marked(rows)
        if name == "pipeweave":  # format 1 had no field for how its products are scaled
            rows["block_scaled"] = 1.0
    return rows


def _with_loops_marked(rows: pd.DataFrame) -> pd.DataFrame:
    """Format 1 called a hot loop ``device`` too. Only rows from a run, which state their bytes, were not loops."""
    is_eager = rows["timing"] == "eager" if "timing" in rows else False
    is_from_run = rows["dram_bytes"].notna() if "dram_bytes" in rows else False
    timings = ["device", "eager", "loop"]
    codes = np.select([is_eager, is_from_run], [timings.index("eager"), timings.index("device")], timings.index("loop"))
    return rows.assign(timing=pd.Categorical.from_codes(np.broadcast_to(codes, len(rows)), pd.Index(timings)))


def read_kept_file(name: str, path: str) -> bytes:
    """One of the publisher's files that the data set keeps as it was."""
    with _opened(name) as archive:
        return bytes(archive[f"files/{path}"].tobytes())


@contextmanager
def _opened(name: str) -> Iterator[Any]:
    path = path_of(name)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            yield archive
    except (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error, msgspec.DecodeError) as error:
        problem = os_reason(error) if isinstance(error, OSError) else "it is damaged"
        raise UnavailableError(f"{path}: cannot read it: {problem}. {_again(name)}") from error


def _again(name: str) -> str:
    return f"Make it again with `perfscope datasets fetch {name}`, or with `perfscope datasets add` if it is your own."


def _narrowest(values: Any) -> Any:
    if values.dtype == "float64":
        narrow = values.astype("float32")
        return narrow if np.array_equal(narrow, values, equal_nan=True) else values
    return values
