"""Feature ids to consecutive slots, so that memory follows the features that occur and not the width."""

from __future__ import annotations

import numpy as np

from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, grown
from fregata_py.solver.simd import prefetch

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_AHEAD = 24


@lean
def _probe(table: Array, shift: int, known: Array, size: int, room: int, ids: Array, slots: Array) -> tuple[int, int]:
    """Find each id's slot by linear probing; a table row is (id, slot + 1).

    With `room` 0 an unknown id gets -1. Otherwise it gets the next slot, until `room` are taken.
    Returns how many ids were done, and the new size.
    """
    mask = len(table) - 1
    bits = np.uint64(shift)
    for i in range(len(ids)):
        if i + _AHEAD < len(ids):
            prefetch(table, 2 * np.int64(np.uint64(ids[i + _AHEAD]) * _GOLDEN >> bits))
        key = ids[i]
        at = np.uint64(key) * _GOLDEN >> bits
        while table[at, 0] != key and table[at, 1] != 0:
            at = np.uint64((np.int64(at) + 1) & mask)
        if table[at, 1] == 0 and room:
            if size == room:
                return i, size
            known[size] = key
            size += 1
            table[at, 0], table[at, 1] = key, size
        slots[i] = table[at, 1] - 1
    return len(ids), size


class Vocabulary:
    """Slots are given in the order that ids are first seen."""

    def __init__(self, ids: Array) -> None:
        self._known = np.zeros(0, np.int64)
        self._size = 0
        self._resize(max(12, (2 * len(ids)).bit_length()))
        self.add(ids)

    def __len__(self) -> int:
        return self._size

    @property
    def ids(self) -> Array:
        """The id of each slot."""
        return self._known[: self._size]

    def find(self, ids: Array) -> Array:
        """Each id's slot, or -1."""
        slots = np.empty(len(ids), np.int32)
        _probe(self._table, self._shift, self._known, self._size, 0, _plain(ids), slots)
        return slots

    def add(self, ids: Array) -> Array:
        """Each id's slot, making new ones as needed."""
        ids, slots, at = _plain(ids), np.empty(len(ids), np.int32), 0
        while True:
            room = len(self._table) // 2
            done, self._size = _probe(self._table, self._shift, self._known, self._size, room, ids[at:], slots[at:])
            at += done
            if at == len(ids):
                return slots
            self._resize(65 - self._shift)

    def _resize(self, bits: int) -> None:
        ids = self.ids.copy()
        self._table, self._shift = np.zeros((1 << bits, 2), np.int64), 64 - bits
        self._known, self._size = grown(self._known, 1 << bits - 1), 0
        self.add(ids)


def _plain(ids: Array) -> Array:
    """One array type, so that the kernel is compiled once."""
    return np.require(ids, np.int64, ["C", "W"])
