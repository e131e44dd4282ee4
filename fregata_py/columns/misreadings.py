"""Columns whose type says one thing and whose cells suggest another. They are refused, with both mends."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.columns.design import Design
from fregata_py.columns.levels import TableCounts
from fregata_py.columns.terms import TEXT
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array

_FEWEST_LEVELS = 50  # With no more than this, each string can be learnt as a level, whatever it spells.
_JUDGED_LEVELS = 4096
_NUMERAL = r"^\s*[-+(\x{2212}]?\s?\p{Sc}?\s?(\d[\d,.' ]*|[.,]\d+)([eE][-+]?\d+)?\s?[%)\p{Sc}]?\s*$"
_WHOLE = r"^\s*[-+]?\d[\d ]*$"
_DOTTED = r"\.\d*\.\d{1,2}\b|(\.\d+){3}"  # Versions, addresses and dates.
_TIME = r"^\s*\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ]\d\d?:\d\d.*)?$"
_SENTENCE = r"\pL\S*\s+\S+\s+\S*\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}].{9}"
_SMALL_BITS = 32  # Larger whole numbers are hashes, and so ids.


def check_table(design: Design, counts: TableCounts, categorical: Sequence[str]) -> None:
    """Each column of strings, unless the user has said that it is a category."""
    for term in counts.terms:
        column, *crossed_with = (design.columns[at] for at in design.inputs[term.owner])
        if column.kind == TEXT and not crossed_with and column.name not in categorical:
            check_strings(column.name, term.names, term.rows, term.ids)


def check_strings(name: str, names: pa.Array, rows: Array, ids: Array) -> None:
    """From the levels' `names`, such as `city=Oslo`, their counts of rows, and their ids, which are in no order."""
    if len(names) <= _FEWEST_LEVELS:
        return
    judged = np.argpartition(ids, min(_JUDGED_LEVELS, len(ids) - 1))[:_JUDGED_LEVELS]
    judged = judged[np.argsort(ids[judged])]
    texts = pc.utf8_slice_codeunits(names.take(judged), len(name) + 1, 1 << 20)

    def matching(pattern: str) -> Array:
        return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)

    def refusal(kind: str, examples: Array, mend: str) -> InputError:
        return InputError(
            f"Column {name!r} holds strings that look like {kind}, such as {texts[examples.argmax()].as_py()!r:.60}. "
            f"{mend}, or if each string is a category, name the column in categoricalCols."
        )

    is_numeral = matching(_NUMERAL) & ~matching(_DOTTED)
    if is_numeral.mean() > 0.9 and (is_fraction := is_numeral & ~matching(_WHOLE)).mean() > 0.1:
        raise refusal("numbers", is_fraction, "Cast it to double")
    if np.mean(rows == 1) > 0.5:  # Strings that recur make good levels, whatever they spell.
        if (is_time := matching(_TIME)).mean() > 0.9:
            raise refusal("times", is_time, "Cast it to a date or a timestamp")
        if (is_sentence := matching(_SENTENCE)).mean() > 0.5:
            raise refusal("sentences", is_sentence, "Name it in textCols")


def may_be_values(rows: Sequence[Sequence[int | None]]) -> bool:
    """Whether the first rows of an array<long> could be a table's cells: small numbers, in rows of one length."""
    if len(rows) < 2 or len({len(row) for row in rows}) > 1 or not rows[0]:
        return False
    return not any(number is not None and abs(number) >> _SMALL_BITS for row in rows for number in row)


def are_ascending(rows: Sequence[Sequence[int | None]]) -> bool:
    """As the ids of a sparse row are."""
    return all(None not in row and all(a < b for a, b in pairwise(row)) for row in rows)  # type: ignore[operator]


def values_or_ids(name: str, row: Sequence[int | None], mend_for_ids: str) -> InputError:
    return InputError(
        f"Column {name!r} is an array<long>, whose items are read as ids, but its rows look like values, such as "
        f"{list(row)!s:.60}. Cast it to array<double> if they are values, or {mend_for_ids} if they are ids."
    )
