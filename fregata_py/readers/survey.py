"""One scan that checks a table's rows and counts what each column holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.readers import dates, sources
from fregata_py.readers.cells import are_gaps, mask, match, to_numbers, to_text
from fregata_py.readers.schema import MAX_CATEGORIES
from fregata_py.readers.tables import Table

MAX_CATEGORY_LENGTH = 1_000
TOTAL = r"(?i)^(grand )?totals?:?$"
_KINDS_OF_WORD = {
    "total": TOTAL,
    "dressed": r"^[-+\x{2212}($€£¥ ]*\d[\d.,'\x{2019}\s]*[-)%$€£¥]?$",  # Such as $12 and 7%.
    "code": r"^([0-9a-f]{8,}|\d{4,}[A-Za-z]{1,2}|[A-Za-z]{1,3}\d{4,})$",  # Such as 85123A and C536379.
}
_KINDS_OF_NUMBER = {
    "code": r"^\d+(e\d+)?$",
    "long": r"^\d{10,}$",
    "inexact": r"^\d{17,}$",  # A double cannot hold all its digits.
    "epoch": r"^1[2-9]\d{8}(\d{3})?$",  # Seconds or milliseconds from 1970 to a time from 2008 to 2033.
}


@dataclass
class Profile:
    """What one column holds."""

    counts: Counter[str]
    """Of its "gap", "word" and "number" cells, and of their kinds, such as "code word". Of those like a "date", those
    that each of `dates.ORDERS` reads, and those whose order is "unclear". And of "different words" and "different
    numbers", which count a value once in each batch."""
    word: str  # The first.
    lengths: set[int]  # Of its numbers' texts.
    texts: pa.Array | None  # Its different cells. None if they pass the limits.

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
    """It is given at least one column."""
    frame, decoder = table.select(columns)
    decimal = table.decimal

    def summaries(batches: Iterable[pa.RecordBatch]) -> Iterator[list[Profile]]:
        return ([profile(each, decimal) for each in cells] for batch, cells in decoder(batches) if len(batch))

    found = sources.scan(table.path, frame, summaries, lambda left, right: list(map(_merged, left, right)))
    return dict(zip(columns, found, strict=True))


def profile(cells: pa.Array, decimal: str) -> Profile:
    different, rows = cells.value_counts().flatten()
    texts, rows = to_text(different), rows.to_numpy()
    is_number = np.isfinite(to_numbers(texts, decimal))
    is_gap = are_gaps(texts)
    is_word = ~is_number & ~is_gap
    counts = Counter(gap=int(rows[is_gap].sum()))
    for name, chosen, kinds in ("word", is_word, _KINDS_OF_WORD), ("number", is_number, _KINDS_OF_NUMBER):
        counts.update({name: int(rows[chosen].sum()), f"different {name}s": int(chosen.sum())})
        own = texts.filter(chosen)
        counts.update({f"{kind} {name}": int(rows[chosen][match(own, each)].sum()) for kind, each in kinds.items()})
    if (is_date := match(texts, dates.SHAPE)).any():
        counts.update({name: int(rows[is_date][flags].sum()) for name, flags in _readings(texts.filter(is_date))})
    word = texts[int(is_word.argmax())].as_py()[:200] if is_word.any() else ""
    lengths = set(pc.binary_length(texts.filter(is_number)).unique().to_pylist())
    return Profile(counts, word, lengths, _within_limits(texts))


def _readings(texts: pa.Array) -> Iterable[tuple[str, np.ndarray]]:
    """For cells that look like dates, which of them each of `Profile.counts` takes in."""
    times = {order: dates.to_times(texts, order)[0] for order in dates.ORDERS}
    rivals = np.stack([times[order] for order in dates.ORDERS if order != dates.HOURS])
    is_unclear = np.fmax.reduce(rivals) > np.fmin.reduce(rivals)
    found = {order: ~np.isnat(each) for order, each in times.items()}
    is_dotted = is_unclear & match(texts, r"^\D*\d+\.")
    return (found | {"date": mask(texts.is_valid()), "unclear": is_unclear, "dotted": is_dotted}).items()


def _within_limits(texts: pa.Array) -> pa.Array | None:
    texts = texts.unique()
    return (
        texts if len(texts) <= MAX_CATEGORIES and pc.max(pc.utf8_length(texts)).as_py() <= MAX_CATEGORY_LENGTH else None
    )


def _merged(left: Profile, right: Profile) -> Profile:
    is_listed = left.texts is not None and right.texts is not None
    texts = _within_limits(pa.concat_arrays([left.texts, right.texts])) if is_listed else None
    return Profile(left.counts + right.counts, left.word or right.word, left.lengths | right.lengths, texts)
