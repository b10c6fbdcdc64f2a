"""Where NVIDIA's command-line profilers are on this machine."""

import glob
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

INSTALL_COMMAND = "conda install -c conda-forge nsight-compute"
"""That package holds both ncu and nsys, and its nsys brings its own CUPTI."""

_TOOLKITS = ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda")
_NSIGHT_COMPUTES = ("/opt/nvidia/nsight-compute/*", "/usr/lib/nsight-compute")
_NSIGHT_SYSTEMS = ("/opt/nvidia/nsight-systems*/*",)
_BUNDLED_NSYS = "host/target-linux-*/nsys"


def find_ncu() -> Path | None:
    """``$PERFSCOPE_NCU``, else ncu on PATH, else the newest in the usual places. An empty variable means "none"."""
    return _find("ncu", [*_inside(_toolkits(), "bin/ncu"), *_inside(_NSIGHT_COMPUTES, "ncu")])


def find_nsys() -> Path | None:
    """As `find_ncu`, with ``$PERFSCOPE_NSYS``; last, the copy that ships inside Nsight Compute."""
    found = _find("nsys", _inside([*_toolkits(), *_NSIGHT_SYSTEMS], "bin/nsys"))
    if found or "PERFSCOPE_NSYS" in os.environ:
        return found
    toolkits = _toolkits()
    if ncu := find_ncu():
        folder = ncu.resolve().parent
        if beside := _newest(folder.glob(_BUNDLED_NSYS)):
            return beside
        # A toolkit's bin/ncu is a script that starts the real one in another folder.
        toolkits.append(glob.escape(str(folder.parent)))
    systems = _inside(toolkits, "nsight-systems*/bin/nsys")
    computes = [*_inside(toolkits, "nsight-compute*"), *_inside(toolkits, "nsight-compute/*"), *_NSIGHT_COMPUTES]
    return _newest(_matching(systems)) or _newest(_matching(_inside(computes, _BUNDLED_NSYS)))


def _toolkits() -> list[str]:
    """Patterns for the folders that may hold a CUDA toolkit."""
    named = [os.environ.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
    return [*(glob.escape(str(Path(folder).absolute())) for folder in named if folder), *_TOOLKITS]


def _inside(folders: Iterable[str], pattern: str) -> list[str]:
    return [f"{folder}/{pattern}" for folder in folders]


def _matching(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in Path("/").glob(pattern.lstrip("/"))]


def _find(program: str, patterns: list[str]) -> Path | None:
    named = os.environ.get(f"PERFSCOPE_{program.upper()}")
    if named is not None:
        found = shutil.which(named) if named else None
        return Path(found).absolute() if found else None
    found = shutil.which(program)
    # "ncu" is also the command of npm-check-updates.
    if found and "node_modules" not in Path(found).resolve().parts:
        return Path(found).absolute()
    return _newest(_matching(patterns))


def _newest(paths: Iterable[Path]) -> Path | None:
    programs = [path for path in paths if os.access(path, os.X_OK)]
    return max(programs, key=lambda path: [int(n) for n in re.findall(r"\d+", str(path.resolve()))], default=None)
