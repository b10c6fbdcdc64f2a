import shlex

import pytest

from perfscope.core.errors import InputError
from tests.rank.support import BEST, CONFIGS, history, run, run_json, snippets, time_of, write_lines
from tests.support import ROOT

BEST_ID = f"c{CONFIGS.index(BEST)}"


@pytest.fixture
def candidates(tmp_path):
    return write_lines(tmp_path / "c.jsonl", [{"id": f"c{n}", "params": params} for n, params in enumerate(CONFIGS)])


def test_with_no_evidence_nothing_is_made_up(candidates):
    result = run_json("rank", candidates, "--gpu", "h100")
    assert {(row["decision"], row["time_s"], row["counters"]) for row in result["ranking"]} == {("measure", None, None)}
    assert (result["schema"], len(result["ranking"])) == (1, len(CONFIGS))
    assert (result["gpu"], result["warnings"]) == ("h100-sxm", [])
    assert "the order means nothing" in run("rank", candidates, "--gpu", "l4").stdout


def test_history_in_another_spelling_gives_an_order_but_no_time(candidates, tmp_path):
    rows = [row | {"params": {k.upper(): f"{v}.0" for k, v in row["params"].items()}} for row in history()]
    first = run_json("rank", "--history", write_lines(tmp_path / "h", rows), "--gpu", "l4", candidates)["ranking"][0]
    assert (first["id"], first["time_s"]) == (BEST_ID, None)


def test_measurements_by_id_or_parameters_set_the_level(candidates, tmp_path):
    rows = [{"id": f"c{n}", "time_s": time_of(CONFIGS[n])} for n in range(0, 90, 7)]
    rows += [{"params": CONFIGS[-1], "failed": "compile"}, {"id": "stranger", "time_s": 1}]
    files = ["--measured", write_lines(tmp_path / "m", rows), "--history", write_lines(tmp_path / "h", history())]
    result = run_json("rank", candidates, "--gpu", "l4", *files)
    by_id = {row["id"]: row for row in result["ranking"]}
    assert (by_id["c7"]["origin"], by_id["c7"]["time_s"]["value"]) == ("measured", time_of(CONFIGS[7]))
    assert by_id[f"c{len(CONFIGS) - 1}"]["decision"] == "infeasible"
    assert by_id[BEST_ID]["time_s"]["value"] == pytest.approx(time_of(BEST), rel=0.25)
    assert "left out 1 row" in result["warnings"][0]
    text = run("rank", candidates, "--gpu", "l4", *files).stdout
    assert "13 measured, 1 failed" in text
    assert BEST_ID in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_name_cannot_act_on_the_terminal(tmp_path):
    text = run("rank", write_lines(tmp_path / "c", [{"id": "\x1b[2J" + "x" * 300}]), "--gpu", "l4").stdout
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--gpu", "h1000"], "not a GPU"),
        (["--gpu", "l4,t4"], "for one GPU"),
        (["--gpu", "l4", "--objective", "speed"], "time or energy"),
        (["--gpu", "l4", "--measured", "t4.jsonl"], "measured on t4.*as --history"),
        (["--gpu", "l4", "--measured", "strangers.jsonl"], "no row has a candidate's"),
    ],
)
def test_refusals(candidates, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "t4.jsonl", history("t4"))
    write_lines(tmp_path / "strangers.jsonl", [{"id": "x", "time_s": 1}])
    with pytest.raises(InputError, match=message):
        run("rank", candidates, *options)


def test_the_documented_files_and_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in zip(("configs", "a100", "so-far"), snippets("search/rank.md", "json"), strict=True):
        (tmp_path / f"{name}.jsonl").write_text(text)
    ranking = run_json(*shlex.split(snippets("search/rank.md", "sh")[-1])[1:])["ranking"]
    assert {row["id"]: row["decision"] for row in ranking} == {"a": "skip", "b": "measure", "c": "infeasible"}


def test_the_documented_example_is_ranked_from_its_source(monkeypatch):
    monkeypatch.chdir(ROOT)
    by_id = {row["id"]: row for row in run_json(*shlex.split(snippets("search/rank.md", "sh")[0])[1:])["ranking"]}
    assert by_id["64x32-padded"]["decision"] == "infeasible"
    plain, padded = by_id["32x8"], by_id["32x8-padded"]
    assert plain["counters"]["shared_wavefronts"] == 16.5 * padded["counters"]["shared_wavefronts"]
    assert plain["time_s"]["value"] > padded["time_s"]["value"]


def test_source_includes_from_the_candidates_folder(tmp_path):
    (tmp_path / "factor.h").write_text("#define FACTOR 3.0f\n")
    source = '#include "factor.h"\n__global__ void scale(float *x) { x[threadIdx.x] *= FACTOR; }'
    row = {"id": "a", "source": source, "kernel": "scale", "grid": [1], "block": [32], "args": ["ptr"]}
    ranking = run_json("rank", write_lines(tmp_path / "c", [row]), "--gpu", "l4")["ranking"]
    assert ranking[0]["counters"]["flops"] == 32


def test_measurements_without_the_objective_are_named(candidates, tmp_path):
    rows = [{"id": "c0", "time_s": 1}, {"id": "c1", "time_s": 1, "energy_j": 2}]
    command = ["rank", candidates, "--gpu", "l4", "--objective", "energy", "--measured"]
    assert "left out 1 row with no energy" in run_json(*command, write_lines(tmp_path / "m", rows))["warnings"][0]
    with pytest.raises(InputError, match=r"times\.jsonl records no energy"):
        run(*command, write_lines(tmp_path / "times.jsonl", rows[:1]))
