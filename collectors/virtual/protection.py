"""Choosing how a virtual run is kept from the user's files, and which folders it may really write."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from platformdirs import user_cache_path

from perfscope.collectors.live.tracer import CommandLine
from perfscope.collectors.source.confinement import FIRST_WITH_TRUNCATE, landlock_version
from perfscope.collectors.virtual.file_changes import LAYERS, PROTECTION_VARIABLE, WRITABLE_VARIABLE, watch_files
from perfscope.collectors.virtual.inject.host_programs import toolchain
from perfscope.core.errors import InputError

PROTECTIONS = ("overlay", "landlock", "python")
"""Strongest first. The last two rely on `inject.files` to let the script write and read back."""
_SANDBOX = Path(__file__).with_name("sandbox.py")
_TRIAL_TIMEOUT_S = 10
_OPTIONAL_CACHES = ("clip", "whisper", "kagglehub", "pip", "uv")


def protected(program: CommandLine, scratch: Path) -> CommandLine:
    """The program under the strongest protection that this system allows."""
    scratch = scratch.resolve()
    temporary = scratch / "tmp"
    temporary.mkdir(parents=True, exist_ok=True)
    own_cache = own_cache_folder(scratch)
    writable = [str(folder) for folder in (scratch, own_cache, *_caches(program.env), *_chosen_folders(program.env))]
    protection = _strongest(program.env, scratch, writable)
    settings = {
        "protection": protection,
        "scratch": str(scratch),
        "writable": writable,
        "bytecode": str(own_cache / "bytecode"),
    }
    changed = {
        "PERFSCOPE_VIRTUAL_FILES": json.dumps(settings),
        "TMPDIR": str(temporary),
        # What is compiled for a virtual GPU must never be found by a run on a real one.
        "TORCHINDUCTOR_CACHE_DIR": str(own_cache / "inductor"),
        "TRITON_CACHE_DIR": str(own_cache / "triton"),
        toolchain.CACHE_VARIABLE: str(own_cache / "extensions"),
    }
    if protection == "python" or (protection == "landlock" and landlock_version() < FIRST_WITH_TRUNCATE):
        watch_files(program.command, scratch, writable)
    prefix = [] if protection == "python" else _sandbox(protection, scratch / LAYERS, writable)
    return CommandLine([*prefix, *program.command], {**program.env, **changed})


def _sandbox(protection: str, folder: Path, writable: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", str(_SANDBOX), protection, str(folder), json.dumps(writable)]


def _strongest(env: Mapping[str, str], scratch: Path, writable: list[str]) -> str:
    first = env.get(PROTECTION_VARIABLE) or PROTECTIONS[0]
    if first not in PROTECTIONS:
        raise InputError(f"{PROTECTION_VARIABLE} is {first[:40]!r}. Set it to {' or '.join(PROTECTIONS)}, or unset it.")
    by_kernel = PROTECTIONS[PROTECTIONS.index(first) : -1] if sys.platform == "linux" else ()
    for protection in by_kernel:
        trial = _sandbox(protection, scratch / "trial", writable)
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_TIMEOUT_S, check=True)
            return protection
    return "python"


def own_cache_folder(scratch: Path) -> Path:
    """Where what is compiled for the virtual GPU is kept: ``scratch``, if the user's cache cannot be written."""
    folder = user_cache_path("perfscope", appauthor=False) / "virtual"
    return folder.resolve() if _is_writable(folder, create=True) else scratch


def _caches(env: Mapping[str, str]) -> list[Path]:
    """Where libraries keep downloads. Not Hugging Face's prepared data sets: `map` may compute them on the GPU."""

    def place(variable: str, default: Path) -> Path:
        return Path(os.path.expanduser(env.get(variable) or default))  # noqa: PTH111 (never raises)

    cache = place("XDG_CACHE_HOME", place("HOME", Path("~")) / ".cache")
    hugging_face = place("HF_HOME", cache / "huggingface")
    usual = [
        place("HF_HUB_CACHE", place("HUGGINGFACE_HUB_CACHE", hugging_face / "hub")),
        place("HF_XET_CACHE", hugging_face / "xet"),
        place("HF_MODULES_CACHE", hugging_face / "modules"),
        place("TORCH_HOME", cache / "torch") / "hub",
    ]
    optional = [place("HF_DATASETS_CACHE", hugging_face / "datasets") / "downloads"]
    optional += [cache / name for name in _OPTIONAL_CACHES]
    found = [folder.resolve() for folder in usual + optional if _is_writable(folder, create=folder in usual)]
    return [folder for folder in found if not Path.cwd().is_relative_to(folder)]


def _is_writable(folder: Path, *, create: bool) -> bool:
    if create:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK) and folder.is_dir()


def _chosen_folders(env: Mapping[str, str]) -> list[Path]:
    folders = [Path(name) for name in env.get(WRITABLE_VARIABLE, "").split(os.pathsep) if name]
    for folder in folders:
        if not _is_writable(folder, create=False):
            raise InputError(f"{WRITABLE_VARIABLE} names {folder}, which is not a writable folder. Create it first.")
    return [folder.resolve() for folder in folders]
