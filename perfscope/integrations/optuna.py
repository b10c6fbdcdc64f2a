"""An Optuna sampler: ``optuna.create_study(sampler=Sampler())``."""

import threading
import warnings
from collections.abc import Callable
from functools import cached_property
from random import Random
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial

from perfscope.core.candidate import Candidate, Params
from perfscope.integrations.optuna_pool import TrialPool
from perfscope.integrations.optuna_space import Point, Space, draw, value_in
from perfscope.surrogate.history import History, load_history
from perfscope.surrogate.search import Surrogate

_NONE_VALID = "valid refuses every point that was drawn, so trials are random. Check its rule."
_LOCK = threading.RLock()
"""Not the sampler's own, so that Optuna can pickle it."""


class Sampler(BaseSampler):
    """Suggests what the surrogate would measure next, for one objective, minimised or maximised.

    ``history`` is earlier timings of the same parameters. ``valid`` takes a dictionary of all the parameters, and
    says whether they are worth a trial at all.
    """

    def __init__(
        self, history: History = (), *, seed: int | None = None, valid: Callable[[Point], bool] | None = None
    ) -> None:
        self._history, notes = load_history(history)
        self._random, self._valid = Random(None if seed is None else int(seed)), valid
        self._seed = self._random.getrandbits(31)
        self._pool: TrialPool | None = None
        self._said: set[str] = set()
        for note in notes:
            warnings.warn(note, stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pool": None}

    def reseed_rng(self) -> None:
        self._random.seed()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Every parameter that any branch of the objective has suggested, with its latest range."""
        self._raise_error_if_multi_objective(study)
        finished = (other for other in study.get_trials(deepcopy=False) if other.state.is_finished())
        return dict(sorted({name: kind for other in finished for name, kind in other.distributions.items()}.items()))

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Space) -> Point:
        self._raise_error_if_multi_objective(study)
        with _LOCK:
            if not search_space:
                return {}
            pool = self._pool_for(study, search_space)
            point = pool.ask(trial.number)
            notes = list(pool.search.surrogate.warnings)
            if not point:
                notes.append(_NONE_VALID)
            for note in notes:
                if note not in self._said:
                    self._said.add(note)
                    warnings.warn(note, stacklevel=2)
            return point

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """For a parameter that no trial has shown yet: the history's favourite value at first, else any."""
        self._raise_error_if_multi_objective(study)
        known = value_in(param_distribution, param_name, self._favourite) if trial.number == 0 else []
        return known[0] if known else draw(param_distribution, self._random)

    def stop_when_done(self, study: Study, trial: FrozenTrial) -> None:
        """For ``study.optimize(..., callbacks=[...])``: ends the study when the surrogate advises stopping."""
        with _LOCK:
            space = self.infer_relative_search_space(study, trial)
            if space and self._pool_for(study, space).search.surrogate.should_stop():
                study.stop()

    @cached_property
    def _favourite(self) -> Params:
        configs = {frozenset(row.params.items()): row.params for row in self._history if row.time_s}
        candidates = [Candidate(id=str(index), params=params) for index, params in enumerate(configs.values())]
        return Surrogate(candidates, None, self._history, self._seed).ask(1)[0].params if candidates else {}

    def _pool_for(self, study: Study, space: Space) -> TrialPool:
        if self._pool is None or (self._pool.study_name, self._pool.space) != (study.study_name, space):
            self._pool = TrialPool(study.study_name, space, self._history, self._valid, self._seed)
        self._pool.learn(study.get_trials(deepcopy=False), -1 if study.direction == StudyDirection.MAXIMIZE else 1)
        return self._pool
