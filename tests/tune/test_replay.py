import json
import shlex

import pytest

from perfscope.core.errors import InputError
from perfscope.workflows.searching.benches import replay_bench
from perfscope.workflows.searching.tune import TuningPlan, Watcher, tune
from tests.rank.support import BEST, CONFIGS, history, measurements, run, run_json, snippets, time_of, write_lines


@pytest.fixture
def table(tmp_path):
    return write_lines(tmp_path / "l4.jsonl", [row | {"cost_s": 2.0} for row in history("l4", 1.0)])


def ids(result):
    return [row["id"] for row in result["trace"]]


def test_it_stops_by_itself_near_the_best(table):
    result = run_json("tune", "--replay", table)
    assert result["best"]["time_s"] == time_of(result["best"]["params"]) < 1.3 * time_of(BEST)
    assert (result["schema"], result["gpu"], result["ended"], result["warnings"]) == (1, "l4", "converged", [])
    assert len(set(ids(result))) == result["measurements"] < len(CONFIGS)
    assert result["replay"] == {
        "optimum": time_of(BEST),
        "above_optimum": pytest.approx(result["best"]["time_s"] / time_of(BEST) - 1),
        "spent_s": 2 * result["measurements"],
        "exhaustive_s": 2 * len(CONFIGS),
    }


def test_a_seed_repeats_a_search_within_its_budget(table):
    first, again, other = (
        run_json("tune", "--replay", table, "--budget", 7, "--seed", seed, "--search", name)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert ids(first) == ids(again) != ids(other)
    assert (first["measurements"], first["ended"], again["resumed"]) == (7, "budget", 0)


def test_an_interrupted_search_ends_as_an_unbroken_one_does(table):
    def interrupt(step):
        if step.count == 9:
            raise KeyboardInterrupt

    with replay_bench(table) as bench, pytest.raises(KeyboardInterrupt):
        tune(bench, TuningPlan(budget=16, stop=False), Watcher(step=interrupt))
    options = ["tune", "--replay", table, "--budget", 16, "--no-stop"]
    resumed, whole = run_json(*options), run_json(*options, "--search", "whole")
    assert (resumed["resumed"], whole["resumed"]) == (9, 0)
    assert resumed["trace"] == whole["trace"]


def test_a_saved_search_is_history_and_a_table_for_others(table, tmp_path):
    earlier = write_lines(tmp_path / "h.jsonl", history("a100"))
    first = run_json("tune", "--replay", table, "--history", earlier, "--budget", 3, "--search", tmp_path / "s.search")
    assert first["best"]["params"] == BEST
    replayed = run_json("tune", "--replay", first["file"])
    assert (replayed["best"], replayed["gpu"], replayed["ended"]) == (first["best"], "l4", "exhausted")
    assert run_json("tune", "--replay", table, "--history", first["file"], "--budget", 3)["best"]["params"] == BEST


def test_the_least_energy_is_not_the_least_time(tmp_path):
    rows = [{"params": {"mhz": mhz}, "time_s": 1 / mhz, "energy_j": abs(mhz - 900) + 1} for mhz in (600, 900, 1200)]
    table = write_lines(tmp_path / "clocks.jsonl", [*rows, {"params": {"mhz": 300}, "time_s": 1}])
    assert run_json("tune", "--replay", table)["best"]["params"] == {"mhz": 1200}
    result = run_json("tune", "--replay", table, "--objective", "energy")
    assert (result["best"]["params"], result["failed"], result["warnings"]) == ({"mhz": 900}, 1, [])


def test_a_table_keeps_its_own_gpu(table, tmp_path):
    result = run_json("tune", "--replay", table, "--gpu", "t4", "--budget", 1)
    assert (result["gpu"], result["warnings"]) == ("l4", ["The table was measured on l4, which replaces --gpu t4."])
    both = write_lines(tmp_path / "both.jsonl", history("l4", 1.0) + history("t4", 3.0))
    assert run_json("tune", "--replay", both, "--gpu", "t4", "--budget", 1)["replay"]["optimum"] == 3 * time_of(BEST)
    with pytest.raises(InputError, match=r"l4, t4.*Name one with --gpu"):
        run("tune", "--replay", both)


def test_when_nothing_works_there_is_no_best(tmp_path):
    rows = [{"params": {"tile": tile}, "failed": "compile"} for tile in range(200)]
    table = write_lines(tmp_path / "t.jsonl", [*rows, {"params": {"tile": 200}, "time_s": 1}])
    done = run("tune", "--replay", table, "--budget", 1, "--json")
    assert (done.exit_code, json.loads(done.stdout)["best"]) == (1, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seed", 1], "began with --seed 0"),
        (["--history", "l4.jsonl"], "with another history"),
        (["--replay", "t4.jsonl"], "began on l4, and this is t4"),
        (["--replay", "slower.jsonl"], "other timings than this table"),
        (["--objective", "energy"], "records no energy"),
        (["--pace", -1], "--pace is -1"),
        (["l4.jsonl"], "Give either"),
        (["--search", "./l4.jsonl"], "damaged or cannot be read|not a search file"),
    ],
)
def test_refusals_leave_the_search_and_the_table_alone(table, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "t4.jsonl", history("t4"))
    write_lines(tmp_path / "slower.jsonl", history("l4", 2.0))
    command = ["tune", "--replay", table, "--budget", 2, "--search", "mine"]
    before = run_json(*command)["trace"]
    with pytest.raises(InputError, match=message):
        run(*command, *options)
    assert run_json(*command)["trace"] == before


def test_the_documented_replay_of_a_published_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("A100", "A4000"):
        cache = measurements("benchmark_hub", "cachefiles", "convolution_milo", f"{name}.json.xz")
        (tmp_path / cache.name).symlink_to(cache)
    done = run(*shlex.split(snippets("search/tune.md", "sh")[0])[1:])
    assert "on rtx-a4000, as recorded" in done.stdout
    assert "of 4,362 candidates" in done.stdout
    assert max(len(line) for line in done.output.splitlines() if not line.startswith("Saved")) <= 80
