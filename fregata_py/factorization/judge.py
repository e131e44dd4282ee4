"""Held-out rows decide how long the factors learn, how much of them is kept, and whether any is."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fregata_py.factorization import machine
from fregata_py.factorization.machine import Machine
from fregata_py.factorization.rows import FactorRows
from fregata_py.optim.families import Derivatives, Family

_SIZES = 0.25, 0.5, 0.75, 1.0, 1.25  # The factors on a machine's score that are tried.
_STANDARD_ERRORS = 2.0  # By which the gain must exceed 0.
_LEAST_NOISE = 1e-6  # As a share of the additive model's, so that an exact fit stays within a float32.


class HeldOutFit(NamedTuple):
    loss: float
    size: float
    """The factor on the machine's score that gave that loss."""
    is_clear: bool
    """Whether it is below the additive model's by more than chance."""
    noise: float
    """The gradient's variance over the curvature."""


class HeldOutJudge:
    def __init__(self, rows: FactorRows, family: Family) -> None:
        self.rows = rows
        self.family = family
        self._shares = rows.weights / rows.weights.sum()
        additive = rows.derivatives(family, np.zeros(len(rows)))
        self._losses = additive.loss
        self.additive = HeldOutFit(float(self._shares @ additive.loss), 0.0, False, self._noise(additive))
        self._curvature = float(self._shares @ additive.curvature[:, 0])

    @property
    def deviation(self) -> float:
        """That of the additive model's errors, in its margin."""
        return math.sqrt(self.additive.noise / self._curvature)

    def _noise(self, found: Derivatives) -> float:
        weights = self.rows.weights
        return float(np.square(weights * found.gradient[:, 0]).sum() / max(weights @ found.curvature[:, 0], 1e-300))

    def verdict(self, learnt: Machine) -> HeldOutFit:
        scores = machine.scores(learnt.table, self.rows)
        best, least = self.additive._replace(loss=math.inf), self._losses
        for size in _SIZES:
            losses = self.rows.derivatives(self.family, size * scores).loss
            if (loss := float(self._shares @ losses)) < best.loss:
                best, least = best._replace(loss=loss, size=size), losses
        if not best.size:
            return best
        gain = self.additive.loss - best.loss
        error = math.sqrt(np.square(self._shares * (self._losses - least - gain)).sum())
        noise = max(
            self._noise(self.rows.derivatives(self.family, best.size * scores)), _LEAST_NOISE * self.additive.noise
        )
        return best._replace(is_clear=gain > _STANDARD_ERRORS * error, noise=noise)
