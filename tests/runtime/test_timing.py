"""A kernel inside a program is the default, a hot loop is an option, and measurements say which they are."""

import json

import numpy as np
import pytest

import perfscope
from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Elementwise, Matmul
from perfscope.datasets.own import from_csv
from perfscope.models.calibration import calibration_path, find_calibration
from perfscope.models.runtime import RuntimeModel, forecast_times
from perfscope.models.runtime.cards import runs_in_program
from perfscope.workflows.modelling.calibrate import calibrate
from tests.runtime.synthetic import matmuls, measured, write_csv
from tests.support import perfscope_json

GPU = "rtx-4090"
SLOWER = 1.4


def slow_card(timing):
    return measured(matmuls(24, timing=timing), GPU, SLOWER, model=RuntimeModel.load(), noise=0.01)


def default_forecast_errors():
    """Of small unseen products inside a program, which are those that a hot loop flatters."""
    ops, gpu = matmuls(200, seed=1), find_gpu(GPU)
    small = ops[ops.dram_bytes < gpu.l2_bytes / 4]
    truth_s = SLOWER * RuntimeModel.load().forecast(small, gpu).time_s
    return (forecast_times(small, gpu, find_calibration(gpu)).time_s / truth_s - 1).abs()


def test_a_hot_loop_is_quicker_than_the_default():
    def time_s(*options):
        answer = perfscope_json("predict", "matmul", "16", "2048", "2048", "--gpu", GPU, *options)
        return answer["forecasts"][0]["time_s"]["value"]

    assert time_s("--timing", "loop") < 0.8 * time_s()


def test_an_llm_has_no_hot_loop():
    with pytest.raises(InputError, match="device or eager"):
        perfscope.predict({"op": "llm", "model": {}, "timing": "loop"}, GPU)


def test_an_eager_forecast_is_in_a_program_and_an_eager_measurement_is_a_loop():
    ops = ops_table([Matmul(m=8, n=8, k=8, dtype="bf16", timing=timing) for timing in ("device", "eager", "loop")])
    assert runs_in_program(ops).tolist() == [True, True, False]
    assert runs_in_program(ops.assign(time_s=1e-5)).tolist() == [True, False, False]


@pytest.mark.parametrize("timing", ["loop", "device"])
@pytest.mark.parametrize("stated", [True, False])
def test_either_timing_calibrates_the_default_forecast(tmp_path, timing, stated):
    rows = slow_card(timing)
    _, warnings = calibrate([str(write_csv(tmp_path / "times.csv", rows if stated else rows.assign(timing="")))], None)
    assert default_forecast_errors().median() < 0.07
    assert any("hot loops" in warning for warning in warnings) == (timing == "loop" and not stated)


@pytest.mark.parametrize("timing", ["loop", "device"])
def test_a_calibration_of_format_1_is_read_as_what_it_measured(timing):
    fields = ["op", "dtype", "m", "n", "k"]
    measurements = [
        {"op": {name: row[name] for name in fields}, **{name: row[name] for name in ("time_s", "flops", "dram_bytes")}}
        for row in slow_card(timing).astype(dict.fromkeys("mnk", int)).to_dict("records")
    ]
    family = {"error_before": 0.3, "error_after": 0.02, "measurements": measurements}
    calibration_path(GPU).parent.mkdir()
    stored = {"format": 1, "name": GPU, "gpu": GPU, "created": "2026-01-01", "families": {"matmul": family}}
    calibration_path(GPU).write_text(json.dumps(stored))
    assert default_forecast_errors().median() < 0.07


def test_loops_leave_a_program_in_more_doubt_than_themselves(tmp_path):
    calibrate([str(write_csv(tmp_path / "times.csv", slow_card("loop")))], None)
    gpu = find_gpu(GPU)
    loop, program = (forecast_times(matmuls(20, timing=one), gpu, find_calibration(gpu)) for one in ("loop", "device"))
    assert np.all(program.time_high_s / program.time_s > loop.time_high_s / loop.time_s)


@pytest.mark.parametrize("library", [None, "vllm"])
@pytest.mark.parametrize("gpu", ["h100", "a100", "l40s"])
def test_the_residual_leaves_the_cost_of_misalignment(gpu, library):
    ops = ops_table([Matmul(m=4096, n=4096, k=k, dtype="bf16", library=library) for k in (4096, 4095)])
    shipped = RuntimeModel.load().fitted["matmul"]
    account = shipped.account(ops, find_gpu(gpu))
    assert account.device_s[1] == account.rows.physics.time_s[1] > 1.3 * account.device_s[0]


@pytest.mark.parametrize(
    "op", [Matmul(m=4096, n=4096, k=4096, dtype="fp16"), Elementwise(elements=2**26, inputs=2, dtype="fp16")]
)
def test_a_programs_interval_is_wider_on_the_cards_that_we_know_less(op):
    times = [forecast_times(ops_table([op]), find_gpu(name)).iloc[0] for name in ("h100", "mi300x", "t4")]
    h100, mi300x, t4 = (row.time_high_s / row.time_low_s for row in times)
    assert 1.4 < h100 < 1.8 < min(mi300x, t4)


def test_a_table_gives_flags_as_words_and_may_log_other_things(tmp_path):
    path = tmp_path / "times.csv"
    path.write_text("op,dtype,m,n,k,block_scaled,backend,timing,time_us\nmatmul,fp8,64,64,64,yes,cublas,Loop,5\n")
    (row,) = from_csv(path, find_gpu(GPU)).to_dict("records")
    assert (row["block_scaled"], row["backend"], row["timing"]) == (True, None, "loop")
