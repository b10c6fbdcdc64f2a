"""Boosted trees for a library's own quirks on one measured card. XGBoost grows them; NumPy evaluates them."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from perfscope.models.runtime.cards import Floats
from perfscope.models.runtime.family import Mask

Halves = npt.NDArray[np.float16]

_DEPTH = 10
_FIRST_ROUNDS, _LAST_ROUNDS = 40, 60
_BLOCK_ROWS = 128
_LEAF = 255
"""In place of a feature's number."""
_LEAF_STEP = 2.0**-11
"""Leaves are rounded to this, which halves the file."""
_PARAMETERS = {
    "objective": "reg:pseudohubererror",
    "huber_slope": 0.06,
    "base_score": 0.0,
    "max_depth": _DEPTH,
    "eta": 0.09,
    "lambda": 4,
    "gamma": 0.0007,
    "max_delta_step": 0.3,
    "colsample_bynode": 0.25,
    "max_bin": 128,
    "nthread": 1,
}


@dataclass(frozen=True)
class Forest:
    """The trees' nodes, one tree after another and each level by level."""

    features: npt.NDArray[np.uint8]
    values: Halves
    """A split's threshold, or a leaf's log factor."""
    roots: npt.NDArray[np.int32]

    def at(self, inputs: Halves) -> Floats:
        features, thresholds, left, leaves = self._tables
        total = np.empty(len(inputs))
        for start in range(0, len(inputs), _BLOCK_ROWS):
            block = inputs[start : start + _BLOCK_ROWS].astype("f4")
            # Every row walks down every tree at once. `take` reads the block as one flat run of numbers.
            row_starts, nodes = np.arange(len(block))[:, None] * block.shape[1], self.roots[None]
            for _ in range(_DEPTH):
                goes_right = block.take(row_starts + features.take(nodes)) >= thresholds.take(nodes)
                nodes = left.take(nodes) + goes_right
            total[start : start + _BLOCK_ROWS] = leaves.take(nodes).sum(axis=1)
        return total

    @cached_property
    def _tables(self) -> tuple[npt.NDArray[Any], ...]:
        """Each node's feature, threshold, left child and value. A leaf becomes a split that leads back to itself."""
        split, values = self.features != _LEAF, self.values.astype("f4")
        tree = np.searchsorted(self.roots, np.arange(len(split)), side="right") - 1
        # A tree has one more node than twice its splits, and children follow in their parents' order.
        left = np.where(split, 2 * np.cumsum(split) + tree - 1, np.arange(len(split)))
        return (self.features * split).astype(np.intp), np.where(split, values, np.float32(np.inf)), left, values


def grow(inputs: Halves, targets: Floats, checked: Mask) -> tuple[Forest, Floats]:
    """The forest, and its first rounds' output for the ``checked`` rows, which only the last rounds see."""
    import xgboost

    rows = inputs.astype("f4")
    booster = xgboost.train(_PARAMETERS, xgboost.DMatrix(rows[~checked], targets[~checked], nthread=1), _FIRST_ROUNDS)
    held_out = booster.inplace_predict(rows[checked])
    every = xgboost.DMatrix(rows, targets, nthread=1)
    return forest_of(xgboost.train(_PARAMETERS, every, _LAST_ROUNDS, xgb_model=booster)), held_out


def forest_of(booster: Any) -> Forest:
    """An XGBoost model's trees, each walked level by level."""
    features: list[int] = []
    values: list[float] = []
    roots = []
    for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]:
        roots.append(len(features))
        nodes = [0]
        for node in nodes:
            value, is_leaf = tree["split_conditions"][node], tree["left_children"][node] < 0
            features.append(_LEAF if is_leaf else tree["split_indices"][node])
            values.append(round(value / _LEAF_STEP) * _LEAF_STEP if is_leaf else value)
            if not is_leaf:
                nodes += [tree["left_children"][node], tree["right_children"][node]]
    return Forest(np.array(features, "u1"), np.array(values, "f2"), np.array(roots, "i4"))
