"""A linear model as `transform` applies it."""

from __future__ import annotations

import numpy as np

from fregata_py.core.rows import Array, Csr
from fregata_py.solver.losses import probabilities
from fregata_py.solver.state import State


class ClassScorer:
    def __init__(self, state: State) -> None:
        self.state = state

    def scores(self, rows: Csr) -> tuple[Array, Array]:
        """Raw predictions, as MLlib gives them, and probabilities."""
        margins = self.state.margins(rows)
        return np.hstack([-margins, margins]) if self.state.outputs == 1 else margins, probabilities(margins)


class NumberScorer:
    def __init__(self, state: State) -> None:
        self.state = state

    def scores(self, rows: Csr) -> tuple[Array, Array]:
        margins = self.state.margins(rows)
        return margins, margins
