"""Dates and times, as people and spreadsheets write them."""

from __future__ import annotations

import re
from collections import Counter
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.columns.cells import DAY
from fregata_py.readers.cells import mask

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = ORDERS = "day-first", "month-first", "year-first"
"""They matter only to three numbers of which the first is no year in full."""
LIKE, UNCLEAR, DOTTED = "like", "unclear", "dotted"

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_WEEKDAY, _DAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?", r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR, _MONTH_NUMBER = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])"
_DATES = (
    r"\d{4}(?:[-/.] ?\d\d?){2}\.?",
    r"(?:\d\d?[-/.] ?){2}(?:\d{4}|\d\d)\.?",
    r"\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]",
    rf"{_YEAR}{_MONTH_NUMBER}(?:[0-2]\d|3[01])",
    rf"{_YEAR}[-/]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-/]{_YEAR}|{_MONTH}[- ]\d{{4}}",
    rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?(?:\d{{4}}|\d\d)",
    rf"{_MONTH}[-/ ]{_DAY},?[-/ ](?:\d{{4}}|\d\d)",
    rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?",
    rf"{_DAY} (?:de )?\pL{{3,10}}\.? (?:de )?{_YEAR}",  # In another language it is a date that cannot be read.
)
_TIME = (
    r"(?:[t ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?[ \x{202f}]?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_SHAPE = rf"^{_WEEKDAY}(?P<date>{'|'.join(_DATES)}){_TIME}$"


class Readings(NamedTuple):
    """Of the cells that look like dates."""

    at: np.ndarray
    """Their rows."""
    days: np.ndarray
    """Since 1970, with a column for each of `ORDERS`. NaN where there is no such day, or no such time."""
    micros: np.ndarray
    """Since midnight, less any offset from UTC."""
    has_zone: np.ndarray
    is_dotted: np.ndarray


def _day(year: str, month: str | int, day: str) -> float:
    """As in POSIX, a year of two digits is from 1969 to 2068."""
    try:
        full = int(year) if len(year) > 2 else 1969 + (int(year) - 69) % 100
        return date(full, int(month), int(day)).toordinal() - date(1970, 1, 1).toordinal()
    except ValueError:
        return np.nan


@lru_cache(1 << 16)
def _days(text: str) -> tuple[float, ...]:
    numbers, words = re.findall(r"\d+", text), re.findall(r"[^\W\d]{3,}", text)
    if words:
        month = _MONTHS.index(words[0][:3]) + 1 if words[0][:3] in _MONTHS else 0
        year, day = (*numbers, "1")[:2] if len(numbers[0]) == 4 else numbers[::-1]
        return (_day(year, month, day),) * 3
    if len(numbers) < 3 or len(numbers[0]) == 4:
        numbers = [text[:4], text[4:6], text[6:]] if len(numbers) == 1 else numbers
        return (_day(*[*(numbers if len(numbers[0]) == 4 else numbers[::-1]), "1"][:3]),) * 3
    first, second, third = numbers
    is_short = re.fullmatch(r"\d\d-\d\d-\d\d", text)
    return _day(third, second, first), _day(third, first, second), _day(first, second, third) if is_short else np.nan


def read(text: pa.Array) -> Readings:
    lower = pc.ascii_lower(text)
    at = np.flatnonzero(mask(pc.match_substring_regex(lower, _SHAPE)))
    found = pc.extract_regex(lower.take(at), _SHAPE)
    coded = found.field("date").dictionary_encode()
    days = np.array(list(map(_days, coded.dictionary.to_pylist())), float).reshape(-1, 3)[coded.indices.to_numpy()]

    def number(name: str) -> np.ndarray:
        return pc.binary_join_element_wise("0", found.field(name), "").cast(pa.float64()).to_numpy()

    def holds(name: str, pattern: str) -> np.ndarray:
        return mask(pc.match_substring_regex(found.field(name), pattern))

    hour, minute, second = number("hour"), number("minute"), number("second")
    days[(hour > np.where(holds("half", "m"), 12, 24)) | (minute > 59) | (second >= 61)] = np.nan
    hour = np.where(holds("half", "m"), hour % 12 + 12 * holds("half", "p"), hour)
    minute = minute - np.where(holds("sign", "-"), -1, 1) * (60 * number("hours") + number("minutes"))
    micros = np.rint(((hour * 60 + minute) * 60 + second) * 1e6).astype(np.int64)
    return Readings(at, days, micros, holds("zone", ".") | holds("sign", "."), holds("date", r"^\d+\."))


def counted(text: pa.Array) -> Counter[str]:
    """The cells that look like dates, those that each order reads, and those that two orders read differently."""
    found = read(text)
    unclear = np.fmax.reduce(found.days, axis=1) > np.fmin.reduce(found.days, axis=1)
    counts = dict(zip(ORDERS, np.isfinite(found.days).sum(axis=0).tolist(), strict=True))
    return Counter(counts | {LIKE: len(found.at), UNCLEAR: unclear.sum(), DOTTED: (unclear & found.is_dotted).sum()})


def orders(counts: Counter[str], cells: int) -> list[str]:
    """Those that read all of a column. With dots, the day comes first wherever it can."""
    fitting = [order for order in ORDERS if counts[order] == cells]
    return [DAY_FIRST] if DAY_FIRST in fitting and counts[DOTTED] == counts[UNCLEAR] > 0 else fitting


def to_micros(text: pa.Array, order: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Microseconds since 1970, which cells are dates, and which of those name their time zone, and so are in UTC."""
    found, micros = read(text), np.zeros(len(text), np.int64)
    days, (is_date, has_zone) = found.days[:, ORDERS.index(order)], np.zeros((2, len(text)), bool)
    micros[found.at] = np.nan_to_num(days).astype(np.int64) * DAY + found.micros
    is_date[found.at], has_zone[found.at] = np.isfinite(days), found.has_zone
    return micros, is_date, has_zone
