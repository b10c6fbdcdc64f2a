"""The text of a forecast from source: the kernel's work, what limits it on each GPU, and what to fix."""

from collections.abc import Mapping, Sequence

from perfscope.analysis.units import counted, percent, quantity
from perfscope.models.forecast import Forecast
from perfscope.models.forecast_parts import CompiledKernel, SourceFinding, SourceLaunch
from perfscope.views.forecast.sections import Block, Sections, figures_table, star_legend, totals
from perfscope.views.layout import paragraph

_UNITS = {
    "issue": "issue slots",
    "fp32": "FP32 pipe",
    "fp64": "FP64 pipe",
    "fp16": "FP16 pipe",
    "integer": "integer pipe",
    "sfu": "special functions",
    "tensor": "tensor cores",
    "l1": "L1 and shared",
    "l2": "L2",
    "dram": "DRAM",
    "blocks": "block starts",
}
_LABEL = 11
_NOTABLE_EXCESS = 1.1


def sections(launch: SourceLaunch, forecasts: Sequence[Forecast], width: int) -> Sections:
    timed = [forecast for forecast in forecasts if forecast.time_s]
    kernels = [(forecast.gpu, forecast.compiled) for forecast in timed if forecast.compiled]
    if not kernels:
        return Sections(subject=_subject(launch), figures=[])
    label = max(_LABEL, *(len(gpu) + 2 for gpu, _ in kernels))
    return Sections(
        subject=_subject(launch),
        figures=[figures_table(timed, totals(timed), width) + star_legend(timed)],
        details=[
            _work(kernels[0][1].counters or {}, width),
            [line for gpu, kernel in kernels for line in paragraph(gpu, _limits(kernel), width, label)],
            _findings(kernels, launch.file, width),
        ],
    )


def _subject(launch: SourceLaunch) -> str:
    grid, block = ("x".join(map(str, sides)) for sides in (launch.grid, launch.block))
    name = (launch.kernel or "").removeprefix("void ").partition("(")[0] or launch.file
    return f"{name}, grid {grid}, block {block}, {'warm' if launch.warm else 'cold'} L2"


def _work(counters: Mapping[str, float], width: int) -> Block:
    def count(key: str) -> str:
        return quantity(counters[key], "").replace(" ", "") if counters[key] >= 1000 else str(counters[key])

    lines = {
        "Work": f"{quantity(counters['flops'], 'FLOP')} in {count('instructions')} warp instructions",
        "Global": f"{count('global_load_requests')} loads of {count('global_load_sectors')} sectors, "
        f"{count('global_store_requests')} stores of {count('global_store_sectors')}",
    }
    if counters["atomic_requests"]:
        lines["Global"] += f", {count('atomic_requests')} atomics"
    if (excess := counters["global_sectors"] / max(counters["global_sectors_ideal"], 1)) >= _NOTABLE_EXCESS:
        lines["Global"] += f"; {excess:.1f} times what coalesced access needs"
    if wavefronts := counters["shared_wavefronts"]:
        conflicts = percent(counters["shared_conflicts"] / wavefronts)
        lines["Shared"] = f"{count('shared_wavefronts')} wavefronts, {conflicts} from bank conflicts"
    return [line for label, text in lines.items() for line in paragraph(label, text, width, _LABEL)]


def _limits(kernel: CompiledKernel) -> str:
    counters, bound = kernel.counters or {}, kernel.bound or ""
    busiest = sorted(kernel.busy.items(), key=lambda item: -item[1])[:3]
    busy = ", ".join(f"{_UNITS.get(unit, unit)} {percent(min(share, 1))}" for unit, share in busiest)
    spills = f" and spills {counters['spill_bytes']} B" if counters["spill_bytes"] else ""
    return (
        f"Limited by {_UNITS.get(bound, bound)}. Busy: {busy}. DRAM moves {quantity(counters['dram_bytes'], 'B')}. "
        f"A thread has {counters['registers']} registers{spills}. An SM holds "
        f"{counted(kernel.blocks_per_sm or 0, 'block')}, {percent(counters['theoretical_occupancy'])} occupancy, "
        f"set by {kernel.occupancy_limit}; {counters['waves']:,.2f} waves."
    )


def _findings(kernels: Sequence[tuple[str, CompiledKernel]], file: str, width: int) -> Block:
    by_kind: dict[str, list[tuple[str, SourceFinding]]] = {}
    for gpu, kernel in kernels:
        for finding in kernel.findings:
            by_kind.setdefault(finding.kind, []).append((gpu, finding))
    lines = ["Most worth fixing (predicted limits)"] if by_kind else []
    for number, found in enumerate(by_kind.values(), 1):
        _, first = found[0]
        gains = ", ".join(f"{percent(finding.gain_fraction)} on {gpu}" for gpu, finding in found)
        lines += paragraph(f"{number}. ", f"{first.title}: saves up to {gains}", width)
        lines += paragraph("   ", first.evidence, width) + paragraph("   At:  ", first.places(file), width)
        lines += paragraph("   Try: ", first.action, width)
    return lines
