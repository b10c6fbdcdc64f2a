"""What spills, scattered loads and pipelined copies cost."""

import msgspec
import pytest

from perfscope.collectors.source.analysis import analyse
from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import Job, KernelLaunch
from perfscope.core.catalogue import find_gpus
from perfscope.models.kernels.machine import Machine
from perfscope.models.kernels.scheduled import scheduled_of
from perfscope.models.kernels.timing import timing_of

SPILLING = """
extern "C" __global__ void __launch_bounds__(1024, 2) sums(const float* x, float* out, int steps) {
    float sum[48] = {};
    #pragma unroll 1
    for (int step = 0; step < steps; step++) {
        const float value = x[step * 1024 + threadIdx.x];
        #pragma unroll
        for (int n = 0; n < 48; n++) sum[n] = fmaf(sum[n], value, n);
    }
    #pragma unroll
    for (int n = 0; n < 48; n++) out[(blockIdx.x * 48 + n) * 1024 + threadIdx.x] = sum[n];
}"""
PIPELINED = """
__device__ void start_copy(float4* to, const float4* from) {
    const unsigned address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(address), "l"(from));
    asm volatile("cp.async.commit_group;");
}
extern "C" __global__ void stream(const float4* x, float* out, int steps) {
    __shared__ float4 tiles[8][COPIES][32];
    x += (size_t)blockIdx.x * steps * COPIES * 32 + threadIdx.x;
    float sum = 0;
    #pragma unroll 1
    for (int step = 0; step < steps; step++) {
        for (int n = 0; n < COPIES; n++) start_copy(&tiles[step % 8][n][threadIdx.x], x + (step * COPIES + n) * 32);
        asm volatile("cp.async.wait_group %0;" :: "n"(AHEAD * COPIES) : "memory");
        __syncthreads();
        sum += tiles[(step + 8 - AHEAD) % 8][0][31 - threadIdx.x].x;
    }
    out[blockIdx.x * 32 + threadIdx.x] = sum;
}"""
A100 = "a100-sxm4-80gb"


def machine_of(gpu=A100):
    return Machine.of(find_gpus(gpu)[0])


def analysis_of(source, *, threads, steps, gpu=A100, **params):
    shape = {"grid": (216,), "block": (threads,)}
    launch = KernelLaunch(source=SourceText(source), params=params, args=("ptr", "ptr", steps), **shape)
    return analyse(Job(launch, machine_of(gpu).target))


def timed(analysis):
    return timing_of(analysis, machine_of(), machine_of().clock_hz)


@pytest.mark.parametrize("gpu", ["t4", A100, "h100-sxm", "b200"])
def test_the_machine_code_has_the_spills_that_the_compiler_reports_and_places_them_in_the_loop(gpu):
    analysis = analysis_of(SPILLING.replace("1024, 2", "1024, 1").replace("48", "96"), threads=1024, steps=100, gpu=gpu)
    resources, code = analysis.resources, analysis.resources.machine_code
    assert 4 * (code.once.local_stored_words + code.looped.local_stored_words) == resources.spill_store_bytes > 0
    assert (code.once.accesses, code.looped.accesses) == (96, 1)
    stored_by_a_warp = code.once.local_stored_words + 100 * code.looped.local_stored_words
    assert code.looped.local_stored_words > 0
    assert scheduled_of(analysis).spill_stored_words == pytest.approx(
        analysis.counts.warps * stored_by_a_warp, rel=0.05
    )


def test_spills_cost_more_for_each_cache_that_the_stacks_overflow():
    analysis = analysis_of(SPILLING, threads=1024, steps=1000)

    def with_stack(stack_bytes):
        resources = msgspec.structs.replace(analysis.resources, stack_bytes=stack_bytes)
        return timed(msgspec.structs.replace(analysis, resources=resources))

    in_l1, in_l2, in_dram = map(with_stack, (16, 44, 4096))
    assert in_l1.time_s < in_l2.time_s < in_dram.time_s / 2
    assert in_l1.traffic.dram_bytes == in_l2.traffic.dram_bytes
    assert in_dram.bound == "dram"


@pytest.mark.parametrize("copies", [1, 2])
def test_each_stage_of_a_pipeline_hides_more_of_the_wait_however_many_groups_a_step_commits(copies):
    analyses = [analysis_of(PIPELINED, threads=32, steps=1000, AHEAD=ahead, COPIES=copies) for ahead in (0, 1, 3)]
    leads = [one.counts.total.copy_lead_steps / one.counts.total.copy_waits for one in analyses]
    assert [int(lead) for lead in leads] == [0, 1, 3]
    unpipelined, two_stages, four_stages = (timed(one).time_s for one in analyses)
    assert unpipelined > 1.5 * two_stages > 1.5 * four_stages
