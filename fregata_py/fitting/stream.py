"""Learning in one process: from rows that are all at hand, or from rows that keep coming."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fregata_py.core.moments import Moments
from fregata_py.core.rows import Examples
from fregata_py.engine.partitions import LocalPartitions
from fregata_py.fitting.plan import FitPlan
from fregata_py.fitting.sweeps import Unreported
from fregata_py.fitting.trainer import FitRows, Problem
from fregata_py.fitting.units import Units
from fregata_py.fitting.whole import WholeFit
from fregata_py.gsa import merge
from fregata_py.gsa.learners import Learner, PublishedLearner, Settings
from fregata_py.gsa.windows import WINDOW_ENTRIES, windows
from fregata_py.optim.glm import labels_and_offsets
from fregata_py.optim.state import State

Begin = Callable[[Examples], tuple[Units, Settings, State]]
"""From the first rows to what learning starts with. The state is in the user's units."""

_FIRST_ROWS = 1000


def _unit(examples: Examples) -> float:
    return float((examples.weights**2).sum() / examples.weights.sum())


def label_moments(examples: Examples) -> Moments:
    return Moments.of(labels_and_offsets(examples.targets)[0], examples.weights)


def whole_fit(examples: Examples, problem: Problem) -> WholeFit:
    """The examples are in the user's units."""
    unit, recipe = _unit(examples), problem.recipe
    examples = replace(examples, weights=examples.weights / unit)

    def mixed() -> Iterator[Examples]:
        order = np.random.default_rng(recipe.settings.seed % 2**64).permutation(len(examples))
        return map(examples.take, np.array_split(order, 1 + examples.rows.indptr[-1] // WINDOW_ENTRIES))

    in_order = LocalPartitions.of([[examples]])
    for_passes = LocalPartitions([mixed]) if recipe.passes and not recipe.settings.published else in_order
    reopen: Any = partial(nullcontext, (in_order, Unreported()))
    most_features, labels = int(examples.rows.indptr[-1]), label_moments(examples)
    rows = FitRows(for_passes, in_order, reopen, most_features, unit, labels, "y", len(examples))
    return WholeFit(rows, problem, FitPlan(1), Unreported())


class Stream:
    """One pass that never ends. Scales come from the first rows, so those are held until there are enough."""

    def __init__(self, begin: Begin) -> None:
        self._begin = begin
        self._held: list[Examples] = []
        self._seen = 0

    def learn(self, examples: Examples) -> None:
        waiting, self._seen = self._seen < _FIRST_ROWS, self._seen + len(examples)
        if not waiting:
            self._feed(examples)
            return
        self._held.append(examples)
        if self._seen >= _FIRST_ROWS:
            self._open()
            self._held = []

    def _open(self) -> None:
        first = Examples.concat(self._held)
        self._units, self._settings, start = self._begin(first)
        self._start, self._weight_unit = self._units.inward(start), _unit(first)
        self._learner: Learner | PublishedLearner
        if self._settings.published:
            self._learner = PublishedLearner(self._start, self._settings)
        else:
            rng = np.random.default_rng(self._settings.seed % 2**64)
            self._learner = Learner(self._start, self._settings, rng, fresh_rows=True)
        self._feed(first)

    def _feed(self, examples: Examples) -> None:
        for window in windows([self._units.examples(replace(examples, weights=examples.weights / self._weight_unit))]):
            self._learner.learn(window)

    def state(self) -> State:
        if self._held:
            self._open()
        term = merge.partial(self._learner.update(), merge.PassTotals(models=1), self._settings.published)
        return self._units.outward(merge.apply(self._start, [term], self._settings)[0])
