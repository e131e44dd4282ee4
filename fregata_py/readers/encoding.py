"""How a training file became vectors and labels. It is saved with the model, and applied to every later file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.arrow.vectors import sparse_vectors
from fregata_py.core.errors import InputError
from fregata_py.readers.cells import are_gaps, distinct, is_gap, to_numbers
from fregata_py.readers.vectors import examples, examples_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from fregata_py.readers.tables import Table

VERSION = 1
NUMBER, CATEGORY, VECTOR, LABEL, UNUSED = ROLES = ("number", "category", "vector", "label", "unused")
CLASS, QUANTITY, ID = TARGETS = ("class", "quantity", "id")


@dataclass(frozen=True)
class Field:
    """One column of the training file."""

    name: str  # Empty where the file gave none.
    role: str
    fill: float | None = None  # For a gap among numbers. None leaves it NaN.
    values: list[str] | None = None  # The categories, with "" for a gap; or the labels, unless they are numbers.


@dataclass(frozen=True)
class Encoding:
    """The default describes LIBSVM, and equally a model that was fitted on a DataFrame."""

    fields: list[Field] = field(default_factory=lambda: [Field("label", LABEL), Field("features", VECTOR)])
    decimal: str = "."
    zero_based: bool = False
    target: str = CLASS  # What the label's column holds. An id only names its row.

    @property
    def label(self) -> Field:
        return next(each for each in self.fields if each.role == LABEL)

    @property
    def features(self) -> list[Field]:
        return [each for each in self.fields if each.role in (NUMBER, CATEGORY, VECTOR)]

    @property
    def takes_vectors(self) -> bool:
        return self.features[0].role == VECTOR

    def label_name(self, label: float) -> str:
        """A class as the user wrote it."""
        return self.label.values[int(label)] if self.label.values else str(int(label))

    def feature_names(self) -> list[str]:
        """For each position of a table's vectors. A column with no name goes by its number."""
        used = [
            (each.name or f"column {at}", each)
            for at, each in enumerate(self.fields, 1)
            if each.role in (NUMBER, CATEGORY)
        ]
        return [text for name, each in used for text in [f"{name}={value}" for value in each.values or []] or [name]]

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION} | asdict(self)

    @classmethod
    def from_json(cls, saved: Any) -> Encoding:
        if isinstance(saved, dict) and saved.get("version", VERSION) != VERSION:
            raise InputError(
                f"The model describes its input in format {saved['version']!r}, and this release reads "
                f"format {VERSION}. Upgrade fregata-py."
            )
        try:
            fields = [Field(**each) for each in saved["fields"]]
            encoding = cls(fields, saved["decimal"], saved["zero_based"], saved.get("target", CLASS))
            sound = all(map(_is_sound, fields)) and encoding.label and encoding.features and encoding.target in TARGETS
        except (KeyError, TypeError, StopIteration):
            sound = False
        if not sound:
            raise InputError("The model's description of its input is damaged. Train the model again.")
        return encoding


def _is_sound(each: Field) -> bool:
    texts = isinstance(each.values, list) and all(isinstance(value, str) for value in each.values)
    values = texts or (each.values is None and each.role != CATEGORY)
    return isinstance(each.name, str) and each.role in ROLES and isinstance(each.fill, int | float | None) and values


def label_codes(names: list[str]) -> dict[str, int]:
    """Each label's number. A final full stop is optional, as UCI's test files end every line with one."""
    codes = {name.removesuffix(".") + end: code for code, name in enumerate(names) for end in ("", ".")}
    return codes | {name: code for code, name in enumerate(names)}


def encode(
    table: Table, features: list[tuple[int, Field]], label: tuple[int, Field] | None, ids: bool = False
) -> DataFrame:
    """A lazy frame from the given columns of a checked table. Without a label it is for predictions, so ordered.

    With `ids`, the label's cells are passed on as they are.
    """
    frame, decoder = table.select([index for index, _ in features] + ([label[0]] if label else []))
    decimal, vector = table.decimal, features[0][0] if features[0][1].role == VECTOR else None

    def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch, cells in decoder(batches):
            rows = _vectors(len(batch), cells, features, decimal) if vector is None else cells[vector]
            if label is None:
                yield examples(np.full(len(batch), np.nan), rows, batch)
            elif ids:
                yield examples(as_ids(cells[label[0]]), rows, None)
            else:
                yield examples(_labels(cells[label[0]], label[1], decimal), rows, None)

    kinds = None if vector is None else table.vectors[vector], table.id_type(label[0]) if label and ids else None
    return frame.mapInArrow(convert, examples_schema(label is None, *kinds))


def as_ids(cells: pa.Array) -> pa.Array:
    """With null for a gap."""
    return pc.if_else(are_gaps(cells), None, cells) if pa.types.is_string(cells.type) else cells


def _labels(cells: pa.Array, label: Field, decimal: str) -> np.ndarray:
    if label.values is None:
        return to_numbers(cells, decimal)
    codes, (texts, rows) = label_codes(label.values), distinct(cells)
    return np.array([codes.get(text, np.nan) for text in texts], np.float64)[rows]


def _vectors(rows: int, cells: dict[int, pa.Array], features: list[tuple[int, Field]], decimal: str) -> pa.Array:
    """Every column gives a row one entry: its number, or a 1 at its category. An unknown category gives none."""
    indices, values = np.empty((len(features), rows), np.int32), np.empty((len(features), rows))
    width = 0
    for at, (index, feature) in enumerate(features):
        if feature.values is None:
            numbers = to_numbers(cells[index], decimal)
            indices[at] = width
            values[at] = numbers if feature.fill is None else np.where(np.isnan(numbers), feature.fill, numbers)
            width += 1
        else:
            codes, (texts, positions) = {text: code for code, text in enumerate(feature.values)}, distinct(cells[index])
            found = np.array([codes.get("" if is_gap(text) else text, -1) for text in texts], np.int32)[positions]
            indices[at], values[at] = width + found, found >= 0
            width += len(feature.values)
    present = values.T != 0
    return sparse_vectors(np.append(0, present.sum(axis=1).cumsum()), indices.T[present], values.T[present], width)
