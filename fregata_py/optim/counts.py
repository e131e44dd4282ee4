"""What a model of counts measures besides its weights: the negative binomial's overdispersion, and exposures."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.optim.families import Derivatives, Family
from fregata_py.optim.glm import Glm, labels_and_offsets
from fregata_py.optim.objective import GRADIENT, LOSS, Query, TrainingRows

_LEAST = math.log(1e-6)  # Of the overdispersion's logarithm. This is Poisson's family, for any practical purpose.
_MOST = math.log(1e6)
_SPACING = 0.03  # Of the logarithms at which the likelihood is measured.
_LONGEST_STEP = 2.0
_MOST_STEPS = 30
_NEGLIGIBLE_NATS = 1e-3


@dataclass(frozen=True)
class _CountLikelihood(Family):
    """Its loss is minus the negative binomial's log-likelihood, which unlike a deviance compares overdispersions."""

    glm: Glm
    overdispersion: float

    def derivatives(self, margins: Array, targets: Array) -> Derivatives:
        labels, offsets = labels_and_offsets(targets)
        loss = -log_likelihoods(labels, self.glm.mean(margins[:, 0] + offsets), self.overdispersion)
        return Derivatives(loss, margins, margins)  # Only the loss is asked for.


def log_likelihoods(labels: Array, means: Array, overdispersion: float) -> Array:
    """Under the negative binomial whose variance is mean + overdispersion · mean²."""
    from scipy.special import gammaln

    size = 1 / overdispersion
    found = -size * np.log1p(means / size)
    at = np.flatnonzero(labels)
    counts = labels[at]
    found[at] += gammaln(counts + size) - gammaln(size) - gammaln(counts + 1) - counts * np.log1p(size / means[at])
    return found


def likeliest_overdispersion(rows: TrainingRows, glm: Glm, weights: Array, shifts: Array) -> float:
    """With the weights held still. Newton's method on its logarithm takes a scan for each step."""
    point = math.log(glm.overdispersion)
    for _ in range(_MOST_STEPS):
        families = [_CountLikelihood(glm, math.exp(point + side * _SPACING)) for side in (-1, 0, 1)]
        sums = rows.answer([Query(family, weights, LOSS) for family in families], shifts)
        below, here, above = (each.totals.loss for each in sums)
        slope = (above - below) / (2 * _SPACING)
        curvature = (above - 2 * here + below) / _SPACING**2
        step = -slope / max(curvature, abs(slope) / _LONGEST_STEP, 1e-300)
        point = min(max(point + step, _LEAST), _MOST)
        if abs(step) < _SPACING or abs(slope * step) < _NEGLIGIBLE_NATS or point in (_LEAST, _MOST):
            break
    return math.exp(point)


@dataclass(frozen=True)
class _Exposure(Family):
    def derivatives(self, margins: Array, targets: Array) -> Derivatives:
        return Derivatives(margins[:, 0], np.exp(targets[:, 1:]), margins)


def exposures(rows: TrainingRows, slots: int) -> Array:
    """For each slot: Σ weight · exp(offset) · value, over the rows. It takes a scan."""
    (sums,) = rows.answer([Query(_Exposure(), np.zeros((slots, 1)), GRADIENT)], np.zeros(slots))
    return sums.gradient[:, 0]
