"""Ops that take turns on a card: the clock that they share, and the wait for the host that launches them."""

import msgspec
import numpy as np
import pytest

import perfscope as api
from perfscope.core.ops import Copy, Elementwise, Matmul
from perfscope.models.power import Mix, PowerModel, forecast_power
from perfscope.models.power.load import HELD_SHARE
from tests.analysis.build import matmul
from tests.power.test_forecast import GEMM, timed
from tests.programs.test_move import model_s, virtual

COOL = Elementwise(elements=2**18, dtype="bf16", instructions=30)


def mixed(ops, seconds, *, is_program, gpu="h100", **setting):
    """The ops' forecasts alone and in a mix with so many seconds of each, and that mix's mean power."""
    table, times, card = timed(ops, gpu)
    mix = Mix(np.array(seconds) / times.time_s.to_numpy(), is_program)
    alone, together = (forecast_power(table, times, card, mix=one, **setting) for one in (None, mix))
    return alone, together, np.average(together.power_w, weights=mix.counts * together.time_s)


def test_a_program_of_long_products_is_throttled_throughout():
    alone, together, _ = mixed([GEMM], [1], is_program=True)
    assert together.time_s[0] == pytest.approx(alone.time_s[0], rel=1e-4)
    assert together.clock_hz[0] < 0.95 * 1980e6


def test_products_among_cool_kernels_run_faster_than_in_a_loop_and_draw_more():
    alone, together, mean_w = mixed([GEMM, COOL], [1, 1], is_program=True)
    assert together.least_s[0] <= together.time_low_s[0] <= together.time_s[0] < 0.98 * alone.time_s[0]
    assert together.power_w[0] > 700 > mean_w
    assert together.time_s[1] == pytest.approx(alone.time_s[1])
    assert not together.extrapolated[0] or alone.extrapolated[0]


def test_a_few_cool_kernels_among_products_are_slowed_to_their_clock():
    alone, together, mean_w = mixed([GEMM, COOL], [1, 0.01], is_program=True)
    assert together.clock_hz[1] == together.clock_hz[0]
    assert together.time_s[1] > 1.05 * alone.time_s[1]
    assert mean_w == pytest.approx(HELD_SHARE * 700, rel=1e-3)


def test_loading_the_weights_does_not_cool_the_products():
    alone, together, _ = mixed([GEMM, Copy(bytes=2**30, direction="to_device")], [1, 5], is_program=True)
    assert together.time_s.tolist() == pytest.approx(alone.time_s.tolist(), rel=1e-4)


def test_a_virtual_run_shares_one_clock():
    big, small = matmul(8192, 8192, 8192), matmul(64, 64, 64)
    assert virtual(big, *[small] * 500).activities.time_s[0] < 0.98 * model_s(big, "h100")


@pytest.mark.parametrize("setting", [{}, {"power_limit_w": 700}])
def test_a_lists_ops_are_independent_on_the_card_as_it_ships(setting):
    alone, together, _ = mixed([GEMM, COOL], [1, 0.01], is_program=False, **setting)
    assert together.time_s.tolist() == pytest.approx(alone.time_s.tolist(), rel=1e-3)


@pytest.mark.parametrize("is_program", [False, True])
def test_a_lower_limit_holds_the_mix_to_it_and_not_each_op(is_program):
    alone, together, mean_w = mixed([GEMM, COOL], [1, 1], is_program=is_program, power_limit_w=300)
    assert mean_w == pytest.approx(HELD_SHARE * 300, rel=1e-3)
    assert together.time_s[0] < 0.9 * alone.time_s[0]


def test_an_op_in_a_loop_is_held_to_the_limit_by_itself():
    loop = msgspec.structs.replace(GEMM, timing="loop")
    assert mixed([loop, COOL], [1, 1], is_program=False, power_limit_w=300)[1].power_w[0] <= 300


def eager_list(side):
    ops = [Matmul(m=side, n=side, k=side, dtype="bf16"), Elementwise(elements=side**2, dtype="bf16")]
    return api.predict([op.to_dict() | {"timing": "eager", "count": 100} for op in ops], "h100")


def test_a_network_of_small_eager_ops_pays_idle_power_while_it_waits_for_the_host():
    prediction = eager_list(256)
    (forecast,) = prediction.forecasts
    assert forecast.time_s.value == pytest.approx(200 * PowerModel.load().constants.eager_interval_s, rel=0.02)
    assert forecast.time_s.value == pytest.approx(100 * forecast.ops.time_s.sum() + forecast.host_wait_s)
    assert forecast.energy_j.value == pytest.approx(
        100 * forecast.ops.energy_j.sum() + 120 * forecast.host_wait_s, 0.02
    )
    assert forecast.energy_j.value == pytest.approx(forecast.power_w.value * forecast.time_s.value)
    assert any("waiting for the host" in warning for warning in prediction.warnings)


def test_large_eager_ops_keep_the_queue_full():
    (forecast,) = eager_list(8192).forecasts
    assert forecast.host_wait_s == 0
    assert forecast.energy_j.value == pytest.approx(100 * forecast.ops.energy_j.sum())
