import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from perfscope.core.errors import InputError
from perfscope.server import open_searches
from perfscope.surrogate import store
from perfscope.surrogate.search import Surrogate
from perfscope.workflows.searching.search import ConflictError
from perfscope.workflows.searching.searches import create_search, delete_search, list_searches, open_search
from tests.server.tiles import CANDIDATES, HISTORY, time_of

FIRST_VERSION = Path(__file__).with_name("version-1.search")


def step(search, n=2):
    chosen = search.ask(n)
    for candidate in chosen:
        search.tell(candidate.id, time_of(candidate.params))
    return [candidate.id for candidate in chosen]


@pytest.mark.parametrize("history", [[], HISTORY[::2]], ids=["alone", "with history"])
def test_a_search_that_is_reopened_at_every_step_chooses_as_one_in_memory(history):
    create_search(CANDIDATES, "l4", history, name="s", seed=3)
    in_memory = Surrogate(CANDIDATES, "l4", history, seed=3)
    assert [step(open_search("s")) for _ in range(6)] == [step(in_memory) for _ in range(6)]


def test_a_watcher_sees_each_measurement_beside_its_forecast_and_builds_no_model(monkeypatch):
    search = create_search(CANDIDATES, "l4")
    watcher = open_search(search.name)
    asked = [id for _ in range(4) for id in step(search)]
    flying = search.ask()[0].id
    monkeypatch.delattr("perfscope.surrogate.search.Surrogate")
    status = watcher.status()
    times = [row["time_s"] for row in status["trace"]]
    assert [row["id"] for row in status["trace"]] == asked
    assert [row["best_time_s"] for row in status["trace"]] == [min(times[:n]) for n in range(1, 9)]
    assert (status["best"]["time_s"], status["in_flight"], status["weights"]) == (min(times), [flying], {"online": 1})
    first, last = status["trace"][0]["forecast_time_s"], status["trace"][-1]["forecast_time_s"]
    assert first is None
    assert last["low"] < last["value"] < last["high"]


def test_writers_that_share_only_the_file_never_get_the_same_candidate():
    create_search(CANDIDATES, name="s")

    def work(_):
        search = open_search("s")
        return [id for chosen in iter(lambda: step(search, 1), []) for id in chosen]

    with ThreadPoolExecutor(4) as threads:
        asked = [id for ids in threads.map(work, range(4)) for id in ids]
    assert sorted(asked) == sorted(one["id"] for one in CANDIDATES)
    assert open_search("s").summary()["measurements"] == len(CANDIDATES)


def test_an_energy_search_is_led_by_energy():
    search = create_search(CANDIDATES, objective="energy")
    search.tell("1x1", 1.0, energy_j=5.0)
    search.tell("1x2", 2.0, energy_j=3.0)
    with pytest.raises(InputError, match="energy_j"):
        search.tell("1x4", 0.5)
    assert search.summary()["best"] == {"id": "1x2", "params": {"x": 1, "y": 2}, "time_s": 2.0, "energy_j": 3.0}


def test_names_are_numbered_and_a_taken_one_is_reopened_only_by_the_same_request(tmp_path):
    assert [create_search(CANDIDATES, hint="../my gemm").name for _ in range(2)] == ["my-gemm-1", "my-gemm-2"]
    create_search(CANDIDATES, "l4", name=tmp_path / "s.db").tell("1x1", 1.0)
    assert create_search(CANDIDATES, "l4", name=tmp_path / "s.db").summary()["measurements"] == 1
    with pytest.raises(ConflictError):
        create_search(CANDIDATES, "l4", name=tmp_path / "s.db", seed=1)


def test_another_file_is_never_replaced(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine " * 100)
    with pytest.raises(InputError, match=r"notes\.txt"):
        create_search(CANDIDATES, name=path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine " * 100]


def test_a_search_that_was_deleted_and_made_anew_takes_no_tell_meant_for_the_old_one():
    old = create_search(CANDIDATES, name="s")
    delete_search("s")
    new = create_search(CANDIDATES, name="s", seed=1)
    with pytest.raises(store.NoSuchSearchError):
        old.tell("1x1", 1.0)
    assert new.summary()["measurements"] == 0


def test_a_full_disk_refuses_the_tell_and_loses_nothing(monkeypatch):
    search, connect = create_search(CANDIDATES), sqlite3.connect
    search.tell("1x1", 1.0)

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        with pytest.raises(store.StorageError, match="disk is full"):
            search.tell("1x2", failed="no room " * 1000)
    assert search.tell("1x2", 2.0)
    assert [row["time_s"] for row in open_search(search.name).status()["trace"]] == [1.0, 2.0]


def test_a_read_only_search_is_read_and_refuses_a_tell(monkeypatch):
    create_search(CANDIDATES, name="s").tell("1x1", 1.0)
    monkeypatch.setattr("os.access", lambda *_: False)
    assert open_search("s").summary()["measurements"] == 1
    with pytest.raises(store.StorageError, match="is read-only"):
        open_search("s").tell("1x2", 2.0)


def test_a_locked_search_is_not_called_damaged(monkeypatch):
    search, connect = create_search(CANDIDATES), sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: connect(path, **options | {"timeout": 0}))
    for lock in ("BEGIN IMMEDIATE", "BEGIN EXCLUSIVE"):
        with closing(connect(search.path)) as other:
            other.execute(lock)
            with pytest.raises(store.StorageError, match="keeps this search locked"):
                search.tell("1x1", 1.0)
    assert search.tell("1x1", 1.0)


def test_the_first_version_of_the_file_opens_and_serves_as_history(tmp_path):
    path = Path(shutil.copy(FIRST_VERSION, tmp_path))
    assert store.is_search_file(path.read_bytes()[:72])
    rows = [(row.params, row.gpu, row.time_s) for row in store.read_measurements(path)]
    assert rows == [({"tile": 8}, "l4", 0.002), ({"tile": 16}, "l4", None)]
    assert [candidate.id for candidate in open_search(path).ask(3)] == ["c"]


def test_a_newer_or_damaged_file_is_refused_by_name_and_hides_no_other():
    newer, cut, _ = (create_search(CANDIDATES, name=name).path for name in ("newer", "cut", "sound"))
    with closing(sqlite3.connect(newer)) as database:
        database.execute("PRAGMA user_version = 2")
    cut.write_bytes(cut.read_bytes()[:5000])
    found, warnings = list_searches()
    assert [search["id"] for search in found] == ["sound"]
    assert "cut.search: this search file is damaged" in min(warnings)
    assert "newer.search is a search file of format version 2" in max(warnings)


@pytest.mark.parametrize(("limit", "value"), [("MAX_OPEN_SEARCHES", 2), ("MAX_OPEN_ROWS", 2 * len(CANDIDATES))])
def test_the_server_keeps_only_the_latest_searches_in_memory(monkeypatch, limit, value):
    monkeypatch.setattr(open_searches, limit, value)
    kept = open_searches.OpenSearches(())

    def held(name):
        return kept.use(name, lambda search: search.summary() and search)

    first = {name: held(create_search(CANDIDATES, name=name).name) for name in "abc"}
    assert [held(name) is first[name] for name in "cba"] == [True, True, False]
