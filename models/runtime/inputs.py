"""What the residual networks read."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pandas as pd

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.family import Physics, column
from perfscope.models.runtime.network import Singles
from perfscope.models.runtime.trees import Halves

LIBRARIES = ("pytorch", "vllm", "sglang", "trtllm", "nccl")
"""The libraries that the public measurements cover. Any other is forecast as a typical one."""
_LONGEST_LOG_LAUNCHES = 9
"""Kernels that last longer than about 8,000 launches all count as equally long."""


def features_of(ops: pd.DataFrame, cards: Cards, physics: Physics, libraries: Sequence[str]) -> dict[str, Floats]:
    """The family's own features, and those that every family gets."""
    clocks = cards.sm_count * cards.clock_hz
    shared = {
        "work": np.log(physics.time_s / physics.launch_s),
        "launch_share": physics.launch_s / physics.time_s,
        "on_tensor_cores": cards.on_tensor_cores,
        "narrow_type": np.log(np.minimum(cards.element_bytes, 2)),
        "card:tensor_rate": np.log(cards.tensor_flops_per_s / clocks),
        "card:lanes": np.log(cards.fp32_flops_per_s / clocks),
        "card:process": np.log(cards.process_nm),
        "card:hbm": cards.hbm,
        "card:amd": cards.amd,
    }
    name_of_row, names = pd.factorize(ops.library.to_numpy(object), use_na_sentinel=False)
    named = {f"library:{name}": (names == name).astype(float)[name_of_row] for name in libraries}
    return physics.features() | shared | named


def regimes_of(ops: pd.DataFrame, cards: Cards, physics: Physics) -> Floats:
    """Where each row lies between launch-bound, compute-bound and memory-bound: a few columns from 0 to 1."""
    launch_share = physics.launch_s / physics.time_s
    compute_share = column(ops, "flops") / cards.peak_flops_per_s / physics.time_s
    memory_share = column(ops, "dram_bytes") / cards.dram_bytes_per_s / physics.time_s
    length = -np.log(launch_share) / _LONGEST_LOG_LAUNCHES
    # Libraries have other kernels for a batch of products.
    batched = np.zeros(len(ops))
    if "m" in ops:
        batched[(column(ops, "batch") > 1) & (column(ops, "m") > 0)] = 0.5
    regimes: Floats = np.minimum([launch_share, compute_share, memory_share, length, batched], 1).T
    return regimes


def with_sizes(inputs: Singles, sizes: Floats) -> Halves:
    """The trees' inputs. A tree can split on one column only, so it gets each pair of sizes' product and ratio too."""
    logs = np.log2(np.fmax(sizes, 1))
    first, second = (logs[:, side] for side in np.triu_indices(logs.shape[1], 1))
    return np.column_stack([inputs, logs, first + second, first - second]).astype("f2")


class Scaler(msgspec.Struct, frozen=True):
    """Standardises features, and holds them within the range that was trained on."""

    names: list[str]
    low: list[float]
    high: list[float]
    mean: list[float]
    deviation: list[float]

    @staticmethod
    def fit(measured: dict[str, Floats], made_up: dict[str, Floats]) -> "Scaler":
        """The range takes in the made-up shapes, so that the residual has room to fade beyond the measured ones."""
        rows, probes = (np.array(list(features.values())) for features in (measured, made_up))
        low = np.minimum(rows.min(axis=1), np.quantile(probes, 0.01, axis=1))
        high = np.maximum(rows.max(axis=1), np.quantile(probes, 0.99, axis=1))
        # No library is named by all zeros, which must stay zeros.
        mean = rows.mean(axis=1) * [not name.startswith("library:") for name in measured]
        deviation = np.maximum(np.maximum(rows.std(axis=1), (high - low) / 10), 0.2)
        return Scaler(list(measured), low.tolist(), high.tolist(), mean.tolist(), deviation.tolist())

    def scaled(self, features: dict[str, Floats]) -> Singles:
        """A row for each op. A feature that the physics has lost since the fit stays at its mean."""
        inputs = np.empty((len(self.names), len(features["work"])), "f4")
        for row, name, mean in zip(inputs, self.names, self.mean, strict=True):
            row[:] = features.get(name, mean)
        low, high, means, deviations = np.array([self.low, self.high, self.mean, self.deviation], "f4")[:, :, None]
        np.minimum(np.maximum(inputs, low, out=inputs), high, out=inputs)
        inputs -= means
        inputs /= deviations
        return inputs.T

    def starting(self, prefix: str) -> Singles:
        """1 for each feature whose name starts so."""
        return np.array([name.startswith(prefix) for name in self.names], "f4")
