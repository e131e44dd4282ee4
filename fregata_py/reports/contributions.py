"""A linear model's score of each row, split by the columns that gave it."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from fregata_py.columns.encoder import Encoder
from fregata_py.core.rows import Array, Csr
from fregata_py.optim.state import State

BASELINE = "(baseline)"


class ScoreSplitter:
    """An input's part is what it adds to the score, less what it adds on average over the training rows.

    What a pair of features adds through their factors is shared equally between the two.
    """

    def __init__(self, names: list[str], owners: Array, means: Array, state: State) -> None:
        """`owners` has each position's place among the names, and `means` its mean."""
        self._owners, self._weights = owners, state.dense(len(owners))
        self._interactions = state.interactions
        if state.interactions:
            self._slot_owners = np.zeros(len(state.interactions.vectors), np.int64)
            self._slot_owners[state.interactions.features.slots] = self._owners[state.interactions.features.ids]
        self.names = [*names, BASELINE]
        usual = np.array([np.bincount(self._owners, each * means, len(self.names)) for each in self._weights])
        self._start = -usual.T
        self._start[-1] = state.weights[0] + usual.sum(axis=1)

    def parts(self, rows: Csr, offsets: dict[str, Array]) -> tuple[list[str], Array]:
        """The names, and an array of the shape (rows, names, outputs). An offset is a part, under its column's name."""
        count = len(self.names)
        cells = np.repeat(np.arange(len(rows)) * count, np.diff(rows.indptr)) + self._owners[rows.indices]
        sums = [np.bincount(cells, each[rows.indices] * rows.values, len(rows) * count) for each in self._weights]
        if self._interactions:
            halves = self._interactions.halves(rows)
            cells = np.repeat(np.arange(len(rows)) * count, np.diff(halves.indptr)) + self._slot_owners[halves.indices]
            sums[0] = sums[0] + np.bincount(cells, halves.values, len(rows) * count)
        parts = np.column_stack(sums).reshape(len(rows), count, len(sums)) + self._start
        return with_offsets(self.names, parts, offsets)


def with_offsets(names: list[str], parts: Array, offsets: dict[str, Array]) -> tuple[list[str], Array]:
    for name, values in offsets.items():
        if name not in names:
            names, parts = [*names, name], np.pad(parts, [(0, 0), (0, 1), (0, 0)])
        parts[:, names.index(name), 0] += values
    return names, parts


_last: list[tuple[Encoder, State, ScoreSplitter]] = []


def splitter(encoder: Encoder, state: State) -> ScoreSplitter:
    """The last one is kept, so that a batch costs only its own rows."""
    found = next((each for each in _last if each[0] is encoder and each[1] is state), None)
    found = found or (encoder, state, ScoreSplitter(encoder.design.input_names, encoder.owners, encoder.means, state))
    _last[:] = [found]
    return found[2]


def as_maps(names: list[str], parts: Array) -> pa.Array:
    """From each name to a number, or with several outputs to a list of them."""
    rows, count, outputs = parts.shape
    values = pa.array(parts.ravel())
    if outputs > 1:
        values = pa.ListArray.from_arrays(np.arange(rows * count + 1, dtype=np.int32) * outputs, values)
    keys = pa.array(names).take(np.tile(np.arange(count), rows))
    return pa.MapArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * count, keys, values)
