import pytest

from perfscope.analysis.report import Report
from tests.analysis.build import SHAPE, kernel, matmul, run_of

H100_BF16, H100_FP32, H100_DRAM = 989.4e12, 66.91e12, 3350e9
CUBE = 2 * 4096**3


def rows(run, table="kernels"):
    return {row["name"]: row for row in Report(run).to_json()[table]}


def test_each_kernel_is_judged_against_its_own_precision():
    run = run_of(
        [
            kernel("gemm16", 0, 200, operator=0),
            kernel("gemm32", 200, 4000, operator=1),
            kernel("gemv", 5000, 20, operator=2),
        ],
        operators=[matmul(4096, 4096, 4096), matmul(4096, 4096, 4096, "fp32"), matmul(1, 4096, 4096)],
    )
    found = rows(run)
    assert found["gemm16"]["roof_fraction"] == pytest.approx(CUBE / 200e-6 / H100_BF16)
    assert found["gemm32"]["roof_fraction"] == pytest.approx(CUBE / 4000e-6 / H100_FP32)
    assert found["gemv"]["roof_fraction"] == pytest.approx(2 * 4096 * 4098 / 20e-6 / H100_DRAM)
    assert [row["bound"] for row in found.values()] == ["compute", "compute", "memory"]
    assert found["gemm16"]["origins"] | {"time_s": "measured", "flops": "derived"} == found["gemm16"]["origins"]


def test_an_operators_work_is_counted_once_and_not_on_its_helpers():
    launches = [kernel("gemm", 0, 300, operator=0), kernel("splitKreduce_kernel", 300, 100, operator=0)]
    run = run_of(launches, operators=[matmul(4096, 4096, 4096)])
    found = rows(run)
    assert (found["gemm"]["flops"], found["splitKreduce_kernel"]["flops"]) == (CUBE, None)
    assert "aten::mm" in found["splitKreduce_kernel"]["missing"]["flops"]
    whole = rows(run, "operators")["aten::mm"]
    assert (whole["calls"], whole["launches"], whole["flops"]) == (1, 2, CUBE)
    assert whole["roof_fraction"] == pytest.approx(CUBE / 400e-6 / H100_BF16)
    assert Report(run).totals["work_known_fraction"] == pytest.approx(1)


def test_work_known_for_only_some_launches_is_not_passed_off_as_the_total():
    run = run_of([kernel("gemm", 0, 200, operator=0), kernel("gemm", 200, 600)], operators=[matmul(4096, 4096, 4096)])
    row = rows(run)["gemm"]
    assert row["flops"] is None
    assert "only 25%" in row["missing"]["flops"]
    assert row["roof_fraction"] == pytest.approx(CUBE / 200e-6 / H100_BF16)
    assert Report(run).totals["work_known_fraction"] == pytest.approx(0.25)


def test_time_comes_from_the_trace_and_counts_from_the_nearest_sample():
    counters = [
        {
            "name": "void k<(int)4>(float *)",
            **SHAPE,
            "time_s": 130e-6,
            "flops_fp32": 1e9,
            "dram_bytes": 1e8,
            "l2_bytes": 2e8,
        },
        {
            "name": "void k<(int)4>(float *)",
            **SHAPE,
            "time_s": 390e-6,
            "flops_fp32": 3e9,
            "dram_bytes": 3e8,
            "l2_bytes": 6e8,
        },
    ]
    launches = [kernel("void ns::k<4>(float*)", n * 1000, length) for n, length in enumerate((100, 100, 300))]
    (row,) = rows(run_of(launches, counters=counters)).values()
    assert row["time_s"] == pytest.approx(500e-6)
    assert (row["flops"], row["dram_bytes"], row["l2_intensity"]) == (5e9, 5e8, 5)
    assert row["origins"]["flops"] == "derived"


@pytest.mark.parametrize("other", [kernel("k", 200, 100, grid_x=7), kernel("k", 200, 5000)])
def test_a_sample_does_not_speak_for_other_work_under_its_name(other):
    counters = [{"name": "k", **SHAPE, "time_s": 110e-6, "flops_fp32": 1e9, "dram_bytes": 1e8}]
    assert Report(run_of([kernel("k", 0, 100), other], counters=counters)).totals["flops"] == 1e9


def profiled(**counts):
    launch = {"name": "k", **SHAPE, "time_s": 1e-3}
    return run_of([launch], counters=[{**launch, **counts}], collectors=("ncu",))


def test_ncus_times_meet_the_roof_of_ncus_clock():
    row = rows(profiled(flops_fp32=H100_FP32 * 1e-3 / 4, dram_bytes=1, sm_clock_hz=990e6))["k"]
    assert row["roof_fraction"] == pytest.approx(0.5)
    assert row["origins"]["flops"] == "measured"


def test_uncounted_tensor_work_is_unknown_and_the_profilers_shares_stand_in():
    row = rows(profiled(flops_fp32=5, dram_bytes=1e6, tensor_fraction=0.8, sm_fraction=0.8, dram_fraction=0.1))["k"]
    assert (row["flops"], row["bound"], row["roof_fraction"], row["busiest_unit"]) == (None, "compute", 0.8, "sm")


def test_an_unknown_gpu_has_rates_but_no_roof():
    row = rows(run_of([kernel("gemm", 0, 200, operator=0)], operators=[matmul(4096, 4096, 4096)], gpu=None))["gemm"]
    assert row["flops_per_s"] == pytest.approx(CUBE / 200e-6)
    assert row["roof_fraction"] is None
    assert "--gpu" in row["missing"]["roof_fraction"]


@pytest.mark.parametrize(
    ("name", "length", "operator", "cause"),
    [
        ("gemv", 5, matmul(1, 4096, 4096), "in cache"),
        ("gemm", 400, matmul(4096, 4096, 4096, "fp32"), "tensor cores"),
        ("winograd", 1500, matmul(4096, 4096, 4096, "fp32"), "Winograd"),
        ("gemm", 10, matmul(4096, 4096, 4096), "timing is wrong"),
    ],
)
def test_a_time_below_the_physical_bound_is_flagged_with_its_cause(name, length, operator, cause):
    report = Report(run_of([kernel(name, 0, length, operator=0)], operators=[operator]))
    assert cause in report.kernels.above_roof[0]
    assert cause in report.warnings[0]


@pytest.mark.parametrize(("share", "bound"), [(0.8, "memory"), (0.2, None)])
def test_bytes_alone_place_a_kernel_only_near_the_memory_roof(share, bound):
    run = run_of([kernel("k", 0, 1000, operator=0)], operators=[{"name": "op", "dram_bytes": share * H100_DRAM / 1000}])
    assert (rows(run)["k"]["bound"], rows(run)["k"]["roof_fraction"]) == (bound, bound and pytest.approx(share))
