"""A model behind an OpenAI-compatible endpoint."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from perfscope.surrogate.llm import prompt
from perfscope.surrogate.llm.address import address_of
from perfscope.surrogate.llm.batch import Batch, Link
from perfscope.surrogate.llm.cache import Cache, key_of
from perfscope.surrogate.llm.dialect import Dialect
from perfscope.surrogate.llm.limits import Limits
from perfscope.surrogate.llm.question import Answers, SpeedupQuestion
from perfscope.surrogate.llm.spending import Spent

_FIRST_REST_S = 120.0
_LONGEST_REST_S = 3600.0
_CHUNK = 2000
"""Prompts are written this many at a time, so that a spent budget saves the work of writing the rest."""


class Endpoint:
    any_reference = True

    def __init__(self, model: str, url: str, limits: Limits, cache: Cache) -> None:
        self.spent = Spent()
        self._link = Link(model, address_of(url), limits, self.spent, Dialect())
        self._cache = cache
        self._outage = ""
        self._rest_s, self._resting_until = _FIRST_REST_S, 0.0

    def answer(self, questions: Sequence[SpeedupQuestion]) -> Answers:
        link = self._link
        batch = Batch(link, self._cache.keep)
        task = key_of(link.address.url, link.model, prompt.instructions())
        answers = []
        for start in range(0, len(questions), _CHUNK):
            texts = [prompt.full_text(question) for question in questions[start : start + _CHUNK]]
            keys = [key_of(task, text) for text in texts]
            known = self._cache.find(keys)
            self.spent.cached += sum(known.get(key) is not None for key in keys)
            if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
                self._fetch(batch, new)
                known = self._cache.find(keys)
            answers += [known.get(key) for key in keys]
            if batch.outage or not known:
                break
        outage = f"The LLM at {link.address.url} {batch.outage}"
        warnings = [outage] if batch.outage else list(batch.warnings)
        return Answers(answers + [None] * (len(questions) - len(answers)), warnings + self._cache.warnings)

    def _fetch(self, batch: Batch, texts: dict[str, str]) -> None:
        """After an outage the endpoint is left alone for a while, and for twice as long after the next."""
        link = self._link
        if time.monotonic() < self._resting_until:
            batch.outage = self._outage
            return
        _run(batch.run(texts))
        if not batch.outage:
            self._rest_s = _FIRST_REST_S
            return
        self._outage = batch.outage
        self._resting_until = max(time.monotonic() + self._rest_s, link.paused_until)
        self._rest_s = min(2 * self._rest_s, _LONGEST_REST_S)
        link.dialect, link.proven, link.failures = Dialect(), False, 0


def _run(work: Coroutine[Any, Any, None]) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
