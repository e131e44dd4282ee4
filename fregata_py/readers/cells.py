"""What a cell means: a number, a gap or a word. A column is an Arrow array of text or, from Parquet, of numbers."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"
GAPS = ("", "?", "na", "n/a", "#n/a", "nan", "null")
MAX_CATEGORIES, MAX_CATEGORY_LENGTH = 10_000, 1_000
"""Within these, a column's values are listed, and a label's must be."""
_MINUS, _SPACERS = "^[\u2212\u2013]", "' \u2019\u00a0\u2009\u202f"


def mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _grouped(decimal: str) -> str:
    """A number with marks between its thousands. Where the decimal mark is not known, `1,234` is not one."""
    marks, point = f"[{'.' if decimal == ',' else ','}{_SPACERS}]", re.escape(decimal or ".")
    groups = rf"[1-9][0-9]{{0,2}}(?:{marks}[0-9]{{2,3}})*{marks}[0-9]{{3}}"  # India groups by two.
    if decimal:
        return rf"^[+-]?{groups}(?:{point}[0-9]*)?$"
    return rf"^[+-]?(?:{groups}\.[0-9]*|[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{3}}){{2,}}|(?:[{_SPACERS}][0-9]{{3}})+))$"


_GROUPED = {mark: _grouped(mark) for mark in ("", ".", ",")}


def _from_text(cells: pa.Array, decimal: str) -> pa.Array:
    coded = cells.dictionary_encode()
    text = pc.replace_substring_regex(coded.dictionary, _MINUS, "-")
    bare = pc.replace_substring_regex(text, f"[{'.' if decimal == ',' else ','}{_SPACERS}]", "")
    text = pc.if_else(pc.match_substring_regex(text, _GROUPED[decimal]), bare, text)
    if decimal == ",":  # A point that is left must not pass for a decimal mark.
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    valid = pc.match_substring_regex(text, NUMBER)
    return pc.cast(pc.if_else(valid, pc.ascii_ltrim(text, "+"), "nan"), pa.float64()).take(coded.indices)


def to_numbers(cells: pa.Array, decimal: str = "") -> np.ndarray:
    """Doubles, with NaN wherever a cell is not a finite number. With no `decimal` mark, a point is taken for one."""
    if pa.types.is_string(cells.type) and decimal == ",":
        doubles = _from_text(cells, decimal)
    else:
        try:
            doubles = pc.cast(cells, pa.float64(), safe=False)
        except pa.ArrowInvalid:
            doubles = _from_text(cells, decimal)
    values = doubles.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def to_text(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.fill_null(pc.cast(cells, pa.string()), ""))


def are_gaps(text: pa.Array) -> np.ndarray:
    return mask(pc.is_in(pc.ascii_lower(text), value_set=pa.array(GAPS)))


def distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The different texts of a column, with accents composed, and each row's position among them."""
    coded = to_text(cells).dictionary_encode()
    return [unicodedata.normalize("NFC", text) for text in coded.dictionary.to_pylist()], coded.indices.to_numpy()


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS


@lru_cache(1 << 16)
def decimal_marks(cell: str) -> list[str]:
    """Those under which a cell is a number."""
    text = re.sub(_MINUS, "-", cell)
    plain = {".": text, ",": text.replace(".", "_").replace(",", ".")}
    return [mark for mark in plain if re.match(NUMBER, plain[mark]) or re.match(_GROUPED[mark], text)]


def is_number(cell: str) -> bool:
    return bool(decimal_marks(cell))


def narrowed(text: str) -> str:
    """With full-width and half-width letters in their usual forms. NFKC would also make 10² into 102."""
    usual = re.sub("[\u3000\uff00-\uffef]", lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return unicodedata.normalize("NFC", usual)


def folded(name: str) -> str:
    """A name without the differences that people do not mean."""
    return narrowed(name).strip().casefold()


def shown(text: str, limit: int = 80) -> str:
    """A user's text, quoted and cut to fit a one-line message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(texts: list[str], limit: int = 8) -> str:
    return ", ".join(shown(text, 30) for text in texts[:limit]) + (", ..." if len(texts) > limit else "")
