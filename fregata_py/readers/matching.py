"""Fitting a later table to the encoding of the training file."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fregata_py.core.errors import InputError
from fregata_py.readers.cells import folded, is_gap, listed, shown
from fregata_py.readers.encoding import CATEGORY, LABEL, NUMBER, UNUSED, VECTOR, Encoding, Field, encode, label_codes
from fregata_py.readers.learning import Note, missing_labels, row_of_sums, stray_word
from fregata_py.readers.sniffing import Known
from fregata_py.readers.survey import TOTAL, Profile, survey
from fregata_py.readers.tables import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def known(encoding: Encoding) -> Known:
    return Known(
        names={folded(each.name) for each in encoding.features if each.name},
        words={folded(value) for each in encoding.fields for value in each.values or [] if value},
        has_numbers=any(each.role == NUMBER for each in encoding.fields),
        decimal=encoding.decimal,
    )


def split_roles(placed: list[tuple[int, Field]]) -> tuple[list[tuple[int, Field]], tuple[int, Field] | None]:
    features = [pair for pair in placed if pair[1].role not in (LABEL, UNUSED)]
    return features, next((pair for pair in placed if pair[1].role == LABEL), None)


def apply(table: Table, encoding: Encoding, labelled: bool, note: Note) -> DataFrame:
    """Check the table against the encoding in one scan, and encode it."""
    by_name = table.names is not None and bool(encoding.label.name)
    placed = _by_name(table, encoding, labelled) if by_name else _by_position(table, encoding, labelled)
    features, label = split_roles(placed)
    for index, each in placed:
        if (each.role == VECTOR) != (index in table.vectors):
            wanted = "vectors, arrays or maps, in Parquet" if each.role == VECTOR else "single values"
            raise InputError(f"{table.path}: column {table.mention(index)} must hold {wanted}, as in training.")
    scanned = {index: each for index, each in placed if each.role != VECTOR}
    rows, profiles = survey(table, list(scanned), {index for index, each in scanned.items() if each.values})
    for index, each in scanned.items():
        _check(table, index, each, profiles[index], rows, note)
    return encode(table, features, label)


def _by_name(table: Table, encoding: Encoding, labelled: bool) -> list[tuple[int, Field]]:
    wanted = encoding.features + [encoding.label] * labelled
    exact = table.names == [each.name for each in encoding.fields]  # Spares wide tables a search for each name.
    places = {name: [index] for index, name in enumerate(table.names or [])} if exact else {}
    found = [places.get(each.name) or table.matches(each.name) for each in wanted]
    missing = [each.name for each, columns in zip(wanted, found, strict=True) if not columns]
    if missing:
        raise InputError(
            f"{table.path} lacks columns that the model was trained on: {listed(missing)}. "
            f"It has {listed(table.names or [])}. Add or rename them."
        )
    taken: set[int] = set()
    for each, columns in zip(wanted, found, strict=True):
        if len(columns) > 1 or columns[0] in taken:
            raise InputError(
                f"{table.path}: it is not clear which column is {shown(each.name)}. Make the names differ."
            )
        taken.add(columns[0])
    return [(columns[0], each) for each, columns in zip(wanted, found, strict=True)]


def _by_position(table: Table, encoding: Encoding, labelled: bool) -> list[tuple[int, Field]]:
    fields, count = encoding.fields, len(encoding.fields)
    if table.width == count - 1 and not labelled:
        fields = [each for each in fields if each.role != LABEL]
    elif not table.last_filled < count <= table.width:
        raise InputError(
            f"{table.path} has {table.width} columns, but the training file had {count}. Without a header in both, "
            f"give the same columns in the same order, {'with' if labelled else 'with or without'} the label."
        )
    skipped = (UNUSED,) if labelled else (UNUSED, LABEL)
    return [(index, each) for index, each in enumerate(fields) if each.role not in skipped]


def _check(table: Table, index: int, trained: Field, profile: Profile, rows: int, note: Note) -> None:
    where = f"{table.path}: column {table.mention(index)}"
    if profile.totals == 1 < rows and not any(re.match(TOTAL, value) for value in trained.values or []):
        raise row_of_sums(table, index)
    if trained.values is None and profile.words:
        raise stray_word(table, index, profile, "The model was trained on numbers there: correct it.")
    if trained.role == LABEL:
        codes = label_codes(trained.values or [])
        unknown = [value for value in profile.values or [] if value not in codes] if trained.values else []
        if profile.gaps and (trained.values is None or any(map(is_gap, unknown))):
            raise missing_labels(table, index, profile.gaps)
        if trained.values and (unknown or profile.values is None):
            raise InputError(
                f"{where} has labels that training did not: {listed(unknown) or 'thousands of them'}. "
                f"The model knows {listed(trained.values)}. Correct or delete those rows."
            )
    elif profile.gaps == rows > 1:
        note(f"{where} has no values.")
    elif trained.role == CATEGORY:
        categories = set(trained.values or [])
        unknown = [value for value in profile.values or [] if value not in categories and not is_gap(value)]
        if unknown or profile.values is None:
            note(f"{where} has values that training did not, which count as no category: {listed(unknown) or 'many'}.")
