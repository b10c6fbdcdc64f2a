"""Prefill and decode attention on unseen shapes and GPUs."""

from perfscope.datasets import splits
from perfscope.models.evaluation.folds import BLACKWELL, CALIBRATED, GPU, SHAPE, Folds, pool_of, standard_scores
from perfscope.models.evaluation.scores import Score
from perfscope.models.runtime.families.attention import AttentionFamily

_TARGETS = {
    "prefill": {SHAPE: (0.04, 0.057), GPU: (0.13, 0.170), CALIBRATED: (0.08, 0.097), BLACKWELL: (0.16, 0.193)},
    "decode": {SHAPE: (0.04, 0.055), GPU: (0.13, 0.177), CALIBRATED: (0.10, 0.129), BLACKWELL: (0.25, 0.549)},
}


def suite(quick: bool) -> list[Score]:
    subjects = {name: splits.benchmark_rows(name) for name in _TARGETS}
    return standard_scores(Folds(pool_of(AttentionFamily(), quick), subjects, quick), _TARGETS)
