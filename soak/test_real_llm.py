"""Training and llama.cpp on a real language model. CI runs the imported tests on a miniature of it."""

import pytest

from perfscope.surrogate.llm import scores
from perfscope.surrogate.llm.network import LoadedTransformer
from tests.llm.conftest import no_key
from tests.llm.small_models import download
from tests.llm.test_llama_cpp import test_its_refusals_are_understood, test_rank, url
from tests.llm.test_training import (
    table,
    test_a_few_steps_lower_the_brier_score_and_the_adapter_forecasts,
    test_sharing_a_prefix_and_padding_change_no_answer,
)

__all__ = [
    "no_key",
    "table",
    "test_a_few_steps_lower_the_brier_score_and_the_adapter_forecasts",
    "test_its_refusals_are_understood",
    "test_rank",
    "test_sharing_a_prefix_and_padding_change_no_answer",
    "url",
]


@pytest.fixture(scope="module")
def small_model():
    return download(weights=True)


def test_the_model_knows_how_the_alphabet_goes_on(small_model):
    network = LoadedTransformer(str(small_model))
    prompts = [network.encode(f"The alphabet goes on: {letters}") for letters in ("A B C", "G H I J K L M")]
    assert list(scores.stacked(network.probabilities(prompts)).argmax(1)) == [3, 12]
