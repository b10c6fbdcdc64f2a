"""A roofline plot in characters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from perfscope.analysis.units import quantity
from perfscope.core.ceilings import Ceilings
from perfscope.core.gpu import Gpu

_ROWS, _COLUMNS, _MARGIN = 10, 52, 7
_MOST_DECADES = 5


def roofline_plot(
    points: Sequence[tuple[str, Mapping[str, Any]]], gpu: Gpu, measured: Ceilings | None = None
) -> list[str]:
    """Labelled kernel records under the GPU's roofs, log-log. Empty if none has a position."""
    placed = [(label, row) for label, row in points if row["dram_intensity"] and row["flops_per_s"]]
    pipes = {gpu.pipe(row["precision"] or "fp32") for _, row in placed}
    roofs = {pipe: math.log10(gpu.roof(pipe) or 1) for pipe in sorted(filter(None, pipes))}
    if not roofs or not gpu.dram_bytes_per_s:
        return []
    slope = math.log10(gpu.dram_bytes_per_s)
    xs, ys = ([math.log10(row[key]) for _, row in placed] for key in ("dram_intensity", "flops_per_s"))
    top = max(roofs.values())
    bottom = max(min(*ys, min(roofs.values()) - 1), top - _MOST_DECADES)
    right = math.ceil(max(top - slope + 0.3, min(max(xs), top - slope + 2)))
    left = math.floor(max(min(*xs, bottom - slope), right - 7))

    def column(x: float) -> int:
        return min(max(round((x - left) / (right - left) * (_COLUMNS - 1)), 0), _COLUMNS - 1)

    def line(y: float) -> int:
        return min(max(round((top - y) / (top - bottom) * (_ROWS - 1)), 0), _ROWS - 1)

    heights = [top - n * (top - bottom) / (_ROWS - 1) for n in range(_ROWS)]
    canvas = [[" "] * _COLUMNS for _ in heights]
    legends = [""] * _ROWS
    for cells, height in zip(canvas, heights, strict=True):
        if height - slope >= left:
            cells[column(height - slope)] = "/"
    for pipe, peak in sorted(roofs.items(), key=lambda roof: -roof[1]):
        start = column(heights[line(peak)] - slope) + 1
        canvas[line(peak)][start:] = "-" * (_COLUMNS - start)
        legends[line(peak)] = legends[line(peak)] or f" {pipe} {quantity(10**peak, '')}"
    key = []
    if measured:
        peaks = {pipe: peak for pipe, peak in measured.peak_flops_per_s.items() if pipe in roofs}
        reach = math.log10(measured.dram_bytes_per_s)
        dots = [(row, column(height - reach)) for row, height in enumerate(heights) if height - reach >= left]
        for peak in map(math.log10, peaks.values()):
            dots += [(line(peak), n) for n in range(column(heights[line(peak)] - reach), _COLUMNS)]
        for row, n in dots:
            canvas[row][n] = "." if canvas[row][n] == " " else canvas[row][n]
        figures = "".join(f", {pipe} {quantity(peak, '')}" for pipe, peak in list(peaks.items())[:2])
        key = [f"{'':>{_MARGIN}}  . is measured: {quantity(measured.dram_bytes_per_s, 'B/s')}{figures}"]
    for (label, _), x, y in zip(placed, xs, ys, strict=True):
        cells = canvas[line(y)]
        free = [n for n in range(_COLUMNS) if not cells[n].isalpha()]
        cells[min(free, key=lambda n: abs(n - column(x)))] = label

    ticks = [" "] * (_COLUMNS + 6)
    for decade in range(left, right + 1):
        text = f"{10.0**decade:g}"
        ticks[column(decade) : column(decade) + len(text)] = text
    labels = [quantity(10**height, "") if n % 3 == 0 else "" for n, height in enumerate(heights)]
    return [
        f"FLOP/s against FLOP/byte of DRAM (/ is {quantity(gpu.dram_bytes_per_s, 'B/s')}), log-log",
        *(f"{a:>{_MARGIN}} |{''.join(b)}{c}".rstrip() for a, b, c in zip(labels, canvas, legends, strict=True)),
        f"{'':>{_MARGIN}}  {''.join(ticks)}".rstrip(),
        *key,
    ]
