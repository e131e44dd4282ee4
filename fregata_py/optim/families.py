"""Each model's loss on a row, with its first and second derivatives in the row's margins.

A loss is half the unit deviance, so it is 0 for a perfect prediction. It is not finite for impossible margins.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fregata_py.core.rows import Array


class Derivatives(NamedTuple):
    loss: Array
    gradient: Array
    """A column for each margin."""
    curvature: Array
    """The diagonal of each row's Hessian."""
    coupling: Array | None = None
    """The entry for two different margins is the product of their columns here, times the family's `coupling_sign`."""


class Family:
    """Least squares. The others replace its parts."""

    separable = False
    """Whether the loss can fall for ever as weights grow, so that there may be no optimum."""
    dispersed = True
    """Whether the noise has a scale of its own, to be estimated."""
    rises = True
    """Whether the prediction rises with the margin."""
    coupling_sign = 1
    extra = 0
    """How many margins, at the end, are parameters of the loss. They have only an intercept."""

    def derivatives(self, margins: Array, targets: Array) -> Derivatives:
        residuals = margins - targets[:, None]
        return Derivatives(residuals[:, 0] ** 2 / 2, residuals, np.ones_like(residuals))


@dataclass(frozen=True)
class Squares(Family):
    pass


@dataclass(frozen=True)
class Classes(Family):
    """Log-loss: logistic for one margin, and otherwise softmax. Targets are positions in the classes."""

    separable, dispersed, coupling_sign = True, False, -1

    def derivatives(self, margins: Array, targets: Array) -> Derivatives:
        if margins.shape[1] == 1:
            signs = 1.0 - 2.0 * targets[:, None]
            wrong = signs * margins
            odds = np.exp(-np.abs(wrong))
            likelier = 1 / (1 + odds)
            rarer = odds * likelier
            loss = np.log1p(odds) + np.maximum(wrong, 0)
            chance_of_wrong = np.maximum(rarer, likelier * (wrong > 0))  # As `np.where`, in a third of the time.
            return Derivatives(loss[:, 0], signs * chance_of_wrong, rarer * likelier)
        own, lowered = (np.arange(len(targets)), targets), margins - margins.max(axis=1, keepdims=True)
        chances = np.exp(lowered)
        totals = chances.sum(axis=1)
        chances /= totals[:, None]
        gradient = chances.copy()
        gradient[own] -= 1
        loss = np.log(totals) - lowered[own]
        return Derivatives(loss, gradient, chances * (1 - chances), chances)


@dataclass(frozen=True)
class Huber(Family):
    """Owen's (2007) form, as in MLlib. The second margin is the scale, and the loss is convex in both."""

    epsilon: float
    extra = 1

    def derivatives(self, margins: Array, targets: Array) -> Derivatives:
        residuals, scale = margins[:, 0] - targets, np.where(margins[:, 1] > 0, margins[:, 1], np.nan)
        clipped = np.clip(residuals / scale, -self.epsilon, self.epsilon)
        roots, by_scale = (np.abs(clipped) < self.epsilon) / np.sqrt(scale), (1 - clipped**2) / 2
        gradient, coupling = np.column_stack([clipped, by_scale]), np.column_stack([roots, -roots * clipped])
        return Derivatives(clipped * residuals + scale * by_scale, gradient, coupling**2, coupling)
