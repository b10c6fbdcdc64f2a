"""The constants of the power model, and the file that holds them."""

from pathlib import Path

import msgspec

from perfscope.models.constants_file import ConstantsFile
from perfscope.models.runtime.model import SHIPPED


class Constants(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults are the priors, from which fitting starts. Chip energies are at the lowest voltage, on 7 nm.

    A stored file is read by name: a constant that it lacks keeps its prior, and one that the model lacks is ignored.
    """

    knee_hz: float = 1.12e9
    """The clock above which voltage has to rise, on a card with HBM that boosts to 1.6 GHz."""
    graphics_knee_factor: float = 1.14
    """Chips with GDDR are laid out for higher clocks."""
    knee_per_boost: float = 0.6
    """The exponent by which the knee follows the boost clock."""
    voltage_slope: float = 0.75
    """The relative rise in voltage for each relative rise in clock past the knee."""
    idle_w: float = 18.0
    idle_per_limit: float = 0.16
    """With ``idle_w``, the idle power at the boost clock of a card that states none."""
    idle_per_voltage: float = 1.1
    idle_per_clock: float = 0.05
    """The two exponents by which idle power falls below the boost clock."""
    awake_j: float = 0.15e-9
    """For each cycle of an SM that has work, whatever the work."""
    tensor_j: float = 1.5e-9
    """For each cycle of an SM whose tensor cores are full, and as wide as an A100's."""
    plain_j: float = 0.75e-9
    """The same for 64 FP32 lanes."""
    per_width: float = 0.55
    """The exponent by which those two grow with the pipe's width: wide pipes share their overhead."""
    busy_per_useful: float = 0.9
    """Tensor cores also multiply padding. Their busy share is the useful share to this power."""
    fused_busy_per_useful: float = 0.5
    """The same for attention and MoE, with their masks, ragged tiles and softmax."""
    fused_factor: float = 1.2
    on_chip_j_per_byte: float = 45e-12
    hbm_j_per_byte: float = 60e-12
    gddr_j_per_byte: float = 140e-12
    eager_interval_s: float = 28e-6
    """The host's time for each listed op of an eager network, with the views and small ops that lists leave out."""
    per_process: float = 0.6
    """The exponent by which the chip's energies follow its process."""


class PowerModel(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    constants: Constants = Constants()
    margin: float = 1.33
    """The factor to each end of the 90% interval of the power that work would draw without a limit."""
    near_margin: float = 1.33
    """The same for eager ops on the cards whose networks were measured, which are at ``near_positions``."""
    near_positions: tuple[list[float], ...] = ()
    idle_margin: float = 1.5
    """The same for the idle power of a card that states none."""

    @staticmethod
    def load(folder: Path = SHIPPED) -> "PowerModel":
        return _FILE.load(folder)

    @staticmethod
    def installed() -> "PowerModel":
        return _FILE.installed()

    def save(self, folder: Path) -> None:
        _FILE.save(self, folder)


_FILE = ConstantsFile("power.json", PowerModel)
