"""Specifications in data-sheet units: the form of the catalogue and of users' specification files."""

import difflib
import math
import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.core.text import encoding_advice

TEXT_FIELDS = {
    "id": "id",
    "name": "name",
    "nvml_name": "name",
    "vendor": "vendor",
    "architecture": "architecture",
    "mem_type": "memory_type",
}
_COUNTS = ("sm_count", "max_threads_per_sm")
_SCALED = {
    "base_mhz": ("base_clock_hz", 1e6),
    "boost_mhz": ("boost_clock_hz", 1e6),
    "mem_gb": ("memory_bytes", 2.0**30),
    "bw_gbs": ("dram_bytes_per_s", 1e9),
    "l2_mb": ("l2_bytes", 2.0**20),
    "smem_kb_per_sm": ("shared_bytes_per_sm", 2.0**10),
    "tdp_w": ("power_limit_w", 1.0),
    "idle_w_min": ("idle_min_w", 1.0),
    "idle_w_max": ("idle_max_w", 1.0),
}
_PEAKS = {
    "fp64_tflops": "fp64",
    "fp32_tflops": "fp32",
    "fp32_matrix_tflops": "fp32_matrix",
    "fp16_tflops": "fp16",
    "fp64_tc_tflops": "fp64_tc",
    "tf32_tc_tflops": "tf32_tc",
    "fp16_tc_tflops": "fp16_tc",
    "fp16_tc_acc16_tflops": "fp16_tc_acc16",
    "bf16_tc_tflops": "bf16_tc",
    "fp8_tc_tflops": "fp8_tc",
    "int8_tc_tops": "int8_tc",
    "fp4_tc_tflops": "fp4_tc",
}
FIGURE_KEYS = (*_COUNTS, *_SCALED, *_PEAKS)
KEYS = (*TEXT_FIELDS, "compute_capability", *FIGURE_KEYS, "like")
_COMMENT = re.compile(r"note|source(_\w+)?|nvml_name_seen")
_LARGEST_FIGURE = 1e6
"""No figure in data-sheet units comes near this; one that does was written in base units."""


def from_datasheet(row: Mapping[str, Any], label: str, source: Literal["catalogue", "file"], base: Gpu | None) -> Gpu:
    """A `Gpu` from data-sheet keys. Whatever ``row`` leaves blank comes from ``base``."""
    fields: dict[str, Any] = msgspec.structs.asdict(base) if base else {}
    peaks = dict(base.peak_flops_per_s) if base else {}
    for key, value in row.items():
        if value is None or value == "" or key == "like" or _COMMENT.fullmatch(key):
            continue
        if key in TEXT_FIELDS:
            fields[TEXT_FIELDS[key]] = str(value).strip()
        elif key == "compute_capability":
            fields[key] = f"{_figure(label, key, value):.1f}"
        elif key in _COUNTS:
            fields[key] = _count(label, key, value)
        elif key in _SCALED:
            field, scale = _SCALED[key]
            fields[field] = _figure(label, key, value) * scale
        elif key in _PEAKS:
            peaks[_PEAKS[key]] = float(round(_figure(label, key, value) * 1e12))
        else:
            close = difflib.get_close_matches(key, KEYS, n=1)
            advice = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(KEYS)}."
            raise InputError(f"{label}: {key[:60]!r} is not a key of a GPU specification. {advice}")
    return Gpu(**{**fields, "source": source, "peak_flops_per_s": peaks})


def _figure(label: str, key: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 1 / _LARGEST_FIGURE < number < _LARGEST_FIGURE:
        advice = encoding_advice(str(value)) or "Write a positive number in the unit that the key names."
        raise InputError(f"{label}: {key} is {str(value)[:40]!r}. {advice}")
    return number


def _count(label: str, key: str, value: Any) -> int:
    number = _figure(label, key, value)
    if not number.is_integer():
        raise InputError(f"{label}: {key} is {value!r}. Write a whole number.")
    return int(number)
