"""A table's raw columns: what kind each is, and how it is sent to the encoder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import declared, misreadings, packing, terms
from fregata_py.columns.design import Design
from fregata_py.columns.terms import BOOLEAN, CODE, MAP, NUMBER, TEXT, TIMES, TOKEN_LIST, VECTOR, InputColumn
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import IDS
from fregata_py.core.rows import OPEN_WIDTH
from fregata_py.spark import columns

_PLAIN = {
    T.BooleanType: BOOLEAN,
    T.StringType: TEXT,
    T.DateType: terms.DATE,
    T.TimestampNTZType: terms.CLOCK,
    T.TimestampType: terms.INSTANT,
}
_WORDS = {NUMBER: "numbers", CODE: "numbers", BOOLEAN: "booleans", VECTOR: "vectors"}
_WORDS |= dict.fromkeys((TEXT, terms.PROSE), "strings")
_WORDS |= dict.fromkeys(TIMES, "dates or timestamps")
_PEEK_ROWS, _PEEK_ITEMS = 16, 4096
Found = tuple[Column | str, T.StructField]
"""A column, or a reference to it. Making a `Column` costs a dozen calls to the JVM, so that is put off."""


def _cells(found: Found) -> Column:
    return F.col(found[0]) if isinstance(found[0], str) else found[0]


def described(name: str, field: T.StructField, is_categorical: bool) -> InputColumn:
    """From the schema alone."""
    return replace(_described(name, field, is_categorical), collation=columns.collation_of(field.dataType))


def _described(name: str, field: T.StructField, is_categorical: bool) -> InputColumn:
    kind, attributes = field.dataType, field.metadata.get("ml_attr", {})
    if isinstance(kind, T.NumericType):
        if attributes.get("type") == "nominal":
            return InputColumn(name, NUMBER, levels={0: attributes.get("vals", [])})
        return InputColumn(name, CODE if is_categorical else NUMBER)
    if plain := _PLAIN.get(type(kind)):
        return InputColumn(name, plain, is_level=is_categorical and plain != TEXT)
    if isinstance(kind, T.MapType) and isinstance(kind.valueType, T.StringType | T.NumericType | T.BooleanType):
        if isinstance(kind.keyType, T.StringType | T.IntegralType):
            is_level = isinstance(kind.valueType, T.StringType)
            return InputColumn(name, MAP, is_level, has_ids=isinstance(kind.keyType, T.IntegralType))
    elif isinstance(kind, T.ArrayType) and is_categorical and isinstance(kind.elementType, T.IntegralType):
        return InputColumn(name, TOKEN_LIST, has_ids=True)
    elif keys := columns.key_kind(kind):
        return InputColumn(name, TOKEN_LIST, has_ids=keys == IDS)
    elif keys is not None:
        if is_categorical:
            raise InputError(f"categoricalCols has {name!r}, whose {kind.simpleString()} cannot be codes. Take it out.")
        groups = attributes.get("attrs", {})
        labels = {each["idx"]: each["name"] for group in groups.values() for each in group if "name" in each}
        levels = {each["idx"]: each.get("vals", []) for each in groups.get("nominal", [])}
        return InputColumn(name, VECTOR, width=attributes.get("num_attrs", 0), labels=labels, levels=levels)
    raise InputError(
        f"Column {name!r} holds {kind.simpleString():.80}, which cannot be a feature. Cast it to a number, a boolean, "
        "a string, a date, a timestamp, an array or a map, or leave it out."
    )


def parts_of(column: InputColumn, found: Found) -> dict[str, Column]:
    """As `terms_of` takes them."""
    cells, kind = _cells(found), found[1].dataType
    if isinstance(kind, T.NullType):
        return {"values": cells.cast("array<double>")} if column.kind == VECTOR else {"cells": cells}
    if column.kind == VECTOR:
        return columns.vector_parts(cells, kind)
    if column.kind in TIMES and isinstance(kind, T.TimestampType) != (column.kind == terms.INSTANT):
        return {"cells": cells.cast("timestamp" if column.kind == terms.INSTANT else "timestamp_ntz")}
    return {"cells": cells.cast("double") if column.kind == NUMBER and isinstance(kind, T.DecimalType) else cells}


class TableColumns:
    """What `Features` is for one column."""

    keys, open_width, is_vector = "", False, False

    def __init__(self, frame: DataFrame, design: Design, found: Sequence[Found]) -> None:
        self.spark, self._frame, self._design, self._found = frame.sparkSession, frame, design, found
        self.has_lists = any(each.kind in terms.LISTS for each in design.columns)

    @cached_property
    def inputs(self) -> dict[str, Column]:
        return self._inputs_of(range(len(self._found)))

    @property
    def packed_inputs(self) -> dict[str, Column]:
        """As `inputs`, with most numbers and texts packed."""
        numbers = packing.packed_places(self._design.columns, packing.NUMBERS)
        texts = packing.packed_places(self._design.columns, packing.TEXTS)
        if any(columns.collation_of(self._found[at][1].dataType) for at in texts):
            texts = []  # Spark would refuse an array of several collations.
        inputs = self._inputs_of(sorted(set(range(len(self._found))) - {*numbers, *texts}))
        if numbers:
            # The last item makes Spark turn all the others into doubles.
            inputs[packing.NUMBERS] = F.array(*(self._found[at][0] for at in numbers), F.lit(0.0))
        if texts:
            null = F.lit(packing.NULL)
            cells = [F.coalesce(self._found[at][0], null) for at in texts]
            inputs[packing.TEXTS] = F.concat_ws(packing.SEPARATOR, F.lit(""), *cells)
        return inputs

    def _inputs_of(self, places: Iterable[int]) -> dict[str, Column]:
        parts = ((at, parts_of(self._design.columns[at], self._found[at])) for at in places)
        return {f"{part}{at}": each for at, own in parts for part, each in own.items()}

    @staticmethod
    def for_training(frame: DataFrame, names: ColumnNames) -> TableColumns:
        fields = columns.struct_fields(frame)
        names = declared.with_fields(names, lambda name: fields.get(name, [name]))
        used, inputs = declared.numbered(names.columns, names.crosses, names.categorical)
        found, categorical = columns.references(frame, used, "featuresCols"), set(names.categorical)
        _check_spellings(used, frame)
        label = names.label if names.label in frame.columns else names.label.strip("`")
        alike = {label, *(name for name in used if name.lower() == label.lower())}
        if label in used or (len(alike) > 1 and not alike <= set(frame.columns)):
            raise InputError(f"Column {names.label!r} is the label, so it cannot be a feature too. Take it out.")
        kinds = [described(name, field, name in categorical) for name, (_, field) in zip(used, found, strict=True)]
        for column, (reference, _) in zip(kinds, found, strict=True):
            if column.kind == TOKEN_LIST and column.has_ids and column.name not in categorical:
                _check_ids(frame, F.col(reference), column.name)
        return TableColumns(frame, declared.design_of(names, kinds, inputs, frame.columns), found)

    @staticmethod
    def like(frame: DataFrame, design: Design) -> TableColumns:
        """The columns that a model was trained on. A change of type is taken where it cannot change a meaning."""
        names = [column.name for column in design.columns]
        found = columns.references(frame, names, "")
        for trained, (_, field) in zip(design.columns, found, strict=True):
            if not isinstance(field.dataType, T.NullType):
                _check_alike(trained, described(trained.name, field, trained.has_ids and trained.kind != MAP), field)
        return TableColumns(frame, design, found)

    @cached_property
    def design(self) -> Design:
        """With what only Spark can tell: the time zone, and the width of vectors that do not declare one."""
        found, zone = list(self._design.columns), ""
        for at, column in enumerate(found):
            if column.kind in TIMES:
                zone = zone or session_zone(self._frame)
                found[at] = replace(column, zone=zone)
            elif column.kind == VECTOR and self._found[at][1].metadata.get(OPEN_WIDTH):
                found[at] = replace(column, width=0)
            elif column.kind == VECTOR and not column.width:
                width = columns.width_of(parts_of(column, self._found[at]))
                rows = self._frame.where(_cells(self._found[at]).isNotNull()).select(width).take(1)
                found[at] = replace(column, width=rows[0][0] if rows else 0)
        return Design(found, self._design.inputs)

    @property
    def row_bytes(self) -> int:
        return 2048 if self.has_lists else min(100 + 16 * len(self.inputs), 2048)


def features_of(frame: DataFrame, names: ColumnNames) -> columns.Features | TableColumns:
    """For training."""
    return TableColumns.for_training(frame, names) if names.columns else columns.Features(frame, names.features)


def for_crosser(
    frame: DataFrame, names: list[str], inputs: Any, categorical: Sequence[str]
) -> tuple[Design, dict[str, Column]]:
    """`FeatureCrosser` has no fit, so its ids depend on no metadata, and on Spark's own spelling of a category."""
    kinds, found = [], []
    for name, (cells, field) in zip(names, columns.find_all(frame, names, "inputCols"), strict=True):
        is_list = isinstance(field.dataType, T.ArrayType | T.MapType) or columns.is_vector(field.dataType)
        column = described(name, T.StructField(name, field.dataType), name in categorical and not is_list)
        if column.kind in (CODE, BOOLEAN):
            column, cells = InputColumn(name, TEXT), spelt(cells, field.dataType)
        kinds.append(column)
        found.append((cells, field))
    design = Design(kinds, inputs)
    return design, TableColumns(frame, design, found).inputs


def spelt(cells: Column, kind: T.DataType) -> Column:
    """Levels as strings. 7 and 7.0 are one, so that a change of type between training and scoring is harmless."""
    if not isinstance(kind, T.FractionalType):
        return cells.cast("string")
    whole = F.when((cells == F.rint(cells)) & (F.abs(cells) < 2**53), cells.cast("long").cast("string"))
    return F.when(~F.isnan(cells), F.coalesce(whole, cells.cast("string")))


def session_zone(frame: DataFrame) -> str:
    """By a query, since serverless compute may not show its settings."""
    return str(frame.sparkSession.sql("SELECT current_timezone()").collect()[0][0])


def _check_ids(frame: DataFrame, cells: Column, name: str) -> None:
    first = frame.where(cells.isNotNull()).select(F.slice(cells, 1, _PEEK_ITEMS)).take(_PEEK_ROWS)
    if misreadings.may_be_values(rows := [row[0] for row in first]):
        raise misreadings.values_or_ids(name, rows[0], "name it in categoricalCols")


def _check_spellings(given: list[str], frame: DataFrame) -> None:
    """Outside Spark a column is found by its plain name, so no other way to reach one is taken."""
    known = {*frame.columns, *columns.nested(frame)}
    folded = set(map(str.lower, known))
    uses = Counter(map(str.lower, given))
    for name in (each for each in given if each not in known):
        if uses[name.lower()] > 1:
            raise InputError(f"Column {name!r} is named in two letter cases. Spell it as the DataFrame does.")
        if name.lower() not in folded:
            raise InputError(
                f"{name!r} is not among the DataFrame's columns. Name a column with no backticks, whatever its "
                "characters, and a struct's field as a.b."
            )


def _words(column: InputColumn) -> str:
    keys, values = "whole numbers" if column.has_ids else "strings", "strings" if column.is_level else "numbers"
    return _WORDS.get(column.kind) or (f"maps from {keys} to {values}" if column.kind == MAP else f"arrays of {keys}")


def _check_alike(trained: InputColumn, given: InputColumn, field: T.StructField) -> None:
    name, pair = trained.name, (trained.kind, given.kind)
    if _words(trained) != _words(given) and pair not in ((CODE, TEXT), (BOOLEAN, NUMBER)):
        raise InputError(
            f"Column {name!r} holds {field.dataType.simpleString():.80}, but the model was trained on "
            f"{_words(trained)}. Cast it."
        )
    if trained.width and given.width not in (0, trained.width):
        raise InputError(
            f"Column {name!r} has {given.width:,} features, but the model was trained on {trained.width:,}."
        )
    known = set(trained.labels.values())
    moved = any(label in known and label != trained.labels.get(at) for at, label in given.labels.items())
    if moved or any(
        levels and trained.levels.get(at, levels) not in (levels, []) for at, levels in given.levels.items()
    ):
        raise InputError(
            f"Column {name!r} has its features or categories in another order than in training. "
            "Build it with the same fitted feature pipeline."
        )
