"""The sizes of a few well-known models, as their ``config.json`` files state them, for use with no network."""

from typing import Any

_KEYS = (
    *("model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "vocab_size", "max_position_embeddings"),
)
_SIZES = {
    "Llama-3.1-8B": ("llama", 4096, 14336, 32, 32, 8, 128256, 131072),
    "Llama-3.1-70B": ("llama", 8192, 28672, 80, 64, 8, 128256, 131072),
    "Qwen2.5-7B": ("qwen2", 3584, 18944, 28, 28, 4, 152064, 131072),
    "Qwen3-32B": ("qwen3", 5120, 25600, 64, 64, 8, 151936, 40960),
    "Mixtral-8x7B": ("mixtral", 4096, 14336, 32, 32, 8, 32000, 32768),
}
_MORE = {"Qwen3-32B": {"head_dim": 128}, "Mixtral-8x7B": {"num_local_experts": 8, "num_experts_per_tok": 2}}

KNOWN_LLMS: dict[str, dict[str, Any]] = {
    name: {
        "_name_or_path": name,
        "torch_dtype": "bfloat16",
        **dict(zip(_KEYS, sizes, strict=True)),
        **_MORE.get(name, {}),
    }
    for name, sizes in _SIZES.items()
}
