"""The linear member, once it is fitted: a factorization machine whose features are the dense columns' codes.

A row has one code in each column: a number's bin, or a category's level. With an effect b and a vector v for each,

    vote = base + Σ_i b_i + Σ_{i<j} v_i·v_j

The sum of several such models is one more, whose vectors are theirs end to end. So the folds' models are kept as one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from deepforest_spark.trees.cells import HIGH_BYTE, NUMBER_CODES, CellLayout, Cells, code_at
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Arrays, offsets
from fregata_py.core.simd import LANES

LARGEST_VOTE = 2.0**52


def code_starts(layout: CellLayout) -> Array:
    """Column c has the codes from `starts[c]` to `starts[c + 1]`. A category's high byte has none of its own."""
    counts = np.where(layout.levels == 0, NUMBER_CODES, layout.levels)
    return offsets(np.where(layout.levels == HIGH_BYTE, 0, counts))


@dataclass(frozen=True)
class LinearVoter:
    starts: Array
    """As `code_starts` gives them."""
    base: Array
    """One number."""
    effects: Array
    """float32, for each code."""
    slots: Array
    """int32, for each code: its row of `vectors`, or -1."""
    vectors: Array
    """float32, by slot and factor. The factors are a multiple of 8."""

    def __len__(self) -> int:
        """Its number of trees."""
        return 0

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def arrays(self, prefix: str = "") -> Arrays:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def of(starts: Array, base: float, effects: Array, codes: Array, vectors: Array) -> LinearVoter:
        """`vectors` has a row for each of some `codes`."""
        slots = np.full(len(effects), -1, np.int32)
        slots[codes] = np.arange(len(codes))
        return LinearVoter(starts, np.array([base]), effects.astype(np.float32), slots, vectors.astype(np.float32))

    @staticmethod
    def summed(models: Sequence[LinearVoter]) -> LinearVoter:
        codes = np.flatnonzero(np.any([model.slots >= 0 for model in models], axis=0))
        # The slot -1 takes the row of zeros that is put last.
        vectors = [np.pad(model.vectors, [(0, 1), (0, 0)])[model.slots[codes]] for model in models]
        effects = np.sum([model.effects for model in models], axis=0)
        base = sum(model.base[0] for model in models)
        return LinearVoter.of(models[0].starts, base, effects, codes, np.hstack(vectors))

    @staticmethod
    def checked(arrays: Arrays, layout: CellLayout, prefix: str = "") -> LinearVoter:
        """Build from stored arrays, refusing any that the kernels could not safely read."""
        found = LinearVoter(*(np.ascontiguousarray(arrays[prefix + field.name]) for field in fields(LinearVoter)))
        if (
            [each.dtype for each in found.arrays().values()] == ["i8", "f8", "f4", "i4", "f4"]
            and np.array_equal(found.starts, code_starts(layout))
            and found.base.shape == (1,)
            and found.effects.shape == found.slots.shape == (found.starts[-1],)
            and found.vectors.ndim == 2
            and found.vectors.shape[1] % LANES == 0
            and (found.slots < len(found.vectors)).all()
            and all(np.isfinite(each).all() for each in found.arrays().values())
        ):
            return found
        raise ValueError("the arrays do not describe a linear member")

    def vote(self, cells: Cells, rows: Array, sums: Array, output: int) -> None:
        """Add its vote on some rows to one output of those rows of `sums`."""
        votes = np.empty(len(rows))
        _score(
            cells.dense, rows, self.starts, self.effects, self.slots, self.vectors, self._room(), self._room(), votes
        )
        sums[rows, output] += np.rint(np.clip(votes + self.base, -LARGEST_VOTE, LARGEST_VOTE)).astype(np.int64)

    def votes(self, cells: Cells, outputs: int) -> Array:
        """Of two classes, the first's vote is 0."""
        sums = np.zeros((cells.height, outputs), np.int64)
        self.vote(cells, np.arange(cells.height), sums, outputs - 1)
        return sums

    def parts(self, cells: Cells) -> Array:
        """By row and column: its effect, and half of each of its pairs. With the base, they add up to the vote."""
        parts = np.zeros((cells.height, len(self.starts) - 1))
        _split(cells.dense, self.starts, self.effects, self.slots, self.vectors, self._room(), parts)
        return parts

    def _room(self) -> Array:
        return np.zeros(self.vectors.shape[1])


@lean
def _score(
    dense: Array,
    rows: Array,
    starts: Array,
    effects: Array,
    slots: Array,
    vectors: Array,
    total: Array,
    pairs: Array,
    votes: Array,
) -> None:
    """Each vector is multiplied by the sum of those before it, which is kept in `total`. `pairs` sums the products.

    The sums are doubles, so that an export which adds in another order rounds to the same whole vote.
    """
    for at in range(len(rows)):
        vote = 0.0
        for factor in range(len(total)):
            total[factor] = 0
            pairs[factor] = 0
        for column in range(len(starts) - 1):
            if starts[column + 1] == starts[column]:
                continue
            code = code_at(dense, rows[at], column, starts)
            vote += effects[code]
            if slots[code] >= 0:
                slot = np.uint64(slots[code])
                for factor in range(len(total)):
                    own = np.float64(vectors[slot, factor])
                    pairs[factor] += own * total[factor]
                    total[factor] += own
        for factor in range(len(total)):
            vote += pairs[factor]
        votes[at] = vote


@lean
def _split(
    dense: Array, starts: Array, effects: Array, slots: Array, vectors: Array, total: Array, parts: Array
) -> None:
    """With q the sum of a row's vectors, a column's half of its pairs is v·(q - v) / 2."""
    for row in range(len(parts)):
        for factor in range(len(total)):
            total[factor] = 0
        for is_summed in range(2):
            for column in range(len(starts) - 1):
                if starts[column + 1] == starts[column]:
                    continue
                code = code_at(dense, row, column, starts)
                parts[row, column] = effects[code]
                for factor in range(len(total) if slots[code] >= 0 else 0):
                    own = np.float64(vectors[slots[code], factor])
                    if is_summed:
                        parts[row, column] += own * (total[factor] - own) / 2
                    else:
                        total[factor] += own
