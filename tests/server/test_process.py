"""The real commands, over real sockets on 127.0.0.1."""

import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx

from perfscope.core.runfile import save_run
from perfscope.server.limits import MAX_BODY_BYTES
from tests.analysis.build import kernel, run_of
from tests.llm.mock_endpoint import MockEndpoint, oracle
from tests.support import ROOT, require

TOKEN = "0123456789abcdef-test"


def client_of(url, **options):
    return httpx.Client(base_url=url, timeout=120, trust_env=False, **options)


def test_what_32_clients_were_told_is_stored_survives_a_kill_and_counts_once(start):
    server, url = start("serve")
    ids = [str(number) for number in range(320)]
    acknowledged, enough = [], threading.Event()

    def tell(client, id):
        return client.post("/tell", json={"id": id, "time_s": 1 + int(id)}).raise_for_status().json()["counted"]

    def tell_until_killed(client, id):
        with suppress(httpx.TransportError):
            assert tell(client, id)
            acknowledged.append(id)
        if len(acknowledged) >= 100:
            enough.set()

    with client_of(f"{url}/v1/searches/s") as client, ThreadPoolExecutor(32) as threads:
        client.post(f"{url}/v1/searches", json={"id": "s", "candidates": [{"id": id} for id in ids]})
        asked = client.post("/ask", json={"n": 2, "request_id": "r"}).json()["candidates"]
        work = threads.map(lambda id: tell_until_killed(client, id), ids)
        assert enough.wait(120)
        server.kill()
        list(work)

    _, url = start("serve")
    with client_of(f"{url}/v1/searches/s") as client, ThreadPoolExecutor(32) as threads:
        stored = {row["id"] for row in client.get(f"{url}/v1/searches/s").json()["trace"]}
        assert stored >= set(acknowledged)
        assert client.post("/ask", json={"n": 2, "request_id": "r"}).json()["candidates"] == asked
        assert list(threads.map(lambda id: tell(client, id), ids)) == [id not in stored for id in ids]
        trace = client.get(f"{url}/v1/searches/s").json()["trace"]
    assert sorted(row["time_s"] for row in trace) == list(range(1, 321))


def test_the_manuals_commands_work_and_an_endless_body_is_cut_off(start):
    require(shutil.which("curl"), "needs curl")
    _, url = start("serve")
    blocks = re.findall(r"```sh\n(curl .*?)```", (ROOT / "docs" / "reference/serve.md").read_text(), re.DOTALL)
    script = "\n".join(blocks).replace("http://127.0.0.1:8750", url).replace("curl ", "curl --noproxy '*' -sS --fail ")
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.count('{"schema":1')) == (0, script.count("curl ")), done.stderr
    assert script.count("curl ") >= 6

    with client_of(url) as client:
        chunks = (b" " * (1 << 20) for _ in range((MAX_BODY_BYTES >> 20) + 1))
        answer = client.post("/v1/rank", content=chunks)
        assert (answer.status_code, "at most 64 MB" in answer.json()["error"]) == (413, True)
        assert client.get("/v1/searches").is_success


def test_the_owner_names_the_llm_and_requests_share_its_budget(start):
    with closing(MockEndpoint(oracle)) as endpoint:
        _, url = start("serve", "--llm", "any", "--llm-url", endpoint.url, "--llm-max-calls", "3")
        with client_of(url) as client:
            within, beyond = (
                client.post(
                    "/v1/rank", json={"gpu": "l4", "candidates": [{"id": n, "params": {"tile": n}} for n in tiles]}
                )
                for tiles in ((1, 2, 4), (1, 8, 16))
            )
    assert (within.json()["ranking"][0]["id"], within.json()["llm"]["calls"]) == ("4", 2)
    assert (len(beyond.json()["ranking"]), beyond.json()["llm"]["calls"], len(endpoint.requests)) == (3, 3, 3)
    assert "--llm-max-calls" in " ".join(beyond.json()["warnings"])


def test_the_dashboard_shares_the_server_and_its_token_which_is_never_logged(start, tmp_path):
    save_run(run_of([kernel("gemm", 0, 100)]), path := tmp_path / "a.perfscope")
    server, url = start("dashboard", str(path), "--no-browser", env={"PERFSCOPE_TOKEN": TOKEN})
    with client_of(url, follow_redirects=True) as client:
        assert [client.get(path).status_code for path in ("/", "/_dash-layout", "/v1/searches")] == [401] * 3
        assert "_dash-config" in client.get("/", params={"token": TOKEN}).text
        assert [client.get(path).status_code for path in ("/_dash-layout", "/v1/searches")] == [200] * 2
    server.send_signal(signal.SIGINT)
    output = "".join(server.communicate(timeout=120))
    assert (server.returncode, TOKEN in output, "Traceback" in output) == (0, False, False), output
