"""The few directions along which many features move together, as in pixels or embeddings.

A diagonal takes those for every feature's own curvature. L-BFGS then crawls along all the other directions, and its
estimate of the gap is far too small. One scan finds them: the Hessian times random vectors gives Nyström's low-rank
approximation, which never exceeds it.
"""

from __future__ import annotations

import numpy as np

from fregata_py.core.rows import Array

_MOST, _FEWEST, _MOST_WORK = 64, 16, 1 << 30
_LEAST_OWN = 1e-4


def probes(diagonal: Array, centres: Array) -> Array | None:
    """Random weights on centred, scaled features, a column each. None if a useful number would cost too much."""
    count = min(_MOST, len(diagonal) // 4, int((_MOST_WORK / diagonal.size) ** 0.5)) // 4 * 4
    if count < min(_FEWEST, max(len(diagonal) // 16 * 4, 4)):
        return None
    found = np.random.default_rng(0).standard_normal((len(diagonal), count)) * _units(diagonal)
    found[0] = -centres @ found
    return found


def _units(diagonal: Array) -> Array:
    pooled = diagonal.sum(axis=1, keepdims=True)
    units = (pooled > 0) / np.sqrt(np.where(pooled > 0, pooled, 1))
    units[0] = 0
    return units


class Factors:
    """The features' correlations, pooled over the outputs, as `loadings @ loadings.T` plus the diagonal `own`."""

    def __init__(self, diagonal: Array, tried: Array, products: Array) -> None:
        values, vectors = np.linalg.eigh(tried.T @ products)
        kept = values > 1e-8 * max(values[-1], 1e-300)
        loadings = (_units(diagonal) * products) @ (vectors[:, kept] / np.sqrt(values[kept]))
        # The outputs' centres differ, so a feature's share can pass 1.
        self._loadings = loadings / np.sqrt(np.maximum(np.square(loadings).sum(axis=1, keepdims=True), 1))
        self.own = np.maximum(1 - np.square(self._loadings).sum(axis=1, keepdims=True), _LEAST_OWN)

    def prepare(self, diagonal: Array, inverse: Array) -> None:
        """`inverse` is that of the diagonal part: the features' own curvature, and the penalty's."""
        self._roots = np.sqrt(diagonal) * inverse
        cores = [self._loadings.T * each @ self._loadings for each in (diagonal * inverse).T]
        self._cores = np.linalg.inv(np.eye(self._loadings.shape[1]) + np.array(cores))

    def correction(self, centred: Array) -> Array:
        """By Woodbury's identity, what to take from `inverse * centred` to get the whole inverse's product."""
        along = np.einsum("kab,bk->ak", self._cores, self._loadings.T @ (self._roots * centred))
        return self._roots * (self._loadings @ along)
