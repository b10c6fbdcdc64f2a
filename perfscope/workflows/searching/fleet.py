"""Jobs on a Dask cluster: one at a time on each GPU, and all on one model of GPU."""

import hashlib
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from filelock import FileLock

from perfscope.analysis.units import counted
from perfscope.core.errors import InputError, PerfscopeError, UnavailableError, missing_extra
from perfscope.surrogate.history.table import same_gpu

Result = TypeVar("Result")

ATTEMPTS = 3
"""A job is given up when so many workers have died under it."""
_CONNECT_S, _POLL_S = 10.0, 0.5


class WorkerGpu(NamedTuple):
    model: str
    unit: str
    """Tells one GPU from every other. Workers that share it take turns."""


@dataclass
class _Job(Generic[Result]):
    work: Callable[[], Result]
    attempts: int = 0
    worker: str | None = None
    future: Any = None


class Fleet(Generic[Result]):
    """A job whose worker dies goes to another, and each job's result is handed over once."""

    def __init__(self, client: Any, identify: Callable[[], WorkerGpu], gpu: str | None, patience_s: float) -> None:
        self._client, self._identify, self._patience_s = client, identify, patience_s
        self._devices: dict[str, WorkerGpu | None] = {}
        self._jobs: dict[str, _Job[Result]] = {}
        self._problems: list[str] = []
        self._lost = 0
        self._survey()
        self._await_workers(lambda: bool(self._devices))
        self.model = self._chosen_model(gpu)

    @property
    def busy(self) -> int:
        return len(self._jobs)

    @property
    def room(self) -> int:
        """How many more jobs could start now. With no worker left it takes one, which waits for a worker to return."""
        return max(len(set(self._usable().values())), 1) - len(self._jobs)

    @property
    def warnings(self) -> list[str]:
        others = Counter(device.model for device in self._devices.values() if device and device.model != self.model)
        notes = [f"{counted(count, 'worker')} with {model} stayed idle." for model, count in others.items()]
        notes += [f"A worker stayed idle: {problem}" for problem in dict.fromkeys(self._problems)]
        if self._lost:
            notes.append(f"Workers died under {counted(self._lost, 'job')}. Check their logs.")
        return notes

    def start(self, key: str, work: Callable[[], Result]) -> None:
        self._jobs[key] = _Job(work)
        self._dispatch()

    def finished(self) -> dict[str, Result | None]:
        """Waits for at least one job. ``None`` is for one under which `ATTEMPTS` workers died."""
        from distributed import KilledWorker, wait

        done: dict[str, Result | None] = {}
        while self._jobs and not done:
            self._survey()
            if hopeless := [key for key, job in self._jobs.items() if job.attempts == ATTEMPTS]:
                self._jobs = {key: job for key, job in self._jobs.items() if key not in hopeless}
                return dict.fromkeys(hopeless)
            self._await_workers(lambda: bool(self._usable()))
            self._dispatch()
            running = {key: job for key, job in self._jobs.items() if job.future}
            with suppress(TimeoutError, CancelledError):
                wait([job.future for job in running.values()], _POLL_S, "FIRST_COMPLETED")  # type: ignore[no-untyped-call]
            for key, job in running.items():
                # A result can vanish with its worker between the news of it and its arrival.
                with suppress(TimeoutError):
                    if job.future.done():
                        # Dask itself retries, and gives up, when a worker is restarted at the same address.
                        killed = job.future.status == "error" and isinstance(
                            job.future.exception(_POLL_S), KilledWorker
                        )
                        done[key] = None if killed else _result(job.future)
                        del self._jobs[key]
        return done

    def map(self, jobs: Mapping[str, Callable[[], Result]]) -> Iterator[tuple[str, Result | None]]:
        """Each job's result, as it ends."""
        self._jobs |= {key: _Job(work) for key, work in jobs.items()}
        while self._jobs:
            yield from self.finished().items()

    def _usable(self) -> dict[str, str]:
        return {at: device.unit for at, device in self._devices.items() if device and device.model == self.model}

    def _dispatch(self) -> None:
        units = self._usable()
        taken = {units.get(job.worker) for job in self._jobs.values() if job.worker}
        free = {unit: worker for worker, unit in units.items() if unit not in taken}
        waiting = (job for job in self._jobs.values() if not job.worker and job.attempts < ATTEMPTS)
        for (unit, worker), job in zip(free.items(), waiting, strict=False):
            job.worker, job.future = worker, self._submit(worker, _alone, unit, job.work)

    def _submit(self, worker: str, *call: Any) -> Any:
        return self._client.submit(*call, workers=[worker], allow_other_workers=False, pure=False)

    def _lose(self, job: _Job[Result]) -> None:
        job.future.cancel()
        job.worker, job.future, job.attempts = None, None, job.attempts + 1
        self._lost += 1

    def _await_workers(self, enough: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._patience_s
        while not enough():
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"The cluster has had no worker with a usable GPU for {self._patience_s:.0f} s. "
                    "Start one with `dask worker ADDRESS`, and run this again."
                )
            time.sleep(_POLL_S)
            self._survey()

    def _survey(self) -> None:
        """Takes back the jobs of workers that have gone, and asks new workers what they have."""
        alive = self._client.nthreads()
        self._devices = {worker: device for worker, device in self._devices.items() if worker in alive}
        for job in self._jobs.values():
            if job.worker and job.worker not in alive:
                self._lose(job)
        asked = {worker: self._submit(worker, self._identify) for worker in alive if worker not in self._devices}
        for worker, future in asked.items():
            while worker not in self._devices and worker in self._client.nthreads():
                try:
                    self._devices[worker] = _result(future)
                except TimeoutError:
                    continue
                except PerfscopeError as error:
                    self._devices[worker] = None
                    self._problems.append(str(error))

    def _chosen_model(self, gpu: str | None) -> str:
        models = sorted({device.model for device in self._devices.values() if device})
        if not models:
            raise UnavailableError(f"No worker of the cluster can measure. {self._problems[0]}")
        matching = [model for model in models if gpu is None or same_gpu(model, gpu)]
        if len(matching) != 1:
            wanted = f"not {gpu}" if gpu and not matching else "whose timings cannot be mixed"
            raise InputError(f"The cluster has {' and '.join(models)}, {wanted}. Name one of its models with --gpu.")
        return matching[0]


@contextmanager
def open_fleet(
    address: str, identify: Callable[[], WorkerGpu], gpu: str | None = None, *, patience_s: float = 60.0
) -> Iterator[Fleet[Any]]:
    """``identify`` runs on each worker. ``gpu`` picks the model where there are several."""
    try:
        from distributed import Client
        from distributed.client import ClosedClientError
    except ImportError as error:
        raise missing_extra("--cluster", "Dask", "cluster") from error
    advice = "Give the address that `dask scheduler` prints, like tcp://127.0.0.1:8786."
    if not address.strip():
        raise InputError(f"--cluster is empty. {advice}")
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{address!r:.80} is no scheduler's address. {advice}") from error
    except OSError as error:
        raise UnavailableError(f"No Dask scheduler answers at {address:.80}. {advice}") from error
    with client, client.as_current():
        try:
            yield Fleet(client, identify, gpu, patience_s)
        except (OSError, CancelledError, ClosedClientError) as error:
            raise UnavailableError(f"The scheduler at {address} has gone. Restart it, and run this again.") from error


def _result(future: Any) -> Any:
    if future.status == "cancelled":
        raise CancelledError
    if (error := future.exception(_POLL_S)) is None:
        return future.result(_POLL_S)
    if isinstance(error, PerfscopeError):
        raise error
    raise UnavailableError(
        f"A worker raised {type(error).__name__}: {str(error)[:200]}. Give every worker this version of perfscope."
    ) from error


def _alone(unit: str, work: Callable[[], Result]) -> Result:
    """Runs on a worker. The lock keeps other clients' jobs off the GPU meanwhile."""
    name = f"perfscope-{hashlib.sha256(f'{Path.home()} {unit}'.encode()).hexdigest()[:16]}.lock"
    with FileLock(Path(tempfile.gettempdir(), name)):
        return work()
