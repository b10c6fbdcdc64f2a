"""The one rule for numbers whose locale is unknown: "84.480" is 84480 in one file and 84.48 in another.

A file has one decimal mark, and a number that can be read in only one way, such as "66,9", proves which. A number that
can be read in two ways follows that proof. Where there is none, it is refused.
"""

import re

BLANKS = frozenset(
    ("", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a.", "#n/a", "[n/a]", "<na>", "nan", "null", "\\n", "none")
)
"""What people, spreadsheets, data frames and databases write for "no value", in lower case."""

GROUPERS = " '\u2019\u00a0\u202f\u2009\ufffd"
"""What separates thousands, and never decimals. U+FFFD is one of the others, saved in a Windows code page."""

_OTHER_MARK = {".": ",", ",": "."}
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)"
        # Plain digits, or groups of three. India has groups of two before the last.
        rf"(\d*|[1-9]\d{{0,2}}([{other}{GROUPERS}]\d{{2,3}})*[{other}{GROUPERS}]\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", other + GROUPERS) for mark, other in _OTHER_MARK.items()}
_KEPT_AS_TEXT = re.compile(r"""'(.*)|="(.*)\"""")
"""How a spreadsheet is told to leave a number as it was typed."""


class NumberProblem(Exception):
    """A value cannot be read for certain. Readers add its place and the next step."""


def is_blank(cell: object) -> bool:
    """Whether a cell says that there is no value."""
    return str(cell).strip().lower() in BLANKS


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that the text allows; empty if it is not a number."""
    if wrapped := _KEPT_AS_TEXT.fullmatch(text):
        text = wrapped[1] or wrapped[2] or ""
    found = {mark: float(text.translate(_TO_PLAIN[mark])) for mark, form in _FORMS.items() if form.fullmatch(text)}
    if _differ(found) and "e" in text.lower():
        # Nobody groups thousands before an exponent.
        return {mark: value for mark, value in found.items() if mark in text}
    return found


class DecimalMark:
    """One file's decimal mark. Show it all the file's numbers, and then ask it for their values."""

    def __init__(self, *, expect_point: bool = False) -> None:
        """``expect_point`` reads "1.234" as programs write it, unless a number proves a decimal comma."""
        self._expect_point = expect_point
        self._proofs: dict[str, str] = {}
        """For each mark, a number that makes sense with no other."""

    @property
    def proved(self) -> str | None:
        """The mark, if the numbers prove one and only one."""
        return next(iter(self._proofs)) if len(self._proofs) == 1 else None

    def observe(self, text: str, *, whole: bool = False) -> None:
        """Learn from a number. ``whole`` says that it has no fraction, which settles "4.096"."""
        if "." not in text and "," not in text:
            return
        found = readings(text)
        if whole and _differ(found):
            found = {mark: value for mark, value in found.items() if value.is_integer()}
        if len(found) == 1:
            self._proofs.setdefault(next(iter(found)), text)

    def check_unmixed(self) -> None:
        """Both marks in one table are the sign that a spreadsheet of another locale has changed some of its numbers."""
        if len(self._proofs) > 1:
            raise NumberProblem(self._mixture())

    def value(self, text: str, *, whole: bool = False) -> float | None:
        """What the text means in this file; ``None`` if it is not a number."""
        found = readings(text)
        if not _differ(found):
            return next(iter(found.values()), None)
        if self.proved:
            return found[self.proved]
        as_decimal, as_thousands = sorted(found.values(), key=abs)
        looks_decimal = self._expect_point and "." in text
        if whole and not looks_decimal:
            return as_thousands
        if looks_decimal and not whole:
            return as_decimal
        why = self._mixture() if self._proofs else "no other number shows which mark is the decimal one"
        raise NumberProblem(f"{text!r} is ambiguous: it may mean {as_decimal:g} or {as_thousands:g}, and {why}")

    def _mixture(self) -> str:
        return f"the file mixes decimal points ({self._proofs['.']!r}) and decimal commas ({self._proofs[',']!r})"


def _differ(found: dict[str, float]) -> bool:
    return len(set(found.values())) > 1
