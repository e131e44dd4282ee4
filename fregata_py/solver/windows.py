"""A partition's rows, regrouped into windows of bounded size."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO

import numpy as np

from fregata_py.core.rows import Examples

WINDOW_ENTRIES = 1 << 20
_ROW_COST = 16  # A row counts as this many entries besides its own, which bounds windows of empty rows.
_KEPT_ENTRIES = 1 << 23
_PIECES = 64


def windows(batches: Iterable[Examples]) -> Iterator[Examples]:
    """Where windows end depends on the rows alone, not on how they were batched."""
    parts: list[Examples] = []
    room = WINDOW_ENTRIES
    for batch in batches:
        costs = batch.rows.indptr + _ROW_COST * np.arange(len(batch) + 1)
        start = 0
        while start < len(batch):
            stop = min(int(np.searchsorted(costs, costs[start] + room)), len(batch))
            parts.append(batch.slice(start, stop))
            room -= costs[stop] - costs[start]
            start = stop
            if room <= 0:
                yield Examples.concat(parts)
                parts, room = [], WINDOW_ENTRIES
    if parts:
        yield Examples.concat(parts)


class _Replay:
    def __init__(self, source: Iterable[Examples], spill: IO[bytes], seed: int | None) -> None:
        self._spill = spill
        self._pieces: list[Examples | int] = []
        self.entries = self.rows = 0
        rng, source = np.random.default_rng((seed or 0) % 2**64), iter(source)
        head = list(islice(source, 2))
        mixing = seed is not None and len(head) > 1  # A learner mixes the rows of one window for itself.
        for window in chain(head, source):
            self.rows += len(window)
            self.entries += len(window.rows.values) + _ROW_COST * len(window)
            pieces = map(window.take, np.array_split(rng.permutation(len(window)), _PIECES)) if mixing else [window]
            self._pieces += map(self._kept, filter(len, pieces))
        if mixing:
            self._pieces = [self._pieces[at] for at in rng.permutation(len(self._pieces))]
            if self.entries <= _KEPT_ENTRIES:
                self._pieces = list(self)

    def _kept(self, piece: Examples) -> Examples | int:
        if self.entries <= _KEPT_ENTRIES:
            return piece
        at = self._spill.tell()
        pickle.dump(piece, self._spill, pickle.HIGHEST_PROTOCOL)
        return at

    def _read(self, piece: Examples | int) -> Examples:
        if isinstance(piece, Examples):
            return piece
        self._spill.seek(piece)
        return pickle.load(self._spill)

    def __iter__(self) -> Iterator[Examples]:
        return windows(map(self._read, self._pieces))


@contextmanager
def replay(source: Iterable[Examples], seed: int | None) -> Iterator[_Replay]:
    """Windows that can be read many times: from memory up to a limit, and from a nameless file past it.

    With a seed, each is made of random pieces of them all, so that the first is like the rest.
    """
    with tempfile.TemporaryFile() as spill:
        yield _Replay(source, spill, seed)
