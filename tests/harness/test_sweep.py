"""``perfscope measure --sweep``: for real on the CPU, and on a stand-in GPU."""

import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pynvml
import pytest

from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError, UnavailableError
from perfscope.core.op_table import ops_table
from perfscope.datasets.own import from_csv
from perfscope.datasets.store import stored_names
from perfscope.models.roofline import operator_times_s
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.families.registry import FAMILIES
from perfscope.models.runtime.training import training_pool
from perfscope.workflows.measuring import sweep_file
from perfscope.workflows.measuring.sweep_shapes import teaching_ops
from tests.capture.programs import wait_for
from tests.harness.support import has_ended, run, run_json
from tests.rank.support import write_lines
from tests.standins.nvml import Card, Reading
from tests.standins.operators import RUNNER, time_s

PRODUCT = {"op": "matmul", "m": 32, "n": 16, "k": 64, "dtype": "fp32"}
SOFTMAX = {"op": "softmax", "rows": 8, "cols": 64, "dtype": "bf16"}
SETTINGS = ("--clock", "1200", "--power-limit", "300", "--no-energy")
SET_AND_RESTORED = ["SetLimit 300000", "Lock 1200", "Unlock 0", "SetLimit 700000"]


def ops_file(folder, *ops):
    return write_lines(folder / "ops.jsonl", ops)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def changes(nvml):
    log = nvml.folder / "changes"
    return log.read_text().splitlines() if log.exists() else []


def test_every_kind_of_op_runs_in_pytorch(tmp_path):
    image = {"batch": 1, "in_channels": 4, "out_channels": 8, "size": [9, 7], "kernel": [3, 3], "groups": 2}
    heads = {"op": "attention", "batch": 1, "kv_len": 16, "heads": 4, "kv_heads": 2, "head_dim": 8, "causal": True}
    ops = [
        PRODUCT,
        PRODUCT | {"batch": 3},
        PRODUCT | {"dtype": "int8"},
        {"op": "conv2d", **image, "dtype": "fp32"},
        *(heads | {"q_len": length, "dtype": "fp32"} for length in (1, 16)),
        *({"op": "elementwise", "elements": 99, "inputs": inputs, "dtype": "fp16"} for inputs in (1, 2, 3)),
        *(SOFTMAX | {"op": kind} for kind in ("softmax", "layernorm", "rmsnorm", "reduction")),
    ]
    found = run_json("measure", "--sweep", ops_file(tmp_path, PRODUCT | {"dtype": "fp4"}, *ops), "--device", "cpu")
    rows = rows_of(found["path"])
    assert [row["op"] for row in rows] == [op["op"] for op in ops]
    assert all(float(row["time_s"]) > 0 and not row["power_w"] for row in rows)
    assert found["warnings"][0] == "Left out 1 shape of fp4 matmul: PyTorch has no single operator for it."
    assert (found["dataset"], stored_names()) == (None, [])
    with pytest.raises(InputError, match="measured on a CPU"):
        from_csv(found["path"], find_gpu("h100"))


def test_the_default_sweep_changes_no_setting_and_trains_a_model(machine, gpu_operators):
    nvml, h100 = machine(), find_gpu("h100")
    found = run_json("measure", "--sweep", "--no-energy")
    assert (found["measured"], found["dataset"], found["warnings"]) == (640, "sweep-h100-sxm", [])
    assert changes(nvml) == []
    pools = {family.name: training_pool(family) for family in FAMILIES}
    assert sum(map(len, pools.values())) == 640, "training takes every row"
    for family in FAMILIES:
        assert family.learns_from(pools[family.name].assign(power_w=300)).all(), "also when it has power"
    unseen = [op for op in teaching_ops(h100, 20) if op.to_dict()["op"] == "matmul"]
    forecast_s = RuntimeModel.fit(pools["matmul"], effort=0.05).forecast(ops_table(unseen), h100).time_s
    assert (forecast_s / [time_s(op) for op in unseen] - 1).abs().median() < 0.1


@pytest.mark.parametrize("name", ["t4", "rtx-4090", "b200"])
def test_the_shapes_fit_the_card_and_span_microseconds_to_milliseconds(name):
    gpu = find_gpu(name)
    ops = teaching_ops(gpu, 8)
    times_s = operator_times_s(ops_table(ops), gpu)
    assert times_s.min() < 1e-5 < 1e-3 < times_s.max() <= 0.01
    assert max(op.dram_bytes for op in ops) < gpu.memory_bytes / 10
    assert {op.dtype for op in ops} == ({"fp16", "fp32"} if name == "t4" else {"bf16", "tf32", "fp32"})


def test_a_sweep_records_power_and_resumes_after_half_a_row(machine, gpu_operators, tmp_path):
    machine(Card(readings=(Reading(instant_w=410, clock_mhz=1755),)))
    path = tmp_path / "lab.csv"
    run("measure", "--sweep", ops_file(tmp_path, PRODUCT), "-o", path)
    path.write_text(path.read_text() + "h100-sxm,soft")
    found = run_json(
        "measure", "--sweep", ops_file(tmp_path, PRODUCT, SOFTMAX | {"dtype": "fp64"}, SOFTMAX), "-o", path
    )
    assert (found["measured"], found["rows"], found["dataset"]) == (1, 2, "sweep-lab")
    assert found["warnings"] == ["Left out 1 shape of fp64 softmax: out of memory."]
    table = from_csv(path)
    assert list(table.op) == ["matmul", "softmax"]
    assert [*table.power_w, *table.clock_hz] == pytest.approx([410, 410, 1.755e9, 1.755e9])


def test_a_sweep_of_the_first_release_resumes_as_hot_loops(machine, gpu_operators, tmp_path):
    machine()
    path = tmp_path / "lab.csv"
    path.write_text(
        "gpu,op,dtype,library,timing,m,n,k,batch,rows,cols,time_s,power_w,clock_hz,library_version,variant\n"
        "h100-sxm,matmul,fp32,pytorch,device,32,16,64,1,,,3.00000e-06,,,2.9.0,\n"
    )
    found = run_json("measure", "--sweep", ops_file(tmp_path, PRODUCT, SOFTMAX), "-o", path, "--no-energy")
    assert (found["measured"], found["rows"]) == (1, 2)
    table = from_csv(path)
    assert (list(table.timing), table.time_s[0]) == (["loop", "loop"], 3e-6)


def test_a_layout_that_the_sweep_cannot_set_up_is_left_out(tmp_path):
    strided = {"op": "elementwise", "elements": 99, "dtype": "fp32", "access": "strided"}
    found = run_json("measure", "--sweep", ops_file(tmp_path, strided, PRODUCT), "--device", "cpu")
    assert [row["op"] for row in rows_of(found["path"])] == ["matmul"]


def test_settings_are_restored_and_their_times_kept_apart(machine, gpu_operators, tmp_path):
    nvml, ops = machine(), ops_file(tmp_path, PRODUCT)
    found = run_json("measure", "--sweep", ops, *SETTINGS)
    assert changes(nvml) == SET_AND_RESTORED
    assert (rows_of(found["path"])[0]["variant"], stored_names()) == ("1200 MHz and 300 W", [])
    for other, message in ((found["path"], "not comparable"), (ops, "not as a sweep wrote it")):
        with pytest.raises(InputError, match=message):
            run("measure", "--sweep", ops, "-o", other)
    assert json.loads(ops.read_text()) == PRODUCT


def test_settings_are_restored_after_an_error(machine, gpu_operators, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    nvml = machine()
    monkeypatch.setattr(sweep_file.os, "fsync", full_disk)
    with pytest.raises(InputError, match="cannot write the sweep"):
        run("measure", "--sweep", ops_file(tmp_path, PRODUCT), *SETTINGS)
    assert changes(nvml) == SET_AND_RESTORED


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_settings_are_restored_after_a_signal(machine, gpu_operators, tmp_path, number):
    nvml, hanging, path = machine(), tmp_path / "hanging", tmp_path / "sweep.csv"
    program = (
        "from perfscope.cli.main import main; from perfscope.collectors.harness import operators;"
        f"operators.OPERATOR_RUNNER = {RUNNER!r}; main()"
    )
    arguments = ["measure", "--sweep", ops_file(tmp_path, PRODUCT, SOFTMAX), "-o", path, *SETTINGS]
    environment = os.environ | {"STANDIN_HANG": str(hanging), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program, *arguments], env=environment) as command:
        try:
            wait_for(lambda: hanging.exists() or command.poll() is not None)
            children, before = psutil.Process(command.pid).children(), changes(nvml)
            # A job scheduler sends SIGTERM to every process of the job.
            for child in children:
                if "perfscope.collectors.live.controls" in child.cmdline():
                    child.terminate()
        finally:
            command.send_signal(number)
    wait_for(lambda: all(has_ended(child.pid) for child in children))
    assert (before, changes(nvml)) == (SET_AND_RESTORED[:2], SET_AND_RESTORED)
    assert [row["op"] for row in rows_of(path)] == ["matmul"]


@pytest.mark.parametrize(
    ("card", "options", "error", "message", "made"),
    [
        (Card(), ("--clock", "9000", "--power-limit", "300"), InputError, "up to 1980 MHz", []),
        (Card(), ("--clock", "1200", "--power-limit", "5"), InputError, "200 to 700 W", []),
        (Card(faults={"Lock": pynvml.NVML_ERROR_NO_PERMISSION}), SETTINGS, UnavailableError, "need root", [0, 3]),
        (Card(faults={"Unlock": pynvml.NVML_ERROR_UNKNOWN}), SETTINGS, UnavailableError, "not be restored", [0, 1, 3]),
        (Card(readings=(Reading(utilization=1, memory_bytes=2**33),)), SETTINGS, UnavailableError, "Another", []),
    ],
)
def test_a_refusal_undoes_all_that_it_can(machine, gpu_operators, tmp_path, card, options, error, message, made):
    nvml = machine(card)
    with pytest.raises(error, match=message):
        run("measure", "--sweep", ops_file(tmp_path, PRODUCT), *options)
    assert changes(nvml) == [SET_AND_RESTORED[step] for step in made]
