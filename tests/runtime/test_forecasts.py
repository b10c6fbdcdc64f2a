"""The shipped model's matrix products and convolutions, against what the hardware is known to do."""

import subprocess
import sys

import msgspec
import pandas as pd
import pytest

from perfscope.core.catalogue import find_gpu
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Conv2d, Elementwise, Matmul
from perfscope.models.runtime import forecast_times
from tests.runtime.synthetic import matmuls


def forecast(op, gpu):
    return forecast_times(ops_table([op]), find_gpu(gpu) if isinstance(gpu, str) else gpu).iloc[0]


def cube(size=8192, dtype="bf16", **fields):
    return Matmul(**{"m": size, "n": size, "k": size, "dtype": dtype} | fields)


def conv(dtype, **fields):
    shape = {"batch": 64, "in_channels": 256, "out_channels": 256, "size": (56, 56), "kernel": (3, 3)}
    return Conv2d(**shape | {"padding": (1, 1), "dtype": dtype} | fields)


def width(row):
    return row.time_high_s / row.time_low_s


@pytest.mark.parametrize(
    ("gpu", "dtype", "least", "most"),
    [
        ("a100", "bf16", 0.75, 0.97),
        ("a100", "tf32", 0.6, 0.97),
        ("a100", "int8", 0.5, 0.97),
        ("a100", "fp64", 0.6, 1.0),
        ("h100", "bf16", 0.6, 0.88),
        ("rtx-4090", "fp16", 0.9, 1.1),
        ("v100", "fp32", 0.75, 1.0),
        ("l4", "fp32", 0.22, 0.45),
    ],
)
def test_a_large_product_reaches_a_usual_share_of_the_peak(gpu, dtype, least, most):
    row = forecast(cube(dtype=dtype), gpu)
    assert least <= row.compute_s / row.time_s <= most
    assert row.bound == "compute"


def test_fp16_throttles_a_little_more_than_bf16():
    assert 1 < forecast(cube(dtype="fp16"), "h100").time_s / forecast(cube(), "h100").time_s < 1.06


def test_the_bound_follows_the_shape():
    assert forecast(cube(m=1), "h100").bound == "memory"
    assert forecast(cube(32), "h100").bound == "launch"


def test_a_low_power_limit_lowers_the_clock():
    card = find_gpu("h100")
    free, capped = forecast(cube(), card), forecast(cube(), msgspec.structs.replace(card, power_limit_w=300))
    assert capped.sustained_clock_hz < 0.8 * free.sustained_clock_hz
    assert capped.time_s > 1.2 * free.time_s


def test_misaligned_rows_starve_tensor_cores():
    assert forecast(cube(k=8191), "h100").time_s > 2 * forecast(cube(), "h100").time_s
    assert forecast(cube(m=8191), "h100").time_s < 1.15 * forecast(cube(), "h100").time_s


def test_eager_timing_hides_the_host_behind_a_long_kernel_but_not_a_short_one():
    assert forecast(cube(timing="eager"), "h100").time_s == pytest.approx(forecast(cube(), "h100").time_s, rel=1e-3)
    short = forecast(cube(64, timing="eager"), "h100")
    assert short.device_time_s == forecast(cube(64), "h100").time_s < 5e-6 < short.time_s < 2e-5


def test_a_call_timed_alone_pays_for_the_host_on_top():
    ops = ops_table([cube(1024, "fp32", timing="eager", library="pytorch")])
    alone = forecast_times(ops.assign(source="neusight"), find_gpu("v100-pcie")).iloc[0]
    assert 1.5e-5 < alone.time_s - alone.device_time_s < 9e-5


def test_intervals_widen_away_from_the_measurements():
    named, typical = forecast(cube(2048, library="vllm", timing="loop"), "h100"), forecast(cube(2048), "h100")
    far = forecast(cube(2048, "fp16"), "t4")
    assert width(named) < 1.35 < width(typical) < 1.8
    assert width(far) > width(typical)
    assert (named.extrapolated, typical.extrapolated, far.extrapolated) == (False, False, True)
    assert "architecture" in far.extrapolation


def test_an_unknown_library_is_the_typical_one_and_says_so():
    unknown, typical = forecast(cube(library="mylib"), "h100"), forecast(cube(), "h100")
    assert unknown.time_s == typical.time_s
    assert "mylib" in unknown.extrapolation


def test_a_card_is_known_by_its_figures_alone():
    renamed = msgspec.structs.replace(find_gpu("b200"), id="x", name="x", source="file")
    ops = matmuls(50, library="vllm")
    pd.testing.assert_frame_equal(forecast_times(ops, renamed), forecast_times(ops, find_gpu("b200")))


def test_a_row_is_forecast_the_same_in_any_batch():
    ops = pd.concat([matmuls(200, library="vllm"), matmuls(200, dtype="fp32")], ignore_index=True)
    together = forecast_times(ops, find_gpu("h100")).time_s
    assert forecast_times(ops[::37], find_gpu("h100")).time_s.tolist() == pytest.approx(together[::37].tolist(), 5e-3)


def test_convolutions_follow_their_algorithm():
    winograd, tensor = forecast(conv("fp32"), "v100"), forecast(conv("bf16"), "a100")
    depthwise = forecast(conv("bf16", groups=256), "a100")
    assert 0.9 < winograd.compute_s / winograd.time_s < 2.5
    assert 0.4 < tensor.compute_s / tensor.time_s < 0.9
    assert 1.2 < depthwise.time_s / depthwise.memory_s < 8
    assert tensor.extrapolated


def test_forecasting_loads_no_learning_framework():
    code = (
        "import sys; from tests.runtime.test_forecasts import cube, forecast; forecast(cube(library='vllm'), 'h100');"
        "print([name for name in ('torch', 'xgboost', 'sklearn', 'scipy') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("gpu", "change", "extrapolated"),
    [
        ("h100", {}, False),
        ("h100", {"elements": 4096}, False),
        ("a100", {}, False),
        ("h100", {"dtype": "fp64"}, True),
        ("h100", {"timing": "loop"}, True),
        ("b200", {}, True),
    ],
)
def test_an_everyday_op_of_the_traced_programs_is_no_extrapolation(gpu, change, extrapolated):
    assert forecast(Elementwise(**{"elements": 2**24, "dtype": "bf16"} | change), gpu).extrapolated == extrapolated
