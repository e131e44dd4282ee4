"""What a fit found, in the solver's units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fregata_py.core.rows import Array
from fregata_py.solver.state import State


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
    scale: float | None = None
    """Huber's."""
    freedom: int = 0
    """The rows, less the weights that were fitted."""
    errors: Array | Callable[[], Array] | None = None
    """The standard errors of the state's weights, or what takes a scan to find them."""
    deviations: Array | None = None
    """Each of the state's features' standard deviation, where the rows were surveyed."""

    @staticmethod
    def of_passes(state: State, losses: list[float], pruned: int) -> Outcome:
        return Outcome(state, losses, losses[0] if losses else None, pruned)
