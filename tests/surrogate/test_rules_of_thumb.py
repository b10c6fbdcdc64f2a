"""What is tried first, by the parameters' names alone."""

import itertools
import math

import pytest

from perfscope import Surrogate
from perfscope.surrogate.space import Space

USUAL = {"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 32, "num_warps": 4, "num_stages": 3}
SIDES = (16, 32, 64, 128, 256)
TILINGS = [
    {"id": f"{rows} {columns} {warps}", "params": {"BLOCK_M": rows, "BLOCK_N": columns, "num_warps": warps}}
    for rows, columns, warps in itertools.product(SIDES, SIDES, (1, 2, 4, 8))
]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (USUAL, USUAL | {"num_stages": 1}),
        (USUAL, USUAL | {"BLOCK_K": 512}),
        (USUAL | {"BLOCK_N": 128}, USUAL | {"BLOCK_M": 256, "BLOCK_N": 256}),
        ({"block_size_m": 64, "block_size_n": 64}, {"block_size_m": 16, "block_size_n": 64}),
        ({"block_size_x": 32, "block_size_y": 4}, {"block_size_x": 48, "block_size_y": 3}),
        ({"block_size_x": 128}, {"block_size_x": 8}),
    ],
)
def test_the_usual_choice_is_the_less_odd(usual, odd):
    usual_oddness, oddness = Space([usual, odd]).oddness
    assert usual_oddness == 0 < oddness


@pytest.mark.parametrize("value", ["many", None, 0, -4, math.inf, math.nan, 10**400])
def test_other_names_and_values_that_are_no_sizes_count_for_nothing(value):
    points = [USUAL, USUAL | {"unroll": 3}, dict.fromkeys(USUAL, value)]
    assert not Space(points).oddness.any()


def test_a_search_starts_with_the_usual_and_still_finds_an_odd_best():
    surrogate = Surrogate(TILINGS)
    path = []
    while not surrogate.should_stop():
        (candidate,) = surrogate.ask()
        path.append(candidate.params)
        surrogate.tell(candidate.id, math.prod(candidate.params.values()) ** 0.2)
    assert min(path[0]["BLOCK_M"], path[0]["BLOCK_N"]) >= 32
    assert (surrogate.best[0].id, len(path) < len(TILINGS) / 3) == ("16 16 1", True)
