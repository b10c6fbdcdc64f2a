import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from perfscope.analysis.report import Report
from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError
from perfscope.core.run import Device
from perfscope.models.forecaster import Forecaster, Setting
from perfscope.models.programs.replay import EAGER_LAUNCH_S
from perfscope.models.run_forecast import forecast_operators, forecast_run
from perfscope.workflows.forecasting.move import RunQuestion, move_run
from tests.analysis.build import SHAPE, kernel, matmul, power, run_of

BIG = matmul(8192, 8192, 8192)


def card(name, **setting):
    return Forecaster(find_gpu(name), Setting(**setting))


def moved(run, gpu, **setting):
    return RunQuestion.of(run, "it").on(card(gpu, **setting))


def ratios(run, gpu):
    return (move_run(run, card(gpu)).activities.time_s / run.activities.time_s).tolist()


def model_s(operator, gpu):
    return forecast_operators(run_of(operators=[operator]).operators, card(gpu)).time_s.item()


def one_product(length_us, operator=BIG, **info):
    return run_of([kernel("gemm", 5, length_us, launched=0, operator=0)], operators=[operator], **info)


def virtual(*operators, **info):
    launches = [{"name": "op", "operator": row} for row in range(len(operators))]
    run = run_of(launches, operators=operators, origin="predicted", collectors=("virtual",), **info)
    return forecast_run(run, card("h100"))


def test_the_same_card_gives_the_measurement_back_however_wrong_the_models_are():
    kernels = [
        kernel("gemm", 5, 9000, 0, operator=0),
        kernel("gemm", 9010, 7, 20, operator=1),
        kernel("mine", 9020, 3, 30),
    ]
    copies = [kernel("Memcpy DtoD", 9030, 40, 40, kind="copy", bytes=1e3), kernel("ncclAllReduce", 9100, 50, 50)]
    run = run_of(kernels + copies, operators=[BIG, BIG])
    assert ratios(run, "h100") == pytest.approx([1] * 5)
    assert moved(run, "h100").time_s.value == pytest.approx(9150e-6)


def test_a_miss_on_the_source_is_carried_over_in_part():
    source_s, target_s = model_s(BIG, "h100"), model_s(BIG, "a100")
    exact, slow = (moved(one_product(source_s * 1e6 * factor), "a100").program.kernel_time_s for factor in (1, 1.4))
    assert exact.value == pytest.approx(target_s)
    assert target_s * 1.02 < slow.value < target_s * 1.39


def test_unknown_work_moves_by_its_family_with_a_wider_interval():
    names = ["sm90_xmma_gemm_bf16bf16", "vectorized_elementwise_kernel", "gemv2T_kernel", "mine"]
    run = run_of([kernel(name, 3000 * n, 2000) for n, name in enumerate(names)], gpu="h200")
    dense, stream, skinny, other = ratios(run, "h20")
    # An H20 has most of an H200's bandwidth and a sixth of its tensor rate.
    assert dense > max(2.5, 1.3 * skinny)
    assert 1.05 < stream < 1.5
    assert 1.05 < other < dense
    known, unknown = (moved(one_product(1700, work), "a100").program.kernel_time_s for work in (BIG, {"name": "op"}))
    assert unknown.high / unknown.low > known.high / known.low
    assert "work of 100% of the kernel time is unknown" in RunQuestion.of(run, "it").warnings[0]


def test_a_grid_of_one_block_gains_only_from_the_clock():
    run = run_of([kernel("mine", 0, 2000, grid_x=1), kernel("mine", 3000, 2000)], gpu="a100")
    narrow, wide = ratios(run, "b200")
    assert narrow == pytest.approx(find_gpu("a100").boost_clock_hz / find_gpu("b200").boost_clock_hz, rel=0.1)
    assert wide < 0.4


def test_counters_are_known_work_and_the_moved_run_keeps_that_work_but_no_counters():
    work = {"fp64": {"flops_fp64": 6e10, "dram_bytes": 1e6}, "stream": {"flops_fp64": 1e3, "dram_bytes": 5e9}}
    counters = [{"name": name, **SHAPE, "time_s": 2e-3, **counts} for name, counts in work.items()]
    run = run_of([kernel("fp64", 0, 2000), kernel("stream", 3000, 2000)], counters=counters)
    fp64, stream = ratios(run, "l40s")
    assert fp64 > 15
    assert 3 < stream < 5.5
    assert RunQuestion.of(run, "it").source.shares["counters"] == 1
    result = move_run(run, card("l40s"))
    assert result.counters.empty
    assert Report(result).totals["dram_bytes"] == 5.001e9


def test_collectives_and_host_copies_do_not_follow_the_sms():
    copy = {"kind": "copy", "bytes": 1e8}
    rows = [
        ("ncclDevKernel_AllReduce", {}),
        ("Memcpy HtoD (Pinned -> Device)", copy),
        ("Memcpy HtoD (Pageable -> Device)", copy),
    ]
    run = run_of([kernel(name, 5000 * n, 2100, **columns) for n, (name, columns) in enumerate(rows)])
    same_links = run_of(run.activities.to_dict("records"), gpu="l40s")
    assert ratios(same_links, "l4") == pytest.approx([1, 1, 1], rel=0.4)
    talk, pinned, pageable = ratios(run, "l4")
    assert talk > 1.5
    assert 1.3 < pinned < 2.1
    assert pageable == 1
    assert (move_run(run, card("l4")).forecasts.power_low_w > 0).all()


def test_a_summary_is_moved_by_the_length_of_one_launch_and_has_no_wall_time():
    single, summary = (run_of([{"name": "mine", "time_s": 3e-6 * n, "launches": n}]) for n in (1, 10_000))
    assert ratios(summary, "t4") == pytest.approx(ratios(single, "t4"))
    answer = moved(summary, "t4").to_json()
    assert answer["wall_time_s"] is None
    assert answer["time_s"] == answer["kernel_time_s"]
    assert answer["ops"][0]["count"] * answer["ops"][0]["time_s"]["value"] == pytest.approx(answer["time_s"]["value"])


def test_launch_bound_work_keeps_its_wall_time_and_its_gaps_draw_idle_power():
    run = run_of([kernel("elementwise_kernel", 100 * n + 6, 5, launched=100 * n) for n in range(100)], gpu="a100")
    forecast = moved(run, "b200")
    assert forecast.time_s.value == pytest.approx(9911e-6, rel=0.01)
    assert forecast.time_s.low < 0.8 * forecast.time_s.value
    assert 80 < forecast.power_w.value < 300
    totals = Report(forecast.predicted_run).totals
    assert totals["kernel_energy_j"] + totals["idle_energy_j"] == pytest.approx(totals["energy_j"])
    assert totals["energy_j"] == pytest.approx(forecast.power_w.value * forecast.time_s.value)
    assert totals["intervals"]["wall_time_s"] == [forecast.time_s.low, forecast.time_s.high]


def test_overlapping_kernels_share_one_cards_power_and_power_is_for_each_card():
    def run(**second):
        return run_of(
            [kernel("gemm", 0, 1700, operator=0), kernel("gemm", 0, 1700, operator=1, **second)], operators=[BIG] * 2
        )

    alone = moved(one_product(1700), "a100").power_w.value
    assert moved(run(stream=2), "a100").power_w.value == pytest.approx(alone, rel=0.02)
    assert moved(run(device=1, rank=1), "a100").power_w.value == pytest.approx(alone, rel=0.02)


def test_a_power_limit_slows_the_run_and_one_in_force_on_the_source_is_lifted():
    run = one_product(1700)
    capped = moved(run, "h100", power_limit_w=350)
    assert capped.time_s.value > 1.15 * 1700e-6
    assert capped.power_w.value <= 350
    devices = (Device(id=0, gpu=find_gpu("h100"), power_limit_w=350),)
    assert ratios(replace(run, info=msgspec.structs.replace(run.info, devices=devices)), "h100")[0] < 0.9


def test_a_virtual_run_gets_the_direct_forecast_and_an_eager_host():
    assert moved(virtual(BIG), "a100").program.kernel_time_s.value == pytest.approx(model_s(BIG, "a100"))
    tiny = moved(virtual(*[matmul(8, 8, 8)] * 200), "b200")
    assert tiny.time_s.value == pytest.approx(200 * EAGER_LAUNCH_S, rel=0.02)
    assert tiny.program.busy_fraction < 0.5


def test_a_virtual_run_has_one_energy_interval_in_its_report_and_when_moved_to_its_own_card():
    run = virtual(*(matmul(16384, 16384, 2048 * depth) for depth in range(1, 9)))
    totals, energy = Report(run).totals, moved(run, "h100").energy_j
    low_j, high_j = totals["intervals"]["energy_j"]
    assert [totals["energy_j"], low_j, high_j] == pytest.approx([energy.value, energy.low, energy.high], rel=1e-3)
    at_low_power_j = (run.forecasts.power_low_w * run.activities.time_s).sum()
    assert low_j < at_low_power_j


def test_tensors_that_cannot_fit_rule_a_card_out_and_a_sampled_peak_warns():
    answer = moved(virtual(BIG, peak_memory_bytes=40e9), "l4").to_json()
    assert answer["time_s"] is None
    assert "40.0 GB" in answer["infeasible"]
    assert moved(one_product(1e6, matmul(120_000, 120_000, 64)), "l4").infeasible
    sampled = moved(one_product(1700, samples=power([300, 300], memory_bytes=[1e9, 70e9])), "l4")
    assert (sampled.program.memory.fits, sampled.infeasible) == (False, None)
    assert "will not fit" in sampled.cautions[0]
    assert moved(one_product(1700), "l4").program.memory.fits is None
    assert any("whether it fits is unknown" in warning for warning in RunQuestion.of(one_product(1700), "it").warnings)


def test_a_name_that_covers_several_shapes_has_the_interval_of_their_total():
    launches = [kernel("gemm", 2000 * row, 1000, launched=0, operator=row) for row in range(2)]
    forecast = moved(run_of(launches, operators=[matmul(4096, 4096, 4096), matmul(8192, 2048, 4096)]), "l4")
    report, total = Report(forecast.predicted_run), forecast.program.kernel_time_s
    (row,) = report.kernels.itertuples()
    assert (row.time_low_s, row.time_high_s) == pytest.approx((total.low, total.high))
    assert 2 * forecast.op_forecast(0).time_s.high == pytest.approx(total.high)
    assert total.high < 0.99 * forecast.predicted_run.forecasts.time_high_s.sum()


def test_a_missing_type_is_told():
    assert "no fp8" in moved(one_product(900, matmul(8192, 8192, 8192, "fp8")), "a100").infeasible
    assert "no fp8" in moved(run_of([kernel("sm90_xmma_gemm_e4m3bf16", 0, 900)]), "a100").infeasible
    assert "no bf16 arithmetic, so those kernels are forecast in fp32" in moved(one_product(1700), "t4").cautions[0]


def test_a_card_with_no_power_figure_gets_times_but_no_power_and_no_what_if():
    bare = msgspec.structs.replace(find_gpu("l4"), power_limit_w=None, idle_max_w=None)
    question = RunQuestion.of(one_product(1700), "it")
    answer = question.on(Forecaster(bare)).to_json()
    assert answer["time_s"]
    assert answer["missing"].keys() == {"power_w", "energy_j"}
    assert "tdp_w" in question.on(Forecaster(bare, Setting(power_limit_w=50))).infeasible


def test_nothing_in_a_moved_runs_report_is_measured():
    run = one_product(1700, samples=power([300, 320]))
    report = Report(move_run(run, card("a100"))).to_json()
    assert '"measured"' not in json.dumps({key: report[key] for key in ("origin", "totals", "kernels", "gpus")})
    assert np.less(*report["kernels"][0]["intervals"]["time_s"])


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: run_of(), "no kernels"),
        (lambda: run_of([{"name": "k"}]), "no kernel times"),
        (lambda: run_of([kernel("k", 0, 5)], gpu=None), "--from GPU"),
        (lambda: virtual({"name": "op"}), "every operator"),
        (lambda: move_run(one_product(1700), card("l4")), "itself a forecast"),
    ],
)
def test_what_cannot_be_moved_is_refused(run, message):
    with pytest.raises(InputError, match=message):
        RunQuestion.of(run(), "it")
