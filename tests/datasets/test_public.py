"""The converters and splits, on the publishers' real files."""

import numpy as np
import pytest

from perfscope.core.catalogue import catalogue
from perfscope.core.op_table import op_of
from perfscope.datasets import gpu_of, load, load_table, splits
from perfscope.datasets.library import contents_of
from perfscope.datasets.sources import SOURCES
from tests.support import perfscope

pytestmark = pytest.mark.usefixtures("measurements")


def share_of_peak(rows):
    peaks = [gpu_of(gpu).peak(precision) for gpu, precision in zip(rows.gpu, rows.precision, strict=True)]
    return rows.flops / rows.time_s / np.array(peaks, float)


@pytest.mark.parametrize(
    ("name", "total", "by_gpu"),
    [
        ("gemm", 52570, {"a100-sxm4-80gb": 1659, "l40s": 6363, "b200": 6364}),
        ("prefill", 17259, {"a100-sxm4-80gb": 792, "h100-sxm": 2142, "b200": 2034}),
        ("decode", 19444, {"a100-sxm4-80gb": 768, "h100-sxm": 2434, "b200": 2349}),
        ("linear", 8222, {"p4": 1430, "t4": 1452, "mi210": 198}),
        ("bmm", 21394, {"p100-pcie-16gb": 3990, "l4": 436, "mi100": 471}),
        ("elementwise", 3483, {"v100-pcie-32gb": 503, "l4": 121, "mi100": 374}),
    ],
)
def test_the_test_shapes_are_those_of_the_published_baselines(name, total, by_gpu):
    rows = splits.benchmark_rows(name)
    counts = rows.gpu[splits.is_test_shape(rows)].value_counts()
    assert counts.sum() == total
    assert counts[list(by_gpu)].to_dict() == by_gpu


def test_training_rows_share_no_shape_gpu_or_unlicensed_row_with_the_test():
    rows = load(["aiconfigurator", "gpperf"], ops="matmul", dtypes=["bf16", "fp32"], sample=500)
    training, tested = splits.training_rows(rows, ["l40s"]), rows[splits.is_test_shape(rows)]
    assert training.merge(tested[tested.source != "gpperf"], on=["n", "k"]).empty
    assert set(training.gpu) == set(rows.gpu) - {"l40s", "rtx-4070"}
    assert set(splits.inner_fold(training, 4)) == {0, 1, 2, 3}
    assert set(splits.sample_per_gpu(training, 50).gpu.value_counts()) == {50}


def test_every_row_is_a_real_op_on_a_known_card_and_slower_than_its_peak():
    rows = load(sample=10)
    assert set(rows.gpu) <= {gpu.id for gpu in catalogue()}
    assert rows.time_s.between(5e-7, 100).all()
    assert all(op_of(row).flops == row["flops"] for row in rows.to_dict("records"))
    # Winograd does fewer FLOPs than are counted, and GeForce and AMD cards beat their plain FP32 figures a little.
    direct = rows[(rows.op != "conv2d") & ~rows.gpu.isin(splits.gpus_of_architecture("CDNA"))]
    assert share_of_peak(direct).max() < 1.1


def test_neusight_has_its_units_and_its_contracted_size_right():
    rows = load("neusight", ops="matmul", gpus="l4")
    (row,) = rows.query("batch == 192 and m == 96 and k == 196 and n == 196").itertuples()
    assert (row.time_s, row.timing, row.part) == (pytest.approx(238.592e-6), "eager", "test")
    doubted = load("neusight", ops="matmul", gpus="p4").dropna(subset="caveat")
    assert set(zip(doubted.variant, doubted.part, strict=True)) == {("linear", "train")}


def test_only_the_block_scaled_gemm_of_vllm_includes_the_host():
    rows = load("aiconfigurator", ops="matmul", gpus="h100-sxm", sample=20)
    eager = rows[rows.timing == "eager"]
    assert set(zip(eager.library, eager.variant, strict=True)) == {("vllm", "fp8_block")}


def test_the_b200_rows_with_power_are_kept_beside_the_newer_ones():
    rows = load("aiconfigurator", ops="attention", gpus="b200", libraries="vllm", dtypes="bf16")
    assert rows.groupby("library_version").power_w.count().gt(0).to_dict() == {"0.22.0": True, "0.24.0": False}
    decode = rows[rows.variant == "decode"]
    assert (decode.q_len.max(), decode.kv_len.min()) == (1, 2)


def test_kernelbench_trusts_each_entry_and_pytorchs_default_precisions():
    rows = load("kernelbench")
    assert {"a10", "a10g"} <= set(rows.gpu)
    assert rows.groupby("op").dtype.unique().map(list)[["conv2d", "matmul"]].tolist() == [["tf32"], ["fp32"]]


def test_gpperf_gives_no_power_and_is_not_for_training():
    rows = load("gpperf")
    assert len(rows.drop_duplicates(["m", "n", "k"])) == 36
    assert rows.power_w.isna().all()
    assert not rows.trainable.any()


def test_networks_join_their_operator_lists():
    runs, operators = load_table("energaizer", "networks"), load_table("energaizer", "operators")
    language = runs[runs.network.isin(["bert", "gpt2", "opt", "qwen2"]) & (runs.dtype == "bf16")]
    assert language.series.value_counts().to_dict() == {"a100": 73, "a10": 60, "sweep": 173}
    bert = operators.query("workload == 'bertmodel_large_pbf16_b1_s128_modeprefill' and op == 'matmul'")
    assert bert.flops @ bert["count"] == pytest.approx(24 * 128 * (24 * 1024**2 + 4 * 128 * 1024), rel=1e-3)
    assert runs.dropna(subset="caveat").power_w.max() < 110


@pytest.mark.parametrize(
    ("name", "rows"), [("zeus", 1609), ("nv-dvfs", 2725), ("gpuptxmodel", 165 * 32), ("kernel-tuner-clocks", 20)]
)
def test_sweeps_are_whole(name, rows):
    sweep = load_table(name, "sweep")
    assert len(sweep) == rows
    assert sweep.power_w.between(20, 320).all()


def test_what_is_left_out_is_counted():
    left_out = contents_of("kernelbench").left_out
    assert len(load("kernelbench")) + sum(left_out.values()) == 9 * 100


def test_list_and_show():
    listed = perfscope("datasets", "list").stdout
    assert all(name in listed for name in SOURCES)
    shown = perfscope("datasets", "show", "gpperf").stdout
    assert "evaluation only" in shown
    assert "pavlyhalim/GPPerf@" in shown
