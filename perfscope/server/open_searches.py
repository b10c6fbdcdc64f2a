"""The searches that the server keeps in memory. Any other is read again from its file."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import TypeVar

from perfscope.surrogate.forecaster import CandidateForecaster
from perfscope.surrogate.store import NoSuchSearchError
from perfscope.workflows.searching.searches import Search, open_search

MAX_OPEN_SEARCHES = 64
MAX_OPEN_ROWS = 500_000
T = TypeVar("T")


class OpenSearches:
    def __init__(self, forecasters: Sequence[CandidateForecaster], *, run_python: bool = False) -> None:
        self._forecasters, self._run_python = forecasters, run_python
        self._open: dict[str, Search] = {}
        """The least recently used first."""
        self._lock = Lock()

    def use(self, name: str, action: Callable[[Search], T]) -> T:
        try:
            return action(self._get(name))
        except NoSuchSearchError:
            # It may have been deleted and made anew by another process.
            self.forget(name)
            return action(self._get(name))
        finally:
            self._trim()

    def forget(self, name: str) -> None:
        with self._lock:
            self._open.pop(name, None)

    def _get(self, name: str) -> Search:
        search = self._open.get(name) or open_search(name, self._forecasters, run_python=self._run_python)
        with self._lock:
            search = self._open[name] = self._open.pop(name, search)
        return search

    def _trim(self) -> None:
        with self._lock:
            while len(self._open) > MAX_OPEN_SEARCHES or (
                len(self._open) > 1 and sum(search.rows_held for search in self._open.values()) > MAX_OPEN_ROWS
            ):
                del self._open[next(iter(self._open))]
