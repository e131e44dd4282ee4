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
from fregata_py.readers.cells import are_gaps, folded, is_gap, mask, narrowed, replaced, to_numbers, to_text
from fregata_py.readers.lines import ORDER
from fregata_py.readers.schema import BOOLEAN, CATEGORY, DATE, GROUP, LABEL, TEXT, UNUSED, VECTOR, Field, FileSchema
from fregata_py.readers.sources import ORDER_FIELDS
from fregata_py.readers.tables import Table
from fregata_py.spark.conversions import converted

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Placed(NamedTuple):
    """Where a table has one of the fields."""

    at: int
    field: Field
    column: str  # Its name in the DataFrame.


def in_order(schema: FileSchema) -> list[Placed]:
    """The fields that are read, where the training file had them."""
    placed = map(Placed, range(len(schema.fields)), schema.fields, schema.columns)
    return [each for each in placed if each.field.role != UNUSED]


class Spellings:
    """Finds a text among a field's values, though its letters have another width or case, where only one fits."""

    def __init__(self, field: Field) -> None:
        values = [each for each in field.values or [] if each]
        self._stop = "." if field.role == LABEL else ""  # It is optional, as UCI's test files end every line with one.
        self._values = pa.array(values, pa.string())
        self._exact = {narrowed(value): value for value in values} | {value: value for value in values}
        keys = [folded(value).removesuffix(self._stop) for value in values]
        counts = Counter(keys)
        self._alike = {key: value for key, value in zip(keys, values, strict=True) if counts[key] == 1}

    def find(self, text: str) -> str | None:
        found = self._exact.get(text) or self._exact.get(narrowed(text).removesuffix(self._stop))
        return found or (None if is_gap(text) else self._alike.get(folded(text).removesuffix(self._stop)))

    def mended(self, text: pa.Array) -> pa.Array:
        """With null for a gap."""
        is_odd = ~mask(pc.is_in(text, self._values)) if self._exact else are_gaps(text)
        return replaced(text, is_odd, lambda cell: self.find(cell) or (None if is_gap(cell) else cell))


def frame_of(table: Table, placed: list[Placed], has_ids: bool = False, ordered: bool = False) -> DataFrame:
    """It is lazy. With `has_ids`, the label's cells are passed on as they are. `ordered` adds the `ORDER` columns."""
    frame, decoder = table.select([each.at for each in placed])
    decimal = table.decimal
    fields = [Field("", GROUP) if has_ids and each.field.role == LABEL else each.field for each in placed]
    kinds = [_type(table, each.at, field) for each, field in zip(placed, fields, strict=True)]
    schema = [T.StructField(each.column, kind) for each, kind in zip(placed, kinds, strict=True)]
    schema += ORDER_FIELDS * ordered
    names = [each.name for each in schema]

    def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        spellings = list(map(Spellings, fields))
        for batch, cells in decoder(batches):
            arrays = [_typed(*each, decimal) for each in zip(cells, fields, spellings, strict=True)]
            yield pa.record_batch(arrays + [batch[name] for name in ORDER * ordered], names)

    return converted(frame, convert, schema)


def _is_text(field: Field) -> bool:
    return field.role in (CATEGORY, TEXT) or field.values is not None


def _type(table: Table, at: int, field: Field) -> T.DataType:
    kinds = {
        DATE: T.TimestampType() if field.zone else T.TimestampNTZType(),
        VECTOR: table.vectors.get(at),
        BOOLEAN: T.BooleanType(),
        GROUP: table.numbers.get(at, T.StringType()),
    }
    return kinds.get(field.role) or (T.StringType() if _is_text(field) else T.DoubleType())


def _typed(cells: pa.Array, field: Field, spellings: Spellings, decimal: str) -> pa.Array:
    if field.role in (VECTOR, GROUP):
        return spellings.mended(to_text(cells)) if pa.types.is_string(cells.type) else cells
    if field.role == BOOLEAN:
        return raw.flags(spellings.mended(to_text(cells)), field.name)
    if field.role == DATE:
        coded = to_text(cells).dictionary_encode()
        times, has_zone = dates.to_times(coded.dictionary, field.order or dates.DAY_FIRST)
        micros = times.view(np.int64)
        if field.zone:
            micros = np.where(has_zone, micros, raw.moments(pa.array(times), field.name, True, field.zone)[0])
        return pa.array(micros, pa.timestamp("us", field.zone and "UTC"), mask=np.isnat(times)).take(coded.indices)
    return spellings.mended(to_text(cells)) if _is_text(field) else pa.array(to_numbers(cells, decimal))
