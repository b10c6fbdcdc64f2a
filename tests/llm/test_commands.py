import json

import pytest

from perfscope import LlmForecaster
from perfscope.core.errors import InputError, UnavailableError
from perfscope.workflows.modelling.evaluate_llm import evaluate_llm
from perfscope.workflows.modelling.llm_pools import read_pools
from perfscope.workflows.searching.searches import create_search
from tests.llm.mock_endpoint import completion, cost_of, oracle, text_of
from tests.llm.tiles import command, command_json, tile, write_candidates, write_table


def test_rank_asks_about_every_candidate_and_reports_the_spending(serve, tmp_path):
    path = write_candidates(tmp_path, [1, 64, 12, 4])
    result = command_json("rank", path, "--gpu", "l4", "--llm", "m", "--llm-url", serve().url)
    assert [row["id"] for row in result["ranking"]] == ["t12", "t4", "t64", "t1"]
    assert (result["llm"]["calls"], result["llm"]["tokens"], result["warnings"]) == (3, 300, [])


def test_an_absent_endpoint_costs_a_warning_and_not_the_ranking(absent_url, tmp_path):
    path = write_candidates(tmp_path, [1, 64, 12])
    result = command_json("rank", path, "--gpu", "l4", "--llm", "m", "--llm-url", absent_url)
    assert len(result["ranking"]) == 3
    assert "cannot be reached" in " ".join(result["warnings"])


def test_evaluate_scores_a_model_beside_a_random_order(serve, tmp_path):
    endpoint, table = serve(), write_table(tmp_path, range(1, 90))
    result = command_json("evaluate", "--llm", "llm", "llm", table, "--llm-url", endpoint.url, "--limit", 60)
    model, _, plain = result["scores"]
    assert (result["candidates"], result["answered"], result["llm"]["calls"], result["warnings"]) == (60, 60, 60, [])
    assert (model["brier"], model["calibration_error"], model["risk"][-1]["wrong_bin"]) == (0, 0, 0)
    assert model["speed_up_recovered"] > 0.9 > plain["speed_up_recovered"]
    assert not any("easured" in text_of(request) for request in endpoint.requests)
    shown = command("evaluate", "llm", table, "--llm", "llm", "--llm-url", endpoint.url, "--limit", 60)
    for part in ("random order", "Brier", "calibration error", "surest answers", "0 calls"):
        assert part in shown


def test_a_model_with_no_skill_loses_to_the_base_rate_until_it_is_recalibrated(serve, tmp_path):
    pools, _ = read_pools([str(write_table(tmp_path, range(1, 90)))], None, None)
    llm = LlmForecaster("m", serve(lambda _: completion("A", {"A": 1})).url)
    model, recalibrated, plain = evaluate_llm(llm, pools, limit=60, seed=0, progress=print).scores
    assert model.speed_up_recovered == pytest.approx(plain.speed_up_recovered, abs=0.02)
    assert model.brier == 2 > 1 > recalibrated.brier > plain.brier


def test_a_stored_search_is_scored_with_its_source_its_reference_and_its_failures(serve):
    search = create_search([tile(n, source=f"kernel_{n}();", reference=n == 4) for n in range(1, 7)], "l4", name="s")
    for size in (1, 2, 4):
        search.tell(f"t{size}", cost_of(size))
    search.tell("t3", failed="compile")
    (pool,), _ = read_pools(["s"], None, None)
    assert pool.speed_ups == pytest.approx([cost_of(4) / cost_of(1), cost_of(4) / cost_of(2), 0])
    endpoint = serve(oracle)
    result = evaluate_llm(LlmForecaster("m", endpoint.url), [pool], limit=9, seed=0, progress=print)
    assert all("kernel_4();" in text_of(request) for request in endpoint.requests)
    assert "only 3 answers" in result.warnings[0]


def test_a_files_rows_are_joined_to_their_candidates(tmp_path):
    table = tmp_path / "times.jsonl"
    table.write_text("".join(json.dumps({"id": f"t{n}", "gpu": "l4", "time_s": 1 / n}) + "\n" for n in (1, 2, 3)))
    with pytest.raises(InputError, match="--candidates"):
        read_pools([str(table)], None, None)
    (pool,), _ = read_pools([str(table)], None, write_candidates(tmp_path, [1, 2, 3, 4]))
    assert (pool.candidates, list(pool.speed_ups)) == ([tile(2), tile(3)], [2, 3])


def test_what_cannot_be_scored_is_refused(absent_url, tmp_path):
    for names, advice in ([], "Name the"), (["nowhere"], "nowhere"), ([str(write_table(tmp_path, [1, 2]))], "fewer"):
        with pytest.raises(InputError, match=advice):
            read_pools(names, None, None)
    pools, _ = read_pools([str(write_table(tmp_path, [1, 2, 3]))], None, None)
    with pytest.raises(UnavailableError, match="cannot be reached"):
        evaluate_llm(LlmForecaster("m", absent_url), pools, limit=9, seed=0, progress=print)


def test_a_small_budget_goes_to_measured_candidates_which_test_the_model(serve, tmp_path):
    path, measured = write_candidates(tmp_path, range(1, 30)), write_table(tmp_path, [20, 25])
    llm = ["--llm", "m", "--llm-url", serve().url, "--llm-max-calls", 2]
    result = command_json("rank", path, "--gpu", "l4", "--measured", measured, *llm)
    assert {row["id"] for row in result["ranking"] if "llm" in row} == {"t20", "t25"}
