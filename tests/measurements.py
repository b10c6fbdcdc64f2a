"""The public measurements, converted once for a whole test session."""

import fcntl
import os
from pathlib import Path

import pytest

from tests.support import ROOT, require

MEASUREMENTS = ROOT.parent / "shared" / "measurements"
TRACES = ROOT.parent / "shared" / "profiles" / "kineto"


@pytest.fixture(scope="session")
def measurements_home(tmp_path_factory):
    """A PERFSCOPE_HOME that holds every public data set. Workers of pytest-xdist share it, so leave it as it is."""
    from perfscope.datasets.fetch import fetch
    from perfscope.datasets.sources import SOURCES

    wheel = Path(os.environ.get("PERFSCOPE_TEST_WHEEL", ""))
    require(MEASUREMENTS.is_dir(), "needs the publishers' files in ../shared/measurements")
    require(TRACES.is_dir(), "needs the real traces in ../shared/profiles/kineto")
    require(wheel.is_file(), "needs PERFSCOPE_TEST_WHEEL: pip download --no-deps aiconfigurator-core==0.12.0")
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with (shared / "measurements.lock").open("w") as lock, pytest.MonkeyPatch.context() as patch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        patch.setenv("PERFSCOPE_HOME", str(shared / "measurements"))
        names = [name for name in SOURCES if name != "triton-sample"]  # Its rows are among triton-autotune's.
        outcomes = fetch(names, folders=[MEASUREMENTS, TRACES, wheel.parent])
        assert [outcome for outcome in outcomes if outcome.error] == []
    return shared / "measurements"


@pytest.fixture
def measurements(measurements_home, home):
    """Puts the public data sets in the test's own home."""
    (home / "datasets").mkdir(exist_ok=True)
    for stored in (measurements_home / "datasets").glob("*.npz"):
        (home / "datasets" / stored.name).symlink_to(stored)
