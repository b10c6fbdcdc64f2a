"""What to tell someone who gave a model where ops or a run were expected."""

import shlex
from pathlib import Path

MODEL_CONFIG = "config.json"


def llm_hint(path: Path) -> str:
    return f"For a model, use: perfscope predict llm {shlex.quote(str(path))} --gpu GPU"
