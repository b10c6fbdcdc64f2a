"""Whether counters can be read here, found out before the user's program is run for them."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from perfscope.collectors.ncu.csv_pages import parse_csv
from perfscope.collectors.ncu.metrics import DURATION
from perfscope.collectors.ncu.problems import NO_PERMISSION, NOT_INSTALLED, first_error, known_problem
from perfscope.collectors.ncu.tool import neutral_options, run_ncu
from perfscope.collectors.nsight import find_ncu
from perfscope.core.errors import UnavailableError
from perfscope.core.reading.numbers import NumberProblem

PROBE_PROGRAM = (sys.executable, "-I", "-S", str(Path(__file__).with_name("probe_kernel.py")))
DRIVER_PARAMETERS = Path("/proc/driver/nvidia/params")
_COUNTER = "sm__cycles_elapsed.avg.per_second"


def probe() -> str | None:
    """``None`` if ncu can read a counter of a real kernel; else the problem and its fix, in one line."""
    ncu = find_ncu()
    if ncu is None:
        return NOT_INSTALLED
    options = ["--clock-control", "none", "--metrics", f"{DURATION},{_COUNTER}", "--page", "raw", "--csv"]
    try:
        done = run_ncu(ncu, *neutral_options(ncu), *options, *PROBE_PROGRAM)
    except UnavailableError as error:
        return str(error)
    with suppress(NumberProblem):
        if any(_COUNTER in launch.metrics for launch in parse_csv(done.stdout)[0]):
            return None
    if problem := known_problem(done.stdout):
        return problem
    said = first_error(done.stdout) or f"no values, exit status {done.returncode}"
    if _reserved_for_root():
        return f"ncu could not profile a test kernel ({said}). The likely cause: {NO_PERMISSION}"
    return f"ncu could not profile a test kernel ({said}). Check that plain ncu works on a small CUDA program here."


def _reserved_for_root() -> bool:
    """Only a hint: a capability or a device node can still grant access, and a container's root may have none."""
    try:
        restricted = re.search(r"^RmProfilingAdminOnly: *1", DRIVER_PARAMETERS.read_text(), re.MULTILINE)
    except OSError:
        return False
    return restricted is not None and os.geteuid() != 0
