"""Estimates as the cells of a table, or within a sentence."""

import math

from perfscope.analysis.units import quantity
from perfscope.core.estimate import Estimate


def estimate_cells(estimate: Estimate | None, unit: str) -> list[str]:
    """The value, and its interval in the same multiple of the unit. With no unit, they are plain numbers."""
    if estimate is None:
        return ["-", "-"]
    if not unit:
        return [count_text(estimate.value), f"{count_text(estimate.low)}-{count_text(estimate.high)}"]
    multiple = _shown_multiple(estimate.value, unit)
    ends = (end / multiple for end in (estimate.low, estimate.high))
    return [quantity(estimate.value, unit), "-".join(f"{end:.0f}" if end >= 99.5 else f"{end:.3g}" for end in ends)]


def count_text(count: float) -> str:
    """Whole from 100 up, and to three digits below."""
    return f"{count:,.0f}" if count >= 99.5 else f"{count:.3g}"


def _shown_multiple(value: float, unit: str) -> float:
    """The power of 1,000 in which `quantity` writes this value: from nano up, and for seconds and watts at most 1."""
    if value < 1e-12:
        return 1.0
    thousands = math.floor(math.log10(value / 0.9995) / 3)  # from 999.5, a value rounds up to the next prefix
    return 1000.0 ** min(max(thousands, -3), 0 if unit in ("s", "W") else 6)
