"""Which features get a vector, and which of those share a prior."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fregata_py.columns.choice import ChosenFeatures
from fregata_py.columns.layout import knot_grid
from fregata_py.core.rows import Array
from fregata_py.core.simd import LANES
from fregata_py.optim.interactions import FactorSlots
from fregata_py.optim.layout import PERIODS, TRENDS, FeatureLayout
from fregata_py.optim.survey import MEAN, ROWS, SQUARES, WEIGHT, FeatureSurvey

_FEWEST_ROWS = 5  # That must have a feature. Fewer could not teach its vector anything.
_MOST_NUMBERS = 1 << 24  # In all the vectors. The rarest features go without.
_HEAVY_TAIL = (
    16  # A number whose few huge values raise its variance so many times gets no vector: nothing bounds a pair.
)
_RANGES = 12  # Of a curve, each with about the same weight of rows. The knots in a range share a vector.


class Slotting(NamedTuple):
    features: FactorSlots
    fields: Array
    """For each slot, the number of its prior. A table has one for each column."""
    counts: Array
    """For each slot, about how many rows have it."""

    def only(self, is_kept: Array) -> Slotting:
        """`is_kept` has a flag for each slot."""
        old = self.features
        at = np.flatnonzero(is_kept[old.slots])
        slots = (np.cumsum(is_kept) - 1)[old.slots[at]]
        features = FactorSlots(old.ids[at], slots, old.scales[at], old.centres[at])
        return Slotting(features, self.fields[is_kept], self.counts[is_kept])


def slotted(
    survey: FeatureSurvey, table: ChosenFeatures | None, layout: FeatureLayout, factors: int, may_centre: bool
) -> Slotting:
    """A number is scaled to size 1, and if every row has it, centred."""
    order = 1 + np.argsort(survey.ids[1:])
    ids, moments = survey.ids[order], survey.moments[order]
    counts = moments[:, ROWS].copy()
    is_centred = (survey.is_full & ~survey.is_flag)[order] & may_centre
    centres = np.where(is_centred, moments[:, MEAN], 0)
    sizes = moments[:, SQUARES] / np.maximum(moments[:, WEIGHT], 1e-300) + (moments[:, MEAN] - centres) ** 2
    is_used = (counts >= _FEWEST_ROWS) & (survey.variances[order] > 0)
    is_used &= survey.variances[order] * survey.rows / counts.clip(1) < _HEAVY_TAIL * survey.squared_sizes(True)[order]
    fields = np.zeros(len(ids), np.int64)
    keys = ids
    if table:
        fields = table.encoder.owners[ids]
        shared, is_knot = (each[ids] for each in _ranges_of_knots(table))
        keys = np.where(is_knot, shared, ids)
        sizes[is_knot] = 1
        centres[is_knot] = 0
        counts[is_knot] = table.encoder.means[ids[is_knot]] * survey.rows
        is_used = (is_used | is_knot) & _can_interact(table, layout)[ids]

    at = np.flatnonzero(is_used & (sizes > 0))
    _, firsts, slots = np.unique(keys[at], return_index=True, return_inverse=True)
    features = FactorSlots(ids[at], slots.astype(np.int64), sizes[at] ** -0.5, centres[at])
    found = Slotting(features, fields[at][firsts], np.bincount(slots, counts[at]).clip(1))
    is_common = np.zeros(len(firsts), bool)
    is_common[np.argsort(-found.counts, kind="stable")[: _MOST_NUMBERS // max(factors, LANES)]] = True
    return found.only(is_common)


def _ranges_of_knots(table: ChosenFeatures) -> tuple[Array, Array]:
    """For each position: that of the first knot in its range, and whether it is a knot of a column's own curve."""
    encoder = table.encoder
    firsts = np.arange(encoder.width)
    is_knot = np.zeros(encoder.width, bool)
    for owner, used in enumerate(encoder.design.inputs):
        column = encoder.design.columns[used[0]]
        if len(used) == 1 and column.is_curve:
            positions, shares = knot_grid(encoder, owner)[0], column.knots.shares
            ranges = ((np.cumsum(shares) - shares / 2) * _RANGES).astype(int)
            firsts[positions] = positions[np.searchsorted(ranges, ranges)]
            is_knot[positions] = True
    return firsts, is_knot


def _can_interact(table: ChosenFeatures, layout: FeatureLayout) -> Array:
    """For each position. A pair could undo a monotone column or a time's forecast, and a cross is a pair already."""
    design = table.encoder.design
    by_input = np.array([len(used) == 1 and not design.columns[used[0]].direction for used in design.inputs])
    can = by_input[table.encoder.owners] & ~np.isin(layout.kinds_of(np.arange(table.encoder.width)), (PERIODS, TRENDS))
    can[layout.forecast] = False
    can[table.pairs] = False
    return can
