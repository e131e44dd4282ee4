"""Fitting a later table to the schema of the training file."""

from __future__ import annotations

from dataclasses import replace

from fregata_py.core.errors import InputError
from fregata_py.readers import doubts
from fregata_py.readers.cells import is_gap, listed, shown
from fregata_py.readers.doubts import Note
from fregata_py.readers.schema import DATE, GROUP, LABEL, NUMBER, OFFSET, VECTOR, WEIGHT, Field, FileSchema
from fregata_py.readers.survey import TOTALS, Profile, survey
from fregata_py.readers.tables import Table
from fregata_py.readers.typed import Placed, Spellings, in_order


def checked(table: Table, schema: FileSchema, labelled: bool, order: str | None, note: Note) -> list[Placed]:
    """Find the schema's fields in the table, and check them in one scan."""
    unwanted = [GROUP] if labelled else [GROUP, LABEL, WEIGHT]
    wanted = [each for each in in_order(schema) if each.field.role not in unwanted]
    is_named = any(table.names) and schema.label.name
    placed = _by_name(table, wanted) if is_named else _by_position(table, schema, wanted, labelled)
    for index, each, _ in placed:
        if (each.role == VECTOR) != (index in table.vectors):
            kind = "vectors, arrays or maps, in Parquet" if each.role == VECTOR else "single values"
            raise InputError(f"{table.path}: column {table.mention(index)} must hold {kind}, as in training.")
    trained = {index: each for index, each, _ in placed if each.role != VECTOR}
    profiles = survey(table, list(trained))
    orders = [order, doubts.shown_order(profiles[at] for at in trained if trained[at].role == DATE)]

    def judge(index: int) -> Field:
        _check(
            trained[index], profiles[index], lambda text: note(f"{table.path}: column {table.mention(index)} {text}")
        )
        if trained[index].role != DATE:
            return trained[index]
        return replace(trained[index], order=doubts.date_order(profiles[index], [*orders, trained[index].order]))

    fields = doubts.settled(table, trained, judge)
    return [each._replace(field=fields.get(each.at, each.field)) for each in placed]


def _by_name(table: Table, wanted: list[Placed]) -> list[Placed]:
    """Rows with no weights weigh the same."""
    places = [(each, table.matches(each.field.name)) for each in wanted]
    if missing := [each.field.name for each, found in places if not found and each.field.role != WEIGHT]:
        raise InputError(
            f"{table.path} lacks columns that the model was trained on: {listed(missing)}. "
            f"It has {listed(table.names)}. Add or rename them."
        )
    placed: dict[int, Placed] = {}
    for each, found in places:
        if len(found) > 1 or any(at in placed for at in found):
            raise InputError(f"{table.path}: several columns could be {shown(each.field.name)}. Make the names differ.")
        placed |= {at: each._replace(at=at) for at in found}
    return list(placed.values())


def _by_position(table: Table, schema: FileSchema, wanted: list[Placed], labelled: bool) -> list[Placed]:
    if schema.in_spark:
        raise InputError(f"{table.path} has no header, and the model takes its columns by name. Add one.")
    count = len(schema.fields)
    if len(table.names) == count - 1 and not labelled:
        label = schema.fields.index(schema.label)
        return [each._replace(at=each.at - (each.at > label)) for each in wanted]
    if not table.last_filled < count <= len(table.names):
        raise InputError(
            f"{table.path} has {len(table.names)} columns, but the training file had {count}. Without a header in "
            f"both, give the same columns in the same order, {'with' if labelled else 'with or without'} the label."
        )
    return wanted


def _check(trained: Field, profile: Profile, note: Note) -> None:
    spellings = Spellings(trained)
    unknown = [value for value in profile.values or [] if not spellings.find(value)] if trained.values else []
    if not any(value.lower() in TOTALS for value in trained.values or []):
        doubts.refuse_total(profile)
    if trained.role in (NUMBER, LABEL, WEIGHT, OFFSET) and trained.values is None:
        doubts.refuse_words(profile, ", since the model was trained on numbers there")
    if trained.role in (LABEL, WEIGHT, OFFSET) and (trained.values is None or any(map(is_gap, unknown))):
        doubts.refuse_gaps(profile, trained.role)
    unknown = [value for value in unknown if not is_gap(value)]
    if trained.values and (unknown or profile.values is None):
        if trained.role == LABEL:
            raise InputError(
                f"has labels that training did not: {listed(unknown) or 'thousands of them'}. "
                f"The model knows {listed(trained.values)}. Correct or delete those rows."
            )
        note(f"has values that training did not, which count as no category: {listed(unknown) or 'many'}.")
    if not profile.filled and profile.counts["gap"] > 1 and trained.role != LABEL:
        note("has no values.")
