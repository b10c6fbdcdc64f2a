"""Reads the sizes of a model from a Hugging Face ``config.json``."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from perfscope.core.errors import InputError
from perfscope.models.serving.language_model import AttentionLayers, Experts, LanguageModel, Latent
from perfscope.models.serving.model_types import MODEL_TYPES, ModelType
from perfscope.models.serving.quantisation import scheme_of

MAX_LAYERS = 4096
_MAX_SIZE = 10**8
_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads")
_MLP = ("intermediate_size_mlp", "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
_POSITIONS = ("max_position_embeddings", "n_positions", "max_seq_len", "model_max_length")
_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts")
_WINDOW = ("attention_chunk_size", "sliding_window")
_SLIDES = {"full_attention": False, "sliding_attention": True, "chunked_attention": True}
# These wrap a language model but change its layers.
_ALTERING_WRAPPERS = ("mllama", "idefics")


@dataclass(frozen=True)
class _Keys:
    """A config's sizes. Publishers differ in what they call each, so a size is looked up by several names."""

    values: Mapping[str, Any]

    def optional(self, *names: str) -> int:
        """The first of these sizes that is set, or 0."""
        name = next((name for name in names if self.values.get(name) not in (None, 0)), None)
        return 0 if name is None else _size(name, self.values[name])

    def required(self, *names: str) -> int:
        if not (size := self.optional(*names)):
            raise InputError(f"it gives no {names[0]}. Add it from the model's own config.json.")
        return size

    def per_layer(self, name: str, layers: int) -> list[Any] | None:
        values = self.values.get(name)
        if values is not None and (not isinstance(values, list) or len(values) != layers):
            raise InputError(f"{name} must have one entry for each of the {layers} layers. Correct it.")
        return values


def language_model_of(config: Mapping[str, Any], name: str, *, quantised: bool = True) -> LanguageModel:
    """``name`` is what messages and results call the model. Without ``quantised`` its quantisation is not read."""
    try:
        return _read(config, name, quantised)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _read(config: Mapping[str, Any], name: str, quantised: bool) -> LanguageModel:
    inner = _language_part(config)
    model_type = _model_type(inner, config)
    kind = MODEL_TYPES[model_type]
    handed_down = {key: config[key] for key in ("tie_word_embeddings", "torch_dtype", "dtype") if key in config}
    values = {**kind.defaults, **handed_down, **inner}
    keys = _Keys(values)
    hidden, layers, heads = (keys.required(*names) for names in (_HIDDEN, _LAYERS, _HEADS))
    if layers > MAX_LAYERS:
        raise InputError(f"it has {layers:,} layers, over the limit of {MAX_LAYERS:,}. Check {_LAYERS[0]}.")
    latent = _latent(keys)
    head_dim = keys.required("qk_nope_head_dim") + latent.rope_dim if latent else _head_dim(keys, hidden, heads)
    kv_heads = [1] * layers if latent else _kv_heads(keys, heads, layers)
    groups = Counter(zip(kv_heads, _windows(keys, kind, layers), strict=True))
    quantisation = config.get("quantization_config") or inner.get("quantization_config") or config.get("quantization")
    has_encoders = any(config.get(key) is not None for key in ("vision_config", "audio_config"))
    return LanguageModel(
        name=name,
        model_type=model_type,
        hidden=hidden,
        heads=heads,
        head_dim=head_dim,
        attention=tuple(AttentionLayers(count, *group) for group, count in groups.items()),
        mlp_width=_mlp_width(keys, kind, model_type, hidden),
        gated=kind.gated,
        vocabulary=keys.required("vocab_size"),
        tied=bool(values.get("tie_word_embeddings")),
        norms=kind.norms,
        parallel_blocks=kind.parallel_blocks and values.get("parallel_attn", True) is not False,
        learned_positions=keys.optional(*_POSITIONS) if kind.learned_positions else 0,
        max_positions=keys.optional(*_POSITIONS) or None,
        experts=_experts(keys, model_type, layers),
        latent=latent,
        dtype="bf16" if "bfloat16" in (values.get("torch_dtype"), values.get("dtype")) else "fp16",
        quantisation=scheme_of(quantisation, layers) if quantised and isinstance(quantisation, Mapping) else None,
        notes=("Only the language model is counted, not its image or audio encoders.",) if has_encoders else (),
    )


def _language_part(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A multimodal config holds its language model's inside it."""
    for key in ("text_config", "llm_config"):
        if isinstance(inner := config.get(key), Mapping):
            return inner
    return config


def _model_type(inner: Mapping[str, Any], outer: Mapping[str, Any]) -> str:
    classes = outer.get("architectures")
    class_name = str(classes[0]) if isinstance(classes, list) and classes else ""
    stated = inner.get("model_type")
    if outer.get("model_type") in _ALTERING_WRAPPERS:
        stated = outer["model_type"]
    if stated is None and not class_name:
        raise InputError('it names no model_type. If it is a Llama-style decoder, add "model_type": "llama".')
    wanted = str(stated or class_name.removesuffix("ForCausalLM")).lower().replace("_", "")
    found = next((name for name in MODEL_TYPES if name.replace("_", "") == wanted), None)
    if found is None or inner.get("block_configs") or outer.get("is_encoder_decoder"):
        called = " ".join(filter(None, [str(stated or "")[:60], class_name and f"({class_name[:60]})"]))
        raise InputError(
            f"perfscope does not model the architecture {called}. It knows decoder-only transformers, dense or with "
            "experts; docs/forecast/llm.md lists them."
        )
    return found


def _size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= _MAX_SIZE or value % 1:
        raise InputError(f"{name} is {value!r:.40}, not a whole number from 1 to {_MAX_SIZE:,}. Correct it.")
    return int(value)


def _head_dim(keys: _Keys, hidden: int, heads: int) -> int:
    if stated := keys.optional("head_dim", "kv_channels"):
        return stated
    if hidden % heads:
        raise InputError(f"its {heads} heads do not divide its hidden size, {hidden}. Add head_dim.")
    return hidden // heads


def _kv_heads(keys: _Keys, heads: int, layers: int) -> list[int]:
    values = keys.values
    if listed := keys.per_layer("num_key_value_heads_per_layer", layers):
        counts = [_size("num_key_value_heads_per_layer", count) for count in listed]
    elif values.get("multi_query") and not values.get("new_decoder_architecture"):
        counts = [1] * layers
    else:
        nested = _Keys(values["attn_config"] if isinstance(values.get("attn_config"), Mapping) else {})
        stated = keys.optional("num_key_value_heads", "num_kv_heads") or nested.optional("kv_n_heads")
        counts = [stated or heads] * layers
    if odd := [count for count in counts if heads % count]:
        raise InputError(f"its {odd[0]} key-value heads do not divide its {heads} heads. Check both.")
    return counts


def _windows(keys: _Keys, kind: ModelType, layers: int) -> list[int]:
    """Each layer's sliding window, or 0 if it sees all tokens."""
    values = keys.values
    if listed := keys.per_layer("layer_types", layers):
        if unknown := [entry for entry in listed if str(entry) not in _SLIDES]:
            raise InputError(
                f"perfscope does not model its {unknown[0]!s:.40} layers; docs/forecast/llm.md lists what it does."
            )
        slides = [_SLIDES[entry] for entry in listed]
    elif kind.windows == "pattern":
        period = keys.required("sliding_window_pattern")
        slides = [(layer + 1) % period != 0 for layer in range(layers)]
    elif kind.windows == "upper" and values.get("use_sliding_window"):
        slides = [layer >= keys.optional("max_window_layers") for layer in range(layers)]
    else:
        slides = [kind.windows == "all"] * layers
    window = keys.optional(*_WINDOW) if any(slides) else 0
    return [window if sliding else 0 for sliding in slides]


def _mlp_width(keys: _Keys, kind: ModelType, model_type: str, hidden: int) -> int:
    if not kind.gated:
        return keys.optional(*_MLP) or (keys.optional("expansion_ratio") or 4) * hidden
    width = keys.optional(*_MLP) or keys.required("intermediate_size", "moe_intermediate_size")
    # The first Qwen states the gate's and the up projection's widths as one.
    return width // 2 if model_type == "qwen" else width


def _latent(keys: _Keys) -> Latent | None:
    if not (rank := keys.optional("kv_lora_rank")):
        return None
    return Latent(keys.optional("q_lora_rank"), rank, keys.required("qk_rope_head_dim"), keys.required("v_head_dim"))


def _experts(keys: _Keys, model_type: str, layers: int) -> Experts | None:
    if (total := keys.optional(*_EXPERTS)) < 2:
        return None
    top_k = keys.required("num_experts_per_tok", "experts_per_token")
    if top_k > total:
        raise InputError(f"it routes each token to {top_k} of {total} experts. Check num_experts_per_tok.")
    width = keys.required("moe_intermediate_size", "intermediate_size")
    shared_width = keys.optional("shared_expert_intermediate_size", "shared_intermediate_size")
    if not shared_width:
        # Llama 4 has one shared expert, and its config does not say so.
        implied = 1 if model_type == "llama4_text" else 0
        shared_width = width * (keys.optional("n_shared_experts") or implied)
    expert_layers = _count_expert_layers(keys, layers)
    return Experts(expert_layers, total, top_k, width, shared_width) if expert_layers else None


def _count_expert_layers(keys: _Keys, layers: int) -> int:
    """The other layers have a dense MLP."""
    first = keys.optional("first_k_dense_replace")
    first_of_every = keys.optional("moe_layer_freq") or 1
    last_of_every = keys.optional("decoder_sparse_step", "interleave_moe_layer_step") or 1
    listed_as_dense = keys.values.get("mlp_only_layers")
    if not isinstance(listed_as_dense, list):
        listed_as_dense = []
    return sum(
        layer % first_of_every == 0 and (layer + 1) % last_of_every == 0 and layer not in listed_as_dense
        for layer in range(first, layers)
    )
