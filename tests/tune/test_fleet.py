import socket
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from perfscope.core.errors import InputError, UnavailableError
from perfscope.workflows.searching import fleet as fleet_module
from perfscope.workflows.searching.benches import replay_bench
from perfscope.workflows.searching.fleet import open_fleet
from perfscope.workflows.searching.tune import TuningPlan, tune
from tests.capture.programs import wait_for
from tests.harness.support import run_json as measure_json
from tests.rank.support import history, run_json, time_of, write_lines
from tests.support import ROOT
from tests.tune.cluster import Cluster, identify, logged, notes
from tests.tune.support import ON_CPU, python_candidates


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two L4s, of which one has two workers, a T4, and a worker with no GPU."""
    with Cluster(tmp_path_factory.mktemp("cluster"), ROOT) as cluster:
        cluster.start().add("l4 0", "l4 0", "l4 1", "t4 0", "")
        yield cluster


@pytest.fixture
def empty(tmp_path):
    with Cluster(tmp_path, ROOT) as cluster:
        yield cluster.start()


def test_gpus_work_side_by_side_each_on_one_job_and_models_never_mix(mixed, tmp_path):
    log = tmp_path / "log"

    def work():
        wait_for(lambda: len({card for _, _, card in notes(log)}) > 1)
        time.sleep(0.02)

    with open_fleet(mixed.address, identify, "NVIDIA L4") as fleet:
        assert (fleet.model, fleet.room) == ("l4", 2)
        done = [key for key, _ in fleet.map({key: partial(logged, log, key, work) for key in "abcdefgh"})]
    assert sorted(done) == list("abcdefgh")
    assert fleet.warnings == ["1 worker with t4 stayed idle.", "A worker stayed idle: It has no GPU."]
    assert {card for _, _, card in notes(log)} == {"l4 0", "l4 1"}
    for gpu in ("l4 0", "l4 1"):
        events = [event for event, _, card in notes(log) if card == gpu]
        assert events == ["start", "end"] * (len(events) // 2)


@pytest.mark.parametrize(("gpu", "message"), [(None, "l4 and t4, whose timings cannot be mixed"), ("a10", "not a10")])
def test_the_model_must_be_plain(mixed, gpu, message):
    with pytest.raises(InputError, match=message), open_fleet(mixed.address, identify, gpu):
        pass


def test_a_fault_on_a_worker_is_one_message(mixed):
    with open_fleet(mixed.address, identify, "t4") as fleet, pytest.raises(UnavailableError, match="ZeroDivisionError"):
        list(fleet.map({"a": lambda: 1 / 0}))


def test_a_replay_keeps_to_its_budget(mixed, tmp_path):
    table = write_lines(tmp_path / "t.jsonl", history("l4", 1.0))
    result = run_json("tune", "--replay", table, "--cluster", mixed.address, "--budget", 12, "--no-stop")
    assert len({row["id"] for row in result["trace"]}) == result["measurements"] == 12
    assert result["best"]["time_s"] == time_of(result["best"]["params"])


def test_tune_and_measure_run_real_candidates(mixed, tmp_path):
    options = [python_candidates(tmp_path, "fast", "wrong"), *ON_CPU, "--cluster", mixed.address]
    tuned = run_json("tune", *options)
    assert (tuned["best"]["id"], tuned["measurements"], tuned["failed"]) == ("fast", 3, 1)
    measured = {row["id"]: row["failed"] for row in measure_json("measure", *options)["measurements"]}
    assert measured == {"fast": None, "wrong": "incorrect", "slow": None}


def test_killing_a_worker_loses_and_duplicates_nothing(empty, tmp_path):
    empty.add("l4 0", "l4 1")
    log, marker = tmp_path / "log", tmp_path / "killed"

    def once(lines):
        try:
            return len(lines) > 8 and not marker.touch(exist_ok=False)
        except FileExistsError:
            return False

    with replay_bench(write_lines(tmp_path / "t.jsonl", history("l4")), cluster=empty.address) as bench:
        watched = replace(bench, job=lambda candidate: partial(logged, log, candidate.id, bench.job(candidate), once))
        result = tune(watched, TuningPlan(budget=14, stop=False))
    assert [worker.poll() for worker in empty.workers].count(-9) == 1
    starts, ends = (Counter(key for event, key, _ in notes(log) if event == kind) for kind in ("start", "end"))
    assert ends == Counter(row["id"] for row in result.summary["trace"])
    assert (len(ends), ends.total(), starts.total()) == (14, 14, 15)
    assert all(row["time_s"] == bench.recorded[row["id"]].time_s for row in result.summary["trace"])
    assert result.warnings == ["Workers died under 1 job. Check their logs."]


def test_a_cluster_that_falls_apart(empty, tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_module, "ATTEMPTS", 2)
    with pytest.raises(UnavailableError, match="no worker"), open_fleet(empty.address, identify, patience_s=0):
        pass
    empty.add("l4 0")
    with pytest.raises(UnavailableError, match="has gone"), open_fleet(empty.address, identify) as fleet:
        empty.add("l4 1")
        fatal = partial(logged, tmp_path / "log", "fatal", None, bool)
        assert dict(fleet.map({"fatal": fatal})) == {"fatal": None}
        assert sorted(card for _, _, card in notes(tmp_path / "log")) == ["l4 0", "l4 1"]
        fleet.start("waits", dict)
        empty.scheduler.kill()
        fleet.finished()


def test_addresses_that_lead_nowhere(monkeypatch):
    monkeypatch.setattr(fleet_module, "_CONNECT_S", 0.3)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(UnavailableError, match="No Dask scheduler answers"), open_fleet(address, identify):
            pass
    for address in (" ", "tcp://127.0.0.1:port"):
        with pytest.raises(InputError, match="dask scheduler"), open_fleet(address, identify):
            pass
