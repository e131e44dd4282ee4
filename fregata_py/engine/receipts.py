"""Proof that a scan learnt from the rows that the fit counted: each task counts what its mapper reads.

Spark may plan each query afresh, so a sample of a join, say, can be other rows every time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from fregata_py._errors import RowsChangedError
from fregata_py.engine.labels import Census, LabelCounter, Names, add_censuses
from fregata_py.engine.records import Mapper, Merger

_SHARD = -2


@dataclass(frozen=True)
class Receipts:
    expected: Census
    names: Names
    numeric: bool

    def mapping(self, mapper: Mapper, index: int, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
        """The mapper's values, and then the census of its rows."""
        counter = LabelCounter(self.names, self.numeric)
        yield from mapper(index, map(counter.add, batches))
        yield _SHARD, counter.census()

    def merging(self, merger: Merger, values: Iterator[Any]) -> Any:
        first = next(values)
        values = chain([first], values)
        return add_censuses(values, self.names) if isinstance(first, Census) else merger(values)

    def confirmed(self, values: list[Any]) -> tuple[list[Any], Census]:
        """From all that a scan gave: the mapper's values, and the census of the whole scan."""
        seen = add_censuses((value for value in values if isinstance(value, Census)), self.names)
        if (seen.rows, seen.checksum) != (self.expected.rows, self.expected.checksum):
            raise RowsChangedError
        return [value for value in values if not isinstance(value, Census)], seen
