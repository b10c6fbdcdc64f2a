"""The steady step of a measured trace."""

import pytest

from perfscope.analysis.report import Report
from tests.analysis import build
from tests.readers.kineto_traces import call, kernel, operator, read_events, span

SIZE = 1024
MATRICES = [([SIZE, SIZE], "c10::BFloat16")] * 2


def training_trace(*, marks):
    """Six steps of 1,000 us. The first also uploads the weights, and the fourth evaluates."""
    events, launches = [], iter(range(1, 1000))

    def launch(at, length, name="gemm", tid=100, **options):
        number = next(launches)
        if name == "gemm":
            events.append(operator("aten::mm", at - 1, 5, 1000 + number, MATRICES, tid=tid))
        events.extend([call(at, number, tid=tid), kernel(at + 5, number, name, length, **options)])

    launch(10, 40, "Memcpy HtoD (Pageable -> Device)", category="gpu_memcpy", bytes=1 << 20)
    for step in range(6):
        start = 1000 * step
        events.append(span("user_annotation", "encoder", start + 90, 20, {}))
        launch(start + 100, 200)
        events.append(operator("autograd::engine::evaluate_function: MmBackward0", start + 300, 300, tid=101))
        launch(start + 310, 200, tid=101)
        launch(start + 520, 200, tid=101)
        launch(start + 730, 20, "clip")
        for extra in range(3 if step == 3 else 0):
            launch(start + 760 + 10 * extra, 5)
        events.append(span("user_annotation", "Optimizer.step#AdamW.step", start + 800, 200, {}))
        launch(start + 810, 50, "adam")
        if marks:
            events.append(span("user_annotation", f"ProfilerStep#{step}", start, 1000, {}))
    return events


@pytest.mark.parametrize("marks", [True, False])
def test_the_steady_step_is_split_into_phases(tmp_path, marks):
    report = Report(read_events(tmp_path, training_trace(marks=marks)))
    step = report.step
    assert (step["count"], step["time_s"], step["flops"]) == (6, pytest.approx(1e-3), 3 * 2 * SIZE**3)
    assert step["mfu"] == pytest.approx(6 * SIZE**3 / 1e-3 / 989e12, rel=0.01)
    times_us = {name: round(phase["time_s"] * 1e6) for name, phase in step["phases"].items()}
    assert times_us == {"forward": 200, "backward": 400, "optimizer": 70}
    assert (step["origins"]["time_s"], step["origins"]["mfu"]) == ("measured", "derived")
    assert step["energy_j"] is None and "power samples" in step["missing"]["energy_j"]
    assert report.modules.set_index("name").time_s["encoder"] == pytest.approx(200e-6)
    assert "copies" not in [finding.kind for finding in report.findings]


def test_a_step_spends_the_mean_power_and_a_sampled_peak_has_no_parts():
    run = build.run_of(
        [build.kernel("gemm", n * 1e5 + 10, 9e4, launched=n * 1e5 + 5) for n in range(10)],
        calls=[build.call("step", "step", n * 1e5, 1e5) for n in range(10)],
        samples=build.power([100.0] + [400.0] * 10, memory_bytes=5e9),
    )
    report = Report(run)
    assert report.step["energy_j"] == pytest.approx(40) and report.step["phases"] is None
    assert report.step["mfu"] is None and report.step["missing"]["mfu"]
    assert (report.memory["peak_bytes"], report.memory["fits"], report.memory["weights_bytes"]) == (5e9, True, None)


def test_a_run_with_no_steps_has_none():
    answer = Report(build.run_of([build.kernel("gemm", 0, 10)])).to_json()
    assert (answer["step"], answer["memory"], answer["modules"]) == (None, None, [])
