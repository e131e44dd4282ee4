"""The worker's side of a refining pass: a fixed model's exact gradient and curvature, and a sample of the rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace

import numpy as np

from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Arrays, Examples, grown
from fregata_py.solver import losses
from fregata_py.solver.learners import Settings
from fregata_py.solver.merge import PassTotals
from fregata_py.solver.reservoir import Reservoir
from fregata_py.solver.state import INTERCEPT, State
from fregata_py.solver.vocabulary import Vocabulary
from fregata_py.solver.windows import WINDOW_ENTRIES

SHARE, MEAN, SQUARE, LOG_SIZE, BY_OUTPUT = range(5)
"""A feature's weighted sums over its rows: of 1, x, x² and ln|x|, then for each output, of r x, c x and c x², where r
is the residual and c the curvature."""

SAMPLE_ENTRIES = 3 << 19
_ORDINARY = 2  # Past this many times the mean leverage, a row is that much likelier to be sampled.


def measure(
    windows: Iterable[Examples], state: State, settings: Settings, models: int, index: int
) -> tuple[Arrays, Examples | None]:
    """One of `models` partitions' term for `merge.add`, and its part of the sample."""
    vocabulary, sums = Vocabulary(np.array([INTERCEPT])), np.zeros((1, BY_OUTPUT + 3 * state.outputs))
    tally, reservoir = (
        PassTotals(),
        Reservoir(SAMPLE_ENTRIES // models, 3 + state.outputs, [settings.seed % 2**64, index]),
    )
    for window in _bounded(windows, state, settings):
        rows = window.rows
        loss, residuals, curvatures = losses.derivatives(state.margins(rows), window.targets, settings.regression)
        tally += PassTotals(rows=len(window), weight=window.weights.sum(), loss=(window.weights * loss).sum())
        slots = vocabulary.add(rows.indices)
        sums = grown(sums, len(vocabulary))
        _add(rows.indptr, slots, rows.values.astype(np.float64), window.weights, residuals, curvatures, sums)
        mean = sums[:, SHARE].sum() / tally.rows
        reservoir.add(window, np.maximum(leverages(window, slots, sums) / (_ORDINARY * mean + 1e-300), 1))
    term = {"ids": vocabulary.ids, "sums": sums[: len(vocabulary)], "totals": np.array(astuple(tally))}
    return term, reservoir.sample()


def _bounded(windows: Iterable[Examples], state: State, settings: Settings) -> Iterator[Examples]:
    """In pieces whose margins take little memory, and without the features that a budget has dropped."""
    most = 1 + WINDOW_ENTRIES // state.outputs
    for window in windows:
        if settings.budget:
            window = replace(window, rows=window.rows.where(state.find(window.rows.indices) >= 0))
        for start in range(0, len(window), most):
            yield window.slice(start, min(start + most, len(window)))


def leverages(examples: Examples, slots: Array, sums: Array) -> Array:
    """Each row's weight times its squared length, with a feature's unit its root mean square in the rows that have it.

    A few rows with heavy tails can hold most of the curvature, and a step that has not seen them overshoots.
    """
    owners = np.repeat(np.arange(len(examples)), np.diff(examples.rows.indptr))
    shares = examples.weights[owners] * np.square(examples.rows.values, dtype=np.float64)
    shares *= (slots > 0) / np.maximum(sums[slots, SQUARE], shares + 1e-300)
    return examples.weights + np.bincount(owners, shares * sums[slots, SHARE], len(examples))


def joined(samples: Iterable[Examples]) -> Examples:
    """Very many partitions of wide rows could send too much, so the last are left out."""
    kept, room = [], 2 * SAMPLE_ENTRIES
    for sample in samples:
        if room > 0:
            kept.append(sample)
            room -= len(sample.rows.values)
    return Examples.concat(kept)


@lean
def _add(
    indptr: Array, slots: Array, values: Array, weights: Array, residuals: Array, curvatures: Array, sums: Array
) -> None:
    for row in range(len(weights)):
        for entry in range(indptr[row] - 1, indptr[row + 1]):
            slot, x = (0, 1.0) if entry < indptr[row] else (slots[entry], values[entry])  # The intercept comes first.
            at, wx = np.uint64(slot), weights[row] * x
            sums[at, SHARE] += weights[row]
            sums[at, MEAN] += wx
            sums[at, SQUARE] += wx * x
            if x != 1:
                sums[at, LOG_SIZE] += weights[row] * math.log(max(abs(x), 1e-150))
            for k in range(residuals.shape[1]):
                sums[at, BY_OUTPUT + 3 * k] += residuals[row, k] * wx
                sums[at, BY_OUTPUT + 3 * k + 1] += curvatures[row, k] * wx
                sums[at, BY_OUTPUT + 3 * k + 2] += curvatures[row, k] * wx * x
