"""Other laboratories: sources that the model never saw, forecast for a typical library."""

from dataclasses import replace

import pandas as pd

from perfscope import datasets
from perfscope.models.evaluation.folds import ROOFLINE, Folds, pool_of, results
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.families.conv import ConvFamily
from perfscope.models.runtime.families.matmul import MatmulFamily

_SOURCE = "unseen source"
_BEFORE_AMPERE = ("p4", "p100-pcie-16gb", "t4", "v100-pcie-32gb")
_SHARE_OF_ROOFLINE = 0.8
_SHAPE = ["m", "n", "k"]


def suite(quick: bool) -> list[Score]:
    pool = pool_of(MatmulFamily(), quick)
    old = datasets.load("neusight", ops="matmul", sample=1500)
    is_old = old.gpu.isin(_BEFORE_AMPERE)
    subjects = {
        "kernelbench": {"KernelBench FP32 matmul": datasets.load("kernelbench", ops="matmul")},
        "pipeweave": {"PipeWeave FP8 GEMM": datasets.load("pipeweave", ops="matmul", sample=1500)},
        "neusight": {"NeuSight FP32 matmul, Ampere on": old[~is_old]},
    }
    scores = [
        _against_roofline(Folds(pool, rows, quick).unseen_source(source), subject)
        for source, rows in subjects.items()
        for subject in rows
    ]
    # Without NeuSight no card before Ampere is left, and hardly any FP32.
    matmul = Folds(pool, {"matmul": old[is_old]}, quick).unseen_source("neusight")
    convolutions = datasets.load("neusight", ops="conv2d", gpus=_BEFORE_AMPERE, sample=1500)
    conv_folds = Folds(pool_of(ConvFamily(), quick), {"conv2d": convolutions}, quick)
    each_unseen = pd.concat(
        replace(conv_folds, subjects={"conv2d": rows}).unseen_source(None, without_gpus=[str(gpu)])
        for gpu, rows in list(convolutions.groupby("gpu"))[: 1 if quick else None]
    )
    tf32 = replace(conv_folds, subjects={"conv2d": datasets.load("kernelbench", ops="conv2d")})
    return [
        *scores,
        _against_roofline(matmul, "NeuSight FP32 matmul, before Ampere", coverage=0.75, width=3.5),
        score(each_unseen, "unseen GPU", "FP32 conv2d, before Ampere", coverage_target=(0.75, 1), width_target=3.5),
        _against_roofline(tf32.unseen_source("kernelbench"), "KernelBench TF32 conv2d", coverage=0.75, width=3.5),
        *_gpperf(quick),
    ]


def _against_roofline(table: pd.DataFrame, subject: str, *, coverage: float = 0.8, width: float = 1.7) -> Score:
    target = _SHARE_OF_ROOFLINE * float((table[ROOFLINE] / table.measured - 1).abs().mean())
    return score(table, _SOURCE, subject, target=target, coverage_target=(coverage, 1), width_target=width)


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
    return [_against_roofline(results(model, rows), subject), after]
