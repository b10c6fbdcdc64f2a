import json

import numpy as np
import pytest

from perfscope.core.catalogue import find_gpu
from perfscope.datasets import load_table
from perfscope.models.evaluation.programs import ceilings, suite
from perfscope.models.forecaster import Forecaster
from perfscope.models.programs import cases
from perfscope.workflows.forecasting.move import RunQuestion
from perfscope.workflows.runs.load import load_reference
from tests.measurements import measurements, measurements_home  # noqa: F401

TIMELINES = ["kineto/a100_alexnet.json.gz", "kineto/graph_decode.json.gz", "kineto/nccl_sampled.json.gz"]


@pytest.mark.parametrize("name", [*TIMELINES, "nsys/h100_2gpu.sqlite"])
def test_a_real_trace_replays_to_the_nanosecond_on_its_own_card(profiles, name):
    run = load_reference(profiles / name)
    forecast = RunQuestion.of(run, name, "a100").on(Forecaster(find_gpu("a100")))
    assert np.ptp((forecast.predicted_run.activities.start_ns - run.activities.start_ns).to_numpy("int64")) <= 2
    json.dumps(forecast.to_json(), allow_nan=False)


def test_traces_move_between_an_h100_and_an_mi300x_better_than_by_any_one_ratio(profiles):
    """With the shipped weights, which know the H100. benchmarks/move_traces.py holds it out."""
    cards, errors = {name: find_gpu(name) for name in ("h100", "mi300x")}, []
    for model in ("bert", "vit"):
        questions = {
            name: RunQuestion.of(load_reference(profiles / f"kineto/{model}_{name}.json.gz"), name) for name in cards
        }
        for source, target in (list(cards), list(cards)[::-1]):
            given, measured = questions[source].source, questions[target].source
            forecast = questions[source].on(Forecaster(cards[target]))
            assert forecast.time_s.low < measured.wall_time_s < forecast.time_s.high
            ratios = np.divide(*(list(ceilings(cards[name]).values()) for name in (source, target)))
            guesses = np.r_[forecast.program.kernel_time_s.value, given.kernel_time_s * ratios]
            errors.append(np.abs(guesses / measured.kernel_time_s - 1))
    ours, *baselines = np.mean(errors, axis=0)
    assert ours < 2 / 3 * min(baselines)


@pytest.mark.usefixtures("measurements")
def test_a_published_graph_has_the_work_of_its_model():
    operators = cases.virtual_runs()["gpt2_large-inf-1024-4"].operators
    tokens, width, layers = 4 * 1024, 1280, 36
    expected = tokens * (layers * (24 * width**2 + 4 * 1024 * width) + 2 * width * 50257)
    assert operators.flops[operators.ops.str.contains("matmul")].sum() == expected
    models = load_table("neusight", "models")
    tested = models[models.gpu.isin(cases.TEST_GPUS)]
    assert len(tested) == 42
    assert (tested.neusight_s / tested.time_s - 1).abs().mean() == pytest.approx(0.081, abs=5e-4)


@pytest.mark.usefixtures("measurements")
def test_the_suite_trains_on_no_test_card():
    assert not cases.operator_rows(50).gpu.isin(cases.TEST_GPUS).any()


@pytest.mark.soak
@pytest.mark.usefixtures("measurements")
def test_the_quick_suite_beats_the_roofline():
    whole, *moved = suite(quick=True)
    assert whole.error < whole.baselines["roofline"]
    of_strongest = {one.subject: one.error / min(one.baselines.values()) for one in moved}
    # With nothing known of KernelBench's work, the forecast is only about as good as the ratio of tensor peaks.
    assert of_strongest.pop("KernelBench, work unknown") < 1.1
    assert max(of_strongest.values()) < 1, of_strongest
