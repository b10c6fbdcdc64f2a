"""Choosing launches from a trace, and finding them again under ncu's names."""

import re

import pytest

from perfscope.collectors.ncu.matching import TracedKernels
from perfscope.collectors.ncu.names import mangled_pattern
from perfscope.collectors.ncu.plan import MAX_KERNELS, MAX_LAUNCHES, plan_counters
from perfscope.collectors.symbols import demangle, function_name
from tests.ncu.helpers import kernel, trace

ADD = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_"
FILL = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_"
LAMBDA = "_ZN12_GLOBAL__N_15applyIZ3runvEUlfE_Lb1EEEvT_PKSs"


def plan(kernels, *, whole=True, per_shape=True):
    return plan_counters(trace(kernels, whole=whole), can_count_per_shape=per_shape)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("void a::(anonymous namespace)::f<b<int>, (c)1>(int (*)(float))", "f"),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P)", "kernel"),
        ("<unnamed>::saxpy(float)", "saxpy"),
        ("copy[abi:v1](Array<int, 1>)", "copy"),
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
    ],
)
def test_function_names(name, function):
    assert function_name(name) == function


@pytest.mark.parametrize("mangled", [ADD, FILL, LAMBDA, "_Z5SobelIdEvP6uchar4S1_ii", "ampere_sgemm_128x64_nn"])
def test_a_pattern_finds_its_own_kernel_alone(mangled):
    pattern = re.compile(mangled_pattern(demangle(mangled)))
    others = {ADD, FILL, LAMBDA, "ampere_sgemm_128x64_nn_v2"} - {mangled}
    assert pattern.match(mangled) and not any(map(pattern.match, others))


def test_a_name_is_text_in_a_pattern():
    pattern = mangled_pattern("odd.name:with|signs+")
    assert ":" not in pattern and re.match(pattern, "odd.name:with|signs+") and not re.match(pattern, "signs")


def test_top_kernels_past_their_first_launch_without_communication():
    step = [kernel("gemm", time_s=1), kernel("ncclDevKernel_AllReduce", time_s=5), kernel("tiny", time_s=1e-6)]
    chosen = plan([*step, kernel("Memcpy HtoD", kind="copy", time_s=9)] * 3)
    assert (chosen.kernels, chosen.invocations, chosen.per_shape, chosen.only_device) == (("gemm",), (2, 3), True, None)


def test_a_kernel_that_runs_once_is_sampled():
    assert 1 in plan([kernel("once")]).invocations


def test_nothing_to_replay():
    assert plan([kernel("ncclKernel_SendRecv")]) is None and plan([]) is None


def test_the_number_of_kernels_is_capped():
    assert len(plan([kernel(f"k{n}") for n in range(100)]).kernels) == MAX_KERNELS


def test_a_minor_kernel_with_countless_shapes_is_left_out():
    chosen = plan([kernel("gemm", time_s=9)] + [kernel("gather", grid=(n, 1, 1)) for n in range(1, 400)])
    assert (chosen.kernels, chosen.left_out, chosen.per_shape) == (("gemm",), ("gather",), True)


def test_shapes_that_keep_changing_get_a_hard_cap():
    chosen = plan([kernel("decode", grid=(n, 1, 1)) for n in range(1, 9) for _ in range(4)], whole=False)
    assert chosen.filter_options()[-2:] == ["--launch-count", str(MAX_LAUNCHES)]


def test_without_counting_per_shape_the_trace_says_where_each_shape_comes():
    forward, backward = [kernel("gemm")] * 40, [kernel("gemm", grid=(8, 8, 1))] * 40
    assert plan(forward + backward, per_shape=False).invocations == (2, 3, 42, 43)


def test_an_ncu_that_counts_each_shape_apart_is_also_asked_for_a_launch_that_exists():
    in_turn = [kernel("gemm", grid=(n, 1, 1)) for n in (1, 2, 3, 4)] * 2
    assert plan(in_turn, per_shape=False).invocations == (2, 5, 6, 7, 8)


def test_gpus_that_wait_for_each_other_are_not_profiled_together():
    ranks = [kernel(name, device=n, rank=n) for n in (1, 2) for name in ("gemm", "ncclDevKernel_AllGather")]
    assert plan(ranks).only_device == 1
    assert plan([row for row in ranks if row["name"] == "gemm"]).only_device is None


@pytest.mark.parametrize(
    ("traced", "ncu_name", "mangled"),
    [
        (demangle(ADD), "void vectorized_elementwise_kernel<4, CUDAFunctor_add<float>>(int, T2, T3)", ADD),
        (ADD, "whatever", ADD),
        ("void f<128u, true>(uchar4*)", "void f<(unsigned int)128, (bool)1>(uchar4 *)", "?"),
        ("void g<Op<float> >(Op<float>, Tile const*)", "void g<Op<float>>(T1, const Tile *)", "?"),
    ],
)
def test_a_launch_gets_its_traced_name_and_device(traced, ncu_name, mangled):
    others = [kernel(demangle(FILL)), kernel("void f<64u, true>(uchar4*)"), kernel("void g<Op<double> >(Tile const*)")]
    kernels = TracedKernels(trace([*others, kernel(traced, device=3)]))
    assert kernels.place(kernel(ncu_name), mangled, 0) == (traced, 3)
    assert kernels.place(kernel(ncu_name, grid=(7, 1, 1)), mangled, 0) is None


def test_an_autotuners_rejected_builds_are_dropped():
    chosen, rejected = (kernel("matmul", registers=n, shared_bytes=0) for n in (128, 64))
    kernels = TracedKernels(trace([chosen]))
    assert kernels.without_other_builds([rejected, chosen]) == [chosen]
    assert kernels.without_other_builds([rejected]) == [rejected]
