"""What the runner and the nursery say to each other."""

import msgspec

from perfscope.collectors.virtual.calls.limits import CallLimits

MOST_MESSAGE_BYTES = 1 << 16
OUTPUT = "output.txt"
"""In a call's scratch folder, what its process printed."""


class Order(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    """The call's scratch folder, which holds its request."""
    environment: dict[str, str]
    limits: CallLimits
    confined: bool
    shared_folders: tuple[str, ...] = ()
    """What every call may read beside the libraries. None may write there."""


class Ending(msgspec.Struct, frozen=True):
    status: int
    """Negative for a signal."""
    excess: str | None
    """The limit for which it was ended."""
    jail_error: str | None
    """Why it could not be confined, and so ran nothing."""
