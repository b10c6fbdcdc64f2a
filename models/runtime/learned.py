"""What training finds for one family, and its file: JSON and arrays in an .npz, with no pickle."""

from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from perfscope.core.gpu import Gpu
from perfscope.core.stored import check_version, version_of
from perfscope.models.runtime.inputs import Scaler
from perfscope.models.runtime.intervals import Widths
from perfscope.models.runtime.network import Network
from perfscope.models.runtime.settings import LibrarySetting, position_of
from perfscope.models.runtime.trees import Forest

FORMAT = 2
"""Goes up with the layout, and with the physics that the weights correct. `migration` adapts those of format 1."""


class Measured(msgspec.Struct, frozen=True):
    """A setting that has measurements."""

    setting: LibrarySetting
    smallest: list[float]
    largest: list[float]
    """Of each of the family's sizes."""
    half_width: float
    """On unseen shapes, as a multiple of `Summary.seen`."""
    own: bool = False
    """Whether the user measured it, and not a publisher."""


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    constants: dict[str, float]
    sources: list[str]
    sizes: tuple[str, ...]
    scaler: Scaler
    libraries: list[str]
    measured: list[Measured]
    trust: float
    """The share of the general residual that carries over to a card unlike any that was measured."""
    seen: Widths
    """For an unseen shape in a measured setting."""
    other_library: Widths | None
    other_card: Widths | None
    """``None`` if only one was measured."""

    def is_own_card(self, gpu: Gpu) -> bool:
        """Whether the user measured this card."""
        own = [known.setting for known in self.measured if known.own]
        return position_of(gpu) in [(setting.architecture, setting.build) for setting in own]


@dataclass(frozen=True)
class Learned:
    summary: Summary
    particular: Network
    """One head for each measured setting."""
    general: list[Network]
    """Each was trained without some of the cards. Their mean applies to any card."""
    forests: dict[int, Forest]
    """By place in `Summary.measured`, for the settings that have rows enough."""

    def save(self, path: Path) -> None:
        """An array is named by its part, the number of its network or forest, and a layer's depth."""
        arrays: dict[str, Any] = {"summary": np.frombuffer(msgspec.json.encode(self.summary), np.uint8)}
        for number, network in enumerate([self.particular, *self.general]):
            arrays |= {f"weights {number} {depth}": layer.astype("f2") for depth, layer in enumerate(network.weights)}
            arrays |= {f"biases {number} {depth}": layer for depth, layer in enumerate(network.biases)}
        for number, forest in self.forests.items():
            arrays |= {f"{field.name} {number}": getattr(forest, field.name) for field in fields(Forest)}
        scratch = path.with_suffix(".part")
        with scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
        scratch.replace(path)

    @staticmethod
    def load(path: Path) -> "Learned":
        with np.load(path, allow_pickle=False) as stored:
            document = stored["summary"].tobytes()
            check_version(path, "a model", version_of(document), FORMAT)
            networks: dict[str, Network] = defaultdict(lambda: Network([], []))
            forests = {}
            for name in stored.files:
                match name.split():
                    case ["weights", number, _]:
                        networks[number].weights.append(stored[name].astype("f4"))
                    case ["biases", number, _]:
                        networks[number].biases.append(stored[name].astype("f4"))
                    case ["roots", number]:
                        forests[int(number)] = Forest(*(stored[f"{field.name} {number}"] for field in fields(Forest)))
        particular, *general = networks.values()
        return Learned(msgspec.json.decode(document, type=Summary), particular, general, forests)
