"""NVIDIA's aiconfigurator tables: the operators of LLM serving, timed as replays of a CUDA graph."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from perfscope.core.errors import missing_extra
from perfscope.datasets.schema import compact
from perfscope.datasets.sources.converter import Converted, Files

_GPUS = {
    "a100_sxm": "a100-sxm4-80gb",
    "l40s": "l40s",
    "h100_sxm": "h100-sxm",
    "h200_sxm": "h200-sxm",
    "b200_sxm": "b200",
    "b300_sxm": "b300",
    "gb200": "gb200",
    "gb300": "gb300",
    "rtx_pro_6000_server": "rtx-pro-6000-server",
}
_DTYPES = {"bfloat16": "bf16", "half": "fp16", "fp8": "fp8", "fp8_block": "fp8", "nvfp4": "fp4"}
_DTYPES |= {"int8": "int8", "sq": "int8"}
_MIXED = "weights and activations of different types"
_TABLE = re.compile(r".*/systems/data/(\w+)/\w+/(\w+)/([^/]+)/(\w+)_perf\.parquet")

Labels = dict[str, str]


def convert(files: Files) -> Converted:
    if find_spec("pyarrow") is None:
        raise missing_extra("Reading aiconfigurator's tables", "pyarrow", "datasets")
    (wheel,) = files.values()
    result = Converted()
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        for (folder, library, table), versions in _versions(archive).items():
            for version, rows in _current(archive, versions, result):
                if folder not in _GPUS:
                    result.leave_out(len(rows), "a GPU that the catalogue lacks")
                    continue
                labels = {"gpu": _GPUS[folder], "library": library, "library_version": version}
                result.ops.append(_CONVERTERS[table](rows, labels, result))
    return result


def _versions(archive: zipfile.ZipFile) -> dict[tuple[str, str, str], dict[str, str]]:
    members: dict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)
    for member in sorted(archive.namelist()):
        if match := _TABLE.fullmatch(member):
            folder, library, version, table = match.groups()
            if table in _CONVERTERS and (table == "nccl") == (library == "nccl"):
                members[folder, library, table][version] = member
    return members


def _current(
    archive: zipfile.ZipFile, versions: dict[str, str], result: Converted
) -> Iterator[tuple[str, pd.DataFrame]]:
    """The newest rows of each data type (a release may add a table for just one), and any that have power."""
    seen: set[str] = set()
    for version in sorted(versions, key=lambda text: list(map(int, re.findall(r"\d+", text))), reverse=True):
        rows = pd.read_parquet(io.BytesIO(archive.read(versions[version])))
        if "power" not in rows:
            dtypes = rows[next(name for name in rows.columns if name.endswith("_dtype"))]
            rows = result.keep(rows, ~dtypes.isin(seen), "measured again with a newer version")
            seen.update(dtypes.unique())
        if len(rows):
            yield version, rows


def _medians(rows: pd.DataFrame, key: list[str]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """One row per key, and its readings."""
    merged = rows.groupby(key, as_index=False)[[name for name in ("latency", "power") if name in rows]].median()
    return merged, {"time_s": merged["latency"] * 1e-3} | ({"power_w": merged["power"]} if "power" in rows else {})


def _gemm(rows: pd.DataFrame, labels: Labels, result: Converted) -> pd.DataFrame:
    rows = result.keep(rows, rows["gemm_dtype"].isin(_DTYPES), _MIXED)
    rows, readings = _medians(rows, ["gemm_dtype", "m", "n", "k"])
    scheme, m, n, k = (rows[name] for name in ("gemm_dtype", "m", "n", "k"))
    without_graph = (scheme == "fp8_block") & (labels["library"] == "vllm")
    op = {"op": "matmul", "m": m, "n": n, "k": k, "dtype": scheme.map(_DTYPES)}
    how = {"variant": scheme.where(scheme == "fp8_block"), "timing": np.where(without_graph, "eager", "loop")}
    return compact(labels | op | how | readings, group=[n, k], key=[m, n, k])


def _attention(rows: pd.DataFrame, labels: Labels, result: Converted) -> pd.DataFrame:
    prefill = rows["op_name"].iloc[0] == "context_attention"
    rows = result.keep(rows, rows["attn_dtype"] == rows["kv_cache_dtype"], "queries and KV cache of different types")
    shape = ["batch_size", "isl", "step", "num_heads", "num_key_value_heads", "head_dim"]
    rows, readings = _medians(rows.assign(window=rows.get("window_size", 0)), ["attn_dtype", "window", *shape])
    key = batch, queries, cached, heads, kv_heads, head_dim = [rows[name] for name in shape]
    op = {"op": "attention", "dtype": rows["attn_dtype"].map(_DTYPES), "causal": True, "window": rows["window"]}
    sizes = {"batch": batch, "q_len": queries, "kv_len": cached + queries}
    sizes |= {"heads": heads, "kv_heads": kv_heads, "head_dim": head_dim}
    how = {"variant": "prefill" if prefill else "decode"}
    return compact(labels | op | sizes | how | readings, group=[batch, queries if prefill else cached], key=key)


def _moe(rows: pd.DataFrame, labels: Labels, result: Converted) -> pd.DataFrame:
    rows = result.keep(rows, rows["moe_ep_size"] == 1, "experts spread over several GPUs")
    rows = result.keep(rows, rows["moe_dtype"].isin(_DTYPES), _MIXED)
    # Nemotron 3's experts have two matrices, not three. Only their sizes tell them apart in the tables.
    rows = result.keep(rows, (rows["hidden_size"] != 2688) & (rows["topk"] != 22), "experts without a gate")
    shape = ["num_tokens", "hidden_size", "inter_size", "num_experts", "topk"]
    rows = rows.assign(inter_size=rows["inter_size"] // rows["moe_tp_size"])
    rows, readings = _medians(rows, ["moe_dtype", "distribution", *shape])
    key = [rows[name] for name in shape]
    op = {"op": "moe", "dtype": rows["moe_dtype"].map(_DTYPES)}
    sizes = dict(zip(("tokens", "hidden", "intermediate", "experts", "top_k"), key, strict=True))
    how = {"variant": rows["distribution"].where(rows["moe_dtype"] != "fp8_block", "fp8_block " + rows["distribution"])}
    return compact(labels | op | sizes | how | readings, group=key[1:], key=key)


def _nccl(rows: pd.DataFrame, labels: Labels, result: Converted) -> pd.DataFrame:
    rows, readings = _medians(rows, ["op_name", "nccl_dtype", "num_gpus", "message_size"])
    elements, gpus = rows["message_size"], rows["num_gpus"]
    op = {"op": "collective", "kind": rows["op_name"].replace("alltoall", "all_to_all")}
    sizes = {"elements": elements, "gpus": gpus, "dtype": rows["nccl_dtype"].map(_DTYPES)}
    return compact(labels | op | sizes | readings, group=[elements], key=[elements, gpus])


_CONVERTERS: dict[str, Callable[[pd.DataFrame, Labels, Converted], pd.DataFrame]] = {
    "gemm": _gemm,
    "context_attention": _attention,
    "generation_attention": _attention,
    "moe": _moe,
    "nccl": _nccl,
}
