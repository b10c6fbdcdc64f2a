"""A real server. The model has no skill, so this tests the protocol and says nothing of accuracy."""

import os
import re
import shutil
import subprocess
import time

import pytest

from perfscope import LlmForecaster
from tests.llm.gguf_file import write_gguf
from tests.llm.tiles import evidence, tile, write_candidates
from tests.support import perfscope_json, require

pytestmark = pytest.mark.xdist_group("small-model")
KEY = "sk-test-5ec4e7"
PATIENCE_S = 280


@pytest.fixture(scope="module")
def url(request, tmp_path_factory):
    server = shutil.which(os.environ.get("PERFSCOPE_TEST_LLAMA_SERVER", "llama-server"))
    require(server, "needs llama-server from llama.cpp, on PATH or in PERFSCOPE_TEST_LLAMA_SERVER")
    folder = tmp_path_factory.mktemp("llama")
    model, log = folder / "model.gguf", folder / "log"
    write_gguf(request.getfixturevalue("small_model"), model)
    command = [server, "-m", model, "--host", "127.0.0.1", "--port", "0", "--api-key", KEY]
    with log.open("w") as file:
        process = subprocess.Popen([*command, "-t", "1", "-c", "2048", "-np", "1"], stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(r"listening on (http://127\.0\.0\.1:\d+)\s", log.read_text(errors="replace"))):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")
            time.sleep(0.1)
        yield f"{found[1]}/v1"
    finally:
        process.kill()
        process.wait()
        model.unlink()


def test_rank(url, tmp_path):
    path = write_candidates(tmp_path, [1, 8, 32])
    options = ["--llm", "smollm2", "--llm-url", url, "--llm-timeout", PATIENCE_S]
    result = perfscope_json("rank", path, "--gpu", "l4", *options, env={"PERFSCOPE_LLM_KEY": KEY})
    print(result)
    assert (len(result["ranking"]), result["llm"]["answered"], result["warnings"]) == (3, 2, [])
    assert result["llm"]["tokens"] > 1000
    assert result["weights"]["llm"] > 0


def test_its_refusals_are_understood(url, monkeypatch):
    def warning():
        answers = LlmForecaster("smollm2", url, timeout_s=PATIENCE_S).answer(
            [tile(2, source="a+b;" * 2000)], evidence()
        )
        return answers.warnings[0]

    assert "PERFSCOPE_LLM_KEY" in warning()
    monkeypatch.setenv("PERFSCOPE_LLM_KEY", KEY)
    assert "context" in warning()
