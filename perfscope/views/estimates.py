"""Estimates as the cells of a table, or within a sentence."""

from perfscope.analysis.units import quantity, si_prefix
from perfscope.core.estimate import Estimate


def estimate_cells(estimate: Estimate | None, unit: str) -> list[str]:
    """The value, and its interval in the same multiple of the unit. With no unit, they are plain numbers."""
    if estimate is None:
        return ["-", "-"]
    if not unit:
        return [count_text(estimate.value), f"{count_text(estimate.low)}-{count_text(estimate.high)}"]
    multiple, _ = si_prefix(estimate.value, unit)
    ends = (end / multiple for end in (estimate.low, estimate.high))
    return [quantity(estimate.value, unit), "-".join(f"{end:.0f}" if end >= 99.5 else f"{end:.3g}" for end in ends)]


def count_text(count: float) -> str:
    """Whole from 100 up, and to three digits below."""
    return f"{count:,.0f}" if count >= 99.5 else f"{count:.3g}"
