"""The part of a factorization machine's score that comes from pairs of features (Rendle, 2010).

A feature has a vector v. A pair adds the product of the two values and of the two vectors, so a row's sum is

    Σ_{i<j} x_i x_j v_i·v_j = Σ_i x_i v_i·(q - x_i v_i) / 2,   where q = Σ_i x_i v_i.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Arrays, Csr
from fregata_py.core.vocabulary import Vocabulary

_PREFIX = "interactions."


@dataclass(frozen=True, eq=False)
class FactorSlots:
    """Which features have a vector. Neighbouring knots of a curve share one, and so have the same slot."""

    ids: Array
    slots: Array
    scales: Array
    centres: Array
    """For each id, as are the others. A value counts as `(value - centre) * scale`."""

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _index(self) -> Vocabulary:
        return Vocabulary(self.ids)

    def rows(self, rows: Csr, value_type: type = np.float64) -> Csr:
        """With slots for indices."""
        indptr = np.zeros(len(rows) + 1, np.int64)
        slots = np.empty(rows.indptr[-1], np.uint32)
        values = np.empty(rows.indptr[-1], value_type)
        given = rows.indptr, self._index.find(rows.indices), np.require(rows.values, np.float64, ["C", "W"])
        _to_slots(*given, self.slots, self.scales, self.centres, indptr, slots, values)
        return Csr(indptr, slots[: indptr[-1]], values[: indptr[-1]])


@dataclass(frozen=True, eq=False)
class Interactions:
    features: FactorSlots
    """Their centres are 0."""
    vectors: Array
    """(slots, factors)."""
    unit: float = 1.0
    """A factor on every pair."""

    def times(self, factor: float) -> Interactions:
        return replace(self, unit=self.unit * factor)

    def halves(self, rows: Csr) -> Csr:
        """For each entry that has a slot, half of what its pairs add. A row's halves add up to its score."""
        own = self.features.rows(rows)
        halves = np.empty(len(own.values))
        _halves(own.indptr, own.indices, own.values, self.vectors, np.empty(self.vectors.shape[1]), halves)
        return replace(own, values=halves * self.unit)

    def scores(self, rows: Csr) -> Array:
        halves = self.halves(rows)
        return np.bincount(np.repeat(np.arange(len(rows)), np.diff(halves.indptr)), halves.values, len(rows))

    @property
    def by_feature(self) -> Array:
        """A row for each of the features' ids, for values in the user's units."""
        return self.vectors[self.features.slots] * (self.features.scales * self.unit**0.5)[:, None]

    def arrays(self) -> Arrays:
        arrays = {name: getattr(self.features, name) for name in ("ids", "slots", "scales")}
        arrays |= {"vectors": self.vectors, "unit": np.array([self.unit])}
        return {_PREFIX + name: array for name, array in arrays.items()}

    @staticmethod
    def taken_from(arrays: Arrays) -> Interactions | None:
        """The reverse of `arrays`. It removes its own, and checks whatever a kernel will rely on."""
        if _PREFIX + "ids" not in arrays:
            return None
        found = [arrays.pop(_PREFIX + name) for name in ("ids", "slots", "scales", "vectors", "unit")]
        ids, slots, scales, vectors, unit = found
        if not (
            [each.dtype for each in found] == [np.int64, np.int64, np.float64, np.float64, np.float64]
            and ids.shape == slots.shape == scales.shape == (len(np.unique(ids)),)
            and vectors.ndim == 2
            and unit.shape == (1,)
            and ((slots >= 0) & (slots < len(vectors))).all()
            and all(np.isfinite(each).all() for each in found)
        ):
            raise ValueError("the factors' arrays do not fit together")
        return Interactions(FactorSlots(ids, slots, scales, np.zeros(len(ids))), vectors, float(unit[0]))


@lean
def _to_slots(
    given_indptr: Array,
    places: Array,
    given_values: Array,
    own_slots: Array,
    scales: Array,
    centres: Array,
    indptr: Array,
    slots: Array,
    values: Array,
) -> None:
    """`places` has each entry's among the ids, or -1. Neighbouring entries that have the same slot become one."""
    size = 0
    for row in range(len(indptr) - 1):
        last = -1
        for entry in range(np.uint64(given_indptr[row]), np.uint64(given_indptr[row + 1])):
            if places[entry] < 0:
                continue
            place = np.uint64(places[entry])
            value = (given_values[entry] - centres[place]) * scales[place]
            if own_slots[place] == last:
                values[size - 1] += value
            else:
                last = own_slots[place]
                slots[np.uint64(size)] = last
                values[np.uint64(size)] = value
                size += 1
        indptr[row + 1] = size


@lean
def _halves(indptr: Array, slots: Array, values: Array, vectors: Array, total: Array, halves: Array) -> None:
    for row in range(len(indptr) - 1):
        for factor in range(len(total)):
            total[factor] = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            for factor in range(len(total)):
                total[factor] += values[entry] * vectors[slots[entry], factor]
        for entry in range(indptr[row], indptr[row + 1]):
            half = 0.0
            for factor in range(len(total)):
                own = values[entry] * vectors[slots[entry], factor]
                half += own * (total[factor] - own) / 2
            halves[entry] = half
