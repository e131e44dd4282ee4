"""An encoder's features as the solver groups them: by the prior that they share, and by time column."""

from __future__ import annotations

import math

import numpy as np

from fregata_py.columns import terms
from fregata_py.columns.choice import ChosenFeatures
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.terms import BOOLEAN, MAP, NUMBER, TIMES, TOKEN_LIST, VECTOR, InputColumn
from fregata_py.core.rows import Array
from fregata_py.core.threads import one_blas_thread
from fregata_py.optim import curves
from fregata_py.optim.curves import Curve
from fregata_py.optim.forecast import Timeline
from fregata_py.optim.layout import ITEMS, LEVELS, MIXED, MODES, PERIODS, TRENDS, WORDS, FeatureLayout

_NUMBERS = "(numbers)"  # The block of the columns that give one number or flag each.
_TRENDS = "(trends)"
_SLOPES = "(slopes of curves)"


def layout_of(table: ChosenFeatures, rises: bool = True) -> FeatureLayout:
    """Id i of the encoder must have position i, as for every linear model.

    `rises` says that the prediction rises with the margin.
    """
    encoder, groups = table.encoder, table.groups
    design, names, kinds = encoder.design, [_NUMBERS], [MIXED]

    def added(name: str, kind: int) -> int:
        names.append(name)
        kinds.append(kind)
        return len(names) - 1

    by_input = []
    for name, used in zip(design.input_names, design.inputs, strict=True):
        first, is_cross = design.columns[used[0]], len(used) > 1
        if any(design.columns[at].kind in (VECTOR, MAP) for at in used):
            by_input.append(added(name, MIXED))
        elif first.is_text and not is_cross:
            by_input.append(added(name, WORDS))
        elif is_cross or first.kind == TOKEN_LIST or not _is_number(first):
            by_input.append(added(name, ITEMS))
        else:
            by_input.append(0)
    columns, forecast = np.array(by_input)[encoder.owners], [np.zeros(0, np.int64)]
    trends: list[int] = []
    for column in _times(encoder):
        for part, ids in terms.calendar_ids(column.name).items():
            columns[_positions(encoder, ids)] = added(f"{column.name} {part}", ITEMS)
        if column.periods:
            overshoot, periods = _positions(encoder, terms.overshoot_ids(column.name)), _periods(encoder, column)
            columns[periods] = added(f"{column.name} periods", PERIODS)
            forecast.append(overshoot)
            trends += _positions(encoder, terms.number_ids(column.name)).tolist()
    if trends:  # They share a block, so that the gap between two times is seen.
        columns[trends] = added(_TRENDS, TRENDS)
    for group in groups:
        block = columns[group.levels[0]]
        if kinds[block] == MIXED:  # A category inside a vector.
            columns[group.levels] = added(encoder.names[group.levels[0]].as_py().partition("=")[0], LEVELS)
        else:
            kinds[block] = LEVELS

    signs, found = np.zeros(encoder.width), _curves(encoder)
    slopes = added(_SLOPES, MODES) if found else 0
    for owner, curve in found.items():
        blocks = [slopes, *(added(f"{design.input_names[owner]} ({band})", MODES) for band in curves.BANDS)]
        columns[curve.positions] = np.array(blocks)[curve.bands]
        signs[curve.positions] = design.columns[design.inputs[owner][0]].direction
    for column in design.columns:
        if column.direction and not column.is_curve:
            signs[_positions(encoder, terms.number_ids(column.name))] = column.direction
    signs = (signs if rises else -signs) if signs.any() else np.zeros(0)
    bases = base_positions(encoder)
    return FeatureLayout(columns, names, kinds, groups, np.concatenate(forecast), list(found.values()), signs, bases)


@one_blas_thread()
def _curves(encoder: Encoder) -> dict[int, Curve]:
    """By input."""
    found = {}
    for owner, used in enumerate(encoder.design.inputs):
        if knots := list(encoder.design.curves_of(owner).values()):
            positions = knot_grid(encoder, owner)
            if len(used) > 1:
                found[owner] = curves.crossed(positions, [each.shares for each in knots], len(used) > len(knots))
            elif encoder.design.columns[used[0]].direction:
                found[owner] = curves.monotone(positions, *knots[0])
            else:
                found[owner] = curves.free(positions, *knots[0])
    return found


def knot_grid(encoder: Encoder, owner: int) -> Array:
    """Of an input that has curves: a row for each level, and a column for each combination of knots."""
    size = math.prod(len(each.places) for each in encoder.design.curves_of(owner).values())
    positions = np.flatnonzero(encoder.owners == owner)
    is_alone = len(encoder.design.inputs[owner]) == 1  # Then a flag for gaps may follow.
    return (positions[:size] if is_alone else positions).reshape(-1, size)


def base_positions(encoder: Encoder) -> Array:
    """As `FeatureLayout.bases`: a category's commonest level, and a curve's knot at the median."""
    bases, design = np.full(encoder.width, -1), encoder.design
    by_input = np.split(np.argsort(encoder.owners, kind="stable"), np.cumsum(np.bincount(encoder.owners)))
    inputs = zip(by_input, design.inputs, strict=False)
    categories = [own for own, used in inputs if len(used) == 1 and _is_category(design.columns[used[0]])]
    for column in _times(encoder):
        categories += [_positions(encoder, ids) for ids in terms.calendar_ids(column.name).values()]
    for own in filter(len, categories):
        bases[own] = own[encoder.means[own].argmax()]
    for owner, used in enumerate(encoder.design.inputs):
        column = encoder.design.columns[used[0]]
        if len(used) == 1 and column.is_curve:
            bases[encoder.owners == owner] = knot_grid(encoder, owner)[0, column.knots.median]
    return bases


def timelines(encoder: Encoder, middles: dict[str, Array]) -> list[Timeline]:
    """`middles` has those of each time column's periods."""
    found = []
    for column in _times(encoder):
        if column.periods:
            trend, overshoot = _positions(
                encoder, np.append(terms.number_ids(column.name), terms.overshoot_ids(column.name))
            )
            periods, ends = _periods(encoder, column), (column.periods[0], column.periods[-1])
            found.append(Timeline(trend, overshoot, periods[[0, -1]], periods[1:-1], middles[column.name], *ends))
    return found


def _is_number(column: InputColumn) -> bool:
    return column.kind in (NUMBER, BOOLEAN, *TIMES) and not (column.is_level or column.levels)


def _is_category(column: InputColumn) -> bool:
    return column.kind not in terms.LISTS and not _is_number(column)


def _times(encoder: Encoder) -> list[InputColumn]:
    alone = (encoder.design.columns[used[0]] for used in encoder.design.inputs if len(used) == 1)
    return [column for column in alone if column.kind in TIMES and not column.is_level]


def _periods(encoder: Encoder, column: InputColumn) -> Array:
    return _positions(encoder, terms.finished(terms.period_term(column).ids))


def _positions(encoder: Encoder, ids: Array) -> Array:
    """Of those ids that it has."""
    found = encoder.find(ids)
    return found[found >= 0]
