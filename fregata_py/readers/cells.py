"""What a cell means: a number, a gap or a word. A column is an Arrow array of text or, from Parquet, of numbers."""

from __future__ import annotations

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"
GAPS = ("", "?", "na", "n/a", "#n/a", "nan", "null")


def mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def to_numbers(cells: pa.Array, decimal: str = ".") -> np.ndarray:
    """Doubles, with NaN wherever a cell is not a finite number."""
    if not pa.types.is_string(cells.type):
        doubles = pc.cast(cells, pa.float64(), safe=False)
    else:
        if decimal == ",":  # A point then separates thousands, and must not pass for a decimal mark.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        try:
            doubles = pc.cast(cells, pa.float64())
        except pa.ArrowInvalid:
            valid = pc.match_substring_regex(cells, NUMBER)
            doubles = pc.cast(pc.if_else(valid, pc.ascii_ltrim(cells, "+"), "nan"), pa.float64())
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


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return re.match(NUMBER, cell.replace(",", ".")) is not None


def folded(name: str) -> str:
    """A column name without the differences that people do not mean."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def shown(text: str, limit: int = 80) -> str:
    """A user's text, quoted and cut to fit a one-line message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(texts: list[str], limit: int = 8) -> str:
    return ", ".join(shown(text, 30) for text in texts[:limit]) + (", ..." if len(texts) > limit else "")
