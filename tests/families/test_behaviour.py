"""Effects that are known from the hardware, as the shipped models forecast them."""

import numpy as np
import pytest

from perfscope.core.op_table import ops_table
from perfscope.core.ops import Op
from perfscope.datasets import gpu_of
from perfscope.models.runtime import forecast_times

LLAMA = {"op": "attention", "batch": 1, "heads": 32, "kv_heads": 8, "head_dim": 128, "causal": True}
MIXTRAL = {"op": "moe", "hidden": 4096, "intermediate": 14336, "experts": 8, "top_k": 2}


def forecast(gpu, common, *changes):
    ops = [Op.from_dict({"dtype": "bf16"} | common | change) for change in changes or [{}]]
    return forecast_times(ops_table(ops), gpu_of(gpu))


def times_s(gpu, common, *changes):
    return forecast(gpu, common, *changes).time_s.to_numpy()


@pytest.mark.parametrize("gpu", ["a100-sxm4-80gb", "rtx-4090", "h100-sxm", "b200"])
class TestAttention:
    def test_long_prefill_runs_near_the_tensor_peak_and_long_decode_near_the_bandwidth(self, gpu):
        times = forecast(gpu, LLAMA | {"kv_len": 8192}, {"q_len": 8192}, {"q_len": 1, "batch": 64})
        assert list(times.bound) == ["compute", "memory"]
        assert 0.3 < times.compute_s[0] / times.time_s[0] < 1
        assert 0.65 < times.memory_s[1] / times.time_s[1] < 1

    def test_the_passage_from_decode_to_prefill_has_no_jump(self, gpu):
        lengths = np.unique(np.geomspace(1, 4096, 200).astype(int))
        times = times_s(gpu, LLAMA | {"batch": 8, "kv_len": 4096}, *({"q_len": int(q)} for q in lengths))
        growth = times[1:] / times[:-1]
        assert growth.min() > 0.9
        # Starting a second wave is the largest step.
        assert (growth * lengths[:-1] / lengths[1:]).max() < 1.4

    def test_masked_keys_cost_nothing(self, gpu):
        full, causal, windowed = times_s(
            gpu, LLAMA | {"q_len": 16384, "kv_len": 16384}, {"causal": False}, {}, {"window": 1024}
        )
        assert 1.6 < full / causal < 2.4
        assert 4 < causal / windowed < 9

    def test_shared_keys_are_read_once(self, gpu):
        decode = LLAMA | {"batch": 64, "q_len": 1, "kv_len": 4096}
        separate, grouped = times_s(gpu, decode, {"kv_heads": 32}, {})
        assert 3 < separate / grouped < 5

    def test_fp32_is_far_slower_than_16_bits(self, gpu):
        wide, narrow = times_s(gpu, LLAMA | {"q_len": 4096, "kv_len": 4096}, {"dtype": "fp32"}, {})
        assert wide > 2.5 * narrow


def test_vllm_leaves_one_ungrouped_head_to_one_sm_before_hopper():
    head = LLAMA | {"heads": 1, "kv_heads": 1, "q_len": 1, "kv_len": 65536}
    vllm, typical = times_s("a100-sxm4-80gb", head, {"library": "vllm"}, {})
    assert vllm > 10 * typical
    assert vllm > 10 * times_s("h100-sxm", head, {"library": "vllm"})[0]


def test_attention_stays_far_from_the_peak_without_a_flash_kernel():
    times = forecast("v100-sxm2-32gb", LLAMA | {"q_len": 4096, "kv_len": 4096, "dtype": "fp16"})
    assert 0.2 < times.compute_s[0] / times.time_s[0] < 0.55


@pytest.mark.parametrize(
    ("gpu", "change", "measured"),
    [
        ("h100-sxm", {}, True),
        ("h100-sxm", {"library": "pytorch"}, True),
        ("h100-sxm", {"library": "pytorch", "backend": "efficient"}, False),
        ("h100-sxm", {"gradient_of": "input"}, False),
        ("b200", {"library": "pytorch"}, False),
        ("h100-sxm", {"dtype": "fp32"}, False),
        ("t4", {"dtype": "fp16"}, False),
    ],
)
def test_attention_in_a_kernel_that_was_never_measured_is_extrapolated(gpu, change, measured):
    times = forecast(gpu, LLAMA | {"q_len": 1024, "kv_len": 1024}, change)
    assert times.extrapolated[0] != measured


def test_moe_reads_only_the_experts_that_get_a_token():
    times = forecast("h100-sxm", MIXTRAL, {"tokens": 1}, {"tokens": 32}, {"tokens": 16384})
    assert list(times.bound) == ["memory", "memory", "compute"]
    assert 3 < times.time_s[1] / times.time_s[0] < 5


@pytest.mark.parametrize("op", ["softmax", "layernorm", "rmsnorm"])
def test_a_few_long_rows_are_slower_than_many_short_ones(op):
    few, many = times_s("h100-sxm", {"op": op}, {"rows": 4, "cols": 2**22}, {"rows": 2**14, "cols": 2**10})
    assert few > 10 * many


def test_a_reduction_spreads_one_long_row_over_the_card():
    times = forecast("h100-sxm", {"op": "reduction", "rows": 1, "cols": 2**29})
    assert 0.6 < times.memory_s[0] / times.time_s[0] < 1


def test_elementwise_goes_from_the_launch_floor_through_l2_to_dram():
    times = forecast("rtx-4090", {"op": "elementwise"}, *({"elements": 2**power} for power in (4, 23, 29)))
    assert 1e-6 < times.time_s[0] < 3e-6
    assert times.time_s[1] < times.memory_s[1]
    assert 0.75 < times.memory_s[2] / times.time_s[2] < 0.97


@pytest.mark.parametrize(("gpu", "gb_per_s"), [("t4", 12), ("rtx-4090", 25), ("h100-sxm", 50), ("rtx-5090", 50)])
def test_host_copies_follow_the_pcie_generation(gpu, gb_per_s):
    times = forecast(gpu, {"op": "copy", "bytes": 10**9, "direction": "to_device"})
    assert 1 / times.time_s[0] == pytest.approx(gb_per_s, rel=0.1)
    assert times.bound[0] == "link"
    assert times.extrapolated[0]


@pytest.mark.parametrize(
    ("module", "card"),
    [
        ("p100-sxm2", "p100-pcie-16gb"),
        ("v100-sxm2-32gb", "v100s"),
        ("a100-sxm4-80gb", "a100-pcie-80gb"),
        ("h100-sxm", "h100-pcie"),
        ("mi300x", "mi210"),
    ],
)
def test_collectives_are_faster_between_socketed_modules_than_between_cards(module, card):
    reduce = {"op": "collective", "kind": "all_reduce", "elements": 2**28, "gpus": 4}
    assert times_s(card, reduce)[0] > 4 * times_s(module, reduce)[0]


def test_more_gpus_slow_a_switched_collective_and_speed_up_a_meshed_one():
    reduce = {"op": "collective", "kind": "all_reduce", "elements": 2**28}
    switched, meshed = (times_s(gpu, reduce, {"gpus": 2}, {"gpus": 8}) for gpu in ("a100-sxm4-80gb", "mi300x"))
    assert 1.3 < switched[1] / switched[0] < 2
    assert meshed[1] < meshed[0] / 2


def test_a_kernel_with_few_blocks_cannot_use_the_card():
    work = {"op": "kernel", "flops": 1e11, "bytes": 1e6, "dtype": "fp32", "threads": 256}
    times = forecast("a100-sxm4-80gb", work, {}, {"blocks": 10**4}, {"blocks": 1})
    assert times.time_s[1] == pytest.approx(times.time_s[0], rel=0.05)
    assert times.time_s[2] > 80 * times.time_s[0]
    assert np.isnan(times.waves[0])
    assert times.waves[1] == pytest.approx(10**4 / (108 * 8))
    assert times.extrapolated.all()
