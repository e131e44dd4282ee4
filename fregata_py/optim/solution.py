"""Where a finish ended, and the weights as they are reported."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.optim.centring import Centring
from fregata_py.optim.forgetting import Forgetting
from fregata_py.optim.goal import Goal
from fregata_py.optim.layout import Blocks
from fregata_py.optim.newton import Newton
from fregata_py.optim.noise import Noise
from fregata_py.optim.objective import Penalty, Totals
from fregata_py.optim.prior import Prior
from fregata_py.optim.survey import WEIGHT, FeatureSurvey

ALIASED_INFLATION = 1e9  # A variance inflation that only the damping of `newton.solve` has kept finite.
_FEW_ROWS = 0.2  # A share of the weight of a column's levels.
_FEWEST_EVENTS = 4.5  # The nats of information on a rare feature, below which its estimate is far from normal.


@dataclass(frozen=True)
class Coordinates:
    """How a fit's weights, which are on shifted features, become the reported ones."""

    goal: Goal
    survey: FeatureSurvey
    blocks: Blocks
    shifts: Array

    def centring(self, penalty: Penalty, is_shrunk: Array, is_thin: Array) -> Centring | None:
        """Levels weigh as their rows do, or equally under their column's prior. The flags are by slot.

        A few thin levels weigh nothing, or their uncertainty would spread to all the others.
        """
        goal = self.goal
        if not goal.fit_intercept or goal.strength or goal.bounds or goal.earlier:
            return None
        sizes = self.survey.moments[:, WEIGHT].copy()
        for group in self.blocks.groups:
            if is_shrunk[group.levels].any():
                sizes[group.levels] = penalty.l2[group.levels, 0]
            elif sizes[thin := group.levels[is_thin[group.levels]]].sum() < _FEW_ROWS * sizes[group.levels].sum():
                sizes[thin] = 0
        return Centring.of(self.blocks.groups, sizes, penalty.movable, self.shifts)

    def reported(self, weights: Array, penalty: Penalty, centring: Centring | None) -> Array:
        weights = centring.applied(weights) if centring else weights.copy()
        weights[0] -= self.shifts @ weights
        if weights.shape[1] > 1 and not self.goal.family.extra and (self.goal.has_free_intercept or not penalty.bounds):
            # Adding one number to every class changes no probability. Of those models, take the least.
            free = slice(None if penalty.is_smooth else 1)
            weights[free] -= weights[free].mean(axis=1, keepdims=True)
        return weights

    def variances(self, model: Newton, penalty: Penalty, centring: Centring | None) -> Array:
        """Of the reported weights, for a unit of noise. NaN if one was not fitted, or others can stand in for it."""
        slots, outputs = penalty.movable.shape
        covariance, to_intercept = model.covariance(penalty).reshape(slots, outputs, slots, outputs), -self.shifts
        if outputs > 1 and not self.goal.family.extra:  # Each feature's weights sum to 0 over the classes.
            covariance = covariance - covariance.mean(axis=1, keepdims=True)
            covariance -= covariance.mean(axis=3, keepdims=True)
        if centring:
            covariance = centring.applied(centring.applied(covariance).transpose(2, 3, 0, 1))
        found, to_intercept[0] = np.einsum("jkjk->jk", covariance).copy(), 1
        is_known = penalty.movable & (found * model.diagonal < ALIASED_INFLATION)
        found[0] = np.einsum("i,ikjk,j->k", to_intercept, covariance, to_intercept)
        return np.where(is_known, np.maximum(found, 0), np.nan)

    def is_thin(self, curvatures: Array, nat: float) -> Array:
        """For each slot, whether it is a rare flag with too few events. `curvatures` is the Hessian's diagonal."""
        is_rare = self.survey.is_flag & (2 * self.survey.moments[:, WEIGHT] < self.survey.weight)
        is_certain = curvatures.max(axis=1) < 0.01 * nat * self.blocks.own_sizes
        return ((is_rare & (curvatures.min(axis=1) < _FEWEST_EVENTS * nat)) | is_certain) & self.goal.family.separable


@dataclass(frozen=True)
class Solution:
    coordinates: Coordinates
    shifted: Array
    """The weights by slot, on shifted features."""
    history: list[float]
    """The objective for each unit of weight, after each step."""
    converged: bool
    is_separated: bool
    """Whether the loss would fall for ever as some weights grew."""
    penalty: Penalty
    prior: Prior | Forgetting | None
    """None under a set penalty."""
    totals: Totals
    noise: Noise
    gradient: Array
    curvatures: Array
    """With `gradient`, the loss's derivatives in each weight. A feature that every row has is taken as centred."""
    newton: Newton | None
    """The last quadratic model, where the steps had one."""
    numbers: tuple[Array, Array] | None
    """The numbers' slots and their centred Hessian, summed over the outputs, where a time's forecast will need them."""

    @cached_property
    def is_shrunk(self) -> Array:
        """For each slot, whether it has a prior that the rows chose."""
        return self.prior.is_shrunk if self.prior else np.zeros(len(self.shifted), bool)

    @cached_property
    def is_thin(self) -> Array:
        return self.coordinates.is_thin(self.curvatures, self.noise.nat)

    @cached_property
    def centring(self) -> Centring | None:
        return self.coordinates.centring(self.penalty, self.is_shrunk, self.is_thin)

    @cached_property
    def weights(self) -> Array:
        """By slot, as they are reported."""
        return self.coordinates.reported(self.shifted, self.penalty, self.centring)

    @property
    def precisions(self) -> Array:
        """For each slot: 1 over its weight's variance, if the others were known."""
        own = self.curvatures[:, : self.curvatures.shape[1] - self.coordinates.goal.family.extra]
        return (own.mean(axis=1) + self.penalty.l2[:, 0]) / max(self.noise.gradient, 1e-30 * self.noise.nat, 1e-100)

    @property
    def fitted(self) -> int:
        """How many weights were free, but for a scale."""
        movable, centring = self.penalty.movable, self.centring
        movable = movable[:, : movable.shape[1] - self.coordinates.goal.family.extra]
        return int(movable.sum()) - (centring.groups * movable.shape[1] if centring else 0)
