"""Matrix products and convolutions on unseen shapes and GPU architectures."""

from perfscope import datasets
from perfscope.datasets import splits
from perfscope.models.evaluation.folds import SHAPE, Folds, pool_of, standard_scores
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.runtime.families.conv import ConvFamily
from perfscope.models.runtime.families.matmul import MatmulFamily

_BENCHMARKS = {"bf16 matrix product": "gemm", "FP32 linear layer": "linear", "FP32 batched product": "bmm"}


def suite(quick: bool) -> list[Score]:
    subjects = {subject: splits.benchmark_rows(name) for subject, name in _BENCHMARKS.items()}
    scores = standard_scores(Folds(pool_of(MatmulFamily(), quick), subjects, quick), calibrate=True)
    convolutions = {"FP32 convolution": datasets.load("neusight", ops="conv2d")}
    shapes = Folds(pool_of(ConvFamily(), quick), convolutions, quick).unseen_shape()
    return [*scores, score(shapes, SHAPE, "FP32 convolution")]
