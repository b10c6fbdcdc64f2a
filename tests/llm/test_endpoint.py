import asyncio
import json
import logging
import threading
import time
from itertools import count

import pytest

from perfscope import LlmForecaster
from perfscope.core.errors import InputError
from perfscope.surrogate.llm.address import address_of
from perfscope.surrogate.llm.bins import bin_of
from perfscope.surrogate.llm.cache import FILE_NAME
from perfscope.surrogate.llm.prompt import MAX_SOURCE_CHARACTERS
from perfscope.surrogate.llm.refusals import retry_after
from tests.llm.mock_endpoint import completion, cost_of, oracle, refusal, text_of
from tests.llm.tiles import ask, evidence, tile

KEY = "sk-test-5ec4e7"


def assert_right(answers, *sizes):
    assert [one.argmax() for one in answers.probabilities] == list(bin_of([cost_of(1) / cost_of(n) for n in sizes]))
    assert answers.warnings == []


def answered(answers):
    return [one is not None for one in answers.probabilities]


def test_log_probabilities_are_asked_for_first_and_spending_is_counted(serve):
    endpoint = serve()
    llm = LlmForecaster("m", endpoint.url)
    assert_right(ask(llm, 2, 12, 64), 2, 12, 64)
    assert {(one["model"], one["logprobs"], one["top_logprobs"]) for one in endpoint.requests} == {("m", True, 20)}
    assert (llm.spent.calls, llm.spent.tokens, llm.spent.answered, llm.spent.abstained) == (3, 300, 3, 0)


@pytest.mark.parametrize("suffix", ["", "/v1/", "/v1/chat/completions"])
def test_the_url_may_be_written_in_any_usual_way(serve, suffix):
    endpoint = serve()
    ask(LlmForecaster("m", endpoint.url.removesuffix("/v1") + suffix), 2)
    assert endpoint.paths == ["/v1/chat/completions"]


def hosted_reasoner(request):
    if "logprobs" in request:
        return refusal("You are not allowed to request logprobs from this model", 403)
    if "max_tokens" in request:
        return refusal("'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
    if "temperature" in request:
        return refusal("'temperature' does not support 0 with this model.")
    return oracle(request) if request["max_completion_tokens"] > 1000 else completion("", finish="length")


def few_logprobs(request):
    if request["top_logprobs"] > 5:
        return refusal("Requested sample logprobs of 20, which is greater than max allowed: 5")
    return oracle(request)


def ignores_logprobs(request):
    return completion("K") if "logprobs" in request else oracle(request)


def local_thinker(request):
    return oracle(request) if request["max_tokens"] > 1000 else completion("", finish="length", reasoning="Let me see")


def thinker_with_a_short_context(request):
    if request.get("max_tokens", 0) > 1000:
        return refusal("'max_tokens' is too large: 8192. This model's maximum context length is 4096 tokens")
    return local_thinker({"max_tokens": 3000} | request)


def no_schema(request):
    if "logprobs" in request:
        return refusal("Logprobs is not enabled for this model")
    return refusal("json_schema is unavailable") if "json_schema" in request["response_format"] else oracle(request)


def no_system_role(request):
    return refusal("System role not supported", 500) if len(request["messages"]) > 1 else oracle(request)


def bare(request):
    return refusal("Bad request") if set(request) != {"model", "messages"} else oracle(request)


@pytest.mark.parametrize(
    ("script", "wasted"),
    [
        (hosted_reasoner, 4),
        (few_logprobs, 1),
        (ignores_logprobs, 1),
        (local_thinker, 2),
        (thinker_with_a_short_context, 3),
        (no_schema, 2),
        (no_system_role, 1),
        (bare, 2),
    ],
)
def test_an_endpoints_dialect_is_learnt_once(serve, script, wasted):
    llm = LlmForecaster("m", serve(script).url)
    assert_right(ask(llm, 2, 12, 64), 2, 12, 64)
    assert llm.spent.calls == 3 + wasted


def test_an_unusable_answer_costs_only_its_candidate(serve):
    endpoint = serve(lambda request: completion("No idea") if '"tile": 3' in text_of(request) else oracle(request))
    llm = LlmForecaster("m", endpoint.url)
    answers = ask(llm, 2, 3, 4)
    assert (answered(answers), llm.spent.abstained) == ([True, False, True], 1)
    assert "left out" in answers.warnings[0]


def test_so_does_a_prompt_that_is_too_long(serve):
    full = refusal("the request exceeds the available context size, try increasing it")
    endpoint = serve(lambda request: full if '"tile": 2' in text_of(request) else oracle(request))
    candidates = [tile(2), tile(3), tile(4, source="x" * (MAX_SOURCE_CHARACTERS + 1))]
    answers = LlmForecaster("m", endpoint.url).answer(candidates, evidence())
    assert (answered(answers), len(endpoint.requests), len(answers.warnings)) == ([False, True, False], 2, 2)


def test_requests_overlap_up_to_the_concurrency(serve):
    together, arrivals, flying, most = threading.Barrier(3), count(), [], []

    def script(request):
        flying.append(request)
        most.append(len(flying))
        if next(arrivals):
            together.wait(20)
        flying.pop()
        return oracle(request)

    assert all(answered(ask(LlmForecaster("m", serve(script).url, concurrency=3), *range(2, 9))))
    assert max(most) == 3


def test_a_rate_limit_is_waited_out(serve):
    times = []

    def script(request):
        times.append(time.monotonic())
        return refusal("Slow down", 429, **{"Retry-After": "0.6"}) if len(times) == 1 else oracle(request)

    assert_right(ask(LlmForecaster("m", serve(script).url), 2, 12), 2, 12)
    assert times[1] - times[0] >= 0.6


def test_retry_after_has_three_forms():
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert retry_after({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}) == 0
    assert retry_after({"retry-after": "soon"}) is retry_after({"retry-after": "inf"}) is retry_after({}) is None


def test_a_passing_error_is_retried(serve):
    calls = count()
    endpoint = serve(lambda request: oracle(request) if next(calls) else refusal("Loading model", 503))
    assert_right(ask(LlmForecaster("m", endpoint.url), 2), 2)


@pytest.mark.parametrize(
    ("reply", "advice", "most_calls"),
    [
        (refusal("Wrong key", 401), "PERFSCOPE_LLM_KEY", 1),
        (refusal("No such model", 404), "model's name", 1),
        (refusal("insufficient_quota", 429), "insufficient_quota", 1),
        (refusal("Slow down", 429, **{"Retry-After": "3600"}), "pause of 3600 s", 1),
        (refusal("Out of memory", 500), "Out of memory", 3),
        ((200, [b"<html>"]), "Check the URL", 1),
        (completion("No idea"), "stronger model", 9),
    ],
)
def test_a_failing_endpoint_costs_one_warning_and_is_then_left_alone(serve, reply, advice, most_calls):
    endpoint = serve(lambda _: reply)
    llm = LlmForecaster("m", endpoint.url)
    for sizes in (range(2, 40), range(40, 50)):
        answers = ask(llm, *sizes)
        (warning,) = answers.warnings
        assert advice in warning
        assert not any(answered(answers))
    assert len(endpoint.requests) == most_calls


def test_so_does_an_absent_one(absent_url):
    assert "cannot be reached" in ask(LlmForecaster("m", absent_url), 2, 3).warnings[0]


@pytest.mark.parametrize(("limit", "advice"), [("timeout_s", "--llm-timeout"), ("max_seconds", "--llm-max-seconds")])
def test_a_silent_endpoint_is_given_up_on(serve, limit, advice):
    endpoint = serve(lambda _: endpoint.closing.wait(300))
    answers = ask(LlmForecaster("m", endpoint.url, **{limit: 0.3}), 2, 3, 4)
    assert not any(answered(answers))
    assert advice in answers.warnings[0]


def test_source_does_not_follow_a_redirect_or_a_proxy(serve, monkeypatch):
    elsewhere = serve()
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, elsewhere.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    endpoint = serve(lambda _: (307, {}, {"Location": f"{elsewhere.url}/chat/completions"}))
    assert "redirects" in ask(LlmForecaster("m", endpoint.url), 2).warnings[0]
    assert elsewhere.requests == []


def test_there_is_no_default_endpoint(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", serve().url)
    with pytest.raises(InputError, match="--llm-url"):
        LlmForecaster("m")


def test_the_budget_of_calls_holds_for_the_forecasters_life(serve):
    endpoint = serve()
    llm = LlmForecaster("m", endpoint.url, max_calls=5)
    assert all(answered(ask(llm, 2, 3)))
    answers = ask(llm, *range(2, 30))
    assert (sum(answered(answers)), len(endpoint.requests)) == (5, 5)
    assert "--llm-max-calls" in answers.warnings[0]


def test_the_budget_of_tokens_is_not_passed_by_requests_in_flight(serve):
    endpoint = serve(lambda _: completion("K", {"K": 1}, tokens=600))
    llm = LlmForecaster("m", endpoint.url, max_tokens=3000)
    assert "--llm-max-tokens" in ask(llm, *range(2, 30)).warnings[0]
    assert 1800 <= llm.spent.tokens == 600 * len(endpoint.requests) <= 3000


def test_answers_are_cached_by_content_across_forecasters(serve):
    endpoint = serve()
    ask(LlmForecaster("m", endpoint.url), 2, 12, 12)
    assert len(endpoint.requests) == 2
    again = LlmForecaster("m", endpoint.url, max_calls=0)
    assert_right(ask(again, 12, 2), 12, 2)
    assert (again.spent.calls, again.spent.cached) == (0, 2)
    ask(LlmForecaster("another", endpoint.url), 2)
    ask(LlmForecaster("m", endpoint.url, cache=False), 2)
    assert len(endpoint.requests) == 4


def test_a_damaged_cache_costs_a_warning(serve, home):
    (home / FILE_NAME).write_bytes(b"not a database" * 100)
    answers = ask(LlmForecaster("m", serve().url), 2)
    assert answered(answers) == [True]
    assert "Delete it" in answers.warnings[0]


@pytest.mark.parametrize("status", [400, 401, 404])
def test_the_key_is_sent_and_never_stored_logged_or_shown(serve, home, monkeypatch, caplog, status):
    monkeypatch.setenv("PERFSCOPE_LLM_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer a-third")
    caplog.set_level(logging.DEBUG)
    calls = count()
    endpoint = serve(lambda request: refusal(f"Bad: Bearer {KEY}", status) if next(calls) else oracle(request))
    llm = LlmForecaster("m", endpoint.url)
    answers = llm.answer([tile(2, source="private_kernel();"), tile(3)], evidence())
    assert endpoint.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert f"HTTP {status}" in answers.warnings[0]
    assert KEY not in f"{answers.warnings} {caplog.text} {vars(llm.model)} {json.dumps(endpoint.requests)}"
    (stored,) = [path.read_bytes() for path in home.rglob("*")]
    assert KEY.encode() not in stored
    assert b"private_kernel" not in stored


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", KEY),
        ("https://EU.api.openai.com", KEY),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example/v1", ""),
        ("https://api.openai.com@llm.example/v1", ""),
        ("https://llm.example/api.openai.com", ""),
    ],
)
def test_openai_s_key_is_chosen_for_its_host_only(monkeypatch, url, key):
    """The addresses are only parsed."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    address = address_of(url)
    assert (address.key, bool(address.withheld)) == (key, not key)


@pytest.mark.parametrize(("variable", "sent"), [("PERFSCOPE_LLM_KEY", KEY), ("OPENAI_API_KEY", "none")])
def test_another_host_gets_none_of_openai_s_settings(serve, monkeypatch, variable, sent):
    monkeypatch.delenv("PERFSCOPE_LLM_KEY", raising=False)
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "ambient")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "ambient")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: ambient\nContent-Type: application/json\nAuthorization: ambient"
    )
    endpoint = serve()
    assert_right(ask(LlmForecaster("m", endpoint.url), 2), 2)
    headers = endpoint.headers[0]
    assert [headers[name] for name in ("OpenAI-Organization", "OpenAI-Project", "X-Gateway-Key")] == [None] * 3
    assert (headers["Authorization"], headers["Content-Type"]) == (f"Bearer {sent}", "application/json")


def test_nor_are_secrets_in_the_url(serve):
    endpoint = serve(lambda _: refusal("Unknown: hunter2 t0ken", 404))
    (warning,) = ask(LlmForecaster("m", endpoint.url.replace("//", "//me:hunter2@") + "?key=t0ken"), 2).warnings
    assert endpoint.headers[0].get_all("Authorization") == ["Basic bWU6aHVudGVyMg=="]
    assert endpoint.paths == ["/v1/chat/completions?key=t0ken"]
    assert "hunter2" not in warning
    assert "t0ken" not in warning


@pytest.mark.parametrize("url", ["", "127.0.0.1:8080", "file:///v1", "http://", "http://127.0.0.1:port", "http://[::1"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(InputError, match="not an HTTP address"):
        LlmForecaster("m", url)


@pytest.mark.parametrize(
    "limit",
    [{"max_calls": -1}, {"concurrency": 0}, {"concurrency": 0.5}, {"timeout_s": float("nan")}, {"max_tokens": "9"}],
)
def test_a_bad_limit_is_refused(absent_url, limit):
    with pytest.raises(InputError, match="Give a"):
        LlmForecaster("m", absent_url, **limit)


def test_it_works_inside_an_event_loop_as_in_a_notebook(serve):
    async def cell():
        return ask(LlmForecaster("m", serve().url), 2, 12)

    assert_right(asyncio.run(cell()), 2, 12)
