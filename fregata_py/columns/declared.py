"""From the params that name a table's columns to its design. Spark and pandas each say only what their types are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns.design import MAX_FEATURES, Design
from fregata_py.columns.terms import BOOLEAN, NUMBER, PROSE, TEXT, TOKEN_LIST, InputColumn
from fregata_py.core.errors import InputError

_MOST_CROSSED_CURVES = 2

DIRECTIONS = "a dict from columns to 1, which only rises, or -1, which only falls"


def are_directions(monotone: Any) -> bool:
    """0, which is no constraint, is taken too, as in XGBoost."""
    if not isinstance(monotone, Mapping):
        return False
    return all(
        isinstance(name, str) and isinstance(sign, Real) and sign in (-1, 0, 1) for name, sign in monotone.items()
    )


def with_fields(names: ColumnNames, fields_of: Callable[[str], list[str]]) -> ColumnNames:
    """With each struct replaced by its fields. `fields_of` gives any other column back alone."""

    def expanded(given: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(field for name in given for field in fields_of(name)))

    lists = {param: expanded(getattr(names, param)) for param in ("columns", "categorical", "curves", "texts")}
    return replace(names, **lists)  # type: ignore[arg-type]


def are_the_same(given: Sequence[str], trained: set[str]) -> bool:
    """Whether some names of columns and structs come to the columns that a model was trained on."""
    reached_by = [{name[:end] for end, mark in enumerate(f"{name}.") if mark == "."} for name in trained]
    listed = set(given)
    return all(listed & each for each in reached_by) and listed <= set().union(*reached_by)


def numbered(own: Sequence[str], crosses: Sequence[Sequence[str]], categorical: Sequence[str]) -> tuple[list[str], Any]:
    """The columns that are used, and a design's `inputs`."""
    groups = [*([name] for name in own), *crosses]
    if len(crosses) > MAX_FEATURES:
        raise InputError(f"There are over {MAX_FEATURES:,} crosses, which is the limit. List fewer.")
    places = {name: at for at, name in enumerate(dict.fromkeys(name for group in groups for name in group))}
    for name in set(categorical) - places.keys():
        raise InputError(f"categoricalCols has {name!r}, which is not among the columns in use. Add it to them.")
    inputs = {tuple(sorted(group)): tuple(places[name] for name in group) for group in groups}
    return list(places), list(inputs.values())


def design_of(
    names: ColumnNames, by_type: Sequence[InputColumn], inputs: list[tuple[int, ...]], table_columns: Sequence[Any]
) -> Design:
    """`by_type` has the columns that `numbered` gave, as their types and `categoricalCols` describe them.

    Any of them that is not among the names of `table_columns` is a struct's field.
    """
    outermost = {str(name).lower() for name in table_columns}
    by_type = [replace(each, is_field=each.name.lower() not in outermost) for each in by_type]
    curves, texts = set(names.curves), set(names.texts)
    if names.curves_on_all:
        curves = {each.name for each in by_type if _is_quantity(each)} & set(names.columns)
    for name in texts & set(names.categorical):
        raise InputError(f"Column {name!r} is in textCols and in categoricalCols. Take it out of one.")
    columns = [_as_text(each) if each.name in texts else each for each in by_type]
    columns = [_as_curve(each) if each.name in curves else each for each in columns]
    for used in inputs:
        if sum(columns[at].is_curve for at in used) > _MOST_CROSSED_CURVES:
            crossed = [columns[at].name for at in used]
            raise InputError(f"The cross {crossed!s:.150} has over two curves. Shorten it, or list fewer curveCols.")
        for at in used:
            if columns[at].is_curve and used.count(at) > 1:
                raise InputError(
                    f"Column {columns[at].name!r} is a curve, so crossing it with itself adds nothing. Take it out."
                )
    places = {column.name: at for at, column in enumerate(columns)}
    for name, direction in names.monotone.items():
        if name not in names.columns:
            raise InputError(f"monotone has {name!r}, which is not among featuresCols. Add it to them.")
        if direction:
            _check_monotone(columns[places[name]], names)
            columns[places[name]] = replace(columns[places[name]], direction=int(direction))
    return Design(columns, inputs)


def _is_quantity(column: InputColumn) -> bool:
    return column.kind == NUMBER and not column.levels


def _as_text(column: InputColumn) -> InputColumn:
    if column.kind == TEXT:
        return InputColumn(column.name, PROSE)
    if column.kind == TOKEN_LIST:
        return replace(column, as_words=True)
    raise InputError(f"textCols has {column.name!r}, which holds neither strings nor arrays of them. Take it out.")


def _as_curve(column: InputColumn) -> InputColumn:
    if not _is_quantity(column):
        raise InputError(
            f"curveCols has {column.name!r}, which is not a column of numbers, or is marked as a category. Take it out."
        )
    return replace(column, is_curve=True)


def _check_monotone(column: InputColumn, names: ColumnNames) -> None:
    if not (_is_quantity(column) or (column.kind == BOOLEAN and not column.is_level)):
        raise InputError(f"monotone has {column.name!r}, which is neither a number nor a boolean. Take it out.")
    if any(column.name in cross for cross in names.crosses):
        raise InputError(f"Column {column.name!r} is monotone, which a cross could undo. Take it out of the crosses.")
