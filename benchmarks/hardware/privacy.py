"""Keeping the owner's secrets and identity out of an archive that is meant to be sent to strangers."""

import re
import socket
from collections.abc import Mapping
from pathlib import Path

from benchmarks.hardware.steps import ROOT

_NEEDED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TMPDIR|CC|CXX|CPATH|(LD_)?LIBRARY_PATH|PYTHONPATH|OMP_NUM_THREADS|XDG_CACHE_HOME"
    r"|PERFSCOPE_(NCU|NSYS)|(CUDA|NVIDIA|TRITON|TORCHINDUCTOR)_\w+"
)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY|AUTH", re.IGNORECASE)
_SHORTEST_SECRET = 8
_CARD_UUID = re.compile(r"(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def needed_variables(env: Mapping[str, str]) -> dict[str, str]:
    """What a program never gets, it cannot print in a traceback."""
    return {name: value for name, value in env.items() if _NEEDED.fullmatch(name) and not _SECRET_NAME.search(name)}


def masked(text: str, env: Mapping[str, str]) -> str:
    for name, value in env.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    text = text.replace(str(ROOT), "CHECKOUT")
    text = re.sub(rf"{re.escape(str(Path.home()))}(?=/\w|/\.)", "~", text)
    # A host that is called "gpu" or "cuda" tells nothing, and masking that word would spoil the reports.
    if not (host := socket.gethostname()).isalpha() and len(host) >= _SHORTEST_SECRET:
        text = text.replace(host, "HOST")
    return _CARD_UUID.sub(r"\1-masked", text)
