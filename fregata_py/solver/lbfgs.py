"""Steps for wide models: L-BFGS, and under L1 or bounds its orthant-wise form, OWL-QN (Andrew and Gao, 2007).

It starts from the Hessian's diagonal, with each feature centred so that the intercept is independent of it.
"""

from __future__ import annotations

from collections import deque

import numpy as np
from scipy.linalg.blas import daxpy

from fregata_py.core.rows import Array
from fregata_py.solver.newton import Move, Spectrum
from fregata_py.solver.objective import Penalty, Sums

_MEMORY, _FEWEST_PAIRS, _MOST_PAIRS = 1 << 22, 4, 30


class Lbfgs:
    def __init__(self, size: int) -> None:
        self._pairs: deque[tuple[Array, Array]] = deque(
            maxlen=int(np.clip(_MEMORY // size, _FEWEST_PAIRS, _MOST_PAIRS))
        )
        """Recent changes in the weights, and in the gradient under the penalty `_l2`."""
        self._l2 = np.zeros(1)
        self._inverse: Array | None = None

    def at(self, weights: Array, sums: Sums, penalty: Penalty) -> Lbfgs:
        """Move on to these weights."""
        if len(self._l2) > 1:
            change = weights - self._weights
            self._pairs.append((change, penalty.movable * (sums.gradient - self._gradient + self._l2 * change)))
        self._weights: Array = weights
        self._gradient: Array = sums.gradient
        if sums.diagonal is not None:
            firsts, seconds = sums.diagonal
            is_free = penalty.movable[0] & (not penalty.bounds or np.isinf([b[0] for b in penalty.bounds]).all(axis=0))
            self._centres = firsts * (is_free / np.maximum(firsts[0], 1e-300))
            self._centres[0] = 0
            self._diagonal, self._inverse = np.maximum(seconds - self._centres * firsts, 1e-12 * seconds), None
        return self

    def least(self, penalty: Penalty) -> Array:
        return self._weights + self.move(penalty).change

    def spectrum(self, penalty: Penalty, least: Array) -> Spectrum:
        """As if the features were independent. Weights of like curvature are pooled, eight pools to an octave."""
        l2 = penalty.l2 * penalty.movable
        ratios = np.divide(self._diagonal, l2, out=np.zeros_like(least), where=l2 > 0).ravel()
        pools = ratios.view(np.int64) >> 49
        counts = np.bincount(pools)
        at = 1 + np.flatnonzero(counts[1:])
        means, squares = (np.bincount(pools, each)[at] for each in (ratios, (l2 * least**2).ravel()))
        return Spectrum(1 / (1 + means / counts[at]), squares, counts[at])

    def move(self, penalty: Penalty) -> Move:
        if penalty.l2 is not self._l2:
            for change, difference in self._pairs:
                difference += (penalty.l2 - self._l2) * change
            self._l2, self._inverse = penalty.l2, None
        if self._inverse is None:
            total = self._diagonal + penalty.l2
            self._inverse = np.divide(penalty.movable, total, out=np.zeros_like(total), where=total > 0)
        gradient = penalty.gradient(self._weights, self._gradient)
        if penalty.is_smooth:
            change = self._two_loops(gradient, list(self._pairs), self._inverse)
            return Move(change, -float(np.vdot(gradient, change)) / 2)
        gradient, lower, upper = penalty.orthant(self._weights, gradient)
        free = lower < upper
        change = self._two_loops(gradient, [(s * free, y * free) for s, y in self._pairs], self._inverse * free)
        change[np.where(change > 0, upper, lower) == self._weights] = 0
        return Move(change, -float(np.vdot(gradient, change)) / 2, (lower, upper))

    def _two_loops(self, gradient: Array, pairs: list[tuple[Array, Array]], inverse: Array) -> Array:
        usable = [(s.ravel(), y.ravel(), product) for s, y in pairs if (product := np.vdot(s, y)) > 0]
        result, factors = -gradient.ravel(), []
        for s, y, product in reversed(usable):
            factors.append(s @ result / product)
            result = daxpy(y, result, a=-factors[-1])
        result = self._precondition(result, inverse)
        if usable:
            _, y, product = usable[-1]
            result *= product / (y @ self._precondition(y, inverse))
        for (s, y, product), factor in zip(usable, reversed(factors), strict=True):
            result = daxpy(s, result, a=factor - y @ result / product)
        return result.reshape(gradient.shape)

    def _precondition(self, flat: Array, inverse: Array) -> Array:
        gradient = flat.reshape(inverse.shape)
        result = self._centres * -gradient[0]
        result += gradient
        result *= inverse
        result[0] -= np.einsum("jk,jk->k", self._centres, result)
        return result.ravel()
