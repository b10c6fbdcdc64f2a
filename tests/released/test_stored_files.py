"""Files that a release stored open, whole, in every later one. version-1 is a $PERFSCOPE_HOME: never remake it.

Its measurements are made up.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import perfscope
from perfscope.core.errors import InputError
from perfscope.datasets import store
from perfscope.datasets.fetch import is_present
from perfscope.models.calibration import read_calibration
from perfscope.models.power import PowerModel
from perfscope.models.programs.constants import ProgramModel
from perfscope.models.serving.constants import ServingModel

ADDITION = {"op": "elementwise", "elements": 2**24, "inputs": 2, "dtype": "bf16"}
PRODUCT = {"op": "matmul", "m": 2048, "n": 2048, "k": 2048, "dtype": "bf16"}


@pytest.fixture(autouse=True)
def stored(home):
    return shutil.copytree(Path(__file__).with_name("version-1"), home, dirs_exist_ok=True)


def time_s(op, gpu, **options):
    return perfscope.predict([op], [gpu], **options).forecasts[0].time_s.value


def test_a_run_with_counters_and_power():
    run = perfscope.load("joined")
    assert (run.totals["launches"], run.totals["kernel_time_s"], run.totals["dram_bytes"]) == (2, 0.002, 8192)
    assert (run.totals["power_samples"], run.totals["energy_j"]) == (4, 651.5)
    assert run.activities.start_ns.tolist() == [1750075201000000000, 1750075201500000000]
    assert run.info.sources == ("trace.json", "power.csv", "counters.csv")
    assert run.info.devices[0].gpu.peak_flops_per_s["bf16_tc"] == 311.9e12


def test_a_run_with_operators():
    run = perfscope.load("operators")
    assert run.by_operator.name.tolist() == ["aten::mm"]
    assert run.totals["flops"] == 2 * 64 * 128 * 32
    assert run.calls.name.tolist() == ["cudaStreamSynchronize"]
    assert perfscope.predict(run, "l4", measured_on="a100").forecasts[0].time_s.value > 0


def test_a_calibration():
    assert len(read_calibration("rtx-4090").table()) == 8
    assert time_s(PRODUCT, "rtx-4090") > 1.2 * time_s(PRODUCT, "rtx-4090", calibrated=False)


def test_a_trained_model(stored):
    assert (ProgramModel.installed().carried, PowerModel.installed().constants.knee_hz) == (0.55, 1.121e9)
    assert ServingModel.installed().constants["decode_projections"] == 0.9567
    trained = time_s(ADDITION, "l4")
    shutil.rmtree(stored / "weights")
    assert trained > 1.2 * time_s(ADDITION, "l4")


def test_a_data_set():
    assert store.read_contents("mine").rows == {"matmul": 8}
    assert store.read_table("mine", "matmul").time_s.gt(0).sum() == 8
    assert set(store.read_table("mine", "matmul").timing) == {"loop"}


def test_a_public_data_set_whose_converter_changed_opens_and_is_fetched_again(stored):
    for name in ("pipeweave", "kernelbench", "neusight"):
        shutil.copy(stored / "datasets/mine.npz", stored / f"datasets/{name}.npz")
    assert store.read_table("pipeweave", "matmul").block_scaled.all()
    assert [is_present(name) for name in ("pipeweave", "kernelbench", "neusight")] == [False, False, True]


def make_newer(path):
    if path.suffix == ".json":
        path.write_text(json.dumps({"format": 99, "layout": "unknown"}))
    elif path.suffix == ".npz":
        document = np.frombuffer(b'{"format": 99}', "uint8")
        np.savez(path, summary=document, contents=document)
    else:
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("runs/joined.perfscope", lambda: perfscope.load("joined")),
        ("calibrations/rtx-4090.json", lambda: time_s(PRODUCT, "rtx-4090")),
        ("weights/runtime-elementwise.npz", lambda: time_s(ADDITION, "l4")),
        ("weights/power.json", lambda: time_s(ADDITION, "l4")),
        ("weights/programs.json", ProgramModel.installed),
        ("weights/serving.json", ServingModel.installed),
        ("datasets/mine.npz", lambda: store.read_contents("mine")),
    ],
)
def test_a_newer_file_is_refused_by_name(stored, name, read):
    make_newer(stored / name)
    with pytest.raises(InputError, match=rf"{Path(name).name} is .* of format version 99.*Upgrade perfscope"):
        read()
