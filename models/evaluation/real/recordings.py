"""Recording timm's networks on the virtual GPU, and keeping the recordings, since they take minutes to make.

What is kept is the journal of PyTorch calls. Their work and their times are worked out again at each reading, so a
recording outlasts changes to the operators' rules and to the models. After a change to the virtual GPU itself, delete
``$PERFSCOPE_HOME/recordings``.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from perfscope import __version__
from perfscope.collectors.live.program import run_program
from perfscope.collectors.live.tracer import CommandLine
from perfscope.collectors.virtual.launch import virtual_launch
from perfscope.collectors.virtual.recording import read_recording
from perfscope.core.errors import UnavailableError, os_reason
from perfscope.core.gpu import Gpu
from perfscope.core.home import home_folder
from perfscope.core.run import Run
from perfscope.models.evaluation.real import timm_program

_PACKAGES = ("torch", "timm")


def missing_packages() -> list[str]:
    """Those of the packages that a recording needs which this Python lacks."""
    return [name for name in _PACKAGES if _version(name) is None]


def recorded_batches(networks: list[tuple[str, int, int]], mode: str, gpu: Gpu) -> Run:
    """The run of `timm_program`, with its operators and no times. A network is a name, an image size and a batch."""
    if missing := " ".join(missing_packages()):
        raise UnavailableError(
            f"timm's networks cannot be recorded here. Run: {sys.executable} -m pip install {missing}"
        )
    command = [sys.executable, timm_program.__file__, mode, json.dumps(networks)]
    source = Path(timm_program.__file__).read_text(encoding="utf-8")
    settings = json.dumps([__version__, *map(_version, _PACKAGES), source, gpu.id, networks])
    folder = home_folder() / "recordings" / f"timm-{mode}-{hashlib.sha256(settings.encode()).hexdigest()[:16]}"
    if not folder.is_dir():
        _record(CommandLine(command, dict(os.environ)), gpu, folder)
    return read_recording(folder, gpu, command, exit_status=0)


def _record(program: CommandLine, gpu: Gpu, folder: Path) -> None:
    """The folder appears only once it holds a whole recording."""
    with tempfile.TemporaryDirectory(prefix="perfscope-", ignore_cleanup_errors=True) as scratch:
        if exit_status := run_program(virtual_launch(program, gpu, Path(scratch)), stdout_to_stderr=True):
            raise UnavailableError(
                f"Recording timm's networks ended with status {exit_status}. Its output is above. "
                "Check that timm, torchvision and PyTorch are releases that work together."
            )
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
                for journal in Path(scratch).glob("*.jsonl"):
                    shutil.copy(journal, partial)
                Path(partial).rename(folder)
        except OSError as error:
            recorded_by_another_process = folder.is_dir()
            if not recorded_by_another_process:
                raise UnavailableError(
                    f"{folder}: cannot keep a recording there: {os_reason(error)}. Set PERFSCOPE_HOME elsewhere."
                ) from error


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
