"""The ask and tell loop, on a small space with a known best."""

import math
from dataclasses import replace

import numpy as np
import pytest

from perfscope import PerfscopeError, Surrogate
from perfscope.surrogate.forecaster import Opinions
from tests.rank.support import BEST, CONFIGS, history, time_of

CANDIDATES = [{"id": str(number), "params": params} for number, params in enumerate(CONFIGS)]


def measure(surrogate, count, batch=1, cost=time_of):
    """The parameters that it asked for, in order."""
    path = []
    while len(path) < count and (asked := surrogate.ask(batch)):
        for candidate in asked:
            time_s = cost(candidate.params)
            surrogate.tell(candidate.id, time_s, failed=None if time_s else "compile")
            path.append(candidate.params)
    return path


class Oracle:
    name = "oracle"

    def __init__(self, *, costly=False, spread=0.05):
        self.costly, self.spread, self.asked = costly, spread, []

    def forecast(self, candidates, evidence):
        self.asked += [candidate.id for candidate in candidates]
        costs = np.log([time_of(candidate.params) or math.inf for candidate in candidates])
        return Opinions(costs, np.full(len(costs), self.spread), absolute=True)


def test_it_finds_the_best_far_sooner_than_chance():
    counts = [measure(Surrogate(CANDIDATES, seed=seed), 144).index(BEST) + 1 for seed in range(5)]
    assert np.median(counts) < len(CONFIGS) / 6


@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_every_candidate_is_asked_for_once(batch):
    surrogate = Surrogate(CANDIDATES)
    assert sorted(map(CONFIGS.index, measure(surrogate, 10_000, batch))) == list(range(len(CONFIGS)))
    assert (surrogate.ask(), surrogate.should_stop(), surrogate.best[0].params) == ([], True, BEST)


def test_a_seed_repeats_a_search_whatever_is_looked_at_meanwhile():
    watched, path = Surrogate(CANDIDATES, seed=3), []
    for _ in range(25):
        path += measure(watched, 1)
        watched.rank(), watched.should_stop(), watched.weights()
    assert path == measure(Surrogate(CANDIDATES, seed=3), 25) != measure(Surrogate(CANDIDATES, seed=4), 25)


def test_a_twin_leads_at_once_and_a_liar_fades():
    twin = history("twin")
    liar = [row | {"gpu": "liar", "time_s": row["time_s"] and 1e-6 / row["time_s"]} for row in twin]
    assert measure(Surrogate(CANDIDATES, history=twin), 1) == [BEST]
    surrogate = Surrogate(CANDIDATES, history=twin + liar)
    assert BEST in measure(surrogate, 12)
    assert surrogate.weights()["history: twin"] > 0.8
    assert surrogate.weights()["history: liar"] < 0.05


def test_it_stops_soon_with_a_twin_and_not_before_the_best_without():
    for rows, most in ((history(), 12), ((), 100)):
        surrogate = Surrogate(CANDIDATES, history=rows)
        while not surrogate.should_stop():
            measure(surrogate, 1)
        assert (surrogate.best[0].params, len(surrogate.measured) <= most) == (BEST, True)


def test_failures_are_learned():
    def cost(params):
        return time_of(params) if params["unroll"] < 4 and params["block"] > 16 else None

    surrogate = Surrogate(CANDIDATES)
    measure(surrogate, 40, cost=cost)
    rest = [row for row in surrogate.rank() if row.origin == "predicted"]
    doomed = [cost(CONFIGS[int(row.id)]) is None for row in rest]
    assert 0.4 < np.mean(doomed) < 0.7
    assert np.mean([row.reason.startswith("likely to fail") for row in rest] == np.array(doomed)) > 0.9


@pytest.mark.parametrize(("rows", "fewest_skipped", "most_skipped"), [((), 0.01, 0.1), (history(), 0.5, 1)])
def test_a_ranking_skips_what_its_evidence_allows_and_its_intervals_hold(rows, fewest_skipped, most_skipped):
    surrogate = Surrogate(CANDIDATES, history=rows)
    measure(surrogate, 50)
    rows = surrogate.rank()
    assert (CONFIGS[int(rows[0].id)], sum(row.p_best for row in rows)) == (BEST, pytest.approx(1))
    rest = [(row, time_of(CONFIGS[int(row.id)])) for row in rows if row.origin == "predicted"]
    assert fewest_skipped < np.mean([row.decision == "skip" for row, _ in rest]) < most_skipped
    assert np.mean([row.time_s.low <= time_s <= row.time_s.high for row, time_s in rest if time_s]) > 0.85


def test_measurements_alone_write_no_candidate_off():
    surrogate = Surrogate(CANDIDATES)
    measure(surrogate, 20, cost=lambda params: time_of(params) or 1.0)
    assert min(row.p_best for row in surrogate.rank() if row.origin == "predicted") > 0.001


def test_a_candidate_that_no_forecaster_could_judge_has_no_lead_over_those_that_were():
    class Partial(Oracle):
        def forecast(self, candidates, evidence):
            return Opinions(np.array([math.nan, 0, 0, 0]), np.full(4, self.spread), absolute=True)

    for seed in range(4):
        surrogate = Surrogate(CANDIDATES[:4], seed=seed, forecasters=[Partial()])
        assert [row.p_best for row in surrogate.rank()] == pytest.approx([0.25] * 4)
        assert surrogate.ask()[0].id != "0"


def test_forecasts_alone_skip_only_what_they_can_tell_from_the_best():
    def kept(spread):
        rows = Surrogate(CANDIDATES, forecasters=[Oracle(spread=spread)]).rank()
        return [CONFIGS[int(row.id)] for row in rows if row.decision == "measure" and row.time_s]

    assert kept(0.02) == [BEST]
    assert len(kept(2)) == sum(map(bool, map(time_of, CONFIGS)))


def test_a_costly_forecaster_hears_only_of_leaders_and_of_each_once():
    oracle = Oracle(costly=True)
    measure(Surrogate(CANDIDATES, forecasters=[oracle]), 5)
    assert 0 < len(set(oracle.asked)) == len(oracle.asked) <= 5 * 17


def test_a_costly_forecaster_is_believed_and_asked_as_it_deserves():
    class Guesser(Oracle):
        def forecast(self, candidates, evidence):
            guesses = np.random.default_rng(len(self.asked)).normal(0, 0.5, len(candidates))
            return replace(super().forecast(candidates, evidence), log_cost=guesses)

    believed = Surrogate(CANDIDATES, forecasters=[Oracle(costly=True)])
    measure(believed, 20)
    assert believed.weights()["oracle"] > 0.9
    doubted = Surrogate(CANDIDATES, forecasters=[guesser := Guesser(costly=True)])
    measure(doubted, 20)
    before = len(guesser.asked)
    measure(doubted, 20)
    assert len(guesser.asked) - before <= 20


def test_candidates_may_come_at_any_time_and_be_told_in_any_order():
    surrogate = Surrogate([one for one in CANDIDATES if one["params"] != BEST])
    measure(surrogate, 30)
    first, second = surrogate.ask(2)
    surrogate.add(CANDIDATES)
    surrogate.tell(second.id, 1.0)
    assert BEST in (path := measure(surrogate, 200))
    assert first.params not in path
    surrogate.release(first.id)
    assert surrogate.ask(5) == [first]


def test_energy_can_be_the_objective():
    surrogate = Surrogate(CANDIDATES[:2], objective="energy")
    surrogate.tell("0", 1.0, energy_j=9.0)
    surrogate.tell("1", 2.0, energy_j=3.0)
    assert [(row.id, row.energy_j.value) for row in surrogate.rank()] == [("1", 3), ("0", 9)]


@pytest.mark.parametrize(
    ("told", "words"),
    [
        ({"id": "nobody", "time_s": 1}, "no candidate 'nobody'"),
        ({"id": "0"}, "Give time_s"),
        ({"id": "0", "time_s": math.nan}, "positive number"),
        ({"id": "0", "time_s": 1, "failed": "compile"}, "one or the other"),
    ],
)
def test_a_bad_tell_is_refused_and_changes_nothing(told, words):
    surrogate = Surrogate(CANDIDATES)
    with pytest.raises(PerfscopeError, match=words):
        surrogate.tell(**told)
    assert surrogate.measured == []
