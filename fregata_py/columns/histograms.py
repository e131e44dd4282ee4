"""A bounded summary of a column's values, which does not depend on the rows' order or partitions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fregata_py.core.rows import Array, are_all_ones

_MOST_TICKS = 4096
_ALL_BUT_THE_SIGN = np.int64(2**63 - 1)


@dataclass(frozen=True)
class Ticks:
    """Of int64 keys. A tick is a key less its last `shift` bits, and the shift is the least that leaves few enough."""

    shift: int
    firsts: Array
    """The least key in each tick, ascending."""
    lasts: Array
    weights: Array

    @staticmethod
    def of(keys: Array, weights: Array) -> Ticks:
        if are_all_ones(weights):
            keys = np.sort(keys)
        else:
            order = np.argsort(keys)
            keys = keys[order]
            weights = weights[order]
        return Ticks(0, keys, keys, weights)._bounded()

    def __add__(self, other: Ticks) -> Ticks:
        order = np.argsort(np.append(self.firsts, other.firsts), kind="stable")
        ticks = (np.append(getattr(self, name), getattr(other, name))[order] for name in ("firsts", "lasts", "weights"))
        return Ticks(max(self.shift, other.shift), *ticks)._bounded()

    def _bounded(self) -> Ticks:
        if not len(self.firsts):
            return self
        # Neighbours stay apart for as long as the shift leaves a bit in which they differ.
        differences = (self.firsts[1:] ^ self.firsts[:-1]).view(np.uint64)
        changes = np.flatnonzero(differences >> np.uint64(self.shift))
        shift = self.shift
        if len(changes) >= _MOST_TICKS:
            shift = int(np.partition(differences[changes], -_MOST_TICKS)[-_MOST_TICKS]).bit_length()
            changes = np.flatnonzero(differences >> np.uint64(shift))
        starts = np.append(0, 1 + changes)
        lasts = np.maximum.reduceat(self.lasts, starts)
        return Ticks(shift, self.firsts[starts], lasts, np.add.reduceat(self.weights, starts))


def keys_of(numbers: Array) -> Array:
    """Integers that are ordered as the doubles are."""
    return _flipped((numbers + 0.0).view(np.int64))  # Adding 0 turns -0 into 0.


def numbers_of(keys: Array) -> Array:
    return _flipped(keys).view(np.float64)


def _flipped(bits: Array) -> Array:
    return bits ^ (bits >> 63 & _ALL_BUT_THE_SIGN)
