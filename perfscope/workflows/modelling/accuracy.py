"""The accuracy figures that ship with the models."""

import json
from importlib.resources import files
from typing import Any

from perfscope.core.errors import UnavailableError


def shipped_accuracy() -> list[dict[str, Any]]:
    """The ``suites`` of ``perfscope evaluate --json``."""
    try:
        text = files("perfscope.models.weights").joinpath("accuracy.json").read_text(encoding="utf-8")
    except OSError as error:
        raise UnavailableError(
            "This installation has no accuracy figures. `perfscope evaluate` measures them."
        ) from error
    suites: list[dict[str, Any]] = json.loads(text)["suites"]
    return suites
