"""What a program's Python has installed, and how to run our code when it starts."""

import ast
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfscope.collectors.live.driver import ask_driver
from perfscope.collectors.live.python_command import PythonInterpreter, find_interpreter
from perfscope.collectors.live.tracer import CommandLine
from perfscope.core.errors import InputError

INJECT_FOLDER = Path(__file__).with_name("inject")
_PROBE_TIMEOUT_S = 30
_MARK = "perfscope-probe:"
# Importing torch takes seconds, so its build is read from the text of its version file.
_PROBE = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
found = dict(version=tuple(sys.version_info[:2]))
if sys.version_info >= (3, 8):
    import importlib.util, os, re
    def origin(name):
        spec = importlib.util.find_spec(name)
        return spec and spec.origin
    found.update(torch=bool(origin("torch")), cupti=bool(origin("cupti")))
    if found["cupti"]:
        beside = " ".join(os.listdir(os.path.dirname(os.path.dirname(origin("cupti")))))
        found["cupti_cuda"] = max(map(int, re.findall(r"cupti_python-(\\d+)", beside)), default=None)
    path = os.path.join(os.path.dirname(origin("torch") or ""), "version.py")
    if found["torch"] and os.path.isfile(path):
        with open(path) as file:
            found["cuda"] = bool(re.search(r"(?m)^(cuda|hip)\\b[^=]*= *['\\"]", file.read()))
print("\\n{_MARK}" + repr(found))
"""


@dataclass(frozen=True, kw_only=True)
class PythonEnvironment:
    executable: str
    has_torch: bool = False
    torch_has_cuda: bool = False
    has_cupti: bool = False
    cupti_cuda: int | None = None
    """The major version of CUDA that its cupti-python is for."""
    guessed: bool = False
    """The command is a wrapper, and this is the Python that it would probably reach."""
    obstacle: str | None = None
    """Why `with_bootstrap` cannot reach this program, with the next step."""

    @property
    def traceable(self) -> bool:
        return self.reason is None

    @property
    def reason(self) -> str | None:
        """Why kernels cannot be traced from inside this Python, with the next step."""
        if self.obstacle or self.torch_has_cuda or self.has_cupti:
            return self.obstacle
        python = (
            f"{self.executable} (a guess at the Python that the command starts)" if self.guessed else self.executable
        )
        install = f"{shlex.quote(self.executable)} -m pip install cupti-python"
        if self.has_torch:
            return (
                f"{python} has a CPU-only build of PyTorch. Install a CUDA build, or, if another library uses "
                f"the GPU: {install}"
            )
        return f"{python} has neither PyTorch nor cupti-python. To trace it from inside: {install}"


def inspect_program(program: CommandLine) -> PythonEnvironment | None:
    """What the program's Python can trace with, or ``None`` if it is not a Python program. Imports none of it."""
    python = find_interpreter(program.command, program.env)
    if python is None:
        return None
    found = _probe(python)
    return PythonEnvironment(
        executable=python.executable,
        has_torch=found.get("torch", False),
        torch_has_cuda=found.get("cuda", False),
        has_cupti=found.get("cupti", False),
        cupti_cuda=found.get("cupti_cuda"),
        guessed=python.guessed,
        obstacle=_obstacle(python, found.get("version")),
    )


def cupti_mismatch(python: PythonEnvironment, env: Mapping[str, str]) -> str | None:
    """Why this Python's cupti-python would record nothing on this machine's driver, with the next step."""
    version = ask_driver(env).cuda_version if python.cupti_cuda else None
    if python.cupti_cuda and version and int(version.partition(".")[0]) < python.cupti_cuda:
        return (
            f"The cupti-python of {python.executable} is for CUDA {python.cupti_cuda}, and the driver stops at "
            f"{version}. Update the driver, or use nsys."
        )
    return None


def with_bootstrap(env: Mapping[str, str], scratch: Path, entry: Path) -> dict[str, str]:
    """An environment in which every Python runs the file ``entry`` at start-up, after any other sitecustomize.

    ``entry`` runs as a module with ``__file__`` set, and with ``sys.path`` as it would be without us.
    """
    if os.pathsep in str(scratch.absolute()):
        raise InputError(f"{scratch}: PYTHONPATH cannot hold a folder with {os.pathsep!r}. Set TMPDIR to another.")
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="bootstrap-", dir=scratch.absolute()))
    shutil.copyfile(INJECT_FOLDER / "sitecustomize.py", folder / "sitecustomize.py")
    (folder / "entry").write_bytes(os.fsencode(entry.absolute()))
    # An empty entry would put the working folder on sys.path.
    return {**env, "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), env.get("PYTHONPATH")]))}


def _probe(python: PythonInterpreter) -> dict[str, Any]:
    try:
        output = subprocess.run(
            [python.executable, *(["-s"] if "s" in python.flags else []), "-c", _PROBE],
            env=python.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        return {}
    answers = (line.removeprefix(_MARK) for line in output.splitlines() if line.startswith(_MARK))
    return dict(ast.literal_eval(next(answers, "{}")))


def _obstacle(python: PythonInterpreter, version: tuple[int, int] | None) -> str | None:
    if flag := next((flag for flag in python.flags if flag in "IES"), None):
        return f"python -{flag} skips the start-up hook that perfscope works through. Run it without -{flag}."
    if python.drops_pythonpath:
        return (
            "The command replaces PYTHONPATH, which carries perfscope's start-up hook. "
            "Set variables before perfscope instead: PYTHONPATH=... perfscope profile -- COMMAND."
        )
    if version is None:
        return f"{python.executable} failed when asked what it has installed. Check that it starts."
    if version < (3, 8):
        return f"{python.executable} is Python {version[0]}.{version[1]}. Use 3.8 or newer."
    return None
