"""The sentences about a run's steady step and its memory."""

from collections.abc import Iterator, Mapping
from typing import Any

from perfscope.analysis.memory import PARTS
from perfscope.analysis.units import counted, percent, quantity

_WORDS = {"optimizer": "optimiser"}


def marked(record: Mapping[str, Any], key: str, unit: str) -> str:
    """A number with its origin, and its interval if it has one. The unit ``%`` shows a share."""
    if record[key] is None:
        return "unknown"

    def shown(value: float) -> str:
        return percent(value) if unit == "%" else quantity(value, unit)

    span = " to ".join(map(shown, record["intervals"].get(key, ())))
    return f"{shown(record[key])} ({record['origins'][key]}{f'; 90%: {span}' if span else ''})"


def step_lines(step: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    which = f"the typical one of {counted(step['count'], 'step')}" if step["past_warm_up"] else "the only step"
    yield "Step", f"{marked(step, 'time_s', 's')}, {which}"
    figures = []
    if step["mfu"] is not None:
        figures.append(f"MFU {marked(step, 'mfu', '%')} of the {step['precision']} peak")
    if step["energy_j"] is not None:
        figures.append(f"energy {marked(step, 'energy_j', 'J')}")
    if figures:
        yield "", ", ".join(figures)
    if step["phases"]:
        parts = {_WORDS.get(name, name): phase["time_s"] or 0.0 for name, phase in step["phases"].items()}
        if (idle_s := step["time_s"] - step["busy_s"]) > 0.005 * step["time_s"]:
            parts["idle"] = idle_s
        yield "", ", ".join(f"{name} {quantity(time_s, 's')}" for name, time_s in parts.items())


def memory_line(memory: Mapping[str, Any]) -> str:
    text = f"{marked(memory, 'peak_bytes', 'B')} at the peak"
    if memory["origins"]["peak_bytes"] == "predicted" and memory["usable_bytes"]:
        text += f", of {quantity(memory['usable_bytes'], 'B')}"
    sizes = {_WORDS.get(part, part): memory[f"{part}_bytes"] for part in PARTS}
    parts = ", ".join(f"{name} {quantity(size, 'B')}" for name, size in sizes.items() if size)
    return f"{text}. At most: {parts}" if parts else text
