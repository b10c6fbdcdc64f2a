"""Trains the networks that correct the physics. Each head gives two log factors: the device's and the host's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from perfscope.models.runtime.cards import Floats, Mask
from perfscope.models.runtime.network import BLOCK_ROWS, Adam, Network, Singles, mean_output

Rows = npt.NDArray[np.intp]

DEVICE, HOST = 0, 1
"""The columns of a pair of log factors."""
_BATCH, _PROBES = 384, 48
"""The measurements in one step, and the pairs of made-up shapes: half of them drawn at random, and half suspects."""
_STOCK_OF_DRAWS, _STOCK_OF_BLURS = 1 << 20, 8192
"""Random numbers are drawn once, and each step takes a stretch of them."""
_STEPS_BETWEEN_SEARCHES = 200
"""How often every pair is searched for dips."""
_SMALL_ERROR = 0.03
"""Above this the loss is the absolute log error, which outliers cannot dominate."""
_ALLOWED_DIP = 0.01
_UNNAMED_SHARE = 0.35
_FREE_FACTOR_PULL = 0.02
"""Settles a factor that the measurements leave free, such as the device's under a slow host."""
_PULL_SCALE = 0.1
"""The log factor at which a made-up shape pulls back with `Recipe.pull`."""


@dataclass(frozen=True)
class Examples:
    inputs: Singles
    head: Rows
    device: Floats
    host: Floats
    """Both as shares of the measured time, before this network's correction."""
    weights: Floats

    @property
    def log_errors(self) -> Floats:
        return np.log(self.device + self.host)

    def corrected(self, log_factors: Floats) -> "Examples":
        factors = np.exp(log_factors)
        return replace(self, device=self.device * factors[:, DEVICE], host=self.host * factors[:, HOST])

    def take(self, rows: Rows) -> "Examples":
        return Examples(self.inputs[rows], self.head[rows], self.device[rows], self.host[rows], self.weights[rows])


@dataclass(frozen=True)
class Probes:
    """Pairs of shapes, the second with one size doubled."""

    inputs: Singles
    doubled: Singles
    head: Rows
    growth: Floats
    """The log of the ratio of their times, before this network's correction."""

    def corrected(self, networks: Sequence[Network]) -> "Probes":
        added = mean_output(networks, self.doubled) - mean_output(networks, self.inputs)
        return replace(self, growth=self.growth + added[:, DEVICE])


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    steps: int
    rate: float
    decay: float
    pull: float
    """How hard made-up shapes are drawn to no correction, against a measurement's 1."""
    rise: float
    """The weight of a doubling that shortens the time."""
    noise: Singles | None = None
    """By feature. Noise on a card's figures keeps a network from learning the few measured cards by heart."""
    hidden_at_times: Singles | None = None
    """1 for the features that name a library. They are blanked in some rows, which teaches the typical library."""


def train(examples: Examples, probes: Probes, heads: int, recipe: Recipe, random: np.random.Generator) -> Network:
    """The network's outputs are every head's factor for the device, and then every head's for the host."""
    network = Network.untrained([examples.inputs.shape[1], *recipe.hidden, 2 * heads], random)
    optimiser = Adam(network, recipe.steps, recipe.rate, recipe.decay)
    draws = random.choice(len(examples.head), _STOCK_OF_DRAWS, p=examples.weights / examples.weights.sum())
    blur, shown = _blurs(recipe, examples.inputs.shape[1], random)
    suspicion = np.ones(len(probes.head))
    for step in range(recipe.steps):
        if step % _STEPS_BETWEEN_SEARCHES == 0:
            # Pairs that dip, or did lately, are drawn far more often than the rest.
            suspicion = 0.8 * suspicion + _dips(network, probes)
            chance = (suspicion + 1e-3) / (suspicion + 1e-3).sum()
            suspects = random.choice(len(chance), (_STEPS_BETWEEN_SEARCHES, _PROBES // 2), p=chance)
        batch = examples.take(draws[_stretch(len(draws), random)])
        blurs = _stretch(len(blur), random)
        at_random = random.integers(len(suspicion), size=_PROBES // 2)
        pairs = np.concatenate([at_random, suspects[step % _STEPS_BETWEEN_SEARCHES]])

        blurred = (batch.inputs + blur[blurs]) * shown[blurs]
        layers = network.layers(np.concatenate([blurred, probes.inputs[pairs], probes.doubled[pairs]]))
        head = np.concatenate([batch.head, probes.head[pairs], probes.head[pairs]])
        own_outputs = np.arange(len(head))[:, None], head[:, None] + [0, heads]
        slope = np.zeros_like(layers[-1])
        slope[own_outputs] = _slope_of_loss(layers[-1][own_outputs], batch, probes.growth[pairs], recipe)
        optimiser.step(network.gradients(layers, slope))
    return network


def own_heads(network: Network, inputs: Singles, head: Rows) -> Floats:
    """The two log factors of each row's own head."""
    factors = np.empty((len(head), 2))
    for start in range(0, len(head), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        outputs = network.layers(inputs[rows])[-1]
        factors[rows] = np.take_along_axis(outputs, head[rows, None] + [0, outputs.shape[1] // 2], axis=1)
    return factors


def _stretch(stock: int, random: np.random.Generator) -> slice:
    start = int(random.integers(stock - _BATCH))
    return slice(start, start + _BATCH)


def _dips(network: Network, probes: Probes) -> Mask:
    """For which pairs the corrected time falls when the size doubles."""
    before, after = (own_heads(network, inputs, probes.head)[:, DEVICE] for inputs in (probes.inputs, probes.doubled))
    return before - after - probes.growth > _ALLOWED_DIP


def _blurs(recipe: Recipe, features: int, random: np.random.Generator) -> tuple[Singles, Singles]:
    """A stock of noise to add to the inputs, and of masks to multiply them by."""
    blur, shown = np.zeros((_STOCK_OF_BLURS, features), "f4"), np.ones((_STOCK_OF_BLURS, features), "f4")
    if recipe.noise is not None:
        blur += random.standard_normal(blur.shape, "f4") * recipe.noise
    if recipe.hidden_at_times is not None:
        shown -= (random.random((len(shown), 1)) < _UNNAMED_SHARE) * recipe.hidden_at_times
    return blur, shown


def _slope_of_loss(outputs: Singles, batch: Examples, growth: Floats, recipe: Recipe) -> Floats:
    """By each output. The rows are the measurements, the made-up shapes, and those again with a size doubled."""
    measured, before, after = outputs[:_BATCH], outputs[_BATCH:-_PROBES], outputs[-_PROBES:]
    parts = np.column_stack([batch.device, batch.host]) * np.exp(np.clip(measured, -4, 4))
    total = parts.sum(axis=1, keepdims=True)
    of_error = np.tanh(np.log(total) / _SMALL_ERROR) * parts / total + _FREE_FACTOR_PULL * measured

    dip = before[:, DEVICE] - after[:, DEVICE] - growth - _ALLOWED_DIP
    of_dip = np.zeros((_PROBES, 2))
    of_dip[:, DEVICE] = recipe.rise * np.clip(dip / _SMALL_ERROR, 0, 2)

    # Only the pairs that were drawn at random pull towards no correction: the suspects would pull unevenly.
    of_pull = recipe.pull * before / _PULL_SCALE
    of_pull[_PROBES // 2 :] = 0
    return np.concatenate([of_error / _BATCH, (of_pull + of_dip) / _PROBES, -of_dip / _PROBES])
