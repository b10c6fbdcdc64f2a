"""Whole programs on cards that no model has seen: forecast from their operators, and moved from a measurement."""

import numpy as np
import pandas as pd

from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu
from perfscope.datasets import gpu_of, load_table
from perfscope.models.evaluation.scores import Score, score
from perfscope.models.forecaster import Forecaster
from perfscope.models.programs import cases
from perfscope.models.programs.constants import ProgramModel
from perfscope.models.programs.program import Program
from perfscope.models.roofline import operator_times_s
from perfscope.models.runtime import RuntimeModel

UNSEEN, MOVED = "the card, not always its architecture", "the card moved to or from, not always its architecture"


def suite(quick: bool) -> list[Score]:
    rows = cases.operator_rows(300 if quick else 4000)
    runtime, model = RuntimeModel.fit(rows, effort=0.05 if quick else 0.25), ProgramModel.load()
    problems = cases.problem_pairs()
    problems = problems[problems.gpu.isin(cases.TEST_GPUS[:1] if quick else cases.TEST_GPUS)]
    images = load_table("timm", "models")
    images = cases.pairs_of(images, ["model", "image_size", "layout", "batch"])

    nodes = with_ratios(_moved_nodes(runtime, model, quick))
    return [
        score(_whole_models(runtime, model, quick), UNSEEN, "NeuSight's models"),
        score(nodes, MOVED, "NeuSight's models, by node"),
        *(
            score(with_ratios(cases.moved_blind(pairs, runtime, model)), MOVED, subject)
            for subject, pairs in (("KernelBench, work unknown", problems), ("timm, work unknown", images))
        ),
    ]


def ceilings(gpu: Gpu) -> dict[str, float | None]:
    return {"FP32 peak": gpu.peak("fp32"), "tensor peak": gpu.peak("fp16_tc"), "bandwidth": gpu.dram_bytes_per_s}


def with_ratios(pairs: pd.DataFrame) -> pd.DataFrame:
    """With the source's time scaled by each ratio of ceilings, as baselines."""
    figures = pd.DataFrame({card: ceilings(gpu_of(card)) for card in {*pairs.source, *pairs.gpu}})
    ratios = {
        f"baseline:ratio of {name}": pairs.source.map(row) / pairs.gpu.map(row) for name, row in figures.iterrows()
    }
    return pairs.assign(**{name: pairs.source_s * ratio for name, ratio in ratios.items()})


def _whole_models(runtime: RuntimeModel, model: ProgramModel, quick: bool) -> pd.DataFrame:
    measured = load_table("neusight", "models")
    measured = measured[measured.gpu.isin(cases.TEST_GPUS)].iloc[:: 4 if quick else 1]
    programs = {graph: Program(run, None, model) for graph, run in cases.virtual_runs().items()}
    forecasts = [
        _ends(programs[graph].on(Forecaster(gpu_of(gpu), runtime=runtime)).run.info.estimates["wall_time_s"])
        for graph, gpu in zip(measured.graph, measured.gpu, strict=True)
    ]
    derated_s = [
        np.nansum(operator_times_s(programs[graph].run.operators, gpu_of(gpu)))
        for graph, gpu in zip(measured.graph, measured.gpu, strict=True)
    ]
    measured = measured.assign(**{"baseline:derated roofline": derated_s})
    names = {"time_s": "measured", "neusight_s": "baseline:NeuSight", "roofline_s": "baseline:roofline"}
    return measured.rename(columns=names).join(pd.DataFrame(forecasts, measured.index))


def _moved_nodes(runtime: RuntimeModel, model: ProgramModel, quick: bool) -> pd.DataFrame:
    """Each graph from an H100 to an MI250 and back. The measurement is the sum of the nodes' times."""
    runs = cases.node_runs()
    totals = pd.DataFrame(
        [(*key, run.activities.time_s.sum()) for key, run in runs.items()], columns=["graph", "gpu", "time_s"]
    )
    pairs, forecasts = cases.pairs_of(totals, ["graph"]).iloc[:: 5 if quick else 1], []
    for graph, *cards in pairs[["graph", "source", "gpu"]].to_numpy():
        source, target = (Forecaster(gpu_of(card), runtime=runtime) for card in cards)
        moved = Program(runs[graph, cards[0]], source, model).on(target)
        forecasts.append(_ends(moved.run.info.estimates["kernel_time_s"]))
    return pairs.join(pd.DataFrame(forecasts, pairs.index))


def _ends(estimate: Estimate) -> dict[str, float]:
    return {"forecast": estimate.value, "low": estimate.low, "high": estimate.high}
