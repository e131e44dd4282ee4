"""Fitting a later table to the schema of the training file."""

from __future__ import annotations

import re
from dataclasses import replace

from fregata_py.core.errors import InputError
from fregata_py.readers import doubts
from fregata_py.readers.cells import folded, is_gap, listed, shown
from fregata_py.readers.doubts import Doubts, missing_labels, row_of_sums, stray_word
from fregata_py.readers.learning import Note
from fregata_py.readers.schema import BOOLEAN, CATEGORY, DATE, LABEL, NUMBER, UNUSED, VECTOR, Field, FileSchema
from fregata_py.readers.sniffing import Known
from fregata_py.readers.survey import TOTAL, Profile, survey
from fregata_py.readers.tables import Table
from fregata_py.readers.typed import Placed, Spellings


def known(schema: FileSchema) -> Known:
    return Known(
        names={folded(each.name) for each in schema.features if each.name},
        words={folded(value) for each in schema.fields for value in each.values or [] if value},
        has_numbers=any(each.role == NUMBER for each in schema.fields),
        decimal=schema.decimal,
    )


def in_order(schema: FileSchema, labelled: bool = True) -> list[Placed]:
    """The fields that are read, where the training file had them."""
    placed = map(Placed, range(len(schema.fields)), schema.fields, schema.columns)
    return [each for each in placed if each.field.role != UNUSED and (labelled or each.field.role != LABEL)]


def checked(table: Table, schema: FileSchema, labelled: bool, order: str | None, note: Note) -> list[Placed]:
    """Find the schema's fields in the table, and check them in one scan."""
    by_name = table.names is not None and bool(schema.label.name)
    placed = _by_name(table, schema, labelled) if by_name else _by_position(table, schema, labelled)
    for index, each, _ in placed:
        if (each.role == VECTOR) != (index in table.vectors):
            wanted = "vectors, arrays or maps, in Parquet" if each.role == VECTOR else "single values"
            raise InputError(f"{table.path}: column {table.mention(index)} must hold {wanted}, as in training.")
    scanned = {index: each for index, each, _ in placed if each.role != VECTOR}
    rows, profiles = survey(table, list(scanned), {index for index, each in scanned.items() if each.values})
    for index, each in scanned.items():
        if profiles[index].totals == 1 < rows and not any(re.match(TOTAL, value) for value in each.values or []):
            raise row_of_sums(table, index)
    found, shown_order = (
        Doubts(table),
        doubts.shown_order({at: profiles[at] for at in scanned if scanned[at].role == DATE}),
    )
    for index, each in scanned.items():
        with found.about(index):
            _check(table, index, each, profiles[index], rows, note)
            if each.role == DATE:
                likely = [order, shown_order, each.order]
                scanned[index] = replace(each, order=doubts.date_order(table, index, profiles[index], likely, ""))
    found.settle()
    return [each._replace(field=scanned.get(each.at, each.field)) for each in placed]


def _by_name(table: Table, schema: FileSchema, labelled: bool) -> list[Placed]:
    placed = in_order(schema, labelled)
    wanted = [each.field for each in placed]
    exact = table.names == [each.name for each in schema.fields]  # Spares wide tables a search for each name.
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
    return [each._replace(at=columns[0]) for each, columns in zip(placed, found, strict=True)]


def _by_position(table: Table, schema: FileSchema, labelled: bool) -> list[Placed]:
    placed, count, label = in_order(schema, labelled), len(schema.fields), schema.fields.index(schema.label)
    if schema.in_spark:
        raise InputError(f"{table.path} has no header, and the model takes its columns by name. Add one.")
    if table.width == count - 1 and not labelled:
        return [each._replace(at=each.at - (each.at > label)) for each in placed]
    if not table.last_filled < count <= table.width:
        raise InputError(
            f"{table.path} has {table.width} columns, but the training file had {count}. Without a header in both, "
            f"give the same columns in the same order, {'with' if labelled else 'with or without'} the label."
        )
    return placed


def _check(table: Table, index: int, trained: Field, profile: Profile, rows: int, note: Note) -> None:
    where = f"{table.path}: column {table.mention(index)}"
    spellings = Spellings(trained)
    unknown = [value for value in profile.values or [] if not spellings.find(value)] if trained.values else []
    if trained.role not in (CATEGORY, DATE, BOOLEAN) and trained.values is None and profile.words:
        raise stray_word(table, index, profile, "The model was trained on numbers there: correct it.")
    if trained.role == LABEL:
        if profile.gaps and (trained.values is None or any(map(is_gap, unknown))):
            raise missing_labels(table, index, profile.gaps)
        if trained.values and (unknown or profile.values is None):
            raise InputError(
                f"{where} has labels that training did not: {listed(unknown) or 'thousands of them'}. "
                f"The model knows {listed(trained.values)}. Correct or delete those rows."
            )
    elif profile.gaps == rows > 1:
        note(f"{where} has no values.")
    elif trained.values:
        unknown = [value for value in unknown if not is_gap(value)]
        if unknown or profile.values is None:
            note(f"{where} has values that training did not, which count as no category: {listed(unknown) or 'many'}.")
