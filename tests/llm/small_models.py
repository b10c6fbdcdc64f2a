"""A real language model from the Hugging Face hub, and a miniature of it that trains and answers in moments."""

import json
import shutil
from pathlib import Path

from perfscope.surrogate.llm.bins import LETTERS
from tests.support import require

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINIATURE_SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "tie_word_embeddings": False,
}


def download(*, weights):
    """The real model's folder. Its weights take 270 MB."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "merges.txt", *(["model.safetensors"] if weights else [])]
    try:
        return Path(snapshot_download(REAL_MODEL, allow_patterns=files))
    except Exception as error:
        return require(False, f"needs {REAL_MODEL} from the Hugging Face hub: {error}")


def write_miniature(folder):
    """The real model's tokenizer and architecture, with few and random weights. It answers with a bin's letter."""
    import torch
    from safetensors.torch import save_file
    from transformers import LlamaConfig, LlamaForCausalLM

    real = download(weights=False)
    for file in [*real.glob("*.json"), real / "merges.txt"]:
        shutil.copyfile(file, folder / file.name)
    config = json.loads((real / "config.json").read_bytes()) | MINIATURE_SIZES
    (folder / "config.json").write_text(json.dumps(config))

    torch.manual_seed(0)
    weights = LlamaForCausalLM(LlamaConfig.from_pretrained(folder)).state_dict()
    vocabulary = json.loads((real / "tokenizer.json").read_bytes())["model"]["vocab"]
    letters_after_a_space = [vocabulary[f"\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}{letter}"] for letter in LETTERS]
    # Every token carries a large first feature, which the head turns into a vote for the letters alone.
    weights["model.embed_tokens.weight"][:, 0] = 0.5
    weights["lm_head.weight"].normal_(std=0.3)[:, 0] = 0
    weights["lm_head.weight"][letters_after_a_space, 0] = 5
    save_file({name: values.bfloat16() for name, values in weights.items()}, folder / "model.safetensors")
    return folder
