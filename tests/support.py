"""Helpers that tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.forked_command import can_fork, run_forked

ROOT = Path(__file__).resolve().parent.parent
PERFSCOPE = [sys.executable, "-m", "perfscope"]


def require(condition, reason):
    """Skip for want of a tool or a data set, except in CI, which installs them all."""
    if not condition:
        (pytest.fail if os.environ.get("PERFSCOPE_TESTS_MUST_RUN") else pytest.skip)(reason)


def perfscope(*arguments, env=None, timeout=300, **options):
    """Run the real command. ``env`` adds to this process's environment. No run may end in our own traceback."""
    words = [str(argument) for argument in arguments]
    env = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    if can_fork(env, options):
        done = run_forked(words, env=env, timeout=timeout, **options)
    else:
        done = subprocess.run([*PERFSCOPE, *words], capture_output=True, text=True, env=env, timeout=timeout, **options)
    assert "perfscope/cli/main.py" not in done.stderr, done.stderr
    return done


def perfscope_json(*arguments, status=0, **options):
    """Run a command with ``--json`` after its name, and return the object that it prints."""
    done = perfscope(arguments[0], "--json", *arguments[1:], **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)
