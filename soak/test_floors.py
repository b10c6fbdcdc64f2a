"""perfscope works with the oldest version of each package that pyproject.toml allows."""

import os
import subprocess
import sys

import pytest

from soak.test_install import uv
from tests.support import ROOT

TEST_TOOLS = ("httpx", "hypothesis", "jsonschema", "nvidia-nvml-dev", "pytest", "pytest-timeout", "pytest-xdist")
TESTS_BY_EXTRAS = {
    "cuda,cluster,mcp": [
        "tests/core",
        "tests/capture/test_nvml.py",
        "tests/analysis/test_report.py",
        "tests/predict/test_predict.py",
        "tests/llm/test_endpoint.py",
        "tests/dashboard/test_pages.py",
        "tests/server/test_api.py",
        "tests/server/test_mcp.py",
        "tests/tune/test_fleet.py",
        "--deselect=tests/tune/test_fleet.py::test_tune_and_measure_run_real_candidates",  # needs PyTorch
        "tests/source/test_command.py",
    ],
    "torch,llm": ["tests/llm/test_training.py"],
}
IMPORTS_BY_EXTRAS = {"cupti": "cupti", "datasets": "pyarrow.parquet"}


def install_floors(folder, extras):
    """The Python of a new environment. The test tools are added at their newest, without moving a floor."""
    python, floors = folder / "venv" / "bin" / "python", folder / "floors.txt"
    uv("venv", "--python", sys.executable, folder / "venv")
    options = ["--python", python, "--resolution", "lowest-direct", "--only-binary", ":all:"]
    options += [f"--extra={extra}" for extra in extras.split(",")]
    uv("pip", "compile", ROOT / "pyproject.toml", *options, "-o", floors, stdout=subprocess.DEVNULL)
    uv("pip", "install", "--python", python, "-r", floors, *TEST_TOOLS)
    uv("pip", "install", "--python", python, "--no-deps", "--editable", ROOT)
    return python


@pytest.mark.parametrize("extras", TESTS_BY_EXTRAS)
def test_the_tests_pass_at_the_floors(tmp_path, extras):
    command = [install_floors(tmp_path, extras), "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([*command, *TESTS_BY_EXTRAS[extras]], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]


@pytest.mark.parametrize("extras", IMPORTS_BY_EXTRAS)
def test_the_rest_import_at_the_floors(tmp_path, extras):
    subprocess.run([install_floors(tmp_path, extras), "-c", f"import {IMPORTS_BY_EXTRAS[extras]}"], check=True)
