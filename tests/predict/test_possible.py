"""No forecast of an operator is faster than physics allows, and one of unknown arithmetic admits it."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfscope.analysis.report import Report
from perfscope.collectors.operators import TensorArg, operator_row, work_of
from perfscope.core.catalogue import catalogue, find_gpu
from perfscope.models.forecaster import Forecaster
from perfscope.models.run_forecast import forecast_run
from tests.analysis.build import run_of

L2_BYTES_PER_SM_CYCLE = 64
BEYOND_THE_DATA_SHEET = 1.15
"""Gaming cards run above their stated boost clock."""
CARDS = [gpu for gpu in catalogue() if gpu.sm_count and gpu.boost_clock_hz and gpu.peak("fp64")]


def fp32(*shape):
    return TensorArg(shape, "float32")


def int64(*shape):
    return TensorArg(shape, "int64")


def complex64(*shape):
    return TensorArg(shape, "complex64")


def operator(name, inputs, outputs=None):
    return operator_row(name, inputs, work_of(name, inputs, outputs))


def forecast(gpu, operators=(), copies=()):
    kernels = [{"name": row["name"], "operator": number} for number, row in enumerate(operators)]
    run = run_of([*kernels, *copies], operators=operators, gpu="h100", origin="predicted", collectors=("virtual",))
    return forecast_run(run, Forecaster(gpu))


def one_of_each_kind(a, b, c):
    calls = {
        "mm": [fp32(a, b), fp32(b, c)],
        "bmm": [complex64(2, a, b), complex64(2, b, c)],
        "addmm": [*[TensorArg(shape, "float64") for shape in ((c,), (a, b), (b, c))]],
        "mul": [complex64(a, b), complex64(b)],
        "add": [fp32(a, b), fp32(a, b)],
        "sum": [fp32(a, b), [1]],
        "_softmax": [fp32(a, b), 1, False],
        "_trilinear": [fp32(a, b), fp32(8, b, c), fp32(a, c), [1, 3], [0], [1, 2], [2, 3], 1],
        "embedding": [fp32(a, b), int64(c)],
        "_embedding_bag": [fp32(a, b), int64(c), int64(1)],
        "embedding_dense_backward": [fp32(c, b), int64(c), a],
        "scatter_add_": [fp32(a), 0, int64(b, c), fp32(b, c)],
        "sort": [fp32(a, b), 1],
        "topk": [fp32(a, b), 1, 1],
        "searchsorted": [fp32(a), fp32(b, c)],
        "linalg_cholesky_ex": [fp32(a, a)],
        "_linalg_svd": [TensorArg((a, b), "float64"), False, True],
        "_fft_r2c": [fp32(a, b), [1], 0, True],
        "_cdist_forward": [fp32(a, b), fp32(c, b), 1.0],
        "_cudnn_rnn": [fp32(a, 4, b), [fp32(4 * c, b), fp32(4 * c, c)], 2, None, fp32(1, 4, c)],
        "_ctc_loss": [fp32(a, 4, b), int64(4, c)],
        "grid_sampler_2d": [fp32(1, 3, a, b), fp32(1, c, c, 2), 0],
        "im2col": [fp32(1, 3, a, b), [3, 3], [1, 1], [1, 1], [1, 1]],
    }
    fused = operator("compiled::fused", [a * b, fp32(a, b)], fp32(a, b))
    unknown = operator("mine::kernel", [fp32(a, b)], fp32(a, c))
    return [fused, unknown, *(operator(f"aten::{name}", inputs) for name, inputs in calls.items())]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(CARDS), *[st.sampled_from([1, 7, 64, 1000, 4096, 16384])] * 3)
def test_no_interval_starts_below_the_floor_of_its_work(gpu, a, b, c):
    run = forecast(gpu, one_of_each_kind(a, b, c))
    peaks = np.array([max(gpu.peak(pipe) or 0 for pipe in (name, "fp32")) for name in run.operators.precision.dropna()])
    compute_s = (run.operators.flops.dropna() / peaks).reindex(run.operators.index).fillna(0)
    cache_bytes_per_s = max(gpu.sm_count * gpu.boost_clock_hz * L2_BYTES_PER_SM_CYCLE, gpu.dram_bytes_per_s)
    floor_s = np.maximum(compute_s, run.operators.dram_bytes / cache_bytes_per_s) / BEYOND_THE_DATA_SHEET
    low_s, time_s, high_s = run.forecasts.time_low_s, run.activities.time_s, run.forecasts.time_high_s
    is_possible = (floor_s <= low_s) & (low_s <= time_s) & (time_s <= high_s)
    assert run.operators.name[~is_possible].tolist() == []


def test_a_complex_and_a_bilinear_product_take_at_least_their_arithmetic():
    product = operator("aten::mm", [complex64(4096, 4096)] * 2)
    rows = fp32(4096, 1024)
    bilinear = operator("aten::_trilinear", [rows, fp32(512, 1024, 1024), rows, [1, 3], [0], [1, 2], [2, 3], 1])
    run = forecast(find_gpu("h100"), [product, bilinear])
    assert (run.forecasts.time_low_s >= [8.2e-3, 65e-3]).all()
    assert (run.activities.time_s <= [2 * 8.2e-3, 3 * 66e-3]).all()


def test_a_few_rows_of_a_huge_table_take_microseconds():
    bag = operator("aten::_embedding_bag_forward_only", [fp32(10_000_000, 128), int64(1024), int64(128)])
    assert forecast(find_gpu("h100"), [bag]).activities.time_s.item() < 10e-6


def test_a_sort_pays_for_its_passes_and_a_table_of_gradients_for_its_zeros():
    sort = operator("aten::sort", [fp32(10**8), 0])
    gradient = operator("aten::embedding_dense_backward", [fp32(8, 1024), int64(8), 10**6])
    gpu = find_gpu("h100")
    run = forecast(gpu, [sort, gradient])
    passes = run.activities.time_s * gpu.dram_bytes_per_s / run.operators.dram_bytes
    assert json.loads(sort["ops"])[0]["stages"] == 7
    assert 5 < passes[0] < 12
    assert 1 < passes[1] < 1.5


def test_unknown_arithmetic_reaches_a_product_over_its_tensors_and_has_no_bound():
    matrix = complex64(4096, 4096)
    run = forecast(find_gpu("h100"), [operator("aten::not_yet_written", [matrix, matrix], matrix)])
    assert run.forecasts.time_low_s.item() < 140e-6 < 8.2e-3 < run.forecasts.time_high_s.item()
    assert run.forecasts.extrapolated.item()
    report = Report(run)
    assert report.records(report.kernels)[0]["bound"] is None


@pytest.mark.parametrize(
    ("gpu", "name", "size", "measured_s", "link_bytes_per_s"),
    [
        ("a100", "HtoD (Pageable -> Device)", 150_994_944, 34.8e-3, 31.5e9),
        ("a100", "HtoD (Pageable -> Device)", 2_359_296, 365e-6, 31.5e9),
        ("h100", "HtoD (Pinned -> Device)", 167_772_160, 6.06e-3, 63e9),
        ("t4", "DtoH (Device -> Pageable)", 65_536, 5.95e-6, 15.75e9),
    ],
)
def test_a_copy_with_the_host_covers_real_ones_and_never_beats_the_link(gpu, name, size, measured_s, link_bytes_per_s):
    (ends,) = forecast(
        find_gpu(gpu), copies=[{"kind": "copy", "name": f"Memcpy {name}", "bytes": size}]
    ).forecasts.itertuples()
    assert 0.999 * size / link_bytes_per_s <= ends.time_low_s <= measured_s <= ends.time_high_s


def test_pageable_memory_and_a_peers_memory_are_slower_to_reach():
    routes = ("DtoD (Device -> Device)", "PtoP", "HtoD (Pinned -> Device)", "HtoD (Pageable -> Device)")
    copies = [{"kind": "copy", "name": f"Memcpy {route}", "bytes": 1e9} for route in routes]
    times_s = forecast(find_gpu("h100"), copies=copies).activities.time_s
    assert (times_s / times_s.shift() > 2)[1:].all()
