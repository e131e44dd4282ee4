"""Passes of the factors over rows that are in this process, for as long as the held-out rows gain."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from fregata_py.factorization import machine
from fregata_py.factorization.judge import HeldOutJudge
from fregata_py.factorization.machine import Machine
from fregata_py.factorization.rows import FactorRows

_TOLERANCE = 0.001  # The share of the held-out loss that a pass must gain.
_CARRIED = 0.15  # The share of a pass's curvature with which the next begins. More would shorten its steps.


class FactorSearch:
    """The best machine so far, and whether to go on."""

    def __init__(self, judge: HeldOutJudge, most_passes: int) -> None:
        self.judge, self._most_passes = judge, most_passes
        self.best: Machine | None = None
        self.verdict = judge.additive._replace(loss=math.inf)
        self.losses = [judge.additive.loss]

    def learn(
        self, current: Machine, rows: Sequence[FactorRows], share: float, patience: int, tolerance: float = _TOLERANCE
    ) -> None:
        """The rows are a `share` of all. Until the gain is clear, `patience` passes may go by with none."""
        noise = self.verdict.noise
        while self.has_passes_left:
            current = self.passed(current, rows, noise, _CARRIED, share).with_likeliest_priors()
            noise = self.offer([current])
            if not self.is_gaining(tolerance, 1 if self.verdict.is_clear else patience):
                break

    def passed(self, start: Machine, rows: Sequence[FactorRows], noise: float, carried: float, share: float) -> Machine:
        opening = start.opening(carried, share)
        table = machine.copied(opening)
        machine.learn(table, start.factors, self.judge.family, noise, rows)
        with np.errstate(all="ignore"):
            return start.after(opening, table - opening)

    def restart(self, judge: HeldOutJudge, best: Machine) -> None:
        self.judge, self.best = judge, best
        self.verdict = judge.verdict(best)

    def offer(self, machines: Iterable[Machine]) -> float:
        """The results of one pass. Gives the noise that the best of them leaves."""
        verdict, learnt = min(((self.judge.verdict(each), each) for each in machines), key=lambda pair: pair[0].loss)
        if verdict.loss < self.verdict.loss:
            self.best, self.verdict = learnt, verdict
        self.losses.append(min(verdict.loss, sys.float_info.max))
        return verdict.noise

    @property
    def has_passes_left(self) -> bool:
        return len(self.losses) <= self._most_passes

    def is_gaining(self, tolerance: float, patience: int) -> bool:
        """Whether the last `patience` passes have gained that share of the loss. The first two are not judged."""
        if len(self.losses) <= patience + 2:
            return self.losses[-1] < sys.float_info.max
        return min(self.losses[-patience:]) < (1 - tolerance) * min(self.losses[:-patience])
