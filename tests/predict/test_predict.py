import json

import pytest

import perfscope as api
from perfscope import PerfscopeError
from perfscope.core.catalogue import catalogue
from perfscope.core.runfile import save_run
from perfscope.views.forecast.prediction import terminal_prediction
from tests.analysis.build import kernel, matmul, run_of
from tests.core.test_ops import EVERY_KIND
from tests.support import ROOT, perfscope, perfscope_json

GEMM = {"op": "matmul", "m": 4096, "n": 4096, "k": 1024, "dtype": "bf16"}
NORM = {"op": "rmsnorm", "rows": 8192, "cols": 4096, "dtype": "bf16"}
ESTIMATES = ("time_s", "power_w", "energy_j")


def one(ops, gpu="h100", **options):
    return api.predict(ops, gpu, **options).forecasts[0]


def shown(ops, gpu="h100", **options):
    return " ".join(terminal_prediction(api.predict(ops, gpu, **options)).split())


def test_the_headline_command():
    answer = perfscope_json("predict", "matmul", 4096, 4096, 1024, "--dtype", "bf16", "--gpu", "b200,l4")
    b200, l4 = answer["forecasts"]
    assert (answer["schema"], b200["gpu"], l4["gpu"]) == (1, "b200", "l4")
    for forecast, peak, limit_w in ((b200, 2250e12, 1000), (l4, 121e12, 72)):
        for record in (forecast, forecast["ops"][0]):
            assert all(0 < record[key]["low"] < record[key]["value"] <= record[key]["high"] for key in ESTIMATES)
        assert 1 < forecast["time_s"]["value"] / (2 * 4096 * 4096 * 1024 / peak) < 4
        assert limit_w / 2 < forecast["power_w"]["value"] <= limit_w
        assert forecast["energy_j"]["value"] == pytest.approx(
            forecast["time_s"]["value"] * forecast["power_w"]["value"]
        )


def test_the_terminal_form_fits_and_explains():
    done = perfscope(
        "predict", "--gpu", "h100", ROOT / "examples" / "ops.jsonl", "--gpu", "t4", "--explain", "--least-energy"
    )
    assert max(map(len, done.stdout.splitlines())) <= 80
    for expected in (
        "Predicted",
        "t4 is infeasible",
        "Bound",
        "Waves",
        "Nearest",
        "Least energy",
    ):
        assert expected in done.stdout


def test_every_kind_of_op_is_forecast():
    forecast = one(EVERY_KIND, "b200")
    assert list(forecast.ops.op) == [op["op"] for op in EVERY_KIND]
    assert (forecast.ops.time_low_s < forecast.ops.time_s).all() and (forecast.ops.power_w > 0).all()
    json.dumps(forecast.to_json(), allow_nan=False)


def test_ops_are_for_one_execution_and_totals_apply_count():
    forecast = one([{**GEMM, "count": 10, "name": "up"}, NORM])
    assert list(forecast.ops.time_s) == pytest.approx([one(GEMM).time_s.value, one(NORM).time_s.value], rel=1e-4)
    assert forecast.time_s.value == pytest.approx(forecast.ops.time_s @ [10, 1])
    assert forecast.energy_j.value == pytest.approx(forecast.ops.energy_j @ [10, 1])
    assert forecast.to_json()["ops"][0]["name"] == "up"


def test_a_backward_pass_is_its_forward_equivalents_with_a_wider_interval():
    backward = one({**GEMM, "backward": True})
    gradients = one([{**GEMM, "n": 1024, "k": 4096}, {**GEMM, "m": 1024, "k": 4096}])
    assert backward.time_s.value == pytest.approx(gradients.time_s.value)
    assert backward.time_s.high > gradients.time_s.high
    assert (backward.extrapolated, backward.ops.flops[0]) == (True, 4 * 4096 * 4096 * 1024)


@pytest.mark.parametrize(
    ("op", "gpu", "reason"),
    [
        (GEMM, "v100", "no bf16"),
        ({**GEMM, "dtype": "fp8"}, "a100", "no fp8"),
        ({**GEMM, "dtype": "fp4"}, "h100", "no fp4"),
        ({**GEMM, "dtype": "tf32"}, "t4", "Use fp32"),
        ({**GEMM, "m": 10**7}, "l4", "needs 102 GB"),
        (
            {
                "op": "moe",
                "tokens": 1,
                "hidden": 8192,
                "intermediate": 8192,
                "experts": 256,
                "top_k": 1,
                "dtype": "bf16",
            },
            "l4",
            "needs",
        ),
        (GEMM, {"bw_gbs": 1000, "fp32_tflops": 50}, "gives no bf16 peak"),
    ],
)
def test_what_cannot_run_is_infeasible_and_the_rest_is_still_forecast(op, gpu, reason):
    forecast = one([{**NORM, "dtype": "fp32"}, op], gpu).to_json()
    assert forecast["ops"][0]["time_s"]["value"] > 0
    for record in (forecast, forecast["ops"][1]):
        assert reason in record["infeasible"]
        assert [record[key] for key in ESTIMATES] == [None] * 3
    assert one(op, gpu).time_s is None


def test_a_card_that_does_not_exist_yet():
    stream = {"op": "elementwise", "elements": 2**28, "inputs": 2, "dtype": "fp32"}
    assert one(stream, {"like": "h100", "bw_gbs": 5000}).time_s.value < 0.8 * one(stream).time_s.value


def test_a_specification_with_no_power_limit_gets_a_time_and_no_invented_power():
    forecast = one({**GEMM, "dtype": "fp32"}, {"bw_gbs": 1000, "fp32_tflops": 50}).to_json()
    assert forecast["time_s"]["value"] > 2 * 4096 * 4096 * 1024 / 50e12
    assert (forecast["power_w"], forecast["energy_j"]) == (None, None)
    assert "tdp_w" in forecast["missing"]["power_w"]


@pytest.mark.parametrize("setting", [{"power_limit_w": 350}, {"clock_mhz": 1000}])
def test_a_what_if_trades_time_for_power_and_names_the_thriftiest_setting(setting):
    usual, held_back = one(GEMM), one(GEMM, **setting)
    assert held_back.time_s.value > usual.time_s.value
    assert held_back.power_w.value < min(usual.power_w.value, setting.get("power_limit_w", 700) * 1.001)
    assert held_back.least_energy.energy_j.value <= min(usual.energy_j.value, held_back.energy_j.value) * 1.01


def test_eager_timing_shows_the_hosts_cost():
    tiny = {"op": "elementwise", "elements": 1024, "dtype": "fp16"}
    assert one({**tiny, "timing": "eager"}).time_s.value > 1.5 * one(tiny).time_s.value


@pytest.mark.parametrize(
    ("op", "problem"),
    [
        ({**GEMM, "m": 0}, "m is 0"),
        ({**GEMM, "m": -5}, "m is -5"),
        ({**GEMM, "m": 1.5}, "whole number"),
        ({**GEMM, "m": True}, "whole number"),
        ({**GEMM, "m": 10**30}, "m is 1000"),
        ({**GEMM, "m": 10**12}, "petabyte"),
        ({**GEMM, "dtype": "half"}, "one of fp64"),
        ({**GEMM, "count": -1}, "count"),
        ({**GEMM, "count": float("nan")}, "count"),
        ({**GEMM, "K": 3}, "unknown field K"),
        ({"op": "copy", "bytes": 9, "backward": True}, "no backward form"),
        ("matmul", "is not an op"),
    ],
)
def test_absurd_input_is_refused(op, problem):
    with pytest.raises(PerfscopeError, match=problem):
        api.predict([GEMM, op], "h100")


@pytest.mark.parametrize("setting", [{"clock_mhz": 1.4e9}, {"clock_mhz": float("nan")}, {"power_limit_w": 0}])
def test_absurd_settings_are_refused(setting):
    with pytest.raises(PerfscopeError, match="fits no GPU"):
        one(GEMM, **setting)


def test_a_limit_above_the_cards_own_changes_nothing():
    prediction = api.predict(GEMM, "l4", power_limit_w=300)
    assert prediction.forecasts[0].time_s.value == pytest.approx(one(GEMM, "l4").time_s.value, rel=0.01)
    assert "stays at its own limit of 72 W" in prediction.warnings[-1]


CONFIG = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 4096,
}


def test_an_llm_is_an_op_whose_model_is_found_beside_the_file(tmp_path):
    llm = {"op": "llm", "model": "config.json", "batch": 4, "input_tokens": 128, "output_tokens": 16, "dtype": "fp16"}
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "ops.txt").write_text("\n".join(map(json.dumps, [GEMM, {**llm, "count": 2}, NORM])))
    (forecast,) = perfscope_json("predict", "--gpu", "a100", tmp_path / "ops.txt", "--explain")["forecasts"]
    times = [row["time_s"]["value"] for row in forecast["ops"]]
    assert [row["op"] for row in forecast["ops"]] == ["matmul", "llm", "rmsnorm"]
    assert forecast["time_s"]["value"] == pytest.approx(times[0] + 2 * times[1] + times[2])

    words = ["--batch", 4, "--input-tokens", 128, "--output-tokens", 16, "--dtype", "fp16"]
    (alone,) = perfscope_json("predict", "--gpu", "a100", "llm", tmp_path, *words)["forecasts"]
    inline = one({**llm, "model": CONFIG}, "a100").to_json()
    for key in ("time_s", "ttft_s", "itl_s"):
        assert forecast["ops"][1][key] == pytest.approx(alone[key]) == inline[key]


def test_a_run_is_told_from_a_list_of_ops(tmp_path):
    save_run(run_of([kernel("gemm", 0, 200, operator=0)], operators=[matmul(4096, 4096, 4096)]), tmp_path / "run")
    (forecast,) = perfscope_json("predict", "--top", 3, tmp_path / "run", "--gpu", "a100")["forecasts"]
    assert 400e-6 < forecast["time_s"]["value"] < 900e-6
    assert "--from" in perfscope("predict", tmp_path / "run", "--help").stdout
    assert perfscope("predict", tmp_path / "nothing", "--gpu", "a100").returncode == 2


def test_the_terminal_form_names_what_was_forecast():
    assert "kernel flops=1e12 bytes=1e9 fp32" in shown([{"op": "kernel", "flops": 1e12, "bytes": 1e9}])
    assert "1,234,567 times" in shown([{**GEMM, "count": 1234567}])
    text = shown([{"op": "llm", "model": CONFIG, "timing": "eager"}], least_energy=True)
    assert "without CUDA graphs" in text and "least energy is not searched" in text


def test_an_explanation_says_once_what_is_unmeasured_and_gives_a_link_no_flops():
    text = shown([GEMM, {"op": "copy", "bytes": 10**9, "direction": "to_host"}], "h100,l4", explain=True)
    assert text.count("datasets fetch") == 1 and "none of matmul, copy" in text
    assert "Bound link" in text and " 0 FLOP" not in text


def test_each_reason_to_extrapolate_has_its_own_count():
    ops = [{**GEMM, "backward": True}, {**GEMM, "backward": True}, {**GEMM, "library": "mine"}]
    assert "forward equivalents (2); the library 'mine'" in shown(ops)
    assert "extrapolated" not in shown([*ops, {**GEMM, "dtype": "fp4"}])


def test_ops_that_never_run_change_nothing():
    assert one([{**GEMM, "dtype": "fp4", "count": 0}, GEMM], least_energy=True).least_energy is not None
    assert "Every count is 0" in one({**GEMM, "count": 0}, least_energy=True).to_json()["missing"]["power_w"]


def test_a_limit_that_a_driver_may_refuse_is_flagged():
    assert "lock the clock" in shown([{**GEMM, "m": 64, "n": 64, "timing": "eager"}], least_energy=True)


def test_slips_on_the_command_line_get_the_next_step(tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(CONFIG))
    models = [([model], "perfscope predict llm") for model in (config, tmp_path)]
    for words, advice in [(["matmul", 64, -64, 64], "-64 is not a size"), *models]:
        done = perfscope("predict", *words, "--gpu", "h100")
        assert done.returncode == 2 and advice in done.stderr


def test_no_card_gets_an_interval_too_wide_to_mean_anything():
    large = [
        {"op": "collective", "kind": "all_reduce", "elements": 2**28, "gpus": 8, "dtype": "fp16"},
        {"op": "moe", "tokens": 8192, "hidden": 2048, "intermediate": 1024, "experts": 64, "top_k": 4, "dtype": "fp16"},
        {"op": "attention", "batch": 2, "q_len": 8192, "kv_len": 8192, "heads": 32, "head_dim": 128, "dtype": "fp16"},
        {**GEMM, "m": 65536, "dtype": "fp32"},
        {"op": "softmax", "rows": 65536, "cols": 4096, "dtype": "fp32"},
    ]
    table = api.predict([*EVERY_KIND, *large], catalogue()).table.query("op != 'kernel'").dropna(subset="time_s")
    assert table.gpu.nunique() == 87
    assert ((table.time_high_s - 3e-6) / table.time_low_s).max() < 12


def test_an_llm_on_many_gpus_is_one_table(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    lines = perfscope("predict", "llm", tmp_path, "--gpu", "h100-sxm,l4,l40s,b200").stdout.splitlines()
    assert sum(line.startswith("  90%") for line in lines) == 4
    assert max(map(len, lines)) <= 80


def test_a_limit_that_the_card_cannot_meet_is_not_in_the_interval():
    forecast = one(GEMM, power_limit_w=20)
    assert forecast.extrapolated
    assert forecast.power_w.low > 50
