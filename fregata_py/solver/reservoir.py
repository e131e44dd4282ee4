"""A sample of bounded size from rows that are read once, in whatever order they come."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array, Examples


class Reservoir:
    """Priority sampling: a row draws a number and divides it by its odds, and those with the lowest are kept.

    They hold about `entries` values, with `row_cost` more counted for each row, and are at least one.
    """

    def __init__(self, entries: int, row_cost: int, seed: list[int]) -> None:
        self._entries, self._row_cost, self._rng = entries, row_cost, np.random.default_rng(seed)
        self._parts: list[tuple[Examples, Array, Array]] = []
        self._held, self._bar = 0, math.inf

    def add(self, window: Examples, odds: Array) -> None:
        draws = self._rng.random(len(window)) / odds
        at = np.flatnonzero(draws < self._bar)
        if len(at):
            part = window if len(at) == len(window) else window.take(at)
            self._parts.append((part, draws[at], odds[at]))
            self._held += len(part.rows.values) + self._row_cost * len(part)
        if self._held > 1.5 * self._entries:
            self._trim()

    def _trim(self) -> None:
        parts, *numbers = zip(*self._parts, strict=True)
        whole, (draws, odds) = Examples.concat(parts), map(np.concatenate, numbers)
        order = np.argsort(draws)
        costs = np.cumsum(np.diff(whole.rows.indptr)[order] + self._row_cost)
        kept = order[: 1 + np.searchsorted(costs, self._entries)]
        self._parts, self._held = [(whole.take(kept), draws[kept], odds[kept])], costs[len(kept) - 1]
        if len(kept) < len(order):
            self._bar = draws[order[len(kept)]]

    def sample(self) -> Examples | None:
        """Shuffled, with weights that make its sums estimate those of all the rows."""
        if not self._parts:
            return None
        self._trim()
        kept, _, odds = self._parts[0]
        return replace(kept, weights=kept.weights / np.minimum(self._bar * odds, 1))
