"""Dates and times, as people and spreadsheets write them. A pattern finds them, and `strptime` reads the day."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.readers.cells import all_narrowed, match

DAY_FIRST = "day-first"
HOURS = "YYMMDDHH"  # As click logs write an hour: 14102109.
_FORMATS = {  # Of a date's numbers and month, with spaces between them, in each order.
    DAY_FIRST: ["%d %m %Y", "%d %m %y"],
    "month-first": ["%m %d %Y", "%m %d %y"],
    "year-first": [],
}
_IN_ANY_ORDER = ["%Y %m %d", "%Y%m%d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d"]
ORDERS = (*_FORMATS, HOURS)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-y]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATES = (
    r"\d{4}(?:[-/.年년月월] ?\d\d?){2}[.日일]?",
    r"(?:\d\d?[-/.] ?){2}(?:\d\d){1,2}\.?",
    r"(?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d|\d\d(?:0\d|1[0-2])[0-3]\d[0-2]\d",
    rf"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|(?:0[1-9]|1[0-2])[-/](?:19|20)\d\d|{_MONTH}[- ]\d{{4}}",
    rf"(?:{_DAY}[-/ ]?{_MONTH},?[-/ ]?|{_MONTH}[-/ ]{_DAY},?[-/ ])(?:\d\d){{1,2}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?",
    rf"{_DAY} (?:de )?[^ -@]{{3,10}}\.? (?:de )?(?:19|20)\d\d",  # In another language it is a date that cannot be read.
)
SHAPE = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>{'|'.join(_DATES)})"
    r"(?:[t ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    "[ \u202f]?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)


@lru_cache(1 << 16)
def _day(text: str, order: str) -> datetime | None:
    parts = " ".join(part if part.isdigit() else part[:3] for part in re.findall(r"\d+|[^\W\d]{3,}", text))
    if order == HOURS:
        parts, formats = " ".join(re.findall("..", text)), ["%y %m %d %H"]
    elif order == "year-first" and re.fullmatch(r"\d\d-\d\d-\d\d", text):  # With other marks, no one means that.
        formats = ["%y %m %d"]
    else:
        formats = [*_FORMATS[order], *_IN_ANY_ORDER, "%b %Y"] if not re.match(r"(?!19|20)\d{8}", text) else []
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(parts, each)
    return None


def to_times(text: pa.Array, order: str) -> tuple[np.ndarray, np.ndarray]:
    """Times in microseconds, with NaT for what is none, and which cells name their time zone, and so are in UTC."""
    found = pc.extract_regex(all_narrowed(text), SHAPE)
    parts = {field.name: pc.fill_null(part, "") for field, part in zip(found.type, found.flatten(), strict=True)}
    coded = parts["date"].dictionary_encode()
    days = np.array([_day(day, order) if day else None for day in coded.dictionary.to_pylist()], "datetime64[us]")

    def number(name: str) -> np.ndarray:
        return pc.binary_join_element_wise("0", parts[name], "").cast(pa.float64()).to_numpy()

    has_half = match(parts["half"], ".")
    is_sound = (number("hour") <= np.where(has_half, 12, 24)) & (number("minute") < 60) & (number("second") < 61)
    hour = np.where(has_half, number("hour") % 12 + 12 * match(parts["half"], "[pP]"), number("hour"))
    offset = np.where(match(parts["sign"], "-"), -1, 1) * (60 * number("hours") + number("minutes"))
    seconds = 3600 * hour + 60 * (number("minute") - offset) + number("second")
    times = days[coded.indices.to_numpy()] + np.rint(1e6 * seconds).astype("timedelta64[us]")
    return np.where(is_sound, times, np.datetime64("NaT")), match(parts["zone"], ".") | match(parts["sign"], ".")
