import sys
from dataclasses import replace

import numpy as np
import pytest

from perfscope import LlmForecaster, Surrogate
from perfscope.core.errors import InputError, UnavailableError
from perfscope.surrogate.llm import adapter, scores
from perfscope.workflows.modelling.evaluate_llm import evaluate_llm
from perfscope.workflows.modelling.llm_pools import read_pools
from perfscope.workflows.modelling.train_llm import AdapterPlan, train_llm
from tests.llm.tiles import command_json, tile, write_table

pytestmark = pytest.mark.xdist_group("small-model")
PLAN = AdapterPlan(base="unused", examples=8, held_out=4, steps=1, learning_rate=1e-3, seed=0)


@pytest.fixture
def table(tmp_path):
    return str(write_table(tmp_path, [1, *range(10, 26)]))


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_few_steps_lower_the_brier_score_and_the_adapter_forecasts(small_model, table, tmp_path):
    folder = tmp_path / "adapter"
    result = command_json("train", "llm", table, "--model", small_model, "-o", folder, "--steps", 4)
    tuned, untuned, _ = result["scores"]
    assert (result["examples"], result["held_out"]) == (12, 4)
    assert tuned["brier"] < untuned["brier"] - 0.05
    assert {path.name for path in folder.iterdir()} == {adapter.MANIFEST, adapter.WEIGHTS, adapter.CONFIG}

    llm = LlmForecaster(folder, max_calls=6)
    again = evaluate_llm(llm, read_pools([table], None, None)[0], limit=99, seed=0, progress=print)
    assert "Left out 12 candidates" in again.warnings[0]
    assert again.scores[0].brier == pytest.approx(tuned["brier"], abs=0.03)

    search = Surrogate([tile(size) for size in (1, 100, 200, 300)], "l4", forecasters=[llm])
    assert len(search.rank()) == 4
    assert search.weights()["llm"] > 0
    assert "--llm-max-calls" in " ".join(search.warnings)


@pytest.mark.parametrize(("asked", "batches", "steps"), [(None, 2, 4), (None, 400, 400), (900, 400, 900)])
def test_training_takes_two_passes_up_to_a_limit_unless_told(asked, batches, steps):
    assert replace(PLAN, steps=asked).steps_for(batches) == steps


def test_sharing_a_prefix_and_padding_change_no_answer(small_model):
    """The last check shows that the prefix matters enough for its loss to be seen."""
    from perfscope.surrogate.llm.network import LoadedTransformer

    network = LoadedTransformer(str(small_model))
    prompts = [network.encode(f"The alphabet goes on: {letters}") for letters in ("A B C", "G H I J K L M")]
    together = scores.stacked(network.probabilities(prompts))
    assert together == pytest.approx(np.vstack([network.probabilities([one]) for one in prompts]), abs=0.03)
    without_prefix = scores.stacked(network.probabilities([network.encode(" A B C")]))
    assert without_prefix[0] != pytest.approx(together[0], abs=0.03)


def test_a_folder_of_other_files_is_left_alone(table, tmp_path):
    with pytest.raises(InputError, match="holds other files"):
        train_llm(read_pools([table], None, None)[0], tmp_path, PLAN, print)
    with pytest.raises(InputError, match="not an adapter"):
        LlmForecaster(tmp_path)


def test_the_missing_extra_is_named_and_nothing_is_left_behind(table, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    monkeypatch.delitem(sys.modules, "perfscope.surrogate.llm.network", raising=False)
    with pytest.raises(UnavailableError, match=r"\[llm\]"):
        train_llm(read_pools([table], None, None)[0], tmp_path / "adapter", PLAN, print)
    assert [path.name for path in tmp_path.iterdir()] == ["table.jsonl"]
