"""What ``perfscope datasets`` does besides fetching: adding users' measurements, and describing what is stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError, UnavailableError
from perfscope.core.gpu import Gpu
from perfscope.datasets import store
from perfscope.datasets.library import contents_of
from perfscope.datasets.manifest import pinned_files
from perfscope.datasets.own import OWN_LICENCE, check_new_name, keep_own
from perfscope.datasets.own_runs import convert_run
from perfscope.datasets.own_tables import convert_csv
from perfscope.datasets.sources import SOURCES
from perfscope.datasets.sources.converter import Converted
from perfscope.workflows.runs.load import load_reference

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
_FACETS = {"gpus": "gpu", "dtypes": "dtype", "libraries": "library", "timings": "timing", "caveats": "caveat"}


def add_dataset(name: str, references: Sequence[str], *, gpu: str | None, replace: bool) -> None:
    """Store the measurements in runs and CSV files as one data set. Nothing is stored unless all of them are read."""
    check_new_name(name, replace=replace)
    card = None if gpu is None else find_gpu(gpu)
    keep_own(name, [convert_reference(reference, card) for reference in dict.fromkeys(references)])


def list_datasets() -> tuple[list[dict[str, Any]], list[str]]:
    """The public data sets, then the user's, with ``rows`` ``None`` for those that are not here; and warnings."""
    listed, warnings, stored = [], [], store.stored_names()
    for name in dict.fromkeys([*SOURCES, *stored]):
        rows = None
        try:
            rows = sum(store.read_contents(name).rows.values()) if name in stored else None
        except UnavailableError as error:
            warnings.append(str(error))
        listed.append(_origin(name) | {"rows": rows})
    return listed, warnings


def describe_dataset(name: str) -> dict[str, Any]:
    contents = contents_of(name)
    tables = [{"name": table, **_facets(store.read_table(name, table))} for table in contents.rows]
    return _origin(name) | {"rows": sum(contents.rows.values()), "tables": tables, "left_out": contents.left_out}


def convert_reference(reference: str, gpu: Gpu | None) -> Converted:
    path = Path(reference)
    if _TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
        return convert_csv(path, gpu)
    run = load_reference(reference)
    try:
        return convert_run(run, gpu)
    except InputError as error:
        raise InputError(f"{reference}: {error}") from error


def _origin(name: str) -> dict[str, Any]:
    source, files = SOURCES.get(name), pinned_files(name)
    downloads = files if source and source.downloadable else []
    return {
        "name": name,
        "about": source.about if source else "Your own measurements",
        "licence": source.licence if source else OWN_LICENCE,
        "trainable": source.trainable if source else True,
        "publishers": sorted({f"{file.repository}@{file.version}" for file in files}),
        "download_bytes": sum(file.size_bytes for file in downloads) or None,
    }


def _facets(rows: pd.DataFrame) -> dict[str, Any]:
    values = {key: sorted(rows[column].dropna().unique()) if column in rows else [] for key, column in _FACETS.items()}
    return {"rows": len(rows), "rows_with_power": int(rows["power_w"].count()) if "power_w" in rows else 0, **values}
