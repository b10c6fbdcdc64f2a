"""One round of concurrent requests to an endpoint: budgets, retries, rate limits and the deadline."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import openai

from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.llm import refusals
from perfscope.surrogate.llm.address import NO_KEY, EndpointAddress
from perfscope.surrogate.llm.dialect import Dialect
from perfscope.surrogate.llm.limits import Limits
from perfscope.surrogate.llm.replies import Reply, read_reply
from perfscope.surrogate.llm.spending import Spent

_RETRIES = 2
_RATE_LIMIT_RETRIES = 6
_FAILURES_IN_A_ROW = 8
_CHARACTERS_PER_TOKEN = 2
"""Few, so that a budget is not passed: numbers and code take more tokens than prose."""


@dataclass
class Link:
    """An endpoint, and what has been learnt about it."""

    model: str
    address: EndpointAddress
    limits: Limits
    spent: Spent
    dialect: Dialect
    proven: bool = False
    """Whether this dialect has had a usable answer."""
    failures: int = 0
    """Questions in a row that got none."""
    paused_until: float = 0.0


class BudgetSpentError(Exception):
    """No further request may start."""


class OutageError(Exception):
    """The endpoint is of no use for now. The message follows its URL in a sentence."""


class Batch:
    def __init__(self, link: Link, keep: Callable[[str, Floats | None], None]) -> None:
        self._link, self._keep = link, keep
        self._reserved = 0
        self._heard = time.monotonic()
        self._deadline = self._heard + link.limits.max_seconds
        self.outage: str | None = None
        self.warnings: dict[str, None] = {}

    async def run(self, texts: Mapping[str, str]) -> None:
        link, address = self._link, self._link.address
        # Source goes to the named host only: not where it redirects, nor through a proxy to reach this machine.
        http = openai.DefaultAsyncHttpxClient(follow_redirects=False, trust_env=not address.on_this_machine)
        headers: dict[str, Any] = dict.fromkeys(address.withheld, openai.Omit()) | address.headers
        async with openai.AsyncOpenAI(
            base_url=address.url,
            api_key=address.key or NO_KEY,
            default_headers=headers,
            default_query=address.query,
            max_retries=0,
            timeout=None,
            http_client=http,
        ) as self._client:
            waiting = iter(texts.items())

            async def work(*, until_proven: bool = False) -> None:
                while not (until_proven and link.proven) and (item := next(waiting, None)):
                    await self._ask(*item)

            self._heard = time.monotonic()
            # One at a time at first, so that a wrong URL or dialect costs one request and not many.
            if await self._watch([asyncio.create_task(work(until_proven=True))]):
                workers = range(min(int(link.limits.concurrency), len(texts)))
                await self._watch([asyncio.create_task(work()) for _ in workers])

    async def _watch(self, workers: list[asyncio.Task[None]]) -> bool:
        """Whether they all finished. Silence is timed, not each request, since a small server queues them."""
        link, running, finished = self._link, set(workers), True
        try:
            while running:
                silent_at = max(self._heard, link.paused_until) + link.limits.timeout_s
                if (now := time.monotonic()) >= self._deadline:
                    self.warnings[link.limits.out_of_time] = None
                    return False
                if now >= silent_at:
                    raise OutageError(f"gave no answer in {link.limits.timeout_s:g} s. Raise --llm-timeout to wait.")
                patience = min(silent_at, self._deadline) - now
                done, running = await asyncio.wait(running, timeout=patience, return_when=asyncio.FIRST_EXCEPTION)
                for worker in done:
                    try:
                        worker.result()
                    except BudgetSpentError as spent:
                        self.warnings[str(spent)], finished = None, False
        except OutageError as outage:
            self.outage, finished = str(outage), False
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        return finished

    async def _ask(self, key: str, text: str) -> None:
        link, tries = self._link, 0
        while True:
            dialect = link.dialect
            try:
                reply = await self._send(dialect.request(text), dialect.output_tokens)
            except openai.APIStatusError as error:
                status, complaint = error.status_code, refusals.complaint_of(error.body)
                if refusals.is_too_long(status, complaint):
                    if dialect.reasons and dialect.limit_name and not link.proven:
                        # vLLM counts the room to think against the context, and by default gives what is left.
                        self._switch(dialect, replace(dialect, limit_name=None))
                        continue
                    self._heard = time.monotonic()
                    self.warnings["Some candidates do not fit the LLM's context. Serve it with a longer one."] = None
                    return self._failed("finds every prompt too long. Serve the model with a longer context.")
                other = dialect.without(complaint) if status in (400, 403, 422, 500, 501) else None
                if other or (status in (400, 422) and not link.proven and (other := dialect.plainer())):
                    self._switch(dialect, other)
                    continue
                problem = refusals.explained(status, complaint, link.address)
                if refusals.is_passing(status, complaint) and tries < (_RETRIES, _RATE_LIMIT_RETRIES)[status == 429]:
                    await self._back_off(refusals.retry_after(error.response.headers), tries, everyone=status == 429)
                    tries += 1
                    continue
                if not link.proven or status in (401, 403, 404, 429):
                    raise OutageError(problem) from None
            except openai.APIConnectionError:
                problem = "cannot be reached. Check the URL, and that the server is running."
                if not link.proven:
                    raise OutageError(problem) from None
                if tries < _RETRIES:
                    await self._back_off(None, tries, everyone=False)
                    tries += 1
                    continue
            else:
                if self._take(key, reply, dialect):
                    return None
                continue
            self.warnings[f"For some candidates, the LLM at {link.address.url} {problem}"] = None
            return self._failed(problem)

    def _take(self, key: str, reply: Reply | None, dialect: Dialect) -> bool:
        """Whether the question is settled. If not, it is to be asked again in another dialect."""
        link = self._link
        if reply is None and not link.proven:
            raise OutageError("does not answer as a chat completions API does. Check the URL.")
        probabilities = reply.probabilities() if reply else None
        if probabilities is not None:
            link.proven, link.failures = True, 0
        elif dialect.top_logprobs and not link.proven:
            talks = reply and reply.has_logprobs and not dialect.forced
            self._switch(dialect, replace(dialect, forced=True) if talks else replace(dialect, top_logprobs=0))
            return False
        elif reply and reply.cut_while_reasoning and not dialect.reasons and not dialect.top_logprobs:
            self._switch(dialect, replace(dialect, reasons=True))
            return False
        self._keep(key, probabilities)
        if probabilities is None:
            self.warnings["Some of the LLM's answers were no distribution over the bins, and were left out."] = None
            self._failed("gives answers that cannot be used. Try a stronger model.")
        return True

    def _failed(self, problem: str) -> None:
        self._link.failures += 1
        if self._link.failures >= _FAILURES_IN_A_ROW:
            raise OutageError(problem)

    def _switch(self, used: Dialect, other: Dialect) -> None:
        if self._link.dialect == used:
            self._link.dialect = other

    async def _back_off(self, asked_s: float | None, tries: int, *, everyone: bool) -> None:
        link, now = self._link, time.monotonic()
        wait = 0.25 * 2**tries if asked_s is None else asked_s
        if everyone or asked_s is not None:
            link.paused_until = max(link.paused_until, now + wait)
        if wait > min(2 * link.limits.timeout_s, self._deadline - now):
            raise OutageError(f"asks for a pause of {wait:.0f} s. Try later, or lower --llm-concurrency.")
        await asyncio.sleep(wait)

    async def _send(self, request: dict[str, Any], output_tokens: int) -> Reply | None:
        link, spent = self._link, self._link.spent
        guess = sum(len(message["content"]) for message in request["messages"]) // _CHARACTERS_PER_TOKEN
        most = guess + output_tokens
        while True:
            if reason := link.limits.reached(spent.calls + 1, spent.tokens + most):
                raise BudgetSpentError(reason)
            pause = link.paused_until - time.monotonic()
            if pause <= 0 and not link.limits.reached(0, spent.tokens + self._reserved + most):
                break
            await asyncio.sleep(max(pause, 0.02))
        spent.calls += 1
        self._reserved += most
        try:
            response = await self._client.chat.completions.with_raw_response.create(model=link.model, **request)
        except asyncio.CancelledError:
            spent.tokens += guess
            raise
        finally:
            self._reserved -= most
        self._heard = time.monotonic()
        reply = read_reply(response.content)
        if reply:
            spent.tokens += reply.tokens or guess + len(reply.text) // _CHARACTERS_PER_TOKEN
        return reply
