"""One scan that checks a table's rows and counts what each column holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.core.errors import InputError
from fregata_py.readers import dates, sources
from fregata_py.readers.cells import MAX_CATEGORIES, MAX_CATEGORY_LENGTH, are_gaps, distinct, mask, to_numbers, to_text
from fregata_py.readers.delimited import OpenQuoteError
from fregata_py.readers.lines import file_of
from fregata_py.readers.tables import Table

TOTAL = r"(?i)^(grand )?totals?:?$"


@dataclass
class Profile:
    """What one column holds."""

    numbers: int
    gaps: int
    words: int
    word: list[str]  # The first word, and its file.
    values: list[str] | None  # Its words, or all its cells if asked. None if they pass the limits.
    totals: int  # Its cells that name a row of sums.
    dates: Counter[str]  # As `dates.counted` gives them.

    @property
    def filled(self) -> int:
        return self.numbers + self.words

    @property
    def has_dates(self) -> bool:
        """Numbers such as 20240131 are dates only if every cell is one."""
        return 2 * self.dates[dates.LIKE] > self.filled if self.words else bool(self.numbers and self.date_orders)

    @property
    def date_orders(self) -> list[str]:
        return dates.orders(self.dates, self.filled)


def survey(table: Table, columns: list[int], all_values: set[int]) -> tuple[int, dict[int, Profile]]:
    """The number of rows and each column's profile. For `all_values`, numbers and gaps are listed too."""
    frame, decoder = table.select(columns)
    decimal = table.decimal

    def summaries(batches: Iterable[pa.RecordBatch]) -> Iterator[sources.Summary]:
        try:
            for batch, cells in decoder(batches):
                profiles = [_profile(batch, cells[index], decimal, index in all_values) for index in columns]
                yield {"rows": len(batch), "columns": profiles}
        except InputError as error:
            yield {"error": error}

    found = sources.scan(table.path, frame, summaries, _merge)
    if "error" in found:
        raise found["error"]
    if not found.get("rows"):
        raise sources.no_rows(table.path)
    return found["rows"], {index: Profile(**each) for index, each in zip(columns, found["columns"], strict=True)}


def _profile(batch: pa.RecordBatch, cells: pa.Array, decimal: str, all_values: bool) -> sources.Summary:
    values = to_numbers(cells, decimal)
    others = np.flatnonzero(np.isnan(values))
    count = len(values) - len(others)
    words, totals = others, 0
    if len(others):
        text = to_text(cells.take(others))
        words = others[~are_gaps(text)]
        totals = int(mask(pc.match_substring_regex(text, TOTAL)).sum())  # `true_count` can crash pyarrow 14.
    texts = distinct(cells if all_values else cells.take(words))[0] if all_values or len(words) else []
    word = [distinct(cells.take(words[:1]))[0][0][:200], file_of(batch, int(words[0]))] if len(words) else []
    maybe_dates = np.union1d(words, np.flatnonzero((values > 19e6) & (values < 21e6)))
    found = dates.counted(to_text(cells.take(maybe_dates))) if len(maybe_dates) else Counter()
    return vars(Profile(count, len(others) - len(words), len(words), word, _within_limits(set(texts)), totals, found))


def _within_limits(values: set[str]) -> list[str] | None:
    fits = len(values) <= MAX_CATEGORIES and max(map(len, values), default=0) <= MAX_CATEGORY_LENGTH
    return sorted(values) if fits else None


def _merge(left: sources.Summary, right: sources.Summary) -> sources.Summary:
    if failed := [each for each in (left, right) if "error" in each]:
        # A task that starts inside a quoted cell meets faults that are none, so the open quote before it comes first.
        return max(failed, key=lambda each: isinstance(each["error"], OpenQuoteError))
    pairs = zip(left["columns"], right["columns"], strict=True)
    columns = [vars(_merged(Profile(**one), Profile(**other))) for one, other in pairs]
    return {"rows": left["rows"] + right["rows"], "columns": columns}


def _merged(left: Profile, right: Profile) -> Profile:
    numbers = left.numbers + right.numbers
    values = None if left.values is None or right.values is None else _within_limits({*left.values, *right.values})
    gaps, words, totals = left.gaps + right.gaps, left.words + right.words, left.totals + right.totals
    return Profile(numbers, gaps, words, left.word or right.word, values, totals, left.dates + right.dates)
