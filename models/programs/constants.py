"""The fitted constants for whole programs, and the file that holds them."""

from pathlib import Path

import msgspec

from perfscope.models.constants_file import ConstantsFile
from perfscope.models.runtime.model import SHIPPED


class ProgramModel(msgspec.Struct, frozen=True, kw_only=True):
    """A ``margin`` is the half-width of the 90% interval of a time's logarithm, between two unlike cards."""

    carried: float = 0.6
    """How much of the operator models' error on the source card recurs on an unlike one."""
    known_margin: float = 0.3
    unknown_margin: float = 0.5
    """For one kernel whose work is known, and for one whose work is not."""

    @staticmethod
    def load(folder: Path = SHIPPED) -> "ProgramModel":
        return _FILE.load(folder)

    @staticmethod
    def installed() -> "ProgramModel":
        return _FILE.installed()

    def save(self, folder: Path) -> None:
        _FILE.save(self, folder)


_FILE = ConstantsFile("programs.json", ProgramModel)
