import math

import numpy as np
import pytest

from perfscope.core.estimate import Estimate
from perfscope.core.sums import CANCELLING_LIMIT, SHARED_ERROR, sum_estimates, total_energy


def test_parts_of_one_kind_add_end_to_end():
    total = sum_estimates([1, 3], [0.5, 2.5], [2, 4], [7, 7])
    assert (total.value, total.low, total.high) == pytest.approx((4, 3, 6))


def test_unknown_values_are_left_out_and_nothing_sums_to_zero():
    assert sum_estimates([2, math.nan], [1, math.nan], [4, math.nan], [0, 1]) == Estimate(2, 1, 4)
    assert sum_estimates([], [], [], []) == Estimate(0, 0, 0)


def test_the_interval_holds_for_errors_that_are_shared_as_the_rule_assumes():
    random, values, margin = np.random.default_rng(0), np.linspace(1, 4, 12), 0.2
    total = sum_estimates(values, values * np.exp(-margin), values * np.exp(margin), np.arange(12), cancelling_limit=1)
    card, own = random.normal(size=(20_000, 1)), random.normal(size=(20_000, 12))
    errors = margin / 1.645 * (np.sqrt(SHARED_ERROR) * card + np.sqrt(1 - SHARED_ERROR) * own)
    truths = np.exp(errors) @ values
    assert np.mean((total.low < truths) & (truths < total.high)) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize(("each", "expected"), [(1.4, CANCELLING_LIMIT), (1.1, 1.1)])
def test_errors_cancel_only_to_a_limit_and_a_total_is_never_wider_than_its_parts(each, expected):
    values = np.ones(100)
    total = sum_estimates(values, values / each, values * each, np.arange(100))
    assert (total.low, total.high) == pytest.approx((100 / expected, 100 * expected))


def test_the_errors_of_power_and_time_combine_as_independent():
    energy = total_energy(10, 10 / math.exp(0.3), 10, Estimate(1, 1 / math.exp(0.4), 1.2))
    assert (energy.low, energy.high) == pytest.approx((10 / math.exp(0.5), 12))
