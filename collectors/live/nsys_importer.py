"""Why nsys recorded a trace and could not convert it.

nsys hands its raw ``.qdstrm`` to a second program, QdstrmImporter, which needs system libraries that slim containers
lack. nsys then says only "an unknown error" and exits with 0, so the importer is started here to hear the loader.
"""

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_INSTALL_LIBDW = "Install it: apt install libdw1, or dnf install elfutils-libs."
_LOADER_ERROR = re.compile(r"error while loading shared libraries: (?:\S*/)?([^\s:]+)")
_TIMEOUT_S = 30


def conversion_problem(nsys: Path, env: Mapping[str, str]) -> str:
    """The cause and its fix, for an nsys that left only a ``.qdstrm`` file."""
    library = _missing_library(nsys, env)
    if library is None:
        cause = f"The usual cause is that the system lacks libdw.so.1. {_INSTALL_LIBDW}"
        return f"nsys cannot convert its trace (it left only a .qdstrm file). {cause}"
    fix = _INSTALL_LIBDW if library.startswith("libdw.") else "Install the system package that holds it."
    return f"nsys cannot convert its traces without the system library {library}. {fix}"


def _missing_library(nsys: Path, env: Mapping[str, str]) -> str | None:
    for importer in Path(nsys).resolve().parent.parent.glob("*linux*/QdstrmImporter"):
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(
                [importer, "--version"], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
            )
            if found := _LOADER_ERROR.search(done.stderr.decode(errors="replace")):
                return found[1]
    return None
