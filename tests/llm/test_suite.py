"""The built-in suite of `evaluate llm`, on made-up timings in the publisher's format."""

import json
import math

import pytest

from perfscope.core.errors import UnavailableError
from perfscope.datasets import download
from perfscope.datasets.library import contents_of, keep
from perfscope.datasets.manifest import pinned_files
from perfscope.datasets.sources import SOURCES
from perfscope.workflows.modelling.llm_suite import SOURCE, suite_pools
from tests.llm.mock_endpoint import completion, text_of
from tests.llm.tiles import command_json

TIMES_MS = {(16, 16, 1): 0.8, (64, 64, 3): 0.1, (32, 64, 3): 0.125, (32, 32, 2): math.inf}
"""By the tile's sides and the stages."""


@pytest.fixture
def timings():
    template = "BLOCK_SIZE_M: {}, BLOCK_SIZE_N: {}, BLOCK_SIZE_K: 32, GROUP_SIZE_M: 8, num_warps: 4, num_stages: {}"
    rows = [{"config": template.format(*key) + ", maxnreg: None", "runtime": ms} for key, ms in TIMES_MS.items()]
    shapes = {str((*shape, "torch.float16")): rows for shape in (("2048", "2048", "1024"), ("16", "4", "2"))}
    path = next(file.path for file in pinned_files(SOURCE) if "A100" in file.path)
    converted = SOURCES[SOURCE].convert({path: json.dumps({"timings": shapes}).encode()})
    keep(SOURCE, converted, licence="Apache-2.0", trainable=True)


def test_each_large_shape_is_a_pool_whose_reference_is_the_usual_choice(timings):
    (pool,) = suite_pools(print)
    assert (pool.evidence.gpu.id, pool.evidence.reference.params["BLOCK_SIZE_M"]) == ("a100-sxm4-80gb", 64)
    assert pool.speed_ups == pytest.approx([0.125, 0.8])
    assert contents_of(SOURCE).left_out == {"it did not run": 2}


def test_one_command_scores_a_model_beside_perfscope(timings, serve):
    endpoint = serve(lambda _: completion("J", {"J": 1}))
    result = command_json("evaluate", "llm", "--llm", "m", "--llm-url", endpoint.url)
    scores = {row["name"]: row for row in result["scores"]}
    assert (result["answered"], scores["perfscope, from source"]["speed_up_recovered"]) == (2, 1)
    prompts = [text_of(request) for request in endpoint.requests]
    assert all("tl.dot" in text and "counters" in text and "easured" not in text for text in prompts)
    assert any("against the fastest candidate" in text for text in prompts)


def test_timings_that_cannot_be_downloaded_are_explained(absent_url, monkeypatch):
    monkeypatch.setattr(download, "REPOSITORIES", absent_url)
    monkeypatch.setattr(download, "RETRIES", 0)
    with pytest.raises(UnavailableError, match=r"datasets fetch triton-sample.*cannot reach.*--from DIR"):
        suite_pools(print)
