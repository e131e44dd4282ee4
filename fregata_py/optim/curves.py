"""Curves, in the coordinates in which their priors are simple.

A row has a share in the two knots on either side of its value, so scans go by knot, and are sparse. But the prior is on
the differences of neighbouring knots. So the finish solves for *modes*: a curve's weights by knot are `basis @ modes`,
and the modes are independent under the prior. They are also uncorrelated over the rows, which suits L-BFGS.

The modes are cut into bands, from the broadest shapes to the finest. Each band is a block with a prior of its own, so
the rows choose how smooth the curve is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.core.vocabulary import Vocabulary
from fregata_py.optim.objective import Query, Sums, TrainingRows
from fregata_py.optim.survey import LOG_SIZE, MEAN, SQUARES, WEIGHT, FeatureSurvey

BANDS = "broad", "middle", "fine"
_BAND_STARTS = 0, 6, 24  # Among the modes, from the broadest.
_SLOPE = 0  # In `Curve.bands`, where `BANDS` come after it.
_LEAST_SHARE = 1e-8  # Of a knot, so that the eigenproblem stays well posed.


class Curve(NamedTuple):
    """A curve or a surface, or one for each level of a category."""

    positions: Array
    """(levels, knots). Mode j takes the place of knot j."""
    basis: Array
    """(knots, modes), and invertible."""
    bands: Array
    """For each mode: 0 for a straight line, and otherwise 1 more than its place in `BANDS`."""
    is_used: Array
    """For each mode. One that repeats the intercept, or another input's curve, stays at 0."""


def knot_positions(curves: Sequence[Curve]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *(each.positions.ravel() for each in curves)])


def free(positions: Array, places: Array, shares: Array) -> Curve:
    """A constant, a straight line, and a random walk from knot to knot about that line."""
    count = len(places)
    basis, bands = np.ones((count, count)), np.full(count, _SLOPE)
    if count > 1:
        steps = np.diff(places) / np.diff(places).max()
        basis[:, 1] = _standardised(np.append(0, np.cumsum(steps)), shares)
    if count > 2:
        # The differences, less what the best line through them explains.
        differences = np.diff(np.eye(count), axis=0)
        differences -= np.outer(steps, steps @ differences) / (steps @ steps)
        roughness, modes = _eigenmodes(differences, shares, basis[:, :2])
        basis[:, 2:], bands[2:] = _in_bands(modes, 1 / roughness)
    return Curve(positions, basis, bands, np.arange(count) > 0)


def monotone(positions: Array, places: Array, shares: Array) -> Curve:
    """Each mode is the step from one knot to the next, so that its sign can be bounded.

    A longer step has a wider prior, which leaves room for a straight line.
    """
    count = len(places)
    basis = np.tril(np.ones((count, count)))
    if count > 1:
        steps = np.diff(places) / np.diff(places).max()
        basis[:, 1:] *= np.hypot(1, steps / np.median(steps)).clip(max=1e3)
        basis[:, 1:] -= shares @ basis[:, 1:]
        basis[:, 1:] /= np.sqrt(np.mean(np.maximum(shares, _LEAST_SHARE) @ basis[:, 1:] ** 2))
    return Curve(positions, basis, np.ones(count, np.int64), np.arange(count) > 0)


def crossed(positions: Array, shares: Sequence[Array], has_levels: bool) -> Curve:
    """The products of the modes of one random walk, or of two. `shares` has each one's knots'."""
    bases, roughnesses = [], []
    for own in shares:
        constant = np.ones((len(own), 1))
        roughness, modes = _eigenmodes(np.diff(np.eye(len(own)), axis=0), own, constant)
        bases.append(np.hstack([constant, modes]))
        roughnesses.append(np.append(0, roughness / roughness[:1]))
    basis = reduce(np.kron, bases)
    roughness = np.maximum(reduce(np.add.outer, roughnesses).ravel(), 1)
    # With no levels, a mode that is constant along one number is part of the other's own curve.
    is_used = (reduce(np.kron, roughnesses) > 0) | has_levels
    order = np.flatnonzero(is_used)[np.argsort(roughness[is_used], kind="stable")]
    bands = np.ones(len(basis), np.int64)
    basis[:, order], bands[order] = _in_bands(basis[:, order], roughness[order] ** -((1 + len(shares)) / 2))
    return Curve(positions, basis, bands, is_used)


def _standardised(values: Array, shares: Array) -> Array:
    centred = values - shares @ values
    return centred / np.sqrt(np.maximum(shares, _LEAST_SHARE) @ centred**2)


def _eigenmodes(differences: Array, shares: Array, smooth: Array) -> tuple[Array, Array]:
    """The ascending λ and the columns v of DᵀD v = λ S v, where S has the shares on its diagonal, and vᵀ S v = 1.

    `smooth` has the columns for which λ is 0. They are left out.
    """
    roots = np.sqrt(np.maximum(shares, _LEAST_SHARE))[:, None]
    others = np.linalg.qr(roots * smooth, "complete")[0][:, smooth.shape[1] :] / roots
    rough = differences @ others
    roughness, turns = np.linalg.eigh(rough.T @ rough)
    return np.maximum(roughness, 1e-12), others @ turns


def _in_bands(modes: Array, variances: Array) -> tuple[Array, Array]:
    """Each mode times its prior's deviation, as a share of the first in its band; and the bands."""
    bands = np.searchsorted(_BAND_STARTS, np.arange(len(variances)), "right")
    return modes * np.sqrt(variances / variances[np.array(_BAND_STARTS)[bands - 1]]), bands


class ModeSpace:
    """Turns arrays whose first axis goes by slot from knots to modes, and back. Other slots stay as they are."""

    def __init__(self, curves: Sequence[Curve], by_knot: FeatureSurvey) -> None:
        """Every knot must have a slot in the survey."""
        self.by_knot = by_knot
        self._count = len(by_knot.ids)
        self._curves: list[Curve] = []
        """With slots for positions."""
        if curves:
            index = Vocabulary(by_knot.ids)
            for curve in curves:
                slots = index.find(curve.positions.ravel()).reshape(curve.positions.shape)
                self._curves.append(curve._replace(positions=slots))
        self.slots = knot_positions(self._curves)

    def around(self, rows: TrainingRows) -> TrainingRows:
        return _ModeRows(rows, self) if self._curves else rows

    def _applied(self, matrices: Sequence[Array], values: Array) -> Array:
        result = values.copy() if matrices else values
        for curve, matrix in zip(self._curves, matrices, strict=True):
            own = values[curve.positions]
            result[curve.positions] = (matrix @ own.reshape(*curve.positions.shape, -1)).reshape(own.shape)
        return result

    def to_knots(self, weights: Array) -> Array:
        return self._applied([each.basis for each in self._curves], weights)

    def to_modes(self, weights: Array) -> Array:
        return self._applied([np.linalg.inv(each.basis) for each in self._curves], weights)

    def start(self, weights: Array) -> Array:
        """In modes, with each curve's constant in the intercept."""
        modes = self.to_modes(weights)
        for curve in self._curves:
            if not curve.is_used[0]:
                modes[0] += modes[curve.positions[0, 0]] * curve.basis[0, 0]
                modes[curve.positions[0, 0]] = 0
        return modes

    def gradient(self, by_knot: Array) -> Array:
        return self._applied([each.basis.T for each in self._curves], by_knot)

    def hessian(self, by_knot: Array) -> Array:
        """Of the flattened weights."""
        return self._on_both_sides(self.gradient, by_knot)

    def covariance(self, by_mode: Array) -> Array:
        """Of the flattened weights, by knot."""
        return self._on_both_sides(self.to_knots, by_mode)

    def _on_both_sides(self, turn: Callable[[Array], Array], matrix: Array) -> Array:
        if not self._curves:
            return matrix
        half = turn(matrix.reshape(self._count, -1)).reshape(matrix.shape)
        return turn(half.T.reshape(self._count, -1)).reshape(matrix.shape)

    def diagonal(self, firsts: Array, seconds: Array) -> Array:
        """As `Sums.diagonal`. A mode's own curvature is an upper bound, as if each row lay on a knot."""
        lumped = seconds.copy()
        lumped[self.slots] = firsts[self.slots]
        return np.array([self.gradient(firsts), self._applied([each.basis.T**2 for each in self._curves], lumped)])

    @property
    def survey(self) -> FeatureSurvey:
        """In which a mode is a centred number of size 1, or a constant if it is not used."""
        by_knot = self.by_knot
        if not self._curves:
            return by_knot
        moments = by_knot.moments.copy()
        for curve in self._curves:
            moments[curve.positions, WEIGHT] = by_knot.weight
            moments[curve.positions, MEAN] = 0
            moments[curve.positions, SQUARES] = by_knot.weight * curve.is_used
            moments[curve.positions, LOG_SIZE] = 0
        return replace(by_knot, moments=moments)


class _ModeRows:
    """Training rows whose queries and answers are in modes."""

    def __init__(self, rows: TrainingRows, space: ModeSpace) -> None:
        self._rows, self._space = rows, space
        self.is_exact, self.entry_cost = rows.is_exact, rows.entry_cost

    def answer(self, queries: Sequence[Query], shifts: Array) -> list[Sums]:
        return list(map(self._in_modes, self._rows.answer(list(map(self._by_knot, queries)), shifts)))

    def _by_knot(self, query: Query) -> Query:
        probes = None if query.probes is None else self._space.to_knots(query.probes)
        return replace(query, weights=self._space.to_knots(query.weights), probes=probes)

    def _in_modes(self, sums: Sums) -> Sums:
        space = self._space
        sums = sums._replace(gradient=space.gradient(sums.gradient))
        if sums.diagonal is not None:
            sums = sums._replace(diagonal=space.diagonal(*sums.diagonal))
        if sums.products is not None:
            sums = sums._replace(products=space.gradient(sums.products))
        if sums.hessian is not None:
            sums = sums._replace(hessian=space.hessian(sums.hessian))
        return sums
