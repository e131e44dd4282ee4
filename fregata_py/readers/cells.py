"""What a cell means: a number, a gap or a word. A column is an Arrow array of text or, from Parquet, of numbers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

GAPS = ("", "?", "na", "n/a", "#n/a", "nan", "null")
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"
_SPACERS = "' \u2019\u00a0\u2009\u202f"  # Besides a point or a comma, these may stand between thousands.


def mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def match(text: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, pattern))


def replaced(text: pa.Array, chosen: np.ndarray, change: Callable[[str], str | None]) -> pa.Array:
    """The text with its chosen cells changed. `change` is called once for each different one."""
    if not chosen.any():
        return text
    old = pc.filter(text, chosen).unique()
    new = pa.array(map(change, old.to_pylist()), pa.string())
    return pc.if_else(chosen, new.take(pc.index_in(text, old)), text)


def to_text(cells: pa.Array) -> pa.Array:
    """Trimmed, with accents composed, and empty for null."""
    text = pc.utf8_trim_whitespace(pc.fill_null(pc.cast(cells, pa.string()), ""))
    return replaced(text, ~mask(pc.string_is_ascii(text)), lambda cell: unicodedata.normalize("NFC", cell))


def to_numbers(cells: pa.Array, decimal: str = "") -> np.ndarray:
    """Doubles, with NaN wherever a cell is not a finite number. With no `decimal` mark, a point is taken for one."""
    values = None
    if decimal != "," or not pa.types.is_string(cells.type):
        with suppress(pa.ArrowInvalid):
            cells[:64].cast(pa.float64(), safe=False)  # A cast is slow to fail on many cells, so a few go first.
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if values is None:
        coded = cells.dictionary_encode("encode")
        is_word = match(text := to_text(coded.dictionary), "[a-df-zA-DF-Z]")
        values = np.full(len(is_word), np.nan)
        values[~is_word] = _spelt_numbers(pc.filter(text, ~is_word), decimal)
        values = values[coded.indices.to_numpy()]
    return np.where(np.isfinite(values), values, np.nan)


def _spelt_numbers(text: pa.Array, decimal: str) -> np.ndarray:
    """Reads full-width digits, any minus sign and marks between thousands."""
    text = pc.replace_substring_regex(all_narrowed(text), "^[\u2212\u2013]", "-")
    marks = f"[{'.' if decimal == ',' else ','}{_SPACERS}]"
    thousands = rf"^[+-]?[1-9]\d{{0,2}}({marks}\d{{2,3}})*{marks}\d{{3}}([{decimal or '.'}]\d*)?$"  # India groups by 2.
    is_grouped = match(text, thousands)
    if not decimal:  # `1,234` could be a fraction.
        is_grouped = is_grouped & ~match(text, r"^[+-]?\d+,\d+$")
    text = pc.if_else(is_grouped, pc.replace_substring_regex(text, marks, ""), text)
    if decimal == ",":  # A point that is left must not pass for a decimal mark.
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    return pc.if_else(match(text, _NUMBER), pc.ascii_ltrim(text, "+"), "nan").cast(pa.float64()).to_numpy()


def are_gaps(text: pa.Array) -> np.ndarray:
    return mask(pc.is_in(pc.ascii_lower(text), value_set=pa.array(GAPS)))


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS


def narrowed(text: str) -> str:
    """With full-width and half-width letters in their usual forms. NFKC would also make 10² into 102."""
    usual = re.sub("[\u3000\uff00-\uffef]", lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return unicodedata.normalize("NFC", usual)


def all_narrowed(text: pa.Array) -> pa.Array:
    return replaced(text, ~mask(pc.string_is_ascii(text)), narrowed)


def folded(name: str) -> str:
    """A name without the differences that people do not mean."""
    return narrowed(name).strip().casefold()


def levels(values: list[str], keeps_gaps: bool = False) -> list[str]:
    """A category's values. Of those that differ only in their letters' width, the usual one is kept, if it is there."""
    usual_last = sorted(values, key=lambda each: narrowed(each) == each)
    return sorted({narrowed(each): each for each in usual_last if keeps_gaps or not is_gap(each)}.values())


def differing_in_case(values: list[str]) -> str:
    """Two such values, if there are any. Case can carry meaning, as in grades or codes, so they are never merged."""
    first: dict[str, str] = {}
    pairs = ([first.setdefault(folded(value), value), value] for value in values)
    return next((listed(pair) for pair in pairs if pair[0] != pair[1]), "")


def shown(text: str, limit: int = 80) -> str:
    """A user's text, quoted and cut to fit a one-line message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(texts: list[str], limit: int = 8) -> str:
    return ", ".join(shown(text, 30) for text in texts[:limit]) + (", ..." if len(texts) > limit else "")
