"""Numbers as ncu prints them, which is in the locale of the machine."""

import re

from perfscope.core.reading.numbers import GROUPERS, DecimalMark, NumberProblem, is_blank

_GROUPERS = re.compile(f"[{GROUPERS}]")
_INSTANCES = re.compile(r" [({].*")
_FAILED_VALUE = re.compile(r"[-+]?(nan|inf)\S*|no data|error|#\w+[!?]", re.IGNORECASE)


class NumberFormat:
    """One file's way of writing numbers, learnt from all its values before any is read."""

    def __init__(self) -> None:
        self._mark = DecimalMark()
        self._has_plain_zero = False

    def observe(self, text: str) -> None:
        if "." in text or "," in text:
            self._mark.observe(_bare(text))
        elif text == "0":
            self._has_plain_zero = True

    @property
    def settled(self) -> bool:
        return self._mark.proved is not None

    def parse(self, text: str, metric: str, *, whole: bool) -> float | None:
        """The value, or ``None`` if it is not a number. ``whole`` says that the metric has no fractions."""
        try:
            return self._mark.value(_bare(text), whole=whole)
        except NumberProblem as problem:
            raise NumberProblem(f"{metric}: {problem}") from None

    def is_rounded_zero(self, text: str) -> bool:
        """ncu prints a true zero as "0" and a small value as "0.00", unless it was told to give all values decimals."""
        return self._has_plain_zero and not text.isdigit()


def is_unknown(text: str) -> bool:
    """Whether this is one of the ways in which ncu or a spreadsheet says that there is no value."""
    text = text.removeprefix("(!)").strip()
    return is_blank(text) or _FAILED_VALUE.fullmatch(text) is not None


def _bare(text: str) -> str:
    """Without ncu's mark of doubt, a list of instances, a percent sign, or separators that only ever group."""
    return _GROUPERS.sub("", _INSTANCES.sub("", text.removeprefix("(!)").strip())).removesuffix("%")
