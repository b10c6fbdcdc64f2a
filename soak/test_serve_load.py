"""Many clients ask and tell on one server, which is left alone or killed at random moments."""

import itertools
import random
import sqlite3
import statistics
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest

from perfscope.server.open_searches import MAX_OPEN_SEARCHES
from perfscope.workflows.searching.searches import open_search
from soak.support import ROUNDS, Server, http_client

CANDIDATES = [{"id": f"{x}-{y}", "params": {"x": x, "y": y}} for x in range(20) for y in range(10)]
STEPS = 3


class Load:
    """Each client makes searches of its own, and between steps tells one search that all share."""

    def __init__(self, server, *, retry):
        self._server, self._retry = server, retry
        self._stop, self._workers = threading.Event(), []
        self.searches, self.told = [], []
        self.retries = 0
        self.seconds = defaultdict(list)

    @contextmanager
    def running(self, clients):
        with http_client() as self._client, ThreadPoolExecutor(clients) as threads:
            self._post("", {"id": "shared"})
            self._workers = [threads.submit(self._work, worker) for worker in range(clients)]
            try:
                yield
            finally:
                self._stop.set()
        for worker in self._workers:
            worker.result()

    def wait_for(self, items, more):
        """Until one of the lists has grown by so much, or a client has failed."""
        enough = len(items) + more
        while len(items) < enough and not any(worker.done() for worker in self._workers):
            time.sleep(0.02)

    def _work(self, worker):
        for name in (f"w{worker}-{number}" for number in itertools.count()):
            self._post("", {"id": name, "candidates": CANDIDATES})
            self.searches.append(name)
            for step in range(STEPS):
                (one,) = self._post(f"/{name}/ask", {"request_id": str(step)})["candidates"]
                self._tell(name, one["id"], 1 + abs(one["params"]["x"] - 7) + abs(one["params"]["y"] - 3))
                self._post("/shared/candidates", {"candidates": [{"id": f"{name}-{step}"}]})
                self._tell("shared", f"{name}-{step}", 1 + step)
                if self._stop.is_set():
                    return

    def _tell(self, name, id, time_s):
        self._post(f"/{name}/tell", {"id": id, "time_s": time_s})
        self.told.append((name, id, time_s))

    def _post(self, path, body):
        for attempt in itertools.count():
            try:
                response = self._client.post(f"{self._server.url}/v1/searches{path}", json=body)
                break
            except httpx.TransportError:
                if not self._retry or attempt > ROUNDS:
                    raise
                self.retries += 1
        assert response.is_success, response.text
        self.seconds[path.rpartition("/")[2]].append(response.elapsed.total_seconds())
        return response.json()


def check_files(home, load):
    """They are sound, and hold what was acknowledged, once, and nothing else."""
    paths, stored = list(home.glob("searches/*.search")), []
    assert sorted(path.stem for path in paths) == sorted(["shared", *load.searches])
    for path in paths:
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        status = open_search(path).status()
        assert status["in_flight"] == [], "a retried ask took a second candidate"
        stored += [(path.stem, row["id"], row["time_s"]) for row in status["trace"]]
    assert sorted(stored) == sorted(load.told)


def test_kills_at_random_moments_lose_nothing_that_was_acknowledged(home):
    with Server() as server, (load := Load(server, retry=True)).running(8):
        for _ in range(ROUNDS):
            load.wait_for(load.told, 16)
            time.sleep(random.uniform(0, 0.5))
            server.kill_and_restart()
    check_files(home, load)
    assert load.retries >= ROUNDS
    print(f"{ROUNDS} kills cut off {load.retries} requests; all {len(load.told):,} acknowledged tells are stored")


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")
def test_32_clients_for_a_minute_get_no_error_lose_no_tell_and_leave_memory_level(home):
    memory_mb = []
    with Server() as server, (load := Load(server, retry=False)).running(32):
        # Memory is meant to grow until the server holds as many searches as it keeps.
        load.wait_for(load.searches, 2 * MAX_OPEN_SEARCHES)
        for _ in range(6):
            time.sleep(10)
            memory_mb.append(round(server.resident_mb()))
    check_files(home, load)
    medians = (f"{route} {statistics.median(load.seconds[route]) * 1e3:.0f} ms" for route in ("ask", "tell"))
    print(f"{len(load.told):,} tells; MB every 10 s: {memory_mb}; median {', '.join(medians)}")
    assert max(memory_mb) < 1.05 * memory_mb[0]
