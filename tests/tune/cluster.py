"""A real Dask scheduler and worker processes on 127.0.0.1, and jobs for them. They import this, so keep it light."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

from perfscope.core.errors import UnavailableError
from perfscope.workflows.searching.fleet import WorkerGpu
from tests.capture.programs import wait_for

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(ExitStack):
    def __init__(self, folder, root):
        super().__init__()
        self._folder, self._root = folder, root
        self.workers = []

    def start(self):
        from distributed import Client

        file = self._folder / "scheduler.json"
        self.scheduler = self._run("scheduler", ["--port", "0", "--scheduler-file", str(file)])
        self.address = json.loads(wait_for(lambda: _whole(file)))["address"]
        self._client = self.enter_context(Client(self.address, timeout=180, set_as_default=False))
        return self

    def add(self, *cards):
        """A worker for each card, which is a model and a serial number, like ``l4 0``."""
        options = [self.address, "--nthreads", "1", "--no-nanny", "--local-directory", str(self._folder)]
        self.workers += [self._run("worker", options, TEST_CARD=card) for card in cards]
        wait_for(lambda: len(self._client.nthreads()) == sum(w.poll() is None for w in self.workers))

    def _run(self, program, options, **environment):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *_LOOPBACK, *options]
        environment |= {"PYTHONPATH": str(self._root), "OMP_NUM_THREADS": "1", "TMPDIR": str(self._folder)}
        log = self.enter_context((self._folder / f"{program}.log").open("a"))
        process = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process


def _whole(file):
    return file.exists() and (text := file.read_text()).rstrip().endswith("}") and text


def identify():
    if not (card := os.environ["TEST_CARD"]):
        raise UnavailableError("It has no GPU.")
    return WorkerGpu(card.split()[0], card)


def logged(log, key, work=None, fatal=lambda lines: False):
    """Notes its start and end, and in between kills its own worker if ``fatal`` says so of the notes."""
    _note(log, "start", key)
    if fatal(notes(log)):
        os.kill(os.getpid(), signal.SIGKILL)
    result = work() if work else key.upper()
    _note(log, "end", key)
    return result


def notes(log):
    """The event, key and card of each."""
    return [tuple(json.loads(line)) for line in log.read_text().splitlines()] if log.exists() else []


def _note(log, event, key):
    with log.open("a") as file:
        file.write(json.dumps([event, key, os.environ["TEST_CARD"]]) + "\n")
