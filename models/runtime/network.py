"""A small neural network in NumPy, so that neither training nor forecasting needs a framework.

scikit-learn's MLPRegressor cannot train one output a row, which the particular network needs, nor against dips (see
`residual`). In place of the general networks it did no better on matrix products: 12.3% off on a held-out library
against 12.0%, and 15.2% on a held-out card against 15.1%.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import numpy.typing as npt

Singles = npt.NDArray[np.float32]

BLOCK_ROWS = 512
"""So many rows' activations stay in the processor's cache."""
_WARM_UP_STEPS = 50


@dataclass(frozen=True)
class Network:
    """Rectified hidden layers, then linear outputs."""

    weights: list[Singles]
    biases: list[Singles]

    @staticmethod
    def untrained(widths: list[int], random: np.random.Generator) -> "Network":
        """A network that answers 0 everywhere."""
        weights = [random.normal(0, rows**-0.5, (rows, columns)).astype("f4") for rows, columns in pairwise(widths)]
        weights[-1][:] = 0
        return Network(weights, [np.zeros(width, "f4") for width in widths[1:]])

    def layers(self, inputs: Singles) -> list[Singles]:
        """The inputs, each hidden layer's activations, and the output."""
        layers = [inputs]
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True), 1):
            layer = layers[-1] @ weight
            layer += bias
            if depth < len(self.weights):
                np.maximum(layer, 0, out=layer)
            layers.append(layer)
        return layers

    def mixed(self, mixture: Singles) -> "Network":
        """The network whose outputs are this one's times the matrix ``mixture``."""
        return Network([*self.weights[:-1], self.weights[-1] @ mixture], [*self.biases[:-1], self.biases[-1] @ mixture])

    def gradients(self, layers: list[Singles], slope: Singles) -> list[Singles]:
        """The loss's gradient for ``weights + biases``, given its slope at the output."""
        of_weights, of_biases = [], []
        for depth in reversed(range(len(self.weights))):
            of_weights.append(layers[depth].T @ slope)
            of_biases.append(np.ones(len(slope), "f4") @ slope)
            if depth:
                slope = slope @ self.weights[depth].T
                slope *= layers[depth] > 0
        return of_weights[::-1] + of_biases[::-1]


def mean_output(networks: Sequence[Network], inputs: Singles) -> npt.NDArray[np.float64]:
    total = np.zeros((len(inputs), len(networks[0].biases[-1])))
    for start in range(0, len(inputs), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        for network in networks:
            total[rows] += network.layers(inputs[rows])[-1]
    return total / len(networks)


class Adam:
    """Adam with decoupled weight decay, and a rate that warms up and then falls to zero over ``steps``."""

    def __init__(self, network: Network, steps: int, rate: float, decay: float) -> None:
        self._parameters = network.weights + network.biases
        self._means = [np.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [np.full_like(parameter, 1e-12) for parameter in self._parameters]
        self._steps, self._rate, self._decay, self._taken = steps, rate, decay, 0

    def step(self, gradients: list[Singles]) -> None:
        self._taken += 1
        rate = self._rate * min(self._taken / _WARM_UP_STEPS, 1 - (self._taken - 1) / self._steps)
        for parameter, mean, square, gradient in zip(
            self._parameters, self._means, self._squares, gradients, strict=True
        ):
            # The small constants keep idle units out of subnormal numbers, which are very slow.
            mean += 0.1 * (gradient - mean + 1e-20)
            square += 0.01 * (gradient * gradient - square + 1e-16)
            parameter *= 1 - rate * self._decay
            parameter -= rate * mean / np.sqrt(square)
