"""Measured candidates, and a GPU's measured ceilings, for a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from perfscope.analysis.units import counted, percent, quantity
from perfscope.collectors.harness.measurement import CandidateMeasurement
from perfscope.core.ceilings import Ceilings
from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu
from perfscope.views.layout import fit, one_line, paragraph, table

_LABEL = 11


def progress_line(number: int, total: int, measurement: CandidateMeasurement) -> str:
    time_s = measurement.time_s
    result = quantity(time_s.value, "s") if time_s else measurement.failed
    return f"[{number}/{total}] {fit(measurement.id, 44).rstrip()}: {result}"


def measured_report(
    measurements: Sequence[CandidateMeasurement], fast_p: Mapping[str, float], tasks: int, path: Path, width: int
) -> str:
    timed = sorted((each for each in measurements if each.speedup), key=lambda each: -_value(each.speedup))
    heading = f"Measured on {measurements[0].gpu}"
    if timed:
        heading += ", L2 flushed" if timed[0].l2_flushed else ", L2 warm"
    failures = []
    for each in measurements:
        if each.failed:
            failures += paragraph(each.failed.capitalize(), f"{each.id}: {each.reason}", width, _LABEL)
    blocks = [paragraph("", heading, width), _table(timed, width) if timed else [], failures]
    closing = []
    if timed:
        passed = [check for check in timed[0].checks if all(check in each.checks for each in timed)]
        closing += paragraph("Checked", ", ".join(passed), width, _LABEL)
    if wavering := [each.id for each in timed if not each.repeatable]:
        closing += paragraph("Varies", f"within the tolerance from run to run: {', '.join(wavering)}", width, _LABEL)
    shares = ", ".join(f"{percent(share)} over {p}x" for p, share in fast_p.items() if p in ("1", "1.5", "2"))
    closing += paragraph(
        "fast_p", f"of {counted(tasks, 'task')}: {percent(fast_p['0'])} correct, {shares}", width, _LABEL
    )
    return "\n\n".join("\n".join(block) for block in (*blocks, [*closing, f"Saved in {one_line(str(path))}"]) if block)


def _table(timed: Sequence[CandidateMeasurement], width: int) -> list[str]:
    columns = [
        ("candidate", "", [each.id for each in timed]),
        ("time", "measured", [quantity(_value(each.time_s), "s") for each in timed]),
        ("reference", "measured", [quantity(_value(each.reference_time_s), "s") for each in timed]),
        ("speed-up", "derived", [f"{_times(_value(each.speedup))}x" for each in timed]),
        ("90%", "", [f"{_times(s.low)}-{_times(s.high)}" for each in timed if (s := each.speedup)]),
        ("energy", "derived", [quantity(each.energy_j, "J") for each in timed]),
        ("roof", "derived", [percent(each.roof_fraction) for each in timed]),
    ]
    shown = [[name, origin, *cells] for name, origin, cells in columns if set(cells) != {"-"}]
    return table(list(zip(*shown, strict=True)), width)


def ceilings_report(ceilings: Ceilings, gpu: Gpu | None, width: int) -> str:
    sheet = gpu.peak_flops_per_s if gpu else {}
    figures = [
        ("DRAM", ceilings.dram_bytes_per_s, gpu.dram_bytes_per_s if gpu else None, "B/s"),
        ("L2", ceilings.l2_bytes_per_s, None, "B/s"),
        *((name, peak, sheet.get(name), "FLOP/s") for name, peak in ceilings.peak_flops_per_s.items()),
        ("launch", ceilings.launch_s, None, "s"),
        ("launch in a graph", ceilings.graph_launch_s, None, "s"),
        *(
            (f"power, {load}", watts, gpu.power_limit_w if gpu and load != "idle" else None, "W")
            for load, watts in ceilings.power_w.items()
        ),
    ]
    rows = [
        [f"  {name}", quantity(value, unit), quantity(stated, unit), percent(value / stated if stated else None)]
        for name, value, stated, unit in figures
    ]
    heading = one_line(f"{ceilings.gpu} ({ceilings.created[:10]}): ceilings")
    return "\n".join([heading, *table([["", "measured", "data sheet", "share"], *rows], width)])


def _value(estimate: Estimate | None) -> float:
    return estimate.value if estimate else 0.0


def _times(ratio: float) -> str:
    if ratio < 0.1:
        return f"{ratio:.2g}"
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:,.{1 if ratio < 100 else 0}f}"
