"""From an encoder's ids and names back to the parts of its formula. Every feature is accounted for, or it refuses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.columns import terms
from fregata_py.columns.design import CROSS_MARK
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.levels import LONGEST_NAME
from fregata_py.columns.terms import MAP, PROSE, TIMES, TOKEN_LIST, VECTOR, InputColumn
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.export.formula import CurveAxis, Lookup, Part, Quantity
from fregata_py.export.keys import PeriodKey, keys_of

_INEXPRESSIBLE = {TOKEN_LIST: "arrays", MAP: "maps", VECTOR: "vectors", PROSE: "sentences"}
_INSTEAD = "or serve the model with toLocal()."


def parts_of(encoder: Encoder) -> list[Part]:
    """Together they give every feature."""
    design = encoder.design
    for column in design.columns:
        _check_column(column)
    names = encoder.names.take(encoder.positions) if encoder.id_names is None else encoder.id_names
    owners = encoder.owners[encoder.positions]
    sizes = np.bincount(owners, minlength=len(design.inputs))
    slots_by_input = np.split(np.argsort(owners, kind="stable"), np.cumsum(sizes)[:-1])
    parts: list[Part] = []
    for number, slots in enumerate(slots_by_input):
        own = list(_input_parts(encoder, number, names.take(slots)))
        reached = [[each.slot] if isinstance(each, Quantity) else each.slots.ravel() for each in own]
        if not np.isin(slots, np.concatenate([[-1], *reached])).all():
            raise InputError(
                f"The model does not hold every level of {design.input_names[number]!r} in full, so an export cannot "
                f"match them. A name is cut at {LONGEST_NAME} characters, and forests of earlier releases kept none. "
                f"Shorten any long values and fit again, {_INSTEAD}"
            )
        parts += own
    return parts


def _check_column(column: InputColumn) -> None:
    if kind := _INEXPRESSIBLE.get(column.kind):
        raise InputError(
            f"Column {column.name!r} holds {kind}, which an export cannot read. Fit without it, {_INSTEAD}"
        )
    if column.collation:
        raise InputError(
            f"Column {column.name!r} has the collation {column.collation}, which an export cannot follow. "
            f"Fit on a plain string, such as its lower case, {_INSTEAD}"
        )


def _input_parts(encoder: Encoder, number: int, names: pa.Array) -> Iterator[Part]:
    """Of one column or cross, whose features have these names."""
    design = encoder.design
    columns = [design.columns[at] for at in design.inputs[number]]
    curves = [CurveAxis(design.columns[at], knots.places) for at, knots in design.curves_of(number).items()]
    with_levels = [column for column in columns if not column.is_curve]
    for column in with_levels:
        if column.kind in TIMES and columns.count(column) > 1:
            raise InputError(f"Column {column.name!r} is crossed with itself. Fit without that cross, {_INSTEAD}")

    def flags(level_ids: Array) -> Array:
        return encoder.find(level_ids)[:, None]

    def knots(level_ids: Array) -> Array:
        return encoder.find(design.knot_ids(number, level_ids)).reshape(len(level_ids), -1)

    if not with_levels:
        yield Lookup([], [], knots(np.zeros(1, np.int64)), curves)
    if len(columns) == 1:
        yield from _quantities_and_periods(encoder, columns[0])
        yield from _lookups(columns, names, flags, is_crossed=False)
    elif not curves:
        yield from _lookups(columns, names, flags, is_crossed=True)
    elif with_levels:
        # Each level is named once for every combination of knots. Take the first, and cut off the knots.
        suffix = CROSS_MARK + design.knot_names(number, [""])[0]
        level_names = pc.utf8_slice_codeunits(names.filter(pc.ends_with(names, suffix)), 0, -len(suffix))
        yield from _lookups(with_levels, level_names, knots, is_crossed=True, curves=curves)


def _quantities_and_periods(encoder: Encoder, column: InputColumn) -> Iterator[Part]:
    """The features whose ids follow from the column alone."""
    number, overshoot = encoder.find(np.append(terms.number_ids(column.name), terms.overshoot_ids(column.name)))
    if number >= 0:
        yield Quantity(column, int(number))
    if overshoot >= 0:
        yield Quantity(column, int(overshoot), is_overshoot=True)
    if column.periods:
        slots = encoder.find(terms.finished(terms.period_term(column).ids))
        if len(periods := np.flatnonzero(slots >= 0)):
            yield Lookup([PeriodKey(column)], [periods.tolist()], slots[periods, None])


def _lookups(
    columns: Sequence[InputColumn],
    names: pa.Array,
    slots_of: Callable[[Array], Array],
    is_crossed: bool,
    curves: Sequence[CurveAxis] = (),
) -> Iterator[Lookup]:
    """One for each choice of a key from every column, if some name reads as those keys' levels.

    `slots_of` takes the ids of some levels, and gives a line of slots for each.
    """
    if not len(names):
        return
    choices = [
        [(key, key.read(own_names)) for key in keys_of(column, is_crossed)]
        for column, own_names in zip(columns, _split(names, columns), strict=True)
    ]
    choices = [[(key, found) for key, found in own if found.is_read.any()] for own in choices]
    for choice in product(*choices):
        at = np.flatnonzero(np.all([found.is_read for _, found in choice], axis=0))
        if not len(at):
            continue
        slots = slots_of(terms.finished(np.sum([found.ids[at] for _, found in choice], axis=0)))
        first_slots, lines = np.unique(slots[:, 0], return_index=True)  # Two features can have the same name.
        lines = lines[first_slots >= 0]
        if len(lines):
            levels = [found.levels[at[lines]].tolist() for _, found in choice]
            yield Lookup([key for key, _ in choice], levels, slots[lines], curves)


def _split(names: pa.Array, columns: Sequence[InputColumn]) -> list[pa.Array]:
    """Each column's piece of a cross's names. A name that can be cut in several ways comes once for each."""
    if len(columns) == 1:
        return [names]
    pieces = pc.split_pattern(names, CROSS_MARK)
    is_plain = pc.equal(pc.list_value_length(pieces), len(columns))
    plain = pieces.filter(is_plain)
    others = [cut for name in names.filter(pc.invert(is_plain)).to_pylist() for cut in _cuts(name, columns)]
    return [
        pa.concat_arrays([pc.list_element(plain, at), pa.array([cut[at] for cut in others], names.type)])
        for at in range(len(columns))
    ]


def _cuts(name: str, columns: Sequence[InputColumn]) -> Iterator[list[str]]:
    """Every way to cut a name into a piece for each column. Each piece starts with its column's name."""
    if len(columns) == 1:
        yield [name]
        return
    mark = CROSS_MARK + columns[1].name
    end = name.find(mark)
    while end >= 0:
        for rest in _cuts(name[end + len(CROSS_MARK) :], columns[1:]):
            yield [name[:end], *rest]
        end = name.find(mark, end + 1)
