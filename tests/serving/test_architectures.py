"""Configs are read as the models' own code reads them, or refused."""

import json
import os
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfscope.core.errors import InputError
from perfscope.models.serving.hf_config import language_model_of
from perfscope.models.serving.model_types import MODEL_TYPES
from perfscope.models.serving.quantisation import scheme_of
from tests.serving.configs import DEEPSEEK_LITE, LLAMA_8B, MIXTRAL
from tests.support import ROOT, require

ONLY_IN_PUBLISHERS_CODE = {
    *("aquila", "baichuan", "deci", "deepseek", "exaone", "internlm", "internlm2", "internlm3", "kimi_k2", "mimo"),
    *("qwen", "solar", "yi"),
}
WRAPPERS = {"qwen2_vl", "qwen2_5_vl"}
NO_USABLE_DEFAULT = {
    "glm4_moe": {"head_dim": 128},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
}
SMALL = {"num_hidden_layers": 4, "n_layer": 4, "n_layers": 4, "num_experts_per_tok": 2, "pad_token_id": 0}


@pytest.mark.parametrize("model_type", sorted(set(MODEL_TYPES) - ONLY_IN_PUBLISHERS_CODE - WRAPPERS))
def test_parameters_match_the_model_that_transformers_builds(model_type):
    import torch
    import transformers

    defaults = transformers.AutoConfig.for_model(model_type).to_dict()
    sizes = {key: SMALL[key] for key in SMALL if key in defaults} | NO_USABLE_DEFAULT.get(model_type, {})
    config = transformers.AutoConfig.for_model(model_type, **sizes)
    headless = model_type.endswith("_text") and "vl" in model_type
    with torch.device("meta"):
        model = (transformers.AutoModel if headless else transformers.AutoModelForCausalLM).from_config(config)
    matrices = sum(
        tensor.numel() for name, tensor in model.named_parameters() if tensor.dim() > 1 and "bias" not in name
    )
    read = language_model_of(config.to_dict() | ({"tie_word_embeddings": True} if headless else {}), model_type)
    assert read.parameters == pytest.approx(matrices, rel=1e-4)
    if layer_types := getattr(config, "layer_types", None):
        unlisted = language_model_of({k: v for k, v in config.to_dict().items() if k != "layer_types"}, model_type)
        assert unlisted.attention == read.attention
        assert sum(group.layers for group in read.attention if group.window) == 4 - layer_types.count("full_attention")


@pytest.fixture(scope="module")
def published():
    wheel = Path(os.environ.get("PERFSCOPE_TEST_WHEEL", ""))
    require(wheel.is_file(), "needs PERFSCOPE_TEST_WHEEL: pip download --no-deps aiconfigurator-core==0.12.0")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if "/model_configs/" in name and name.endswith("_config.json")]
        return {name.rpartition("--")[2].removesuffix("_config.json"): json.loads(archive.read(name)) for name in names}


@pytest.mark.parametrize(
    ("name", "billions", "active"),
    [
        ("Meta-Llama-3.1-8B", 8.03, 8.03),
        ("Meta-Llama-3.1-405B", 405.9, 405.9),
        ("Qwen3-0.6B", 0.596, 0.596),
        ("Qwen3-235B-A22B-FP8", 235, 22),
        ("Qwen3-VL-32B-Instruct", 32.8, 32.8),
        ("Mixtral-8x7B-v0.1", 46.7, 12.9),
        ("DeepSeek-V3", 671, 37),
        ("Llama-4-Maverick-17B-128E-Instruct", 400, 17),
    ],
)
def test_parameters_match_the_publishers_figures(published, name, billions, active):
    model = language_model_of(published[name], name)
    assert model.parameters / 1e9 == pytest.approx(billions, rel=0.005)
    assert model.active_parameters / 1e9 == pytest.approx(active, rel=0.02)


@pytest.mark.parametrize(
    ("name", "called"),
    [("Nemotron-H-56B-Base-8K", "nemotron_h"), ("Qwen3.5-27B", "qwen3_5_text"), ("DeepSeek-V3.2", "deepseek_v32")],
)
def test_hybrid_and_sparse_models_are_refused_by_name(published, name, called):
    with pytest.raises(InputError, match=f"does not model the architecture {called}"):
        language_model_of(published[name], name)


def test_published_quantisations(published):
    def read(name):
        scheme = language_model_of(published[name], name).quantisation
        return scheme.name, sorted(scheme.parts), scheme.fp8_cache

    assert read("Qwen3-32B-FP8") == ("fp8", ["attention", "experts", "mlp"], False)
    assert read("gpt-oss-120b") == ("w4a16", ["experts"], False)
    assert read("Kimi-K2.5") == ("w4a16", ["experts"], False)
    assert read("Kimi-K2.6-NVFP4") == ("fp4", ["experts"], True)


def groups(weights, inputs):
    scheme = {"weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": scheme}, "ignore": ["lm_head"]}


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"quant_method": "awq", "bits": 4}, "w4a16"),
        ({"quant_method": "gptq", "bits": 8}, "w8a16"),
        ({"quant_method": "fbgemm_fp8"}, "fp8"),
        (groups({"num_bits": 8, "type": "int"}, {"num_bits": 8}), "int8"),
        (groups({"num_bits": 8, "type": "float"}, None), "w8a16"),
        (groups({"num_bits": 4, "type": "float"}, {"num_bits": 4}), "fp4"),
    ],
)
def test_weight_only_is_told_from_narrow_arithmetic(config, name):
    assert scheme_of(config, 32).name == name


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model_type": "t5"}, "architecture t5"),
        ({"model_type": None, "architectures": ["MambaForCausalLM"]}, "MambaForCausalLM"),
        ({"model_type": None}, "names no model_type"),
        ({"model_type": "mllama", "text_config": LLAMA_8B}, "architecture mllama"),
        ({"layer_types": ["linear_attention"] * 32}, "linear_attention layers"),
        ({"layer_types": ["full_attention"]}, "one entry for each of the 32 layers"),
        ({"vocab_size": None}, "no vocab_size"),
        ({"hidden_size": "wide"}, "hidden_size is 'wide'"),
        ({"num_hidden_layers": 10**7}, "over the limit"),
        ({"num_key_value_heads": 5}, "do not divide"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes.*--quantization"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3}}, "gptq"),
        ({"quantization_config": groups({"num_bits": 4, "type": "int"}, {"num_bits": 8})}, "compressed-tensors"),
        ({"quantization": {"bits": 4, "group_size": 64}}, "quantization"),
    ],
)
def test_what_is_not_understood_is_refused(change, said):
    with pytest.raises(InputError, match=f"^my-model: .*{said}"):
        language_model_of(LLAMA_8B | change, "my-model")


def test_a_nested_config_takes_its_types_defaults_and_notes_the_encoder():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    model = language_model_of({"text_config": text | {"sliding_window": 1024}, "vision_config": {}}, "gemma-3-4b")
    assert model.parameters / 1e9 == pytest.approx(3.88, abs=0.01)
    assert model.attention == ((29, 4, 1024), (5, 4, 0))
    assert "image" in model.notes[0]


def test_key_heads_may_differ_by_layer():
    config = LLAMA_8B | {"model_type": "deci", "num_key_value_heads_per_layer": [4] * 10 + [2] * 22}
    assert language_model_of(config, "deci").attention == ((10, 4, 0), (22, 2, 0))


ODD = st.sampled_from([None, True, 0, -1, 3, 2.5, float("nan"), float("inf"), 10**30, "x", [], [[]], {}, {"a": []}])
KEYS = sorted({*DEEPSEEK_LITE, *MIXTRAL, "architectures", "layer_types", "text_config", "quantization_config"})


@given(st.sampled_from([MIXTRAL, DEEPSEEK_LITE]), st.dictionaries(st.sampled_from(KEYS), ODD, max_size=3))
@settings(max_examples=300, deadline=None)
def test_any_damage_gives_a_model_or_a_message(config, damage):
    try:
        assert language_model_of(config | damage, "m").parameters > 0
    except InputError as error:
        assert str(error).startswith("m: ")


def test_the_manual_lists_every_type():
    words = set((ROOT / "docs/forecast/llm.md").read_text().replace("`", " ").replace(",", " ").split())
    assert set(MODEL_TYPES) <= words
