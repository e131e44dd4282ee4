"""A linear model as `transform` applies it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array, Csr
from fregata_py.optim.glm import Glm
from fregata_py.optim.losses import probabilities
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State


class ClassScorer:
    multiplies = True
    """Whether a weight's exponential is a factor: on the odds, or on the prediction."""

    def __init__(self, state: State) -> None:
        self.state = state

    def scores(self, rows: Csr) -> tuple[Array, Array]:
        """Raw predictions, as MLlib gives them, and probabilities."""
        margins = self.state.margins(rows)
        return np.hstack([-margins, margins]) if self.state.outputs == 1 else margins, probabilities(margins)


class NumberScorer:
    multiplies = False

    def __init__(self, state: State) -> None:
        self.state = state

    def scores(self, rows: Csr) -> tuple[Array, Array]:
        margins = self.state.margins(rows)
        return margins, margins


class GlmScorer:
    def __init__(self, state: State, glm: Glm) -> None:
        self.state, self.glm = state, glm

    @property
    def multiplies(self) -> bool:
        return self.glm.link in (0, "logit")

    @staticmethod
    def fitted(state: State, glm: Glm, outcome: Outcome) -> GlmScorer:
        glm = replace(glm, overdispersion=outcome.overdispersion)
        return GlmScorer(state, glm.fitted_to(*outcome.label_range) if outcome.label_range else glm)

    def scores(self, rows: Csr, offsets: Array | float = 0.0) -> tuple[Array, Array]:
        """The margins, and the predictions."""
        margins = self.state.margins(rows) + np.reshape(offsets, (-1, 1))
        return margins, self.glm.mean(margins)
