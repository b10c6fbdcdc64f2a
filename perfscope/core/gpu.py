"""A GPU's specification."""

from typing import Literal, get_args

import msgspec

Precision = Literal["fp64", "fp32", "fp16", "fp64_tc", "tf32_tc", "fp16_tc", "bf16_tc", "fp8_tc", "int8_tc", "fp4_tc"]
"""The pipe that arithmetic runs on, which sets its ceiling. ``_tc`` means tensor cores."""

PRECISIONS: tuple[Precision, ...] = get_args(Precision)

# Where libraries run a matrix product on a card whose tensor cores lack the type.
_FALLBACK = {"fp64_tc": "fp64", "tf32_tc": "fp32", "fp16_tc": "fp16", "bf16_tc": "fp32", "fp16": "fp32"}


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """What a GPU can do at best. Unknown figures are ``None``."""

    id: str
    name: str
    source: Literal["catalogue", "file", "device"]
    """``device`` means worked out from the attributes that a live device or a profile reported."""
    vendor: str | None = None
    architecture: str | None = None
    compute_capability: str | None = None
    sm_count: int | None = None
    base_clock_hz: float | None = None
    boost_clock_hz: float | None = None
    memory_bytes: float | None = None
    memory_type: str | None = None
    dram_bytes_per_s: float | None = None
    l2_bytes: float | None = None
    shared_bytes_per_sm: float | None = None
    max_threads_per_sm: int | None = None
    power_limit_w: float | None = None
    idle_min_w: float | None = None
    idle_max_w: float | None = None
    peak_flops_per_s: dict[str, float] = {}
    """Dense peaks by `Precision`, with FP32 accumulation; ``fp16_tc_acc16`` is FP16 with FP16 accumulation, and
    ``fp32_matrix`` is FP32 on AMD's matrix cores."""

    def pipe(self, precision: str) -> str | None:
        """The pipe that work asking for ``precision`` gets on this card; ``None`` if no peak is known."""
        pipe: str | None = precision
        while pipe is not None and pipe not in self.peak_flops_per_s:
            if pipe.endswith("_tc") and self._tensor_peaks_unknown():
                return None
            pipe = _FALLBACK.get(pipe)
        return pipe

    def peak(self, precision: str) -> float | None:
        """The ceiling, in FLOP/s, for work that asks for ``precision``."""
        pipe = self.pipe(precision)
        return None if pipe is None else self.peak_flops_per_s[pipe]

    def roof(self, precision: str) -> float | None:
        """As `peak`, but the most that any kernel can reach: FP32 products may run on faster matrix cores."""
        peak = self.peak(precision)
        return self.peak_flops_per_s.get("fp32_matrix", peak) if self.pipe(precision) == "fp32" else peak

    def _tensor_peaks_unknown(self) -> bool:
        """The catalogue's blanks mean "has none"; elsewhere no tensor peak at all may mean "not stated"."""
        return self.source != "catalogue" and not any(pipe.endswith("_tc") for pipe in self.peak_flops_per_s)
