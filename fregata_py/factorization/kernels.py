"""A factorization machine's inner loops.

The model is a float32 table with a row for each slot: its vector v, padded to a multiple of 8, and then `EXTRAS`.
Rows are sparse: `indptr`, and for each entry its slot and its value x.
"""

from __future__ import annotations

import numpy as np

from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array
from fregata_py.core.simd import blend, prefetch, short_dot

EXTRAS = 8
NORM = 0  # |v|².
BIAS = 1  # What the slot adds alone, beside its weight in the additive model.
PRECISION = 2  # Of each of v's factors: the prior's, and the curvature of the rows so far.
BIAS_PRECISION = 3
PULL = 4  # The prior's precision, over the number of rows that have the slot.
BIAS_PULL = 5
SIGNAL = 6  # The part of this pass's curvature that comes from the other slots' vectors, and not from their variances.

# A row's other vectors are uncertain, which in variational Bayes adds to each one's penalty. The whole of that keeps
# small vectors at 0 for many passes. With none of it, rare levels fit noise, and their prior widens without end.
_DOUBT_SHARE = np.float32(0.25)
_AHEAD = 32  # Entries.
_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_ONE = np.float32(1)


@inlined
def _summed(first: int, last: int, slots: Array, values: Array, table: Array, total: Array) -> tuple[float, float]:
    """Write q = Σ x v into `total`. Gives the row's score, and |q|²."""
    lanes, width = len(total), table.shape[1]
    blend(total, 0, _ZERO, total, 0, _ZERO, lanes)
    alone = _ZERO
    for entry in range(np.uint64(first), np.uint64(last)):
        slot, value = slots[entry], values[entry]
        prefetch(table, np.int64(slots[min(entry + np.uint64(_AHEAD), np.uint64(len(slots) - 1))]) * width)
        blend(total, 0, _ONE, table, np.int64(slot) * width, value, lanes)
        alone += value * (table[slot, np.uint64(lanes + BIAS)] - _HALF * value * table[slot, np.uint64(lanes + NORM)])
    norm = short_dot(total, 0, total, 0, lanes)
    return _HALF * norm + alone, norm


@lean
def score(indptr: Array, slots: Array, values: Array, table: Array, total: Array, scores: Array) -> None:
    for row in range(len(scores)):
        scores[row] = _summed(indptr[row], indptr[row + 1], slots, values, table, total)[0]


@lean
def learn(
    indptr: Array,
    slots: Array,
    values: Array,
    targets: Array,
    curvatures: Array,
    factors: int,
    table: Array,
    total: Array,
    signals: Array,
) -> None:
    """A step for each row, on the loss `curvature * score² / 2 - target * score`.

    The score's gradient in a vector is g = x (q - x v). The step is a Kalman filter's with a diagonal covariance: each
    vector moves by its variance times g, and the residual is divided by 1 + curvature * Σ variance |g|², so that the
    slots together cannot overshoot. `total` and `signals` are room for q, and for a row's |g|².
    """
    lanes, width = len(total), table.shape[1]
    for row in range(len(targets)):
        first, last = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        found, norm = _summed(first, last, slots, values, table, total)
        curvature = curvatures[row]

        doubt = _ZERO  # The variance of each of q's factors.
        spread = _ZERO  # That of the score.
        for entry in range(first, last):
            slot, value = slots[entry], values[entry]
            square = value * value
            along = value * short_dot(table, np.int64(slot) * width, total, 0, lanes)
            signal = square * max(norm - along - along + square * table[slot, np.uint64(lanes + NORM)], _ZERO)
            signals[entry - first] = signal
            variance = _ONE / table[slot, np.uint64(lanes + PRECISION)]
            doubt += square * variance
            spread += signal * variance + square / table[slot, np.uint64(lanes + BIAS_PRECISION)]

        gradient = (curvature * found - targets[row]) / (_ONE + curvature * spread)
        for entry in range(first, last):
            slot, value = slots[entry], values[entry]
            square = value * value
            start = np.int64(slot) * width
            variance = _ONE / table[slot, np.uint64(lanes + PRECISION)]
            signal = curvature * signals[entry - first] / np.float32(factors)
            noise = _DOUBT_SHARE * curvature * square * max(doubt - square * variance, _ZERO)
            decay = min(variance * (table[slot, np.uint64(lanes + PULL)] + noise), _HALF)
            step = variance * gradient * value
            blend(table, start, _ONE + step * value - decay, total, 0, -step, lanes)
            table[slot, np.uint64(lanes + NORM)] = short_dot(table, start, table, start, lanes)
            table[slot, np.uint64(lanes + PRECISION)] += signal + noise
            table[slot, np.uint64(lanes + SIGNAL)] += signal

            bias = table[slot, np.uint64(lanes + BIAS)]
            slope = gradient * value + table[slot, np.uint64(lanes + BIAS_PULL)] * bias
            table[slot, np.uint64(lanes + BIAS)] = bias - slope / table[slot, np.uint64(lanes + BIAS_PRECISION)]
            table[slot, np.uint64(lanes + BIAS_PRECISION)] += curvature * square
