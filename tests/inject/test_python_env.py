import os
import subprocess
import sys

import pytest

from perfscope.collectors.live.python_command import find_interpreter
from perfscope.collectors.live.python_env import inspect_program, with_bootstrap
from perfscope.collectors.live.tracer import CommandLine
from perfscope.core.errors import InputError

SYSTEM = {"PATH": "/usr/bin:/bin"}


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with an active environment, an inactive ``.venv``, and some wrappers."""
    monkeypatch.chdir(tmp_path)
    for name in ("active/bin/python", ".venv/bin/python", "conda/envs/ml/bin/python", "my env/bin/python3.12"):
        script(tmp_path / name, "")
    for name in ("uv", "srun", "conda", "make", "app"):
        script(tmp_path / "active/bin" / name, "\x7fELF")
    script(tmp_path / "active/bin/torchrun", f"#!{tmp_path}/.venv/bin/python\n")
    script(tmp_path / "active/bin/accelerate", "#!/usr/bin/env python\n")
    script(tmp_path / "active/bin/vllm", f'#!/bin/sh\n\'\'\'exec\' "{tmp_path}/my env/bin/python3.12" "$0" "$@"\n')
    script(tmp_path / "run.sh", "#!/bin/bash\n# needs python 3\nsource .venv/bin/activate\necho it's on\npython a.py\n")
    script(tmp_path / "native.sh", "#!/bin/bash\n# not python\napp --fast\n")
    script(tmp_path / "loop.sh", "#!/bin/bash\n./loop.sh\n")
    script(tmp_path / "Makefile", "train:\n\ttorchrun train.py\n")
    return {"PATH": f"{tmp_path}/active/bin:{SYSTEM['PATH']}", "CONDA_EXE": f"{tmp_path}/conda/bin/conda"}


@pytest.mark.parametrize(
    ("command", "prefix", "guessed"),
    [
        (["python", "train.py"], "active", False),
        (["torchrun", "train.py"], ".venv", False),
        (["accelerate", "launch"], "active", False),
        (["vllm", "serve"], "my env", False),
        (["env", "-u", "A", "PATH=.venv/bin", "python"], ".venv", False),
        (["bash", "run.sh"], ".venv", True),
        (["./run.sh"], ".venv", True),
        (["bash", "-lc", "cd x&&A=1 torchrun a.py"], ".venv", True),
        (["bash", "-c", "conda activate ml; python a.py"], "conda/envs/ml", True),
        (["uv", "run", "train.py"], ".venv", True),
        (["conda", "run", "-n", "ml", "python"], "conda/envs/ml", True),
        (["srun", "-N", "1", "python", "a.py"], "active", True),
        (["make", "train"], ".venv", True),
    ],
)
def test_a_command_leads_to_its_python(project, tmp_path, command, prefix, guessed):
    found = find_interpreter(command, project)
    assert (os.path.dirname(found.executable), found.guessed) == (f"{tmp_path}/{prefix}/bin", guessed)  # noqa: PTH120


@pytest.mark.parametrize(
    "command", [["app", "model.py"], ["./native.sh"], ["./loop.sh"], ["srun", "app"], ["absent"], ["env"], ["bash"], []]
)
def test_other_programs_are_not_python(project, command):
    assert inspect_program(CommandLine(command, project)) is None


@pytest.mark.parametrize(
    ("python", "has"),
    [
        ("bare_python", (False, False, False, False)),
        ("torch_python", (True, True, False, True)),
        ("cupti_python", (False, False, True, True)),
    ],
)
def test_an_environment_is_inspected(request, python, has):
    executable = str(request.getfixturevalue(python))
    found = inspect_program(CommandLine([executable, "-u", "-Wignore", "train.py", "-I"], SYSTEM))
    assert (found.has_torch, found.torch_has_cuda, found.has_cupti, found.traceable) == has
    assert found.cupti_cuda == (13 if found.has_cupti else None)
    assert found.traceable or f"{executable} -m pip install cupti-python" in found.reason


@pytest.mark.parametrize("cuda", ["12.8", None])
def test_inspecting_imports_nothing(bare_python, tmp_path, cuda):
    script(tmp_path / "torch/__init__.py", "raise SystemExit")
    script(tmp_path / "torch/version.py", f"cuda: Optional[str] = {cuda!r}\n")
    found = inspect_program(CommandLine([str(bare_python)], {"PYTHONPATH": str(tmp_path)}))
    assert (found.has_torch, found.torch_has_cuda, found.traceable) == (True, bool(cuda), bool(cuda))


@pytest.mark.parametrize(("options", "flag"), [(["-I"], "-I"), (["-uE"], "-E"), (["-X", "dev", "-S"], "-S")])
def test_flags_that_skip_the_hook_are_explained(cupti_python, options, flag):
    assert f"without {flag}" in inspect_program(CommandLine([str(cupti_python), *options, "a.py"], SYSTEM)).reason


def test_a_replaced_pythonpath_is_explained(cupti_python):
    assert (
        "replaces PYTHONPATH" in inspect_program(CommandLine(["env", "PYTHONPATH=.", str(cupti_python)], SYSTEM)).reason
    )


def test_a_guess_is_called_one(bare_python):
    assert "a guess" in inspect_program(CommandLine(["sh", "-c", f"{bare_python} a.py"], SYSTEM)).reason


def test_a_python_that_does_not_start_is_explained(project):
    assert "Check that it starts" in inspect_program(CommandLine(["python"], project)).reason


def output(env, code):
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout


@pytest.mark.parametrize("env", [{}, {"PYTHONPATH": ""}, {"PYTHONPATH": "/a:/b"}])
def test_the_bootstrap_leaves_the_import_system_as_it_was(tmp_path, env):
    script(tmp_path / "entry.py", "print('entry')")
    code = "import sys; print(sys.path, sys.modules.get('sitecustomize'))"
    assert output(with_bootstrap(env, tmp_path, tmp_path / "entry.py"), code) == "entry\n" + output(env, code)


def test_the_bootstrap_chains_to_other_sitecustomizes(tmp_path):
    script(tmp_path / "own/sitecustomize.py", "print('own'); mine = True")
    env = {"PYTHONPATH": str(tmp_path / "own")}
    for name in ("first", "second"):
        script(tmp_path / f"{name}.py", f"print('{name}')")
        env = with_bootstrap(env, tmp_path, tmp_path / f"{name}.py")
    assert output(env, "import sitecustomize; print(sitecustomize.mine)").split() == ["own", "first", "second", "True"]


def test_a_folder_that_pythonpath_cannot_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="TMPDIR"):
        with_bootstrap({}, tmp_path / "a:b", tmp_path / "entry.py")
