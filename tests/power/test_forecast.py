"""The shipped power model against facts from outside its data, and against what must hold for any op and card."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfscope.core.catalogue import catalogue, find_gpu
from perfscope.core.errors import UnavailableError
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Attention, Collective, Copy, Elementwise, Kernel, Matmul
from perfscope.models.power import PowerModel, forecast_power, least_energy
from perfscope.models.runtime import forecast_times

GEMM = Matmul(m=8192, n=8192, k=8192, dtype="fp16")
STREAM = Elementwise(elements=2**28, inputs=2, dtype="fp16")
TINY = Elementwise(elements=256, dtype="fp32")
DECODE = Matmul(m=8, n=28672, k=4096, dtype="fp16")
MIX = [
    GEMM,
    STREAM,
    TINY,
    DECODE,
    Elementwise(elements=2**20, dtype="fp32", timing="eager"),
    Attention(batch=4, q_len=2048, kv_len=2048, heads=16, head_dim=128, causal=True, dtype="fp16"),
    Kernel(work_flops=0, bytes=0),
    Copy(bytes=2**30, direction="to_device"),
    Collective(kind="all_reduce", elements=2**26, gpus=8, dtype="fp16"),
]


def timed(ops, gpu):
    table, card = ops_table(ops), find_gpu(gpu) if isinstance(gpu, str) else gpu
    return table, forecast_times(table, card), card


def one(op, gpu, **setting):
    return forecast_power(*timed([op], gpu), **setting).iloc[0]


@pytest.mark.parametrize("gpu", ["h100", "a100", "a10", "l40s", "b200", "rtx-4090", "v100"])
def test_a_large_gemm_runs_near_the_limit(gpu):
    assert one(GEMM, gpu).power_w > 0.85 * find_gpu(gpu).power_limit_w


@pytest.mark.parametrize("gpu", ["t4", "l4"])
@pytest.mark.parametrize("op", [GEMM, STREAM, DECODE])
def test_small_cards_are_held_back_by_any_real_work(gpu, op):
    row, card = one(op, gpu), find_gpu(gpu)
    assert row.power_low_w > 0.8 * card.power_limit_w
    assert row.clock_hz < 0.9 * card.boost_clock_hz


@pytest.mark.parametrize("op", [TINY, Copy(bytes=2**30, direction="to_device")])
def test_a_tiny_kernel_or_a_copy_from_the_host_is_near_idle(op):
    assert 120 <= one(op, "h100").power_w < 140


def test_decoding_draws_what_llm_servers_do():
    """ML.ENERGY reports 440 to 570 W on an H100 for dense models at batch 8 to 16."""
    assert 440 < one(DECODE, "h100").power_w < 600


def test_the_gaps_of_eager_launching_are_idle():
    op = Matmul(m=512, n=512, k=512, dtype="bf16")
    device, eager = one(op, "h100"), one(msgspec.structs.replace(op, timing="eager"), "h100")
    assert 120 < eager.power_w < device.power_w
    assert eager.energy_j > device.energy_j
    large = one(msgspec.structs.replace(STREAM, timing="eager"), "h100")
    assert large.power_w == pytest.approx(one(STREAM, "h100").power_w, rel=0.05)


def test_a_lower_clock_stretches_only_the_compute_bound_part():
    card = timed([GEMM, STREAM, MIX[-2]], "a100")
    fast, slow = (forecast_power(*card, clock_hz=hz) for hz in (1200e6, 900e6))
    gemm, stream, copy = slow.time_s / fast.time_s
    assert gemm == pytest.approx(1200 / 900, rel=0.02)
    assert 1 <= stream < 1.15
    assert copy == pytest.approx(1, rel=0.01)
    assert (slow.time_high_s / slow.time_low_s > fast.time_high_s / fast.time_low_s).all()


def test_the_card_as_it_ships_is_a_setting_like_any_other():
    ops, times, card = timed(MIX, "l4")
    shipped = forecast_power(ops, times, card)
    assert shipped.time_s.tolist() == pytest.approx(times.time_s.tolist())
    same = forecast_power(ops, times, card, clock_hz=card.boost_clock_hz, power_limit_w=card.power_limit_w)
    for column in ("time_s", "power_w", "clock_hz"):
        assert same[column].tolist() == pytest.approx(shipped[column].tolist(), rel=1e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(catalogue()), st.floats(0.3, 1.1), st.floats(0.6, 1.0))
def test_any_setting_keeps_the_order_of_things(card, clock_share, limit_share):
    ops, times, _ = timed(MIX, card)
    limit_w, clock_hz = limit_share * card.power_limit_w, clock_share * (card.boost_clock_hz or 1.7e9)
    free = forecast_power(ops, times, card, clock_hz=clock_hz)
    held = forecast_power(ops, times, card, clock_hz=clock_hz, power_limit_w=limit_w)
    for what, unit in (("time", "s"), ("power", "w"), ("energy", "j")):
        low, value, high = (held[f"{what}{end}_{unit}"] for end in ("_low", "", "_high"))
        assert ((low > 0) & (low <= value) & (value <= high)).all()
    assert ((held.power_w <= limit_w) | held.extrapolated).all()
    assert (held.time_s >= free.time_s * (1 - 1e-6)).all()
    assert (held.power_w <= free.power_w * (1 + 1e-6)).all()
    assert held.energy_j.tolist() == pytest.approx((held.power_w * held.time_s).tolist())


def test_a_setting_that_the_card_cannot_meet_is_flagged():
    assert "even at its lowest clock" in one(GEMM, "h100", power_limit_w=20).extrapolation
    assert "nearest clock" in one(TINY, "a100", clock_hz=4e9).extrapolation


def test_without_a_limit_power_is_unknown_but_a_clock_still_sets_the_time():
    card = msgspec.structs.replace(find_gpu("a100"), power_limit_w=None, idle_max_w=None, sm_count=None, source="file")
    shipped, slow = one(GEMM, card), one(GEMM, card, clock_hz=705e6)
    assert np.isnan(shipped[["power_w", "power_low_w", "power_high_w", "energy_j"]].to_numpy(float)).all()
    assert slow.time_s == pytest.approx(2 * shipped.time_s, rel=0.02)
    assert np.isnan(one(GEMM, card, power_limit_w=200).time_s)
    ops, times, _ = timed([GEMM], card)
    assert least_energy(ops, times, [1], card) is None


def test_the_name_of_a_card_changes_nothing():
    card = find_gpu("l40s")
    assert one(STREAM, msgspec.structs.replace(card, id="x", name="x")).power_w == one(STREAM, card).power_w


def test_no_ops_give_no_rows():
    assert forecast_power(*timed([], "h100")).energy_j.empty


def test_least_energy_is_at_the_knee_and_no_other_clock_beats_it():
    """Kernel Tuner's sweep of an A100 has its least energy at 1005 MHz, with 870 and 1140 beside it."""
    ops, times, card = timed([GEMM, STREAM, TINY], "a100")
    counts = np.array([2, 3, 0])
    best = least_energy(ops, times, counts, card)
    assert 870e6 < best.clock_hz < 1140e6
    others_j = [counts @ forecast_power(ops, times, card, clock_hz=hz).energy_j for hz in np.linspace(5e8, 1.41e9, 14)]
    assert best.energy_j.value < 1.006 * min(others_j)
    assert best.energy_saving == pytest.approx(1 - best.energy_j.value / others_j[-1], abs=1e-3)
    assert best.slowdown == pytest.approx(best.time_s.value / (counts @ times.time_s) - 1)


def test_the_limit_for_least_energy_yields_its_clock():
    ops, times, card = timed([GEMM], "h100")
    best = least_energy(ops, times, [1], card)
    assert one(GEMM, card, power_limit_w=best.power_limit_w).clock_hz == pytest.approx(best.clock_hz, rel=0.01)


def test_the_users_own_constants_take_over(home):
    shipped = one(STREAM, "h100")
    (home / "weights").mkdir()
    PowerModel(constants=msgspec.structs.replace(PowerModel.load().constants, hbm_j_per_byte=0.0)).save(
        home / "weights"
    )
    assert one(STREAM, "h100").power_w < 0.9 * shipped.power_w


def test_a_stored_model_is_read_by_name(tmp_path):
    (tmp_path / "power.json").write_text('{"format": 1, "constants": {"knee_hz": 1e9, "eager_gap_s": 1e-5}}')
    assert PowerModel.load(tmp_path).constants == msgspec.structs.replace(PowerModel().constants, knee_hz=1e9)


def test_a_model_is_saved_and_a_damaged_one_is_named(tmp_path):
    PowerModel.load().save(tmp_path)
    assert PowerModel.load(tmp_path) == PowerModel.load()
    (tmp_path / "power.json").write_text("{")
    with pytest.raises(UnavailableError, match="perfscope train"):
        PowerModel.load(tmp_path)
