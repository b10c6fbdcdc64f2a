"""Inductor runs a graph's convolutions channels-last, where it expects that to be quicker."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

# The positions of the filters, of the number of groups, and of the images.
_POSITIONS = {"aten::convolution": (1, 8, (0,)), "aten::convolution_backward": (2, 9, (0, 1))}
_MOST_GROUPED_SHARE = 0.36
"""Of the FLOPs. Inductor reckons that grouped convolutions take 1.36 times as long channels-last, and others 0.8."""
_FEW_CHANNELS = 64


class _Convolution(NamedTuple):
    flops: int
    is_grouped: bool
    """Depthwise ones do not count."""
    narrows: bool
    is_small: bool


def is_convolution(entry: dict[str, Any]) -> bool:
    """Whether a description in the journal is of a two-dimensional convolution."""
    return entry["operator"] in _POSITIONS and len(entry["inputs"][0]["shape"]) == 4


def prefers_channels_last(entries: list[dict[str, Any]], *, training: bool) -> bool:
    convolutions = list(map(_convolution, entries))
    if training:
        is_unsuited = any(each.is_grouped or each.narrows for each in convolutions)
        return not is_unsuited and not all(each.is_small for each in convolutions)
    grouped_flops = sum(each.flops for each in convolutions if each.is_grouped)
    return grouped_flops <= _MOST_GROUPED_SHARE * sum(each.flops for each in convolutions)


def in_channels_last(entry: dict[str, Any]) -> dict[str, Any]:
    filters_at, _, images_at = _POSITIONS[entry["operator"]]
    inputs = list(entry["inputs"])
    for position in (filters_at, *images_at):
        _, channels, height, width = inputs[position]["shape"]
        inputs[position] = {**inputs[position], "strides": [height * width * channels, 1, width * channels, channels]}
    return {**entry, "inputs": inputs}


def _convolution(entry: dict[str, Any]) -> _Convolution:
    filters_at, groups_at, _ = _POSITIONS[entry["operator"]]
    outputs, inputs, height, width = entry["inputs"][filters_at]["shape"]
    features = entry["outputs" if entry["operator"] == "aten::convolution" else "inputs"][0]
    return _Convolution(
        flops=2 * math.prod(features["shape"]) * inputs * height * width,
        is_grouped=entry["inputs"][groups_at] > 1 and inputs > 1,
        narrows=2 * outputs <= inputs and height > 1,
        is_small=max(outputs, inputs) <= _FEW_CHANNELS,
    )
