"""A structure that a kernel takes by value, where its very bytes are known."""

import msgspec


class Structure(msgspec.Struct, frozen=True, tag=True):
    """One whole parameter. Each pointer in it has a "ptr" of its own, after the last parameter's argument."""

    contents: str
    """Its bytes, in hexadecimal."""
    pointers: tuple[tuple[int, int], ...] = ()
    """The offset of each pointer, and the position of its "ptr" among the launch's arguments."""
