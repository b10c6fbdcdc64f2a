"""Held-out forecasts of time, for any family of operators."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perfscope.datasets import gpu_of, splits
from perfscope.models.evaluation.scores import Score, cached_fold, score
from perfscope.models.roofline import operator_times_s
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.adjustment import Adjustment
from perfscope.models.runtime.family import Family
from perfscope.models.runtime.host import HOST_PRIORS, timing_masks
from perfscope.models.runtime.training import training_pool

SHAPE, GPU, CALIBRATED, BLACKWELL = (
    "unseen shape",
    "unseen GPU and shape",
    "the same, after 16 measurements",
    "all Blackwell unseen, on B200",
)
ROOFLINE = "baseline:derated roofline"
_MEASUREMENTS = 16
_THIN_ROWS = 3500
_QUICK_EFFORT = 0.05
_GPU_FOLD_EFFORT = 0.2
"""Long training refines what is particular to each measured card, which matters little for an unseen one."""


@dataclass(frozen=True)
class Folds:
    """``pool`` is what may be trained on, less what each fold holds out. ``subjects`` are the rows to report on.

    Both hold test shapes and others. Every method gives a table for `score`, with a ``subject`` column.
    """

    pool: pd.DataFrame
    subjects: Mapping[str, pd.DataFrame]
    quick: bool = False

    def unseen_shape(self) -> pd.DataFrame:
        return self._fold((), None, effort=1.0)

    def unseen_gpus(self) -> pd.DataFrame:
        """Each GPU held out in turn (in the quick form, one for each subject), before and after ``calibrated``."""
        cards = [sorted(rows.gpu.unique()) for rows in self.subjects.values()]
        gpus = {gpu for names in cards for gpu in (names[len(names) // 2 :][:1] if self.quick else names)}
        return pd.concat([self.unseen_family([gpu], gpu) for gpu in sorted(gpus)], ignore_index=True)

    def unseen_family(self, gpus: Collection[str], tested_on: str) -> pd.DataFrame:
        return self._fold(gpus, tested_on, effort=_GPU_FOLD_EFFORT)

    def unseen_source(self, source: str | None, *, without_gpus: Collection[str] = ()) -> pd.DataFrame:
        """All of the subjects' rows, from a model that never saw ``source`` and is not told their library."""
        pool = self._thin_pool
        training = pool[(pool.source != source) & pool.trainable & ~pool.gpu.isin(without_gpus)]

        def compute() -> pd.DataFrame:
            model = self._fit(training, _GPU_FOLD_EFFORT)
            parts = self.subjects.items()
            return pd.concat([results(model, rows.assign(library=None)).assign(subject=name) for name, rows in parts])

        return cached_fold(f"source {self.quick} {list(self.subjects)}", self._keys(training), compute)

    def _fold(self, without_gpus: Collection[str], tested_on: str | None, *, effort: float) -> pd.DataFrame:
        training = splits.training_rows(self.pool if tested_on is None else self._thin_pool, without_gpus)

        def compute() -> pd.DataFrame:
            model, parts = self._fit(training, effort), []
            for subject, every in self.subjects.items():
                rows = every if tested_on is None else every[every.gpu == tested_on]
                tested = splits.is_test_shape(rows)
                if not tested.any():
                    continue
                parts.append(results(model, rows[tested]).assign(subject=subject, calibrated=False))
                for draw in range(0 if tested_on is None else 2 if self.quick else 10):
                    known = rows[~tested].sample(_MEASUREMENTS, random_state=draw)
                    adjustments = model.adjustments(known, gpu_of(str(tested_on)))
                    parts.append(results(model, rows[tested], adjustments).assign(subject=subject, calibrated=True))
            return pd.concat(parts)

        return cached_fold(f"{tested_on} {self.quick} {list(self.subjects)}", self._keys(training), compute)

    @cached_property
    def _thin_pool(self) -> pd.DataFrame:
        """As many rows as a short training can use."""
        settings = self.pool.groupby(["gpu", "source", "library", "dtype"], dropna=False)
        return self.pool[settings.shape_order.rank(method="first") <= _THIN_ROWS]

    def _fit(self, training: pd.DataFrame, effort: float) -> RuntimeModel:
        return RuntimeModel.fit(training, effort=_QUICK_EFFORT if self.quick else effort)

    def _keys(self, training: pd.DataFrame) -> list[pd.DataFrame]:
        return [rows[["time_s", "flops", "dram_bytes"]] for rows in (training, *self.subjects.values())]


def pool_of(family: Family, quick: bool) -> pd.DataFrame:
    """What `perfscope train` gives the family, or a small part of it."""
    return training_pool(family, 400) if quick else training_pool(family)


def results(
    model: RuntimeModel, rows: pd.DataFrame, adjustments: Mapping[str, Adjustment] | None = None
) -> pd.DataFrame:
    """Measurements beside the model's forecasts and the derated roofline's, which is given the host's cost too."""
    parts = []
    for name, measured in rows.groupby("gpu"):
        gpu = gpu_of(str(name))
        times = model.forecast(measured, gpu, adjustments)
        host_s = np.where(timing_masks(measured)[1], HOST_PRIORS["single_call_s"].value, 0)
        columns = {"forecast": times.time_s, "low": times.time_low_s, "high": times.time_high_s}
        baseline = {ROOFLINE: operator_times_s(measured, gpu) + host_s}
        parts.append(pd.DataFrame({"gpu": name, "measured": measured.time_s, **columns, **baseline}))
    return pd.concat(parts)


def standard_scores(folds: Folds, targets: Mapping[str, Mapping[str, tuple[float, float]]]) -> list[Score]:
    """A row for each split that ``targets[subject]`` names, with its target and the error quoted for untuned trees."""
    gpus = folds.unseen_gpus()
    tables = {SHAPE: folds.unseen_shape(), GPU: gpus[~gpus.calibrated], CALIBRATED: gpus[gpus.calibrated]}
    if any(BLACKWELL in wanted for wanted in targets.values()):
        family = folds.unseen_family(splits.gpus_of_architecture("Blackwell"), "b200")
        tables[BLACKWELL] = family[~family.calibrated]
    scores = []
    for subject, wanted in targets.items():
        for split, (target, quoted) in wanted.items():
            table = tables[split]
            row = score(table[table.subject == subject], split, subject, average_gpus=split != SHAPE, target=target)
            row.baselines["untuned trees (quoted)"] = quoted
            scores.append(row)
    return scores
