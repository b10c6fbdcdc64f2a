import math
import pickle

import numpy as np
import optuna
import pytest
from optuna.testing import pytest_samplers as contract
from optuna.trial import TrialState

from perfscope.integrations.optuna import Sampler
from tests.rank.support import BEST, CONFIGS, SPACE, history, snippets, time_of

optuna.logging.set_verbosity(optuna.logging.ERROR)


class TestContract(contract.BasicSamplerTestCase, contract.RelativeSamplerTestCase, contract.SingleOnlySamplerTestCase):
    @pytest.fixture
    def sampler(self):
        return lambda: Sampler(seed=0)


def milliseconds(trial):
    time = time_of({name: trial.suggest_categorical(name, values) for name, values in SPACE.items()})
    if time is None:
        raise optuna.TrialPruned if trial.number % 2 else RuntimeError
    return time * 1e3


def studied(objective, trials, sampler=None, jobs=1, **options):
    study = optuna.create_study(sampler=sampler or Sampler(seed=0), **options)
    study.optimize(objective, n_trials=trials, n_jobs=jobs, catch=[RuntimeError])
    return study


def distinct(study):
    return len({str(sorted(trial.params.items())) for trial in study.trials})


@pytest.mark.parametrize(
    ("direction", "score"),
    [("minimize", float), ("maximize", lambda ms: 1 / ms), ("maximize", lambda ms: 2 - ms)],
    ids=["time", "throughput", "either sign"],
)
def test_it_finds_the_best_among_failed_and_pruned_trials(direction, score):
    study = studied(lambda trial: score(milliseconds(trial)), 45, direction=direction)
    assert study.best_params == BEST
    assert distinct(study) == 45


def test_the_same_seed_makes_the_same_trials():
    first, again, other = ([t.params for t in studied(milliseconds, 8, Sampler(seed=s)).trials] for s in (1, 1, 2))
    assert first == again != other


def test_invalid_points_cost_no_trials():
    study = studied(milliseconds, 25, Sampler(seed=0, valid=lambda params: params["block"] * params["tile"] <= 512))
    assert all(trial.params["block"] * trial.params["tile"] <= 512 for trial in study.trials[1:])


def test_a_continuous_space_is_narrowed_down():
    def objective(trial):
        rate, size = trial.suggest_float("rate", 1e-4, 1, log=True), trial.suggest_float("size", -5, 5)
        return 1 + math.log10(rate / 0.02) ** 2 + (size - 1.3) ** 2 + abs(trial.suggest_int("count", 1, 40) - 25) / 10

    assert studied(objective, 45).best_value < 1.25


def test_a_conditional_space_is_covered_without_repeats():
    def objective(trial):
        if trial.suggest_categorical("kind", ["tiled", None]):
            return 1 + abs(trial.suggest_int("tile", 1, 6) - 4)
        return 2 + trial.suggest_float("share", 0, 1, step=0.25)

    study = studied(objective, 14)
    assert study.best_params == {"kind": "tiled", "tile": 4}
    assert len({str(trial.params) for trial in study.trials[:11]}) >= 10
    assert distinct(study) == 11


def test_a_study_resumes_with_a_new_or_pickled_sampler():
    study = studied(milliseconds, 10)
    for sampler in (pickle.loads(pickle.dumps(study.sampler)), Sampler(seed=0)):
        study.sampler = sampler
        study.optimize(milliseconds, n_trials=10, catch=[RuntimeError])
    assert distinct(study) == 30


def test_trials_in_flight_differ_and_enqueued_ones_count():
    study = studied(milliseconds, 1)
    study.enqueue_trial(BEST)
    study.optimize(milliseconds, n_trials=5, catch=[RuntimeError])
    distributions = study.trials[0].distributions
    for _ in range(6):
        study.ask(distributions)
    assert distinct(study) == 12
    assert len(study.get_trials(states=[TrialState.RUNNING])) == 6


def test_the_documented_lines():
    def objective(trial):
        return time_of({name: trial.suggest_categorical(name, values) for name, values in SPACE.items()}) or math.inf

    names = {"optuna": optuna, "objective": objective, "rows": history()}
    exec(snippets("search/integrations.md", "python")[1], names)
    assert names["study"].trials[0].params == BEST
    assert len(names["study"].trials) < 60 < len(CONFIGS)


def test_the_largest_float_is_a_failure_and_no_cost_is_too_small():
    def objective(trial):
        x = trial.suggest_int("x", 1, 8)
        return 3.4e38 if x > 4 else x * 1e-40

    study = studied(objective, 8, Sampler(None, seed=np.int64(0)))
    assert (distinct(study), study.best_params) == (8, {"x": 1})


@pytest.mark.parametrize(
    ("options", "message"), [({"history": history()}, "shares no parameter"), ({"valid": lambda _: False}, "valid")]
)
def test_an_option_that_has_no_effect_is_warned_of_once(options, message):
    with pytest.warns(UserWarning, match=message) as said:
        studied(lambda trial: trial.suggest_int("other", 1, 8), 4, Sampler(seed=0, **options))
    assert len(said) == 1
