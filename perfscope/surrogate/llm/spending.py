"""What an LLM forecaster has used, and how every command and server reports it."""

from collections.abc import Iterable
from dataclasses import dataclass

from perfscope.analysis.units import counted


@dataclass
class Spent:
    """What a forecaster has used since it was made."""

    calls: int = 0
    """Every request, refused and repeated ones included."""
    tokens: int = 0
    """In and out, as the endpoint counts them. Estimated from the text's length where it does not say."""
    seconds: float = 0.0
    answered: int = 0
    cached: int = 0
    """How many of the answers came from the cache."""
    abstained: int = 0

    def to_json(self) -> dict[str, float]:
        return {**vars(self), "seconds": round(self.seconds, 3)}

    def __str__(self) -> str:
        return (
            f"{counted(self.calls, 'call')}, {counted(self.tokens, 'token')}, {self.seconds:.1f} s; "
            f"{self.answered:,} answered ({self.cached:,} cached), {self.abstained:,} not"
        )


def spending_json(forecasters: Iterable[object]) -> dict[str, dict[str, float]]:
    """The key ``llm`` of an answer; nothing if none of the forecasters is an LLM."""
    spent = _spent_by(forecasters)
    return {"llm": spent.to_json()} if spent else {}


def spending_notes(forecasters: Iterable[object]) -> list[str]:
    """The sentence that stands for `spending_json` in text."""
    spent = _spent_by(forecasters)
    return [f"The LLM: {spent}."] if spent else []


def _spent_by(forecasters: Iterable[object]) -> Spent | None:
    """Told by its attribute, so that a search without an LLM does not load the LLM's libraries."""
    accounts = (getattr(forecaster, "spent", None) for forecaster in forecasters)
    return next((spent for spent in accounts if isinstance(spent, Spent)), None)
