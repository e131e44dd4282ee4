"""An additive model of the columns' codes, by backfitting: each column in turn takes a Newton step.

The priors are those of the linear estimators. A category's levels are independent, with one variance. A number's
neighbouring bins differ by steps of one variance, which makes a curve. Each variance is set by MacKay's update.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from deepforest_spark.trees.cells import MISSING
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array

_PRIOR_UPDATES = 3  # In each visit to a column.
_FIRST_PRECISION = 100.0
_PRECISIONS = 1e-3, 1e8  # Their range. Margins are in units of about 1.
_GAP_PRECISION = 1.0  # Of the effect of a number's gaps.
_LARGEST_STEP = 2.0  # Newton's step can overshoot, where a level's rate is far from the others'.


class CodedColumn(NamedTuple):
    codes: Array
    """uint16, for each training row."""
    effects: Array
    """For each code. It is a view of the model's."""
    is_number: bool
    direction: int
    """1 if a number's effect may only rise, -1 if it may only fall, and otherwise 0."""


class Backfitting:
    def __init__(self, columns: list[CodedColumn]) -> None:
        # Where one category is nested in another, the coarser should take what they share.
        self._columns = sorted(columns, key=lambda column: len(column.effects))
        self._precisions = np.full(len(columns), _FIRST_PRECISION)

    def sweep(self, residuals: Array, curvatures: Array, margins: Array) -> None:
        """One step for each column, on the parabola of each row's loss. The residuals and the margins follow."""
        for at, column in enumerate(self._columns):
            sums = np.zeros((len(column.effects), 2))
            _sum_by_code(column.codes, residuals, curvatures, sums)
            hessians = sums[:, 1].copy()
            moments = sums[:, 0] + hessians * column.effects
            fit = _curve if column.is_number else _levels
            effects, self._precisions[at] = fit(moments, hessians, self._precisions[at])
            effects = np.clip(effects, column.effects - _LARGEST_STEP, column.effects + _LARGEST_STEP)
            if column.direction:
                effects[:MISSING] = _isotonic(effects[:MISSING], hessians[:MISSING], column.direction)
            _add_steps(column.codes, effects - column.effects, residuals, curvatures, margins)
            column.effects[:] = effects


def _likeliest(determined: float, squares: float) -> float:
    """MacKay's update: the number of effects that the rows determine, over the sum of their squares."""
    return min(max(determined / squares, _PRECISIONS[0]), _PRECISIONS[1]) if squares > 0 else _PRECISIONS[1]


def _levels(moments: Array, hessians: Array, precision: float) -> tuple[Array, float]:
    for _ in range(_PRIOR_UPDATES):
        variances = 1 / (hessians + precision)
        precision = _likeliest((hessians * variances).sum(), np.square(moments * variances).sum())
    return moments / (hessians + precision), precision


def _curve(moments: Array, hessians: Array, precision: float) -> tuple[Array, float]:
    """It is level beyond the bins that have rows."""
    effects = np.zeros(len(moments))
    effects[MISSING] = moments[MISSING] / (hessians[MISSING] + _GAP_PRECISION)
    filled = np.flatnonzero(hessians[:MISSING])
    if len(filled) < 2:
        return effects, precision
    span = np.s_[filled[0] : filled[-1] + 1]
    before = np.empty(len(effects))
    for _ in range(_PRIOR_UPDATES):
        determined, squares = _smooth(moments[span], hessians[span], precision, before, effects[span])
        precision = _likeliest(determined, squares)
    _smooth(moments[span], hessians[span], precision, before, effects[span])
    effects[: filled[0]] = effects[filled[0]]
    effects[filled[-1] : MISSING] = effects[filled[-1]]
    return effects, precision


def _isotonic(effects: Array, hessians: Array, direction: int) -> Array:
    from sklearn.isotonic import isotonic_regression  # It is slow to import.

    weights = hessians + 1e-9 * (1 + hessians.max())
    return isotonic_regression(effects, sample_weight=weights, increasing=direction > 0)


@lean
def _smooth(moments: Array, hessians: Array, precision: float, before: Array, effects: Array) -> tuple[float, float]:
    """Kalman's smoother: the b that minimises Σ (hessian b² / 2 - moment b) + precision Σ (b[i+1] - b[i])² / 2.

    Gives the number of steps that the rows determine, and the sum of the steps' squares. `before` is room for the
    precision that each bin has from itself and those before it.
    """
    last = len(moments) - 1
    before[0] = hessians[0]
    effects[0] = moments[0]
    for at in range(last):
        passed = precision / (precision + before[at])
        before[at + 1] = hessians[at + 1] + passed * before[at]
        effects[at + 1] = moments[at + 1] + passed * effects[at]
    variance = 1 / before[last]
    effects[last] *= variance
    determined = hessians[last] * variance - 1
    squares = 0.0
    for at in range(last - 1, -1, -1):
        own = 1 / (precision + before[at])
        effects[at] = own * (effects[at] + precision * effects[at + 1])
        variance = own + (own * precision) ** 2 * variance
        determined += hessians[at] * variance
        squares += (effects[at + 1] - effects[at]) ** 2
    return determined, squares


@lean
def _sum_by_code(codes: Array, residuals: Array, curvatures: Array, sums: Array) -> None:
    for row in range(len(codes)):
        sums[codes[row], 0] += residuals[row]
        sums[codes[row], 1] += curvatures[row]


@lean
def _add_steps(codes: Array, steps: Array, residuals: Array, curvatures: Array, margins: Array) -> None:
    for row in range(len(codes)):
        step = steps[codes[row]]
        residuals[row] -= curvatures[row] * step
        margins[row] += step
