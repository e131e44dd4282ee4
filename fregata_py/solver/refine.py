"""One Newton-like step from a noisy model, or an average of many small ones, to about the best for all the rows.

The gradient is exact. The curvature is exact on the diagonal, and off it comes from a sample of rows, trusted only as
far as a feature is common there. A second sample sets the step's length, since the first flatters its own direction.
Small data is its own sample, and then nothing is estimated.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize, sparse

from fregata_py.core.rows import Array, Arrays, Examples
from fregata_py.solver import losses
from fregata_py.solver.learners import Settings
from fregata_py.solver.merge import PassTotals
from fregata_py.solver.slopes import BY_OUTPUT, LOG_SIZE, MEAN, SHARE, SQUARE, leverages
from fregata_py.solver.state import State

_PRIOR = 6.0
"""With no penalty, the precision of a prior on scaled weights. It stands in for one stochastic pass's restraint."""
_MOST_TRUST, _HALF_TRUST_ROWS, _FEWEST_ROWS = 0.85, 200, 10
_DOUBT = 4.0  # Trust goes past its most only in a sample that has many rows for each feature.
_ROUGHLY, _CLOSELY = {"maxiter": 12}, {"maxiter": 30, "ftol": 1e-4}  # An estimate is not worth solving closely.
_LONGEST = 2.0
_OUTSTANDING = 8  # Times the mean leverage.


class _Sample:
    """The loss of all rows beyond its tangent, estimated from some. It does not depend on their labels."""

    def __init__(self, examples: Examples, state: State, weight: float, regression: bool) -> None:
        rows, slots = examples.rows, state.find(examples.rows.indices)
        values = rows.values.astype(np.float64) * (slots > 0)
        self.matrix = sparse.csr_matrix((values, np.maximum(slots, 0), rows.indptr), (len(rows), len(state.ids)))
        self._margins, self._regression = state.margins(rows), regression
        sane = losses.derivatives(self._margins, examples.targets, regression)[2].any(axis=1)
        self._weights = examples.weights * sane * (weight / examples.weights.sum())
        self._level, self._means = losses.cumulant(self._margins, regression)

    def excess(self, changes: Array) -> tuple[float, Array]:
        """When the margins change by so much; and its gradient in them."""
        level, means = losses.cumulant(self._margins + changes, self._regression)
        gaps = level - self._level - (self._means * changes).sum(axis=1)
        return float((self._weights * gaps).sum()), self._weights[:, None] * (means - self._means)


@dataclass(frozen=True)
class _Objective:
    """About the present weights, with each feature centred so that the intercept is independent of it."""

    negative_gradient: Array
    """The downhill gradient, with the penalty's."""
    hessian_diagonal: Array
    penalties: Array
    centres: Array


def step(
    state: State, shards: Sequence[Arrays], sample: Examples, settings: Settings, strength: float = 0
) -> tuple[State, float, float]:
    """The refined model, the mean loss that it started from with any penalty, and the share of that it should save.

    A model that has stopped improving on held-out rows shows, by the size of its weights, what prior suits the data.
    With a `strength`, the prior is that multiple of it.
    """
    tally, sums = (
        PassTotals(*np.sum([shard["totals"] for shard in shards], axis=0)),
        np.zeros((len(state.ids), BY_OUTPUT + 3 * state.outputs)),
    )
    for shard in shards:
        slots = state.find(shard["ids"])
        sums[slots[slots >= 0]] = shard["sums"][slots >= 0]
    objective = _objective(state, sums, tally, settings, strength)
    loss = tally.loss + bool(settings.penalty) * (objective.penalties * state.weights**2).sum() / 2
    intercept_slope, intercept_hessian = sums[0, BY_OUTPUT::3], sums[0, BY_OUTPUT + 1 :: 3]  # The intercept's.
    if len(sample) < 3 or not intercept_hessian.all():
        return state, float(loss / tally.weight), 0.0

    part = partial(_Sample, state=state, weight=tally.weight, regression=settings.regression)
    if whole := strength > 0 and len(sample) == tally.rows:
        first = second = part(sample)
    else:
        first, second = map(part, _divided(sample, leverages(sample, state.find(sample.rows.indices), sums)))
    change, offset = _direction(objective, first, whole), intercept_slope / intercept_hessian * settings.fit_intercept
    slopes = np.array([(objective.negative_gradient * change).sum(), (intercept_slope * offset).sum()])
    curvatures = np.array([(objective.penalties * change**2).sum(), 0])
    change[0] = -(objective.centres * change).sum(axis=0)
    moves = second.matrix @ change + change[0]

    def along(lengths: Array) -> tuple[float, Array]:
        excess, gradient = second.excess(lengths[0] * moves + lengths[1] * offset)
        along = np.array([(gradient * moves).sum(), (gradient * offset).sum()])
        return (excess + lengths @ (curvatures * lengths / 2 - slopes)) / loss, (
            along + curvatures * lengths - slopes
        ) / loss

    best = optimize.minimize(along, np.zeros(2), jac=True, method="SLSQP", bounds=[(0, _LONGEST)] * 2, tol=1e-9)
    weights = state.weights + best.x[0] * change
    weights[0] += best.x[1] * offset
    return replace(state, weights=weights), float(loss / tally.weight), float(-best.fun)


def _divided(sample: Examples, leverage: Array) -> Iterator[Examples]:
    """Two thirds and a third. No other row can stand in for an outstanding one, so those are in both."""
    third, outstanding = np.arange(len(sample)) % 3 == 0, leverage > _OUTSTANDING * leverage.mean()
    for chosen, share in (~third, 2 / 3), (third, 1 / 3):
        weighted = replace(sample, weights=sample.weights * np.where(outstanding, share, 1))
        yield weighted.take(np.flatnonzero(chosen | outstanding))


def _objective(state: State, sums: Array, tally: PassTotals, settings: Settings, strength: float) -> _Objective:
    column = {at: sums[:, at, None] for at in range(BY_OUTPUT)}
    negative_gradient, firsts, seconds = (sums[:, BY_OUTPUT + at :: 3] for at in range(3))
    centres = firsts / np.maximum(firsts[0], 1e-300) * settings.fit_intercept
    hessian_diagonal = np.maximum(seconds - centres * firsts, 1e-12 * seconds)
    variances = np.maximum(column[SQUARE] / tally.weight - (column[MEAN] / tally.weight) ** 2, 0)
    if settings.penalty:
        penalties = settings.penalty * tally.weight * (variances if settings.standardize else np.ones_like(variances))
    else:
        squares = np.exp(2 * column[LOG_SIZE] / np.maximum(column[SHARE], 1e-300))  # Outliers barely move it.
        squares = np.where(column[SHARE] > tally.weight / 2, np.minimum(variances, squares), squares)
        noise = 2 * tally.loss / tally.weight if settings.regression else 1
        prior = (
            strength * _likely_prior(state.weights[1:], squares[1:], hessian_diagonal[1:], noise)
            if strength
            else _PRIOR
        )
        penalties = prior * squares * noise
    penalties[0] = 0
    negative_gradient = negative_gradient - centres * negative_gradient[0] - penalties * state.weights
    negative_gradient[0] = 0
    return _Objective(negative_gradient, np.maximum(hessian_diagonal, 1e-300), penalties, centres)


def _likely_prior(weights: Array, squares: Array, hessian_diagonal: Array, noise: float) -> float:
    """MacKay's rule: the number of weights that the rows determine, over their summed squares."""
    prior, size = 1.0, (squares * weights**2).sum()
    for _ in range(10):
        prior = (hessian_diagonal / (hessian_diagonal + prior * noise * squares + 1e-300)).sum() / (size + 1e-12)
    return prior


def _direction(objective: _Objective, sample: _Sample, whole: bool) -> Array:
    change = objective.negative_gradient / (objective.hessian_diagonal + objective.penalties)
    counts = sample.matrix.getnnz(axis=0)
    common = 1 + np.flatnonzero(counts[1:] >= (1 if whole else _FEWEST_ROWS))
    if not len(common):
        return change
    most = max(_MOST_TRUST, 1 - _DOUBT * len(common) / sample.matrix.shape[0])
    trust = np.where(whole, 1, most * counts / (counts + _HALF_TRUST_ROWS))[common, None]
    matrix = sample.matrix[:, common]
    negative_gradient, hessian_diagonal, penalties, centres = (each[common] for each in vars(objective).values())
    units, diagonal, root = (
        (hessian_diagonal + penalties) ** -0.5,
        (1 - trust) * hessian_diagonal + penalties,
        trust**0.5,
    )

    def surrogate(scaled: Array) -> tuple[float, Array]:
        x = scaled.reshape(negative_gradient.shape) * units
        excess, gradient = sample.excess(matrix @ (root * x) - (centres * root * x).sum(axis=0))
        gradient = root * (matrix.T @ gradient - centres * gradient.sum(axis=0)) + diagonal * x - negative_gradient
        return excess + (x * (diagonal * x / 2 - negative_gradient)).sum(), (gradient * units).ravel()

    options = _CLOSELY if whole else _ROUGHLY
    found = optimize.minimize(surrogate, np.zeros(negative_gradient.size), jac=True, method="L-BFGS-B", options=options)
    change[common] = found.x.reshape(negative_gradient.shape) * units
    return change
