"""Which Python a command line leads to."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?(\.exe)?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}
_PROJECT_RUNNERS = {"uv", "poetry", "pdm", "pipenv", "hatch", "pixi"}
_CONDAS = {"conda", "mamba", "micromamba"}
_LAUNCHERS = {"srun", "mpirun", "mpiexec", "numactl", "taskset", "nice", "nohup", "time", "timeout", "stdbuf", "setsid"}
# For a script that finds its programs only after it has changed PATH.
_PYTHON_COMMANDS = {"torchrun", "accelerate", "deepspeed", "vllm", "pytest", "jupyter"}
_SCRIPT_BYTES = 1 << 16
_MAX_DEPTH = 4


@dataclass(frozen=True, kw_only=True)
class PythonInterpreter:
    executable: str
    env: Mapping[str, str]
    flags: str = ""
    """The one-letter options that it is started with."""
    guessed: bool = False
    drops_pythonpath: bool = False
    """The command line replaces or removes PYTHONPATH on the way."""


def find_interpreter(command: Sequence[str], env: Mapping[str, str], depth: int = 0) -> PythonInterpreter | None:
    """The Python that ``command`` starts, or ``None`` if it seems to start none."""
    path = _which(command[0], env) if command and depth <= _MAX_DEPTH else None
    if path is None:
        return None
    name, arguments = Path(path).name, command[1:]
    if _PYTHON.fullmatch(name):
        return PythonInterpreter(executable=path, env=env, flags=_flags(arguments))
    if name == "env":
        return _through_env(arguments, env, depth)
    if name in _SHELLS:
        return _through_shell(arguments, env, depth)
    if name == "make":
        return _among(_words(_text("Makefile")), env, depth)
    if name in _PROJECT_RUNNERS | _CONDAS:
        return _among(arguments, _activate(_managed_prefix(name, arguments, env), env), depth)
    if name in _LAUNCHERS:
        return _among(arguments, env, depth)
    return _through_script(path, env, depth)


def _which(name: str, env: Mapping[str, str]) -> str | None:
    # Links stay unresolved: a virtual environment's python is a link to one that lacks its packages.
    found = None if "\0" in name else shutil.which(name, path=env.get("PATH", os.defpath))
    return str(Path(found).absolute()) if found else None


def _flags(arguments: Sequence[str]) -> str:
    flags, words = "", iter(arguments)
    for word in words:
        if not (option := re.fullmatch(r"-([^-cmWX]*)([cmWX]?)(.*)", word, re.DOTALL)) or word in ("-", "--"):
            break
        flags += option[1]
        if option[2] in ("c", "m"):
            break
        if option[2] and not option[3]:
            next(words, None)
    return flags


def _through_env(arguments: Sequence[str], env: Mapping[str, str], depth: int) -> PythonInterpreter | None:
    words, changed, drops = list(arguments), dict(env), False
    while words and (words[0].startswith("-") or "=" in words[0]):
        word = words.pop(0)
        if word in ("-", "-i", "--ignore-environment"):
            changed, drops = {}, True
        elif word in ("-u", "--unset") or word.startswith("--unset="):
            name = word.partition("=")[2] or (words.pop(0) if words else "")
            changed.pop(name, None)
            drops |= name == "PYTHONPATH"
        elif word in ("-C", "--chdir"):
            del words[:1]
        elif word in ("-S", "--split-string") and words:
            words[:1] = _words(words[0])
        elif assignment := _ASSIGNMENT.fullmatch(word):
            changed[assignment[1]] = assignment[2]
            drops |= assignment[1] == "PYTHONPATH"
    found = find_interpreter(words, changed, depth + 1)
    return replace(found, drops_pythonpath=True) if found and drops else found


def _through_shell(arguments: Sequence[str], env: Mapping[str, str], depth: int) -> PythonInterpreter | None:
    inline = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in arguments[:3])
    for word in arguments:
        if not word.startswith("-") and (found := _among(_words(word if inline else _text(word)), env, depth)):
            return found
    return None


def _through_script(path: str, env: Mapping[str, str], depth: int) -> PythonInterpreter | None:
    text = _text(path)
    if not text.startswith("#!"):
        return None
    # pip writes this form when the interpreter's path is too long for a #! line, or has a space.
    if long_form := re.match(r"#!/bin/sh\n'''exec' (.+) \"\$0\"", text):
        if "realpath" in long_form[1]:
            return find_interpreter([str(Path(path).resolve().with_name("python"))], env, depth + 1)
        return find_interpreter(_words(long_form[1]), env, depth + 1)
    return find_interpreter([*text.partition("\n")[0][2:].split(), path], env, depth + 1)


def _among(words: Sequence[str], env: Mapping[str, str], depth: int) -> PythonInterpreter | None:
    """The first Python that any of a wrapper's words leads to."""
    for index, word in enumerate(words):
        if assignment := _ASSIGNMENT.fullmatch(word):
            word = assignment[2]
        name, found = Path(word).name, None
        if word.endswith("/bin/activate"):
            env = _activate(Path(word).parent.parent, env)
        elif name in _CONDAS and list(words[index + 1 : index + 2]) == ["activate"]:
            env = _activate(_conda_prefix("".join(words[index + 2 : index + 3]), env), env)
        elif "/" in word or _PYTHON.fullmatch(name) or name in _PYTHON_COMMANDS | _PROJECT_RUNNERS | _SHELLS:
            found = find_interpreter([word, *words[index + 1 : index + 9]], env, depth + 1)
        if not found and (_PYTHON.fullmatch(name) or name in _PYTHON_COMMANDS or name.endswith(".py")):
            found = find_interpreter(["python"], env) or find_interpreter(["python3"], env)
        if found:
            return replace(found, guessed=True)
    return None


def _managed_prefix(tool: str, arguments: Sequence[str], env: Mapping[str, str]) -> Path | None:
    if tool in _CONDAS:
        named = (
            arguments[i + 1] for i, word in enumerate(arguments[:-1]) if word in ("-n", "--name", "-p", "--prefix")
        )
        return _conda_prefix(next(named, ""), env)
    inner = ".pixi/envs/default" if tool == "pixi" else env.get("UV_PROJECT_ENVIRONMENT", ".venv")
    return next((folder / inner for folder in (Path.cwd(), *Path.cwd().parents) if (folder / inner).is_dir()), None)


def _conda_prefix(name: str, env: Mapping[str, str]) -> Path:
    root = env.get("MAMBA_ROOT_PREFIX") or Path(env.get("CONDA_EXE", "")).parent.parent
    return Path(name) if "/" in name else Path(root, "envs", name)


def _activate(prefix: Path | None, env: Mapping[str, str]) -> Mapping[str, str]:
    return {**env, "PATH": f"{prefix / 'bin'}{os.pathsep}{env.get('PATH', os.defpath)}"} if prefix else env


def _text(path: str) -> str:
    try:
        if not Path(path).is_file():  # Reading a pipe would take the program's input.
            return ""
        with Path(path).open("rb") as file:
            return os.fsdecode(file.read(_SCRIPT_BYTES))
    except (OSError, ValueError):
        return ""


def _words(script: str) -> list[str]:
    words: list[str] = []
    for line in script.splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words += list(lexer)
        except ValueError:  # A quotation that goes on in the next line.
            words += line.split()
    return [os.path.expanduser(word) for word in words if "\0" not in word]  # noqa: PTH111 (Path's raises)
