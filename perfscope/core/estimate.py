"""A value with its uncertainty."""

import msgspec


class Estimate(msgspec.Struct, frozen=True):
    """A value with a 90% interval, in the unit that the field holding it names."""

    value: float
    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low <= self.value <= self.high:
            raise ValueError(f"{self.value} is outside its own interval [{self.low}, {self.high}]")

    def scaled(self, factor: float) -> "Estimate":
        """This many times as much, for a factor that is exact and not negative."""
        return Estimate(self.value * factor, self.low * factor, self.high * factor)
