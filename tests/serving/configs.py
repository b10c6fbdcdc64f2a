"""Small descriptions of well-known models."""

from perfscope.core.catalogue import find_gpu
from perfscope.models.forecaster import Forecaster, Setting
from perfscope.models.serving.forecast import forecast_llms
from perfscope.workflows.forecasting.llm import LlmWorkload

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}
LLAMA_70B = LLAMA_8B | {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
}
MIXTRAL = LLAMA_8B | {"model_type": "mixtral", "vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}
DEEPSEEK_LITE = {
    "model_type": "deepseek_v2",
    "hidden_size": 2048,
    "intermediate_size": 10944,
    "moe_intermediate_size": 1408,
    "num_hidden_layers": 27,
    "first_k_dense_replace": 1,
    "num_attention_heads": 16,
    "kv_lora_rank": 512,
    "q_lora_rank": None,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "vocab_size": 102400,
}


def workload(model=LLAMA_8B, **fields):
    return LlmWorkload.from_dict({"model": model, **fields})


def forecasts(*changes, gpu="h100-sxm", setting=None, **fields):
    """One forecast for each dictionary of changes to ``fields``."""
    forecaster = Forecaster(find_gpu(gpu) if isinstance(gpu, str) else gpu, setting or Setting())
    return forecast_llms([workload(**(fields | change)) for change in changes], forecaster)


def forecast(**fields):
    return forecasts({}, **fields)[0]
