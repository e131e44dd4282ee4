"""A regression learns on standardized labels, so that its steps and its merge mean the same in any unit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fregata_py.core.moments import Moments
from fregata_py.core.rows import Array, Examples
from fregata_py.gsa.learners import Settings
from fregata_py.optim.state import State


@dataclass(frozen=True)
class Units:
    centre: float = 0.0
    scale: float = 1.0

    def examples(self, examples: Examples) -> Examples:
        return examples if self == Units() else replace(examples, targets=(examples.targets - self.centre) / self.scale)

    def all_examples(self, partition: Iterable[Examples]) -> Iterator[Examples]:
        return map(self.examples, partition)

    def inward(self, state: State) -> State:
        weights = state.weights / self.scale
        weights[0] = (state.weights[0] - self.centre) / self.scale
        return replace(state, weights=weights, precisions=_rescaled(state.precisions, self.scale))

    def outward(self, state: State) -> State:
        weights = state.weights * self.scale
        weights[0] += self.centre
        precisions = _rescaled(state.precisions, 1 / self.scale)
        interactions = state.interactions and state.interactions.times(self.scale)
        return replace(state, weights=weights, precisions=precisions, interactions=interactions)


def _rescaled(precisions: Array | None, factor: float) -> Array | None:
    """For weights that are divided by the factor."""
    with np.errstate(over="ignore"):
        return None if precisions is None else np.minimum(precisions * factor * factor, 1e300)


def for_labels(labels: Moments, settings: Settings) -> tuple[Units, Settings, State]:
    """The units and settings of a regression, and the state that predicts the mean, in the user's units.

    MLlib divides the penalty by the labels' deviation, and so does this.
    """
    deviation = labels.deviation or abs(labels.mean) or 1.0
    grid = math.ldexp(1, math.frexp(deviation)[1] - 20)
    mean = round(labels.mean / grid) * grid if labels.deviation else labels.mean
    units = Units(mean, deviation) if settings.fit_intercept else Units(0.0, math.hypot(deviation, mean))
    units = Units() if settings.published else units
    return (
        units,
        replace(settings, regression=True, penalty=settings.penalty / deviation),
        State.blank(np.array([units.centre])),
    )
