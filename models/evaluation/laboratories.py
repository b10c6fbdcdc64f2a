"""Other laboratories: sources that are left out of the fit, forecast for a typical library."""

import pandas as pd

from perfscope import datasets
from perfscope.datasets import splits
from perfscope.models.evaluation.folds import ROOFLINE, Folds, pool_of, results
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.families.conv import ConvFamily
from perfscope.models.runtime.families.matmul import MatmulFamily

_SOURCE = "unseen source"
_STUDIED = "source unfitted, but studied"
_HALF_STUDIED = "source unfitted, its other shapes studied"
"""For sources whose rows shaped the physics, although no constant of the fold is fitted to them."""
_BEFORE_AMPERE = ("p4", "p100-pcie-16gb", "t4", "v100-pcie-32gb")
_SHARE_OF_ROOFLINE = 0.8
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
        _against_roofline(kernelbench, _SOURCE, "KernelBench FP32 matmul"),
        _against_roofline(fp8, _HALF_STUDIED, "PipeWeave FP8 GEMM"),
        _against_roofline(neusight[~is_old], _SOURCE, "NeuSight FP32 matmul, Ampere on"),
        _against_roofline(neusight[is_old], _STUDIED, "NeuSight FP32 matmul, before Ampere", width=3.5),
    ]


def _convolutions(quick: bool) -> list[Score]:
    pool = pool_of(ConvFamily(), quick)
    fp32 = datasets.load("neusight", ops="conv2d", gpus=_BEFORE_AMPERE, sample=1500)
    each_unseen = pd.concat(
        Folds(pool, {"conv2d": rows}, quick).unseen_source(None, without_gpus=[str(gpu)])
        for gpu, rows in list(fp32.groupby("gpu"))[: 1 if quick else None]
    )
    tf32 = _unstudied_half(datasets.load("kernelbench", ops="conv2d"))
    is_plain = tf32.gradient_of.isna() & (tf32.kernel_depth == 1)
    subjects = {"KernelBench TF32 conv2d": tf32[is_plain], "KernelBench TF32 3-D and transposed": tf32[~is_plain]}
    table = Folds(pool, subjects, quick).unseen_source("kernelbench")
    return [
        score(each_unseen, "unseen GPU", "FP32 conv2d, before Ampere", coverage_target=(0.8, 1), width_target=3.5),
        *(_against_roofline(rows, _HALF_STUDIED, str(name), width=3.5) for name, rows in table.groupby("subject")),
    ]


def _unstudied_half(rows: pd.DataFrame) -> pd.DataFrame:
    """The shapes that had no part in the design of the physics. The errors on the other half did."""
    return rows[splits.inner_fold(rows, 2) == 1]


def _against_roofline(table: pd.DataFrame, split: str, subject: str, *, width: float = 1.7) -> Score:
    target = _SHARE_OF_ROOFLINE * float((table[ROOFLINE] / table.measured - 1).abs().mean())
    return score(table, split, subject, target=target, coverage_target=(0.8, 1), width_target=width)


def _gpperf(quick: bool) -> list[Score]:
    """The shipped model, which has no GeForce card and no CUTLASS kernel, calibrated on all the other shapes."""
    rows, model = datasets.load("gpperf", ops="matmul").assign(library=None), RuntimeModel.load()
    gpu, shapes = datasets.gpu_of("rtx-4070"), rows.groupby(_SHAPE)
    # As in `perfscope calibrate`, the four layouts of a shape count as one measurement.
    medians = rows.assign(time_s=shapes.time_s.transform("median")).drop_duplicates(_SHAPE)
    calibrated = pd.concat(
        results(model, tested, model.adjustments(medians[(medians[_SHAPE] != shape).any(axis=1)], gpu))
        for shape, tested in list(shapes)[:: 6 if quick else 1]
    )
    subject = "GPPerf FP32 GEMM, RTX 4070"
    after = score(calibrated, "calibrated on the other shapes", subject, target=0.12)
    after.baselines["GPPerf, shapes shared (quoted)"] = 0.156
    return [_against_roofline(results(model, rows), _SOURCE, subject), after]
