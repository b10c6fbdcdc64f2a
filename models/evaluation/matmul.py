"""Matrix products and convolutions on unseen shapes and GPUs."""

from perfscope import datasets
from perfscope.datasets import splits
from perfscope.models.evaluation.folds import BLACKWELL, CALIBRATED, GPU, SHAPE, Folds, pool_of, standard_scores
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.runtime.families.conv import ConvFamily
from perfscope.models.runtime.families.matmul import MatmulFamily

_BENCHMARKS = {"bf16 GEMM": "gemm", "FP32 linear": "linear", "FP32 bmm": "bmm"}
_TARGETS = {
    "bf16 GEMM": {SHAPE: (0.04, 0.064), GPU: (0.11, 0.151), CALIBRATED: (0.08, 0.106), BLACKWELL: (0.12, 0.132)},
    "FP32 linear": {SHAPE: (0.06, 0.082), GPU: (0.20, 0.290), CALIBRATED: (0.13, 0.170)},
    "FP32 bmm": {SHAPE: (0.06, 0.081), GPU: (0.20, 0.261), CALIBRATED: (0.16, 0.204)},
}


def suite(quick: bool) -> list[Score]:
    subjects = {subject: splits.benchmark_rows(name) for subject, name in _BENCHMARKS.items()}
    scores = standard_scores(Folds(pool_of(MatmulFamily(), quick), subjects, quick), _TARGETS)
    convolutions = {"FP32 conv2d": datasets.load("neusight", ops="conv2d")}
    shapes = Folds(pool_of(ConvFamily(), quick), convolutions, quick).unseen_shape()
    return [*scores, score(shapes, SHAPE, "FP32 conv2d")]
