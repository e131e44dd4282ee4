"""One pass over one partition."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fregata_py.core.rows import Arrays, Examples
from fregata_py.solver import merge
from fregata_py.solver.learners import Learner, PartitionUpdate, PublishedLearner, Settings
from fregata_py.solver.state import BOOST, MAX_BOOST, State


@dataclass(frozen=True)
class Pass:
    number: int = 1
    pace: float = 1.0
    """Multiplies the starting model's boost."""
    folds: int = 0
    fold: int = 0
    """With `folds`, rows at this position in every `folds` are scored with the starting model, not learnt from."""


def learn_partition(windows: Iterable[Examples], start: State, settings: Settings, step: Pass, index: int) -> Arrays:
    """Learn from one partition. Returns its term for `merge`."""
    learner: Learner | PublishedLearner
    if settings.published:
        learner = PublishedLearner(start, settings)
    else:
        steps = start.steps.copy()
        steps[BOOST] = min(steps[BOOST] * step.pace, MAX_BOOST)
        rng = np.random.default_rng([settings.seed % 2**64, index, step.number])
        learner = Learner(replace(start, steps=steps), settings, rng, fresh_rows=step.number == 1)
    tally, position = merge.PassTotals(), 0
    chosen = step.number > 1 and 0 < settings.budget < len(start.ids)
    for window in windows:
        if chosen:  # The first pass chose the features. Others would take weight from them, and then be dropped.
            window = replace(window, rows=window.rows.where(start.find(window.rows.indices) >= 0))
        if step.folds:
            held = (position + np.arange(len(window))) % step.folds == step.fold
            position += len(window)
            if step.number > 1:
                _score(start, window.take(np.flatnonzero(held)), settings, tally)
            window = window.take(np.flatnonzero(~held))
        if len(window):
            tally.loss += learner.learn(window)
            tally.weight += window.weights.sum()
            tally.rows += len(window)
    if tally.rows:
        update = learner.update()
        tally.models, tally.penalty, tally.slope = 1, update.penalty * tally.weight, update.slope
        tally.pruned = update.pruned
    else:
        merits = np.zeros((0, 2)) if settings.budget else None
        update = PartitionUpdate(
            start.ids[:0], start.weights[:0].copy(), start.squared_gradients[:0], start.steps * 0, merits=merits
        )
    return merge.partial(update, tally, settings.published)


def _score(state: State, held: Examples, settings: Settings, tally: merge.PassTotals) -> None:
    terms, weight = settings.evaluate(state.margins(held.rows), held.targets, held.weights), held.weights.sum()
    tally.held_loss += terms.loss
    tally.held_slope += terms.slope
    tally.held_variance += terms.second_derivative * (
        2 * terms.loss / max(weight, 1e-300) if settings.regression else 1
    )
    tally.held_weight += weight
