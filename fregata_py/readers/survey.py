"""One scan that checks a table's rows and counts what each column holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.readers import dates, sources
from fregata_py.readers.cells import all_narrowed, are_gaps, mask, match, to_numbers, to_text
from fregata_py.readers.schema import MAX_CATEGORIES
from fregata_py.readers.tables import Table

MAX_CATEGORY_LENGTH = 1_000
TOTALS = ["total", "totals", "total:", "grand total", "grand total:"]
DRESSED = r"[-+\u2212($€£¥ ]*\d[\d.,'\u2019\s]*[-)%$€£¥]?"  # A number with more to it, such as $12 or 7%.
CODE = r"[0-9a-fA-F]{8,}|\d{4,}[A-Za-z]{1,2}|[A-Za-z]{1,3}\d{4,}"  # Such as 54ee7fb3, 85123A and C536379.
_BATCHES_AT_ONCE = 16  # A profile works on a column's different cells, so more rows at once cost less.
_DATE_PROBES = 30  # Reading dates is slow, so these first cells show whether it is worth it.
_EXAMPLES = 200  # Of a column's words, and of its numbers.


@dataclass
class Profile:
    """What one column holds."""

    counts: Counter[str]
    """Of its "gap", "word", "number" and "total" cells. Of those like a "date", those that each of `dates.ORDERS`
    reads, those whose order is "unclear", and those of them that are "dotted". And of "different words" and "different
    numbers", which count a value once in each group of batches."""
    words: list[str]  # The first different ones.
    numbers: list[str]  # The same.
    texts: pa.Array | None  # All its different cells. None if they pass the limits.

    @cached_property
    def values(self) -> list[str] | None:
        return None if self.texts is None else sorted(self.texts.to_pylist())

    @property
    def filled(self) -> int:
        return self.counts["number"] + self.counts["word"]

    @property
    def date_orders(self) -> list[str]:
        """Those that read every cell. With dots, the day comes first wherever it can."""
        fitting = [order for order in dates.ORDERS if self.counts[order] == self.filled > 0]
        is_dotted = dates.DAY_FIRST in fitting and self.counts["dotted"] == self.counts["unclear"] > 0
        return [dates.DAY_FIRST] if is_dotted else fitting


def survey(table: Table, columns: list[int]) -> dict[int, Profile]:
    frame, decoder = table.select(columns)
    decimal = table.decimal

    def summaries(batches: Iterable[pa.RecordBatch]) -> Iterator[list[Profile]]:
        filled = (cells for batch, cells in decoder(batches) if len(batch))
        while group := list(islice(filled, _BATCHES_AT_ONCE)):
            yield [profile(pa.chunked_array(parts), decimal) for parts in zip(*group, strict=True)]

    found = sources.scan(table.path, frame, summaries, lambda left, right: list(map(_merged, left, right)))
    return dict(zip(columns, found, strict=True))


def profile(cells: pa.Array, decimal: str) -> Profile:
    different, rows = cells.value_counts().flatten()
    texts, rows = to_text(different), rows.to_numpy()
    is_number = np.isfinite(to_numbers(texts, decimal))
    is_gap = are_gaps(texts)
    is_word = ~is_number & ~is_gap
    is_total = mask(pc.is_in(pc.ascii_lower(texts), pa.array(TOTALS)))
    kinds = {"gap": is_gap, "word": is_word, "number": is_number, "total": is_total}
    counts = Counter({name: int(rows[chosen].sum()) for name, chosen in kinds.items()})
    counts.update({"different words": int(is_word.sum()), "different numbers": int(is_number.sum())})
    if share(all_narrowed(pc.filter(texts, ~is_gap)[:_DATE_PROBES]).to_pylist(), dates.SHAPE) > 0.2:
        counts.update({name: int(rows[chosen].sum()) for name, chosen in _readings(texts).items()})
    words = pc.filter(texts, is_word)[:_EXAMPLES].to_pylist()
    numbers = pc.filter(texts, is_number)[:_EXAMPLES].to_pylist()
    return Profile(counts, [word[:MAX_CATEGORY_LENGTH] for word in words], numbers, _within_limits(texts))


def _readings(texts: pa.Array) -> dict[str, np.ndarray]:
    """The cells that each of a profile's counts of dates takes in."""
    times = {order: dates.to_times(texts, order)[0] for order in dates.ORDERS}
    rivals = np.stack([times[order] for order in dates.ORDERS if order != dates.HOURS])
    is_unclear = np.fmax.reduce(rivals) > np.fmin.reduce(rivals)
    found = {order: ~np.isnat(each) for order, each in times.items()}
    is_dotted = is_unclear & match(texts, r"^\D*\d+\.")
    return found | {"date": match(all_narrowed(texts), dates.SHAPE), "unclear": is_unclear, "dotted": is_dotted}


def _within_limits(texts: pa.Array) -> pa.Array | None:
    if len(texts) > 2 * MAX_CATEGORIES or len(texts := texts.unique()) > MAX_CATEGORIES:
        return None
    return texts if pc.max(pc.utf8_length(texts)).as_py() <= MAX_CATEGORY_LENGTH else None


def _merged(left: Profile, right: Profile) -> Profile:
    is_listed = left.texts is not None and right.texts is not None
    texts = _within_limits(pa.concat_arrays([left.texts, right.texts])) if is_listed else None
    words = [*dict.fromkeys(left.words + right.words)][:_EXAMPLES]
    numbers = [*dict.fromkeys(left.numbers + right.numbers)][:_EXAMPLES]
    return Profile(left.counts + right.counts, words, numbers, texts)


def share(examples: list[str], pattern: str) -> float:
    """Of those that match in full. 0 if there are none."""
    return sum(re.fullmatch(pattern, each) is not None for each in examples) / max(len(examples), 1)
