"""What a fit found, in the solver's units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from fregata_py.core.rows import Array
from fregata_py.optim.state import State

SHOWN, CONSTANT, ALIASED, SHRUNK, MOVED, THIN, SEPARATED, PENALISED = range(8)
REASONS = {
    SHOWN: "",
    CONSTANT: "the rows do not set it",
    ALIASED: "other features can stand in for it",
    SHRUNK: "its column's prior shrinks it",
    MOVED: "a penalty, a prior or an early stop has moved it",
    THIN: "it rests on fewer than five events",
    SEPARATED: "the classes are separated, so it has no finite value",
    PENALISED: "the penalty has moved it, so it has a test but no interval",
}
"""Why a weight has no standard error. Saved models hold these numbers."""


class Uncertainty(NamedTuple):
    """All are like the state's weights."""

    errors: Array
    reasons: Array
    contrasts: Array
    """The posterior's deviation for a weight less that of its column's base, or if there is none, for the weight."""

    def scaled(self, factor: float) -> Uncertainty:
        return Uncertainty(self.errors * factor, self.reasons, self.contrasts * factor)


class Trend(NamedTuple):
    """A time's slope, together with that of the numbers that grow with it, such as an order's number."""

    slopes: Array
    """For each output, as are the variances."""
    variances: Array
    """0 where the finish had no Hessian."""
    times: int
    """How many of those columns are times."""


class Residuals(NamedTuple):
    """What the rows alone say of each weight, with the others held still. The arrays are like the state's weights."""

    gradient: Array
    curvature: Array
    noise: float
    """The gradient's variance over the curvature."""
    trends: dict[int, Trend]
    """By the position of each time, where the finish measured the numbers together."""


@dataclass(frozen=True)
class Outcome:
    state: State
    losses: list[float]
    """The objective in each pass of GSA, and then after each step of the finish."""
    progressive_loss: float | None = None
    """The first pass's mean loss, with each row measured before it was learnt from."""
    pruned: int = 0
    """How many times the first pass dropped a feature."""
    converged: bool = False
    prior: float | None = None
    priors: dict[str, float] = field(default_factory=dict)
    """The deviation of each block's prior that was kept."""
    forgetting: dict[str, float] = field(default_factory=dict)
    scale: float | None = None
    """Huber's."""
    freedom: int = 0
    """The rows, less the weights that were fitted."""
    uncertainty: Uncertainty | Callable[[], Uncertainty] | None = None
    """Of the state's weights, or what takes a scan to find it."""
    deviations: Array | None = None
    """Each of the state's features' standard deviation, where the rows were surveyed."""
    residuals: Residuals | None = None
    """Where a time's forecast will need them."""
    label_range: tuple[float, float] | None = None
    """Where the rows were surveyed."""
    means: Array | None = None
    """As `deviations`."""
    noise: float = 1.0
    """The gradient's variance over the curvature."""
    overdispersion: float = 0.0
    """The negative binomial's."""
    exposures: Array | None = None
    """For each of the state's features, Σ weight · exp(offset) · value. Only for a table under a log link."""

    @staticmethod
    def of_passes(state: State, losses: list[float], pruned: int) -> Outcome:
        return Outcome(state, losses, losses[0] if losses else None, pruned)
