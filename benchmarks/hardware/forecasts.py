"""A real profile beside the virtual one of the same script, eager and compiled."""

from functools import partial
from typing import Any

from benchmarks.hardware.steps import Bench, Outcome, Part, Step
from benchmarks.hardware.training import require_kernels, run_alone, run_profiled
from perfscope.analysis.units import quantity

CASES = {
    "gpt-eager": ["gpt"],
    "gpt-compiled": ["gpt", "--compile"],
    "convnet-eager": ["convnet"],
    "convnet-compiled": ["convnet", "--compile"],
}


def alone(case: str, bench: Bench) -> Outcome:
    """The program's own clock and allocator, against which both profiles are judged."""
    figures = run_alone(bench, f"{case}-alone", CASES[case])
    return Outcome("ok", _described(figures), figures)


def real(case: str, bench: Bench) -> Outcome:
    return _profile(bench, f"{case}-real", CASES[case])


def virtual(case: str, bench: Bench) -> Outcome:
    outcome = _profile(bench, f"{case}-virtual", CASES[case], "--virtual", bench.gpu)
    return Outcome(outcome.state, f"{outcome.detail}, predicted for {bench.gpu}", outcome.figures | {"gpu": bench.gpu})


def _profile(bench: Bench, name: str, arguments: list[str], *options: str) -> Outcome:
    report = run_profiled(bench, name, arguments, *options)
    require_kernels(report, name)
    step, memory = report.get("step") or {}, report.get("memory") or {}
    figures = {
        "step_s": step.get("time_s"),
        "interval": step.get("intervals", {}).get("time_s"),
        "peak_bytes": memory.get("peak_bytes"),
    }
    return Outcome("ok" if figures["step_s"] else "failed", _described(figures), figures)


def _described(figures: dict[str, Any]) -> str:
    step = f"{quantity(figures['step_s'], 's')} a step" if figures["step_s"] else "no steady step was found"
    return step + (f", peak {figures['peak_bytes'] / 2**30:.2f} GiB" if figures["peak_bytes"] else "")


def conclude(bench: Bench) -> list[str]:
    lines = []
    for case in CASES:
        truth = bench.outcome(f"{case}-alone")
        for kind in ("real", "virtual"):
            found = bench.outcome(f"{case}-{kind}")
            if truth and found and truth.state == found.state == "ok":
                lines.append(f"{case}, {kind} profile against the program alone: {_errors(found, truth)}")
    return lines


def _errors(found: Outcome, truth: Outcome) -> str:
    step_s = truth.figures["step_s"]
    words = [f"step {found.figures['step_s'] / step_s - 1:+.1%}"]
    if interval := found.figures["interval"]:
        low_s, high_s = interval
        words.append("interval holds" if low_s <= step_s <= high_s else "interval MISSES")
    if found.figures["peak_bytes"]:
        words.append(f"peak memory {found.figures['peak_bytes'] / truth.figures['peak_bytes'] - 1:+.1%}")
    return ", ".join(words)


def _steps(case: str) -> list[Step]:
    return [
        Step(f"{case}-alone", partial(alone, case), 240),
        Step(f"{case}-real", partial(real, case), 240),
        Step(f"{case}-virtual", partial(virtual, case), 300, needs_gpu=False),
    ]


PART = Part("forecasts", [step for case in CASES for step in _steps(case)], conclude)
