"""Prefill and decode attention on unseen shapes and GPU architectures."""

from perfscope.datasets import splits
from perfscope.models.evaluation.folds import Folds, pool_of, standard_scores
from perfscope.models.evaluation.scores import Score
from perfscope.models.runtime.families.attention import AttentionFamily


def suite(quick: bool) -> list[Score]:
    subjects = {f"{phase} attention": splits.benchmark_rows(phase) for phase in ("prefill", "decode")}
    return standard_scores(Folds(pool_of(AttentionFamily(), quick), subjects, quick), calibrate=True)
