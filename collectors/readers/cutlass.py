"""The CUTLASS profiler's CSV, as a file or at the end of its console output. Each result counts as one launch."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from perfscope.collectors.readers.source import Source
from perfscope.core.ops import DType, Matmul
from perfscope.core.reading.columns import SECONDS, Numbers
from perfscope.core.reading.text_table import Layout, TextTable, check_ending, merge_alike, stray_warnings
from perfscope.core.run import Run, RunInfo
from perfscope.core.tables import table_from_rows

_LAYOUT = Layout(
    re.compile("Provider", re.IGNORECASE), lambda table: {"provider", "operation", "runtime"} <= set(table.names)
)
_SIZES = ("m", "n", "k", "batch_count", "d", "h", "w", "c", "t", "r", "s", "g")
_DTYPES: dict[str, DType] = {
    "f64": "fp64",
    "f32": "fp32",
    "tf32": "tf32",
    "f16": "fp16",
    "bf16": "bf16",
    "e4m3": "fp8",
    "e5m2": "fp8",
    "s8": "int8",
    "u8": "int8",
    "e2m1": "fp4",
}


def recognises(source: Source) -> bool:
    console = re.search(r"Problem ID: \d+\s+Provider: \w+\s+OperationKind:", source.head_text)
    return bool(console) or any(_LAYOUT.headers(source.head_text))


def read(source: Source) -> Run:
    text = source.text()
    blocks = _LAYOUT.tables(text)
    ending = check_ending(text, blocks, cut_off=source.cut_off)
    tables = merge_alike(blocks)
    for table in tables:
        table.keep(
            [
                bool(provider and name)
                for provider, name in zip(*map(table.cells, ("provider", "operation")), strict=True)
            ]
        )
    results = [result for table in tables for result in _results(source, table)]
    if not results:
        raise source.error("it has no row of CSV results. Let cutlass_profiler finish, or give it --output=NAME.")
    timed = [r for r in results if r["time_s"] > 0 and r.get("status", "success").lower() == "success"]
    strays = [number for table in tables for number, line in table.strays.items() if table.delimiter in line]
    warnings = [*ending.warnings, *stray_warnings(strays)]
    if len(timed) < len(results):
        warnings.append(f"Results that failed or were not timed were left out: {len(results) - len(timed):,}.")
    if wrong := sum(result.get("disposition", "").lower() in ("incorrect", "failed") for result in timed):
        warnings.append(f"Results that failed verification are counted: {wrong:,}. See the Disposition column.")
    info = RunInfo(
        collectors=("cutlass",),
        clock="relative",
        complete=ending.complete,
        warnings=tuple(warnings),
        missing={} if timed else {"kernels": "The profiler timed no kernel. See the file's Status column."},
    )
    activities = [{"name": _name(result), "time_s": result["time_s"], "operator": n} for n, result in enumerate(timed)]
    return Run(
        info=info,
        activities=table_from_rows("activities", activities),
        operators=table_from_rows("operators", [_operator(result) for result in timed]),
    )


def _results(source: Source, table: TextTable) -> Iterator[dict[str, Any]]:
    """Each row's cells by name, with ``time_s``, ``bytes``, ``flops`` and the problem's ``sizes`` as numbers."""
    # Of a GEMM's columns, C and D are tensors. Only a convolution has c and d as sizes.
    names = [name for name in _SIZES if name in table.names and (table.find("conv_kind") or name not in ("c", "d"))]
    numbers = Numbers(source.shown_as, table, ("runtime", "gb/s", "gflops"), counts=(*names, "bytes", "flops"))
    sizes = {name: numbers.column(name) for name in names}
    figures = {"time_s": numbers.column("runtime", SECONDS, "ms"), **{n: numbers.column(n) for n in ("bytes", "flops")}}
    for index, row in enumerate(table.rows):
        yield {
            **dict(zip(table.names, row, strict=True)),
            **{name: float(values[index]) for name, values in figures.items()},
            "sizes": {name: int(values[index]) for name, values in sizes.items() if 1 <= values[index] < 2**40},
        }


def _name(result: Mapping[str, Any]) -> str:
    """A cuBLAS or cuDNN row carries the name of the CUTLASS kernel that it was compared with."""
    provider, operation = result["provider"], result["operation"]
    return str(operation) if provider.upper() == "CUTLASS" else f"{provider} for {operation}"


def _operator(result: Mapping[str, Any]) -> dict[str, Any]:
    kind, sizes = result.get("operationkind", "").lower(), result["sizes"]
    element = (result.get("a") or result.get("activation") or "").partition(":")[0].lower()
    dtype, precision = _arithmetic(result, element)
    ops = None
    if kind == "gemm" and dtype and {"m", "n", "k"} <= sizes.keys():
        product = Matmul(m=sizes["m"], n=sizes["n"], k=sizes["k"], batch=sizes.get("batch_count", 1), dtype=dtype)
        ops = msgspec.json.encode([product]).decode()
    return {
        "name": kind or "unnamed operation",
        "shapes": " ".join([element, *(f"{name}={size}" for name, size in sizes.items())]).strip(),
        "ops": ops,
        "flops": result["flops"],
        "dram_bytes": result["bytes"],
        "precision": precision,
    }


def _arithmetic(result: Mapping[str, Any], element: str) -> tuple[DType | None, str | None]:
    """The operands' type, and the pipe that multiplies them."""
    dtype = _DTYPES.get(element.removeprefix("f") if element.startswith("fe") else element)
    op_class = result.get("op_class", "").lower()
    if result["provider"].upper() != "CUTLASS":
        # The other columns describe the CUTLASS kernel. The libraries use tensor cores wherever the type allows.
        return dtype, dtype and Matmul(m=1, n=1, k=1, dtype=dtype).precision
    if op_class == "simt":
        return dtype, {"f64": "fp64", "f32": "fp32", "f16": "fp16"}.get(result.get("accum", "").lower())
    if dtype is None or "tensorop" not in op_class:
        return dtype, None
    if dtype == "fp32":
        # Tensor cores take FP32 operands only after narrowing them, to TF32 unless the name says otherwise.
        narrowed = re.search(r"_s\d+(bf16|f16)[a-z]", result["operation"])
        return "tf32", f"{_DTYPES[narrowed[1]]}_tc" if narrowed else "tf32_tc"
    return dtype, f"{dtype}_tc"
