"""The end of a fit of small data. Passes leave noise in the weights, which a Newton-like step takes out."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np

from fregata_py.core.rows import Examples
from fregata_py.solver import refine, slopes
from fregata_py.solver.learners import Settings
from fregata_py.solver.merge import PassTotals
from fregata_py.solver.state import State

FOLDS = 5
_USUAL, _WEAKEST, _STRONGEST = 0.5, 0.125, 4.0
"""Multiples of MacKay's prior. The usual one is a half, since correlated features are counted as if each were alone."""
_WORTH_CHOOSING = 0.01


def polished(state: State, windows: Iterable[Examples], settings: Settings, folds: int) -> tuple[State, float]:
    """The model after the step, and its mean loss before. Up to `folds` of the `FOLDS` choose the step's prior."""
    term, sample = slopes.measure(windows, state, settings, 1, 0)
    assert sample is not None
    tally, strength = PassTotals(*term["totals"]), _USUAL
    # Each weight can fit about half a nat of noise. Where that is little of the loss, any prior will do.
    at_stake = state.weights.size / (tally.weight if settings.regression else 2 * tally.loss + 1e-300)
    if folds and len(sample) == tally.rows >= FOLDS and at_stake > _WORTH_CHOOSING:
        strength = _best_strength(state, sample, settings, folds)
    return refine.step(state, [term], sample, settings, strength)[:2]


def _best_strength(state: State, shuffled: Examples, settings: Settings, folds: int) -> float:
    """Double or halve it for as long as held-out rows gain."""
    trials = []
    for fold in range(folds):
        is_held = np.arange(len(shuffled)) % FOLDS == fold
        kept, held = (shuffled.take(np.flatnonzero(at)) for at in (~is_held, is_held))
        trials.append((slopes.measure([kept], state, settings, 1, 0)[0], kept, held))

    @cache
    def loss(strength: float) -> float:
        total = 0.0
        for term, kept, held in trials:
            margins = refine.step(state, [term], kept, settings, strength)[0].margins(held.rows)
            total += settings.evaluate(margins, held.targets, held.weights).loss
        return total

    strength, factor = _USUAL, 2 if loss(2 * _USUAL) < loss(_USUAL) else 0.5
    while _WEAKEST <= strength * factor <= _STRONGEST and loss(strength * factor) < loss(strength):
        strength *= factor
    return strength
