"""A pruner for ``triton.autotune``: ``prune_configs_by={"early_config_prune": Pruner()}``."""

import json
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import triton

from perfscope.core.candidate import Candidate, HistoryRow
from perfscope.core.errors import InputError, os_reason
from perfscope.surrogate.history import History, load_history
from perfscope.surrogate.history.records import positive
from perfscope.surrogate.params import params_from
from perfscope.surrogate.search import Surrogate

_NEAREST = 3


@dataclass(frozen=True)
class _KernelSearch:
    """One key's timings."""

    sizes: dict[str, float]
    """The logarithm of each whole number among the kernel's arguments."""
    rows: list[HistoryRow]

    def distance(self, sizes: Mapping[str, float]) -> float:
        return sum(abs(size - self.sizes.get(name, size)) for name, size in sizes.items())


class Pruner:
    """Keeps the ``top_k`` configurations most worth timing, by ``history`` and by what Triton timed for other keys.

    With nothing to go by it keeps them all. Timings are added to the JSON Lines file ``save``, which is history the
    next time. Give each kernel its own pruner.
    """

    def __init__(
        self, top_k: int = 8, history: History = (), *, save: str | PathLike[str] | None = None, seed: int = 0
    ) -> None:
        if not isinstance(top_k, int) or top_k < 1:
            raise InputError(f"top_k is {top_k!r:.40}. Give the number of configurations to time, from 1 up.")
        self._top_k, self._seed, self._save = top_k, seed, Path(save) if save else None
        self._history, notes = load_history(history)
        if self._save and self._save.is_file() and self._save.stat().st_size:
            self._history += load_history(self._save)[0]
        self._tunings: list[_KernelSearch] = []
        for note in notes:
            warnings.warn(note, stacklevel=2)

    def __call__(self, configs: Sequence[Any], named_args: Mapping[str, Any], /, **kwargs: Any) -> list[Any]:
        """Triton calls this once for each new key."""
        arguments = {**named_args, **kwargs}
        sizes = {name: math.log1p(abs(value)) for name, value in arguments.items() if type(value) is int}
        kept = list(configs) if len(configs) <= self._top_k else self._choose(configs, sizes)
        _listen(kept, lambda key, timings: self._learn(key, timings, sizes))
        return kept

    def _choose(self, configs: Sequence[Any], sizes: Mapping[str, float]) -> list[Any]:
        nearest = sorted(self._tunings, key=lambda tuning: tuning.distance(sizes))[:_NEAREST]
        tunings = [*nearest, *(first for first in self._tunings[:1] if first not in nearest)]
        rows = [*self._history, *(row for tuning in tunings for row in tuning.rows)]
        candidates = [
            Candidate(id=str(at), params=params_from(config.all_kwargs())) for at, config in enumerate(configs)
        ]
        surrogate = Surrogate(candidates, None, rows, self._seed)
        if set(surrogate.weights()) == {"online"}:
            for note in surrogate.warnings:
                warnings.warn(note, stacklevel=2)
            return list(configs)
        # The nearest key's winner is known to run, and Triton fails if none that it is given does.
        worked = [row for tuning in nearest[:1] for row in tuning.rows if row.time_s]
        winner = min(worked, key=lambda row: row.time_s or 0).params if worked else None
        safe = [candidate for candidate in candidates if candidate.params == winner][:1]
        surrogate.hold([candidate.id for candidate in safe])
        return [configs[int(candidate.id)] for candidate in safe + surrogate.ask(self._top_k - len(safe))]

    def _learn(self, key: Any, timings: Mapping[Any, Any], sizes: dict[str, float]) -> None:
        target, rows = triton.runtime.driver.active.get_current_target(), []
        label = f"{target.backend} {target.arch}, key {key}"
        for config, timing in timings.items():
            median_ms = float(timing[0] if isinstance(timing, list | tuple) else timing)
            rows.append(
                HistoryRow(params=params_from(config.all_kwargs()), gpu=label, time_s=positive(median_ms, 1e-3))
            )
        self._tunings.append(_KernelSearch(sizes, rows))
        if self._save:
            lines = [json.dumps({"params": row.params, "gpu": row.gpu, "time_s": row.time_s}) + "\n" for row in rows]
            try:
                with self._save.open("a", encoding="utf-8") as file:
                    file.write("".join(lines))
            except OSError as error:
                warnings.warn(f"{self._save}: cannot save timings: {os_reason(error)}. Check the path.", stacklevel=2)


class _Listener:
    """Triton has one listener for all kernels, which it calls in the thread that has just pruned."""

    awaited = threading.local()

    def __init__(self, earlier: Callable[..., None] | None) -> None:
        self._earlier = earlier

    def __call__(self, *, key: Any, configs_timings: Mapping[Any, Any], **others: Any) -> None:
        kept, learn = vars(self.awaited).pop("pruned", ((), None))
        if learn and all(config in kept for config in configs_timings):
            learn(key, configs_timings)
        if self._earlier:
            self._earlier(key=key, configs_timings=configs_timings, **others)


def _listen(kept: list[Any], learn: Callable[[Any, Mapping[Any, Any]], None]) -> None:
    knobs: Any = getattr(getattr(triton, "knobs", None), "autotuning", None)
    if not hasattr(knobs, "listener"):
        warnings.warn("This Triton does not report its timings, so only history is used. Upgrade it.", stacklevel=2)
        return
    if not isinstance(knobs.listener, _Listener):
        knobs.listener = _Listener(knobs.listener)
    _Listener.awaited.pruned = set(kept), learn
