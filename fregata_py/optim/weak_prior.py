"""The prior of a weight that does not have its block's: a wide one with heavy tails, and only where it is needed.

It is log(1 + (w / scale)²) / 2. That moves an estimate whose standard error is e by at most e² / (2 scale), so by under
a tenth of e for every weight that the rows determine.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.optim.evidence import on_grid
from fregata_py.optim.families import Family
from fregata_py.optim.layout import LEVELS, WORDS, Blocks
from fregata_py.optim.lbfgs import Lbfgs
from fregata_py.optim.newton import Newton
from fregata_py.optim.noise import Noise
from fregata_py.optim.objective import Penalty
from fregata_py.optim.survey import ROWS, FeatureSurvey

_SCALE = 2.5  # In the margin's units.
_DETERMINED = 0.5  # The largest standard error of a level that the rows determine, in the same units.
_APART = 5.0  # A weight so many of its prior's deviations from 0 stands apart from its block...
_APART_ROWS = 10  # ...unless it has fewer rows than this, when one wild label could have put it there.
_MOST_PULL = 0.04  # In standard errors.
_PULLED = 0.1  # A penalty under this share of a weight's curvature does it no harm.

Variances = Callable[[Newton, Penalty], Array]
"""Of the weights under a penalty, for each unit of noise. NaN for those that others can stand in for."""


class WeakPrior:
    """All its arrays are by slot."""

    def __init__(
        self, family: Family, survey: FeatureSurvey, blocks: Blocks, unit: float, variances: Variances
    ) -> None:
        """`unit` is a large change in the margin."""
        self._family, self._blocks, self._unit, self._variances = family, blocks, unit, variances
        # Words can nearly separate the classes, so one that lost its prior would grow too sure.
        self._may_stand_apart = (survey.moments[:, ROWS] >= _APART_ROWS) & ~blocks.spread(blocks.kinds == WORDS)
        self._is_level = blocks.spread(blocks.kinds == LEVELS)
        self._l2 = np.zeros(len(blocks.sizes))
        self._share = 1.0
        """Of this prior, that the weights which are not a category's levels get."""
        self._is_open = np.zeros(len(blocks.sizes), bool)
        """Whether the rows leave it undetermined."""
        self.is_apart = np.zeros(len(blocks.sizes), bool)
        """Whether it is a strong effect among idle ones, with which it would be shrunk."""

    def beside(self, l2: Array) -> Array:
        """The blocks' own penalties, with this one for the weights that stand apart from them."""
        return np.where(self.is_apart & (l2 > 0), self._l2, l2)

    def in_place_of(self, likeliest: Array) -> Array:
        """The penalty where the blocks' priors, which would be `likeliest`, are lifted."""
        is_weak = self._is_open.copy()
        for slots, kind in zip(self._blocks.slots, self._blocks.kinds, strict=True):
            if kind == LEVELS:  # Levels are known only beside each other, so one cannot have a prior alone.
                is_weak[slots] = is_weak[slots].any()
        # The other levels still tell what to expect of a rare one.
        is_like_others = self._is_level & self._is_open & ~self.is_apart
        return np.maximum(self._l2 * np.where(self._is_level, 1, self._share), likeliest * is_like_others) * is_weak

    def follow(self, model: Newton | Lbfgs, noise: Noise, least: Array) -> None:
        """Take the Gaussian penalty that has this prior's slope at `least`.

        The scale grows with the weights that the rows determine in the same block.
        """
        sizes = self._blocks.own_sizes
        squares, is_usual = sizes * np.square(least).max(axis=1), ~(self._is_open | self.is_apart)
        usual = [squares[slots] @ is_usual[slots] / max(is_usual[slots].sum(), 1) for slots in self._blocks.slots]
        l2 = noise.nat * sizes / ((_SCALE * self._unit) ** 2 + self._blocks.spread(np.array(usual)) + squares)
        reach = 2 if isinstance(model, Newton) else 8  # A penalty stands until it is off by this factor.
        is_stale = (l2 > reach * self._l2) | (reach * l2 < self._l2)
        self._l2[is_stale] = on_grid(l2[is_stale])

    def find_apart(self, model: Newton | Lbfgs, l2: Array, noise: Noise, least: Array) -> None:
        """`least` has the weights under the penalty `l2`."""
        is_far = l2 * np.square(least).mean(axis=1) > _APART**2 * noise.gradient
        self.is_apart |= is_far & (l2 > _PULLED * model.diagonal.mean(axis=1)) & self._may_stand_apart

    def find_open(self, model: Newton | Lbfgs, kept: Penalty, noise: Noise) -> None:
        """Among the weights that `kept` leaves free. If the loss has an optimum anyway, only levels are judged."""
        blocks = self._blocks
        is_judged = (blocks.sizes > 0) & (kept.l2[:, 0] == 0) & ~self._is_open
        is_judged &= self._is_level | self._family.separable
        variances = 1 / np.maximum(model.diagonal.max(axis=1), 1e-300)
        # Flags are judged beside each other, and a column's levels also beside the numbers that they may determine.
        is_number = (blocks.sizes > 0) & ~blocks.is_flag
        among_flags = replace(kept, movable=kept.movable & ~is_number[:, None])
        for is_own, penalty in (blocks.is_flag & ~self._is_level, among_flags), (self._is_level, kept):
            if isinstance(model, Newton) and (is_judged & is_own).any():
                joint = self._variances(model, penalty)[:, : -self._family.extra or None].max(axis=1)
                variances = np.where(is_own, np.nan_to_num(joint, nan=math.inf), variances)
        errors = np.sqrt(noise.nat * variances[is_judged] * blocks.own_sizes[is_judged]) / self._unit
        self._is_open[is_judged] = errors > np.where(self._is_level[is_judged], _DETERMINED, _SCALE)

    def limit_pull(self, model: Newton, kept: Penalty, noise: Noise) -> None:
        """Weaken it until it leaves the determined numbers where they are.

        A vector's rare flag can nearly give a number away, as a destination does its distance. A prior on that flag
        then says something of the number's weight too.
        """
        own = self._l2 * (self._is_open & ~self._is_level & (kept.l2[:, 0] == 0))
        is_judged = (self._blocks.sizes > 0) & ~self._blocks.is_flag & ~self._is_open
        if not (own.any() and is_judged.any()):
            return
        errors, free = np.sqrt(noise.nat * self._variances(model, kept)[is_judged]), model.least(kept)[is_judged]
        while self._share > 1e-4:
            moved = model.least(replace(kept, l2=kept.l2 + self._share * own[:, None]))[is_judged] - free
            if not (np.abs(moved) > _MOST_PULL * errors).any():
                return
            self._share /= 8
