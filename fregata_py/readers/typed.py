"""A checked table's cells as a DataFrame of numbers, strings and times, for an estimator's `featuresCols`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from fregata_py.columns import cells as raw
from fregata_py.readers import dates
from fregata_py.readers.cells import are_gaps, distinct, folded, is_gap, narrowed, to_numbers, to_text
from fregata_py.readers.lines import ORDER
from fregata_py.readers.schema import BOOLEAN, CATEGORY, DATE, LABEL, VECTOR, Field
from fregata_py.readers.tables import Table
from fregata_py.readers.vectors import ORDER_FIELDS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Placed(NamedTuple):
    """Where a table has one of the fields."""

    at: int
    field: Field
    column: str
    """Its name in the DataFrame."""


class Spellings:
    """Finds a text among a field's values, though its letters have another width or case, where only one fits."""

    def __init__(self, field: Field) -> None:
        values, self._is_label = [each for each in field.values or [] if each], field.role == LABEL
        self._exact = {narrowed(value): value for value in values} | {value: value for value in values}
        counts = Counter(map(self._key, values))
        self._alike = {key: value for value in values if counts[key := self._key(value)] == 1}

    def _key(self, text: str) -> str:
        """A label's final full stop is optional, as UCI's test files end every line with one."""
        return folded(text).removesuffix("." * self._is_label)

    def find(self, text: str) -> str | None:
        found = self._exact.get(text) or self._exact.get(narrowed(text).removesuffix("." * self._is_label))
        return found or (None if is_gap(text) else self._alike.get(self._key(text)))


def frame_of(table: Table, placed: list[Placed], has_ids: bool = False, ordered: bool = False) -> DataFrame:
    """It is lazy. With `has_ids`, the label's cells are passed on as they are. `ordered` adds the `ORDER` columns."""
    frame, decoder = table.select([each.at for each in placed])
    decimal, plain = table.decimal, [f"c{at}" for at in range(len(placed))] + list(ORDER) * ordered

    def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        spellings = [Spellings(each.field) for each in placed]
        for batch, cells in decoder(batches):
            arrays = [
                as_ids(cells[at]) if has_ids and field.role == LABEL else _typed(cells[at], field, known, decimal)
                for (at, field, _), known in zip(placed, spellings, strict=True)
            ]
            yield pa.record_batch(arrays + [batch[name] for name in ORDER * ordered], plain)

    kinds = [
        table.id_type(at) if has_ids and field.role == LABEL else _type(table, at, field) for at, field, _ in placed
    ]
    schema = T.StructType([*map(T.StructField, plain, kinds), *ORDER_FIELDS * ordered])
    return frame.mapInArrow(convert, schema).toDF(*(each.column for each in placed), *ORDER * ordered)


def as_ids(cells: pa.Array) -> pa.Array:
    """With null for a gap."""
    return pc.if_else(are_gaps(cells), None, cells) if pa.types.is_string(cells.type) else cells


def _is_text(field: Field) -> bool:
    return field.role == CATEGORY or (field.role == LABEL and field.values is not None)


def _type(table: Table, at: int, field: Field) -> T.DataType:
    if field.role == DATE:
        return T.TimestampType() if field.zone else T.TimestampNTZType()
    kinds = {VECTOR: table.vectors.get(at), BOOLEAN: T.BooleanType()}
    return kinds.get(field.role) or (T.StringType() if _is_text(field) else T.DoubleType())


def _typed(cells: pa.Array, field: Field, known: Spellings, decimal: str) -> pa.Array:
    if field.role == VECTOR:
        return cells
    if field.role == BOOLEAN:
        return raw.flags(as_ids(to_text(cells)), field.name)
    if field.role == DATE:
        micros, is_date, has_zone = dates.to_micros(to_text(cells), field.order or dates.DAY_FIRST)
        if field.zone:
            local = raw.moments(pa.array(micros, pa.timestamp("us")), field.name, True, field.zone)[0]
            micros = np.where(has_zone, micros, local)
        return pa.array(micros, pa.timestamp("us", field.zone and "UTC"), mask=~is_date)
    if not _is_text(field):
        return pa.array(to_numbers(cells, decimal))
    texts, rows = distinct(cells)
    return pa.array([known.find(text) or (None if is_gap(text) else text) for text in texts], pa.string()).take(rows)
