"""The folder that ``perfscope train llm`` writes: PEFT's files for a LoRA adapter, and a manifest."""

from pathlib import Path

import msgspec

from perfscope.core.errors import InputError
from perfscope.core.stored import version_of

FORMAT = 1
"""It covers the bins and the form of the prompt."""
MANIFEST, WEIGHTS, CONFIG = "perfscope.json", "adapter_model.safetensors", "adapter_config.json"


class Manifest(msgspec.Struct):
    format: int
    base: str
    """A model's name on the Hugging Face hub, or its folder."""
    trained_on: frozenset[str]
    """The candidates' fingerprints, so that an evaluation can leave them out."""


def read_manifest(folder: Path) -> Manifest:
    try:
        data = (folder / MANIFEST).read_bytes()
        if (found := version_of(data)) != FORMAT:
            raise InputError(f"{folder} is an adapter of format {found}, and this reads {FORMAT}. Upgrade perfscope.")
        (folder / WEIGHTS).stat()
        (folder / CONFIG).stat()
        return msgspec.json.decode(data, type=Manifest)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{folder} is not an adapter that perfscope train llm wrote, or is damaged. "
            "Train one, or serve the model and give its --llm-url."
        ) from error
