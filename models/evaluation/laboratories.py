"""Other laboratories: sources that are left out of the fit, forecast for a typical library."""

import numpy as np
import pandas as pd

from perfscope import datasets
from perfscope.core.architectures import architecture_of
from perfscope.datasets import splits
from perfscope.models.evaluation.folds import ARCHITECTURE, Folds, pool_of, results
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.families.conv import ConvFamily
from perfscope.models.runtime.families.matmul import MatmulFamily

_SOURCE = "the laboratory"
_STUDIED = "the laboratory, though its errors shaped the physics"
_HALF_STUDIED = "the laboratory, though its other shapes shaped the physics"
"""For sources whose rows shaped the physics, although no constant of the fold is fitted to them."""
_BEFORE_AMPERE = ("p4", "p100-pcie-16gb", "t4", "v100-pcie-32gb")
_SHAPE = ["m", "n", "k"]


def suite(quick: bool) -> list[Score]:
    return [*_matmuls(quick), *_convolutions(quick), *_gpperf(quick)]


def _matmuls(quick: bool) -> list[Score]:
    pool = pool_of(MatmulFamily(), quick)

    def without(source: str, rows: pd.DataFrame) -> pd.DataFrame:
        return Folds(pool, {"matmul": rows}, quick).unseen_source(source)

    kernelbench = without("kernelbench", datasets.load("kernelbench", ops="matmul"))
    fp8 = without("pipeweave", _unstudied_half(datasets.load("pipeweave", ops="matmul", sample=3000)))
    # Without NeuSight no card before Ampere is left, and hardly any FP32.
    neusight = without("neusight", datasets.load("neusight", ops="matmul", sample=1500))
    is_old = neusight.gpu.isin(_BEFORE_AMPERE)
    return [
        score(kernelbench, _SOURCE, "KernelBench FP32 matmul"),
        score(fp8, _HALF_STUDIED, "PipeWeave FP8 GEMM"),
        score(neusight[~is_old], _SOURCE, "NeuSight FP32 matmul, Ampere on"),
        score(neusight[is_old], _STUDIED, "NeuSight FP32 matmul, before Ampere"),
    ]


def _convolutions(quick: bool) -> list[Score]:
    pool = pool_of(ConvFamily(), quick)
    fp32 = datasets.load("neusight", ops="conv2d", gpus=_BEFORE_AMPERE, sample=1500)
    architecture = fp32.gpu.map(lambda gpu: architecture_of(datasets.gpu_of(gpu)).name)
    each_unseen = pd.concat(
        Folds(pool, {"conv2d": rows}, quick).unseen_source(None, without_gpus=splits.gpus_of_architecture(str(name)))
        for name, rows in list(fp32.groupby(architecture))[: 1 if quick else None]
    )
    tf32 = _unstudied_half(datasets.load("kernelbench", ops="conv2d"))
    is_plain = tf32.gradient_of.isna() & (tf32.kernel_depth == 1)
    names = np.where(is_plain, "KernelBench TF32 conv2d", "KernelBench TF32 3-D and transposed")
    subjects = {str(name): rows for name, rows in tf32.groupby(names)}
    table = Folds(pool, subjects, quick).unseen_source("kernelbench")
    return [
        score(each_unseen, ARCHITECTURE, "FP32 conv2d, before Ampere"),
        *(score(rows, _HALF_STUDIED, str(name)) for name, rows in table.groupby("subject")),
    ]


def _unstudied_half(rows: pd.DataFrame) -> pd.DataFrame:
    """The shapes that had no part in the design of the physics. The errors on the other half did."""
    return rows.iloc[np.flatnonzero(splits.inner_fold(rows, 2) == 1)]


def _gpperf(quick: bool) -> list[Score]:
    """The shipped model, which has no GeForce card and no CUTLASS kernel, calibrated on all the other shapes."""
    rows, model = datasets.load("gpperf", ops="matmul").assign(library=None), RuntimeModel.load()
    gpu, shapes = datasets.gpu_of("rtx-4070"), rows.groupby(_SHAPE)
    # As in `perfscope calibrate`, the four layouts of a shape count as one measurement.
    medians = rows.assign(time_s=shapes.time_s.transform("median")).drop_duplicates(_SHAPE)
    calibrated = pd.concat(
        results(model, tested, model.adjustments(medians[(medians[_SHAPE] != list(shape)).any(axis=1)], gpu))
        for shape, tested in list(shapes)[:: 6 if quick else 1]
    )
    subject = "GPPerf FP32 GEMM, RTX 4070"
    after = score(calibrated, "the shape, with the card calibrated on the others", subject)
    return [score(results(model, rows), _SOURCE, subject), after]
