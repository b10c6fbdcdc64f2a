"""The user's price file: a CSV table, or JSON or TOML."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfscope.collectors.locale_numbers import readings
from perfscope.collectors.readers.text_table import Layout, TextTable
from perfscope.core.catalogue import find_gpu, name_note
from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.core.text import read_text

MAX_BYTES = 1 << 20
MAX_OFFERS = 500
_FORMAT = "See docs/choose.md for the format."
_COLUMNS = {
    "gpu": ("gpu", "gpu_type", "gpu_model", "gpu_name", "card", "accelerator", "model", "name", "id"),
    "gpus": ("gpus", "gpu_count", "num_gpus", "gpus_per_machine", "gpus_per_node", "gpus_per_instance", "count"),
    "available": ("available", "availability", "max_machines", "quota"),
    "currency": ("currency",),
    "label": ("label", "instance", "instance_type", "provider", "name"),
}
_PRICE = re.compile(r"price|cost|hourly|per_?h|(^|_)(rate|usd|eur|gbp|h|hr|hour)($|_)")
_OTHER_UNIT = re.compile(
    r"(^|_)(s|sec|second|min|minute|day|daily|week|mo|month|monthly|year|yr|tokens?|cents?|kwh)s?($|_)"
)
_CURRENCY = re.compile(r"[$€£¥₹]|(?<![A-Za-z])(USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD)(?![A-Za-z])", re.IGNORECASE)
_SYMBOLS = {"$": "USD", "€": "EUR", "£": "GBP", "₹": "INR"}
_PER_HOUR = re.compile(r"(/|per) ?(h|hr|hour)$", re.IGNORECASE)
_BLANKS = ("", "-", "n/a", "na", "#n/a", "none", "null")
Row = tuple[str, Mapping[str, Any]]
"""Where it stands, and its cells by heading."""


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A machine for rent."""

    gpu: Gpu
    price_per_gpu_hour: float | None = None
    gpus: int | None = None
    """In one machine. ``None`` if they are rented one by one."""
    available: int | None = None
    """Machines, or GPUs if those are rented one by one."""
    label: str | None = None


@dataclass
class Prices:
    offers: list[Offer] = field(default_factory=list)
    currency: str | None = None
    warnings: list[str] = field(default_factory=list)


def read_prices(path: Path) -> Prices:
    """A row whose GPU is unknown or that has no price is left out with a warning. Anything doubtful is refused."""
    prices, left_out, currencies = Prices(), [], set()
    rows = list(_rows(path))
    if len(rows) > MAX_OFFERS:
        raise InputError(f"{path} has over {MAX_OFFERS} prices, the limit. Keep those that you would rent.")
    mark = _decimal_mark([cells[_price_heading(f"{path}, {place}", cells)] for place, cells in rows])
    for place, cells in rows:
        where = f"{path}, {place}"
        heading, named = _price_heading(where, cells), _named(cells)
        if "gpu" not in named:
            raise InputError(f"{where}: no GPU is named. {_FORMAT}")
        size, name = re.fullmatch(r"(?:(\d+) ?[x\u00d7] ?)?(.*)", str(named["gpu"]).strip(), re.DOTALL).groups()  # type: ignore[union-attr]
        try:
            gpu = find_gpu(str(path.parent / name) if name.lower().endswith((".json", ".toml", ".csv")) else name)
        except InputError as error:
            left_out.append(f"{place}: {error}")
            continue
        if _is_blank(cells[heading]):
            left_out.append(f"{place}: {name} has no price.")
            continue
        gpus = _count(where, "gpus", named.get("gpus", size), least=1)
        per_gpu = _price(where, cells[heading], mark) / (1 if "gpu" in _key(heading) else gpus or 1)
        priced = f"{heading} {cells[heading]} {named.get('currency', '')}"
        currencies |= {_SYMBOLS.get(m[0], m[0].upper()) for m in _CURRENCY.finditer(priced)}
        available, label = _count(where, "available", named.get("available"), least=0), named.get("label")
        label = None if label is None else str(label)[:60]
        prices.offers.append(Offer(gpu=gpu, price_per_gpu_hour=per_gpu, gpus=gpus, available=available, label=label))
        prices.warnings += filter(None, [name_note(name, gpu)])
    if len(currencies) > 1:
        raise InputError(f"{path} has prices in {' and '.join(sorted(currencies))}. Convert them to one currency.")
    if not prices.offers:
        raise InputError(f"{path} has no usable price. {left_out[0] if left_out else _FORMAT}")
    prices.currency = next(iter(currencies), None)
    prices.warnings += [f"Left out {path.name}, {problem}" for problem in left_out[:5]]
    prices.warnings += [f"Left out {len(left_out) - 5} more rows of {path.name}."] * (len(left_out) > 5)
    return prices


def _rows(path: Path) -> Iterator[Row]:
    text = read_text(path, "price file", MAX_BYTES)
    is_json = path.suffix.lower() == ".json" or re.match(r"\s*(\{|\[\s*\{)", text)
    if not is_json and path.suffix.lower() != ".toml" and not re.search(r'^ *(?!sep=)[\w" .-]+=', text, re.MULTILINE):
        return _table_rows(path, text)
    try:
        return _records(path, json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}. {_FORMAT}") from error


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def _records(path: Path, content: Any) -> Iterator[Row]:
    """A list of objects, or GPU names with a price or an object each; either may stand under one key."""
    while isinstance(content, dict):
        inner = [value for key, value in content.items() if _key(key) in ("prices", "offers", "gpus", "gpu", "data")]
        if len(inner) != 1 or not isinstance(inner[0], list | dict):
            break
        currency, content = content.get("currency"), inner[0]
        if currency:
            return ((place, {"currency": currency, **cells}) for place, cells in _records(path, content))
    if isinstance(content, dict) and not any(_key(key) == "gpu" for key in content):
        content = [{"gpu": key, **(one if isinstance(one, dict) else {"price": one})} for key, one in content.items()]
    entries = content if isinstance(content, list) else [content]
    if not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path}: each entry must have a gpu and a price. {_FORMAT}")
    return ((f"entry {number}", entry) for number, entry in enumerate(entries, 1))


def _table_rows(path: Path, text: str) -> Iterator[Row]:
    def accepts(table: TextTable) -> bool:
        keys = [_key(heading) for heading in _headings(table)]
        return len(keys) > 1 and any(key in _COLUMNS["gpu"] for key in keys) and any(map(_PRICE.search, keys))

    tables = Layout(re.compile("|".join(_COLUMNS["gpu"]), re.IGNORECASE), accepts).tables(text)
    if not tables:
        raise InputError(f"{path} has no header with the columns gpu and price_per_hour. {_FORMAT}")
    for table in tables:
        if len(set(headings := _headings(table))) < len(headings):
            raise InputError(f"{path} has two columns of one name. Keep one.")
        for number, line in table.strays.items():
            cells = [cell.strip(' "') for cell in line.split(table.delimiter)]
            if len(cells) > len(headings) and not line.lstrip().startswith("#"):
                raise InputError(f"{path}, line {number} has more cells than the header. Quote any cell with a comma.")
            if len(cells) > 1 and not line.lstrip().startswith("#"):
                yield f"line {number}", dict.fromkeys(headings, "") | dict(zip(headings, cells, strict=False))
        for number, row in zip(table.line_numbers, table.rows, strict=True):
            if not row[0].startswith("#"):
                yield f"line {number}", dict(zip(headings, row, strict=True))


def _headings(table: TextTable) -> list[str]:
    return [f"{name} {unit}".strip() for name, unit in zip(table.names, table.units, strict=True)]


def _key(heading: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


def _is_blank(cell: Any) -> bool:
    return str(cell).strip().lower() in _BLANKS


def _named(cells: Mapping[str, Any]) -> dict[str, Any]:
    """The cells that are filled in, by what they mean. Each is used once."""
    free, named = {_key(heading): cell for heading, cell in cells.items()}, {}
    for meaning, keys in _COLUMNS.items():
        if (key := next((key for key in keys if key in free), None)) and not _is_blank(cell := free.pop(key)):
            named[meaning] = cell
    return named


def _price_heading(where: str, cells: Mapping[str, Any]) -> str:
    priced = [heading for heading in cells if _PRICE.search(_key(heading))]
    hourly = [heading for heading in priced if not _OTHER_UNIT.search(_key(heading))]
    if len(hourly) > 1:
        raise InputError(f"{where}: both {hourly[0]!r:.40} and {hourly[1]!r:.40} may be the price. Keep one.")
    if not hourly:
        problem = f"{priced[0]!r:.40} is not a price for an hour" if priced else "there is no price"
        raise InputError(f"{where}: {problem}. Give price_per_hour.")
    return hourly[0]


def _readings(cell: Any) -> dict[str, float]:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return dict.fromkeys(".,", float(min(cell, 1e300)))
    return readings(_PER_HOUR.sub("", _CURRENCY.sub("", str(cell)[:100]).strip()).strip())


def _decimal_mark(cells: list[Any]) -> str | None:
    """The mark that some price proves, if they agree."""
    marks = {next(iter(found)) for found in map(_readings, cells) if len(found) == 1}
    return marks.pop() if len(marks) == 1 else None


def _price(where: str, cell: Any, mark: str | None) -> float:
    found = _readings(cell)
    values = {found[mark]} if mark in found else set(found.values())
    if len(values) > 1:
        options = " or ".join(f"{value:g}" for value in sorted(values))
        raise InputError(f"{where}: the price {cell!r:.40} may be {options}. Write it with two or four decimals.")
    if not values or not 0 < min(values) < 1e9:
        raise InputError(f"{where}: the price is {cell!r:.40}. Give a number above 0, for one hour.")
    return values.pop()


def _count(where: str, name: str, cell: Any, *, least: int) -> int | None:
    if cell is None:
        return None
    if not (digits := re.fullmatch(r"(\d{1,6})([.,]0{1,2})?", str(cell).strip(), re.ASCII)) or int(digits[1]) < least:
        raise InputError(f"{where}: {name} is {cell!r:.40}. Give a whole number from {least} up, or leave it blank.")
    return int(digits[1])
