"""The rows as the factors learn from them: by slot, in a random order, and with the additive model's margins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fregata_py.core.rows import Array, Csr, Examples
from fregata_py.engine import digests
from fregata_py.engine.partitions import Shared
from fregata_py.optim.families import Derivatives, Family


@dataclass(frozen=True)
class FactorRows:
    rows: Csr
    """Its indices are uint32 slots, and its values are float32."""
    margins: Array
    targets: Array
    weights: Array
    keys: Array
    """Random, and the same in every scan."""
    fractions: Array
    """From 0 to 1. The rows whose fractions are the least are held out, to judge the factors."""

    def __len__(self) -> int:
        return len(self.margins)

    def _by_row(self) -> list[Array]:
        return [self.margins, self.targets, self.weights, self.keys, self.fractions]

    def slice(self, start: int, stop: int) -> FactorRows:
        stop = min(stop, len(self))
        return FactorRows(self.rows.slice(start, stop), *(each[start:stop] for each in self._by_row()))

    def take(self, at: Array) -> FactorRows:
        return FactorRows(self.rows.take(at), *(each[at] for each in self._by_row()))

    def shuffled(self, is_wanted: Array) -> FactorRows:
        """Some of the rows, in the order of their keys."""
        at = np.flatnonzero(is_wanted)
        return self.take(at[np.argsort(self.keys[at], kind="stable")])

    def with_slots(self, is_kept: Array) -> FactorRows:
        """As they are under `Slotting.only`."""
        rows = self.rows.where(is_kept[self.rows.indices])
        slots = (np.cumsum(is_kept) - 1).astype(np.uint32)
        return replace(self, rows=replace(rows, indices=slots[rows.indices]))

    def derivatives(self, family: Family, scores: Array) -> Derivatives:
        """With the factors' scores added to the margins."""
        with np.errstate(all="ignore"):
            return family.derivatives((self.margins + scores)[:, None], self.targets)

    @staticmethod
    def concat(parts: Sequence[FactorRows]) -> FactorRows:
        by_row = zip(*(part._by_row() for part in parts), strict=True)
        rows = Csr.concat([part.rows for part in parts])
        rows = replace(rows, indices=rows.indices.astype(np.uint32, copy=False))
        return FactorRows(rows, *map(np.concatenate, by_row))


def factor_rows(
    model: Shared, seed: int, by_flags: bool, share: float, partition: Iterable[Examples]
) -> Iterator[FactorRows]:
    """Of a random share of the rows. `model` has the additive `State`, and the `FactorSlots`.

    A fraction follows from a row's contents or its group, and not from its partition. `by_flags` makes it 0 for a
    flagged row, and 1 for any other.
    """
    state, features = model.get()
    for examples, keys in digests.with_keys(partition, 0, seed):
        if share < 1:
            at = np.flatnonzero(keys < share * 2**63)
            examples, keys = examples.take(at), keys[at]
        if by_flags and examples.flags is not None:
            fractions = 1.0 - examples.flags
        else:
            fractions = digests.fractions(keys, examples.groups, seed)
        margins = state.margins(examples.rows)[:, 0]
        rows = features.rows(examples.rows, np.float32)
        yield FactorRows(rows, margins, examples.targets, examples.weights, keys, fractions)
