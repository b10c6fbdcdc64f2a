"""The pruner on the Tritons that report no timings to a listener. PyTorch 2.11 pins 3.6."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("version", ["3.6.0", "3.7.0"])
def test_the_pruners_tests_pass(version, tmp_path):
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", tmp_path]
    subprocess.run([sys.executable, *install, f"triton=={version}"], check=True)
    script = f"""
import sys, pytest, triton
assert triton.__version__ == {version!r}, triton.__version__
sys.exit(pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", "tests/integrations/test_triton.py"]))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
