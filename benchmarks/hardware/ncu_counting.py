"""Whether ncu numbers a kernel's invocations by its name alone or by launch shape too, in both of a plan's modes.

One kernel is launched on the grids 1, 2, 3, 3, 2, 1, and ncu is asked for invocation 2. Counting by name gives the
second launch. Counting by shape gives the last three.
"""

import sys
from functools import partial
from pathlib import Path

from benchmarks.hardware.steps import Bench, Outcome, Part, Step
from perfscope.collectors.ncu.csv_pages import parse_csv
from perfscope.collectors.ncu.metrics import DURATION
from perfscope.collectors.ncu.plan import Plan
from perfscope.collectors.ncu.problems import NOT_INSTALLED, known_problem
from perfscope.collectors.ncu.tool import can_count_per_shape, neutral_options
from perfscope.collectors.nsight import find_ncu

GRIDS = (1, 2, 3, 3, 2, 1)
_COUNTED_BY = {(2,): "name", (3, 2, 1): "launch shape"}


def find_counting(name: str, per_shape: bool, bench: Bench) -> Outcome:
    if (ncu := find_ncu()) is None:
        return Outcome("not run", NOT_INSTALLED)
    if per_shape and not can_count_per_shape(ncu):
        return Outcome("not run", "this ncu has no --filter-mode per-launch-config")
    plan = Plan(kernels=("perfscope_probe",), left_out=(), invocations=(2,), per_shape=per_shape, only_device=None)
    options = ["--clock-control", "none", *plan.filter_options(), "--metrics", DURATION, "--page", "raw", "--csv"]
    program = [sys.executable, "-P", Path(__file__).with_name("launch_grids.py"), *GRIDS]
    status = bench.run(name, ncu, *neutral_options(ncu), *options, *program, LC_ALL="C")
    printed = bench.file(f"{name}.out").read_text(errors="replace")
    grids = tuple(launch.grid[0] for launch in parse_csv(printed)[0])
    if not grids and (problem := known_problem(printed)):
        return Outcome("not run", problem)
    if status or grids not in _COUNTED_BY:
        return Outcome("failed", f"exit status {status}, and launches on the grids {list(grids)} (see {name}.out)")
    found, assumed = _COUNTED_BY[grids], "launch shape" if per_shape else "name"
    if found == assumed:
        return Outcome("ok", f"ncu counts by {found}, as perfscope assumes", {"counted_by": found})
    return Outcome("failed", f"ncu counts by {found}, but perfscope assumes by {assumed}", {"counted_by": found})


_MODES = {"ncu-default-mode": False, "ncu-per-launch-config": True}
PART = Part("ncu", [Step(name, partial(find_counting, name, per_shape), 60) for name, per_shape in _MODES.items()])
