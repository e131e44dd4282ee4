"""Steps for narrow models: to the least of the objective's quadratic model, under the whole Hessian."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fregata_py.core.jit import lean
from fregata_py.core.rows import Array
from fregata_py.optim.evidence import FullPosterior
from fregata_py.optim.objective import Penalty, Sums

_RIDGE = 1e-11  # On a unit diagonal. It damps the step along what the rows cannot tell apart, and moves no optimum.
_MOST_ROUNDS, _SWEEPS = 200, 8


class Move(NamedTuple):
    change: Array
    gap: float
    """What the objective should fall by. For a Newton step, this is half the squared decrement."""
    box: tuple[Array, Array] | None = None
    """Weights along the way are clipped to this."""


def solve(matrix: Array, right: Array) -> Array:
    """For a symmetric matrix that is positive, or singular, in any units. Where its diagonal is 0, so is the result."""
    factor, units = _factored(matrix)
    return linalg.cho_solve((factor, True), right * units, check_finite=False) * units


def inverse(matrix: Array) -> Array:
    """As `solve`."""
    factor, units = _factored(matrix)
    lower = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    whole = lower + lower.T
    whole.flat[:: len(whole) + 1] /= 2
    return whole * units * units[:, None]


def _factored(matrix: Array) -> tuple[Array, Array]:
    """Cholesky's lower factor of the matrix scaled to a unit diagonal, and the scales."""
    diagonal = matrix.diagonal()
    units = (diagonal > 0) / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled, ridge = matrix * units * units[:, None], _RIDGE
    while True:
        np.fill_diagonal(scaled, 1 + ridge)
        try:
            return linalg.cholesky(scaled.T, lower=True, check_finite=False), units
        except linalg.LinAlgError:
            ridge *= 100


def _flat(array: Array, like: Array) -> Array:
    return np.broadcast_to(array, like.shape).flatten()


class Newton:
    def __init__(self, weights: Array, sums: Sums) -> None:
        assert sums.hessian is not None
        self._weights, self._gradient, self._hessian = weights, sums.gradient, sums.hessian
        self.diagonal = sums.hessian.diagonal().reshape(weights.shape)
        self.firsts = np.einsum("kjk->jk", sums.hessian[: weights.shape[1]].reshape(-1, *weights.shape))
        """The Hessian's entries for each weight with its intercept."""
        self._covariances: list[tuple[Penalty, Array]] = []

    def _matrix(self, penalty: Penalty) -> Array:
        movable = _flat(penalty.movable, self._weights)
        return (self._hessian + np.diag(_flat(penalty.l2, self._weights))) * movable * movable[:, None]

    def covariance(self, penalty: Penalty) -> Array:
        """It must not be changed: the last two are kept, since a prior's revision and the errors ask again."""
        for other, covariance in self._covariances:
            if np.array_equal(other.l2, penalty.l2) and np.array_equal(other.movable, penalty.movable):
                return covariance
        covariance = inverse(self._matrix(penalty))
        self._covariances = [*self._covariances[-1:], (penalty, covariance)]
        return covariance

    def least(self, penalty: Penalty) -> Array:
        return self._weights + self.move(penalty).change

    def posterior(self, penalty: Penalty, least: Array) -> FullPosterior:
        return FullPosterior(self.covariance(penalty).copy(), least, penalty.l2 * penalty.movable)

    def gradient_at(self, weights: Array) -> Array:
        """Of the loss."""
        return self._gradient + (self._hessian @ (weights - self._weights).ravel()).reshape(weights.shape)

    def products(self, slots: Array) -> tuple[Array, Array]:
        """Some slots, and their centred Hessian, summed over the outputs."""
        at = np.append(0, slots)
        summed = np.einsum("ikjk->ij", self._hessian.reshape(self._weights.shape * 2))[np.ix_(at, at)]
        return slots, summed[1:, 1:] - np.outer(summed[0, 1:], summed[0, 1:]) / max(summed[0, 0], 1e-300)

    def curvature_along(self, change: Array) -> float:
        """Of the loss."""
        return float(change.ravel() @ self._hessian @ change.ravel())

    def move(self, penalty: Penalty, damping: Array | float = 0.0) -> Move:
        """`damping` is added to the Hessian's diagonal, as by Levenberg and Marquardt."""
        shape, matrix = self._weights.shape, self._matrix(replace(penalty, l2=penalty.l2 + damping))
        gradient = penalty.gradient(self._weights, self._gradient).ravel()
        if penalty.is_smooth:
            change = -solve(matrix, gradient)
            return Move(change.reshape(shape), -gradient @ change / 2)
        l1, movable, lower, upper = (
            _flat(np.asarray(each), self._weights)
            for each in (0.0 if penalty.l1 is None else penalty.l1, penalty.movable, *(penalty.bounds or _OPEN))
        )
        flat = replace(penalty, movable=movable, l1=l1, bounds=(lower, upper))
        least, gap = _least(matrix, gradient, self._weights.flatten(), flat)
        # The box makes a whole step land exactly on a zero or a bound.
        ends = least.reshape(shape), self._weights
        return Move(ends[0] - ends[1], gap, (np.minimum(*ends), np.maximum(*ends)))


_OPEN = -np.inf, np.inf


def _least(matrix: Array, gradient: Array, start: Array, penalty: Penalty) -> tuple[Array, float]:
    """Under L1 and bounds. Coordinate descent finds which weights are free, and a Newton step settles those."""
    assert penalty.l1 is not None and penalty.bounds
    l1, point, gap = penalty.l1, start.copy(), 0.0

    def gain(to: Array) -> float:
        change = to - start
        return float(-change @ (gradient + matrix @ change / 2) - l1 @ (np.abs(to) - np.abs(start)))

    for _ in range(_MOST_ROUNDS):
        slopes = gradient + matrix @ (point - start)
        _descend(matrix, l1, *penalty.bounds, point, slopes)
        slopes, lower, upper = penalty.orthant(point, slopes)
        free, change = np.flatnonzero((lower < point) & (point < upper)), np.zeros(len(point))
        if len(free):
            change[free] = -solve(matrix[np.ix_(free, free)], slopes[free])
        moving = change != 0
        first_stop = ((np.where(change > 0, upper, lower) - point)[moving] / change[moving]).min(initial=1)
        lengths = 0, first_stop * (1 + 1e-12), 1 / 16, 1 / 4, 1
        point = max((np.clip(point + length * change, lower, upper) for length in lengths), key=gain)
        before, gap = gap, gain(point)
        if gap - before <= 1e-10 * gap:
            break
    return point, gap


@lean
def _descend(matrix: Array, l1: Array, lower: Array, upper: Array, point: Array, slopes: Array) -> None:
    for _ in range(_SWEEPS):
        for j in range(len(point)):
            if matrix[j, j] > 0:
                aim, reach = point[j] - slopes[j] / matrix[j, j], l1[j] / matrix[j, j]
                aim = aim - reach if aim > reach else aim + reach if aim < -reach else 0.0
                aim = lower[j] if aim < lower[j] else upper[j] if aim > upper[j] else aim
                change, point[j] = aim - point[j], aim
                for other in range(len(point) if change else 0):
                    slopes[other] += change * matrix[j, other]
