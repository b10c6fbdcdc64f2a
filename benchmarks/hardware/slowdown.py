"""How much longer a program takes under `perfscope profile`, by the same steps with and without it."""

import time
from functools import partial
from statistics import fmean

from benchmarks.hardware.steps import Bench, Outcome, Part, Step
from benchmarks.hardware.training import own_timing, require_kernels, run_alone, run_profiled

TARGET = 0.02
_LOOP_S = {"gpt": 40, "tiny-gpt": 15}
_ORDER = ("alone-1", "profiled-1", "profiled-2", "alone-2")
"""A steady drift, as the card warms up, then weighs on both kinds alike."""
_SPANS = {"program_s": "the program, start to last step", "command_s": "the command, with the report"}
_SPANS["late_step_s"] = "a step in the second half"


def find_pace(model: str, bench: Bench) -> Outcome:
    """Also brings PyTorch into the disk cache, so that the first timed run does not pay for that."""
    step_s = run_alone(bench, f"slowdown-{model}-pace", [model, "--steps", "100"])["late_step_s"]
    steps = max(round(_LOOP_S[model] / step_s), 2)
    return Outcome("ok", f"{steps} steps fill {_LOOP_S[model]} s", {"steps": steps})


def time_run(model: str, turn: str, bench: Bench) -> Outcome:
    pace, name = bench.outcome(f"slowdown-{model}-pace"), f"slowdown-{model}-{turn}"
    if pace is None or pace.state != "ok":
        return Outcome("not run", "the program's pace is not known")
    arguments = [model, "--steps", str(pace.figures["steps"])]
    if turn.startswith("alone"):
        figures = run_alone(bench, name, arguments)
    else:
        start_s = time.monotonic()
        report = run_profiled(bench, name, arguments)
        figures = {"command_s": time.monotonic() - start_s, **own_timing(bench.file(f"{name}.log"))}
        bench.file(f"{name}.perfscope").unlink()
        # A profile that traced nothing would look cheap.
        require_kernels(report, name)
    return Outcome("ok", f"{figures['program_s']:.2f} s", figures)


def conclude(bench: Bench) -> list[str]:
    lines = []
    for model in _LOOP_S:
        outcomes = [bench.outcome(f"slowdown-{model}-{turn}") for turn in _ORDER]
        runs = [outcome.figures for outcome in outcomes if outcome and outcome.state == "ok"]
        if len(runs) < len(_ORDER):
            continue
        for key, span in _SPANS.items():
            alone, profiled = [runs[0][key], runs[3][key]], [runs[1][key], runs[2][key]]
            least, most = min(profiled) / max(alone) - 1, max(profiled) / min(alone) - 1
            line = f"{model}, {span}: {fmean(profiled) / fmean(alone) - 1:+.1%} on {fmean(alone):.3g} s"
            line += f" ({least:+.1%} to {most:+.1%})"
            if key == "program_s":
                verdict = "under" if most < TARGET else "NOT under" if least >= TARGET else "too noisy to compare with"
                line += f", {verdict} {TARGET:.0%}"
            lines.append(line)
    return lines


def _steps(model: str) -> list[Step]:
    turns = [Step(f"slowdown-{model}-{turn}", partial(time_run, model, turn), 180) for turn in _ORDER]
    return [Step(f"slowdown-{model}-pace", partial(find_pace, model), 120), *turns]


PART = Part("slowdown", [step for model in _LOOP_S for step in _steps(model)], conclude)
