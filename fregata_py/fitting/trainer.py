"""The one driver of a linear fit: its passes of GSA, and then its finish, on partitions that may be anywhere."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from fregata_py.core.moments import Moments
from fregata_py.engine.partitions import Partitions, Steps, Traffic, Transform
from fregata_py.fitting import fit, sweeps
from fregata_py.fitting.plan import FitPlan
from fregata_py.fitting.sweeps import LaterSweeps, Reopen
from fregata_py.fitting.tasks import DRIFT, GRAM, SURVEY, UPDATE, PassTask, ScanPart, add_parts, values_of
from fregata_py.fitting.units import Units
from fregata_py.gsa import drift, merge, passes, pruning
from fregata_py.gsa.learners import MAX_WEIGHTS, check_size
from fregata_py.gsa.passes import Pass
from fregata_py.optim.goal import Goal
from fregata_py.optim.gram import GramRows
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State
from fregata_py.optim.survey import FeatureSurvey

_SHARD_BYTES = 256 << 20  # The most that a merging task should hold.
_BUSY_SHARD_BYTES = 16 << 20  # Merging this many bytes is worth a task of its own.


class Problem(NamedTuple):
    """What a trainer is to solve."""

    recipe: fit.Recipe
    units: Units
    start: State
    """In those units, as is `blank`."""
    blank: State
    """It predicts the same for every row."""


@dataclass(frozen=True)
class FitRows:
    """A fit's `Examples`, with labels in the user's units."""

    for_passes: Partitions
    for_finish: Partitions
    reopen: Reopen
    most_features: int
    """An upper bound on the different features in the rows."""
    weight_unit: float
    """Their weights were divided by this."""
    labels: Moments
    label_name: str
    """For messages."""
    count: int

    def mapped(self, transform: Transform) -> FitRows:
        """With some of the rows. Its other facts stay those of them all."""
        for_finish = self.for_finish.mapped(transform)
        for_passes = for_finish if self.for_passes is self.for_finish else self.for_passes.mapped(transform)
        return replace(self, for_passes=for_passes, for_finish=for_finish)


def feature_bytes(recipe: fit.Recipe, outputs: int, surveys: bool) -> int:
    """What a partition's result has for a feature: its id and weights, and any merits and moments."""
    return 16 + 8 * outputs + (16 if recipe.settings.budget else 0) + (48 if surveys else 0)


class Trainer:
    def __init__(self, rows: FitRows, problem: Problem, plan: FitPlan, steps: Steps) -> None:
        self._rows, self._problem, self._recipe, self._steps = rows, problem, problem.recipe, steps
        self._plan = plan
        self._arranged: Partitions | None = None
        self._parts: list[ScanPart] = []
        """The results of the last scan."""
        self.models = plan.models
        """How many partitions' models were averaged."""
        self.survey: FeatureSurvey | None = None
        """Set once there has been a finish."""

    def train(self, goals: Sequence[Goal]) -> list[Outcome]:
        """One outcome for each goal, or with none, GSA's."""
        rows, (recipe, units, start, blank) = self._rows, self._problem
        passed = passes.take(self._take_pass, start, recipe.passes, recipe.pass_tolerance)
        if not goals:
            return [passed]
        if not values_of(self._parts, SURVEY):
            self._scan("sum the Gram matrix" if recipe.gram_width else "survey the features", passed.state, None)
        self.survey = survey = fit.surveyed(values_of(self._parts, SURVEY), goals[0], rows.weight_unit)
        check_size(len(survey.ids), start.outputs)
        scatters, self._parts = values_of(self._parts, GRAM), []
        rest = LaterSweeps(rows.reopen, units, survey), survey, goals, blank, passed, rows.labels
        if scatters:
            with self._steps.step("finish on the driver", scans=0):
                return fit.finished(GramRows(scatters[0], survey), *rest)
        with sweeps.opened(self._for_finish().mapped(units.all_examples), survey, self._steps) as swept:
            return fit.finished(swept, *rest)

    def _for_finish(self) -> Partitions:
        """Rows that were dealt stay so: their partitions are even, and the input's order leaves no trace in them."""
        rows, arranged, self._arranged = self._rows, self._arranged, None
        if not self._plan.is_dealt:
            return rows.for_finish
        if arranged and rows.for_finish is rows.for_passes:
            return arranged
        return rows.for_finish.dealt(self._plan.models, self._recipe.settings.seed)

    def _take_pass(self, state: State, step: Pass) -> tuple[State, merge.PassTotals]:
        self._scan(f"pass {step.number}", state, step)
        if self._plan.watches and step.number == 1 and drift.is_shown(*values_of(self._parts, DRIFT)):
            self._plan, self._arranged = replace(self._plan, is_dealt=True, watches=False), None
            self._scan("pass 1, mixed since features drift", state, step)
        after, tally = merge.apply(state, values_of(self._parts, UPDATE), self._recipe.settings)
        self.models = int(tally.models)
        return after, tally

    def _scan(self, purpose: str, state: State, step: Pass | None) -> None:
        rows, plan, budget = self._rows.for_passes, self._plan, self._recipe.settings.budget
        # A budget's features are known only once the pass has ended.
        surveys = bool(self._recipe.goal) and not (step and budget)
        traffic = self._traffic(state.outputs, surveys)
        merger = partial(add_parts, pruning.shard_room(budget, traffic.shards)) if plan.models > 1 else None
        is_moved = self._arranged is None and (plan.is_dealt or plan.models != rows.count)
        jobs = (0, 0, 0) if rows.is_local else (1, int(is_moved), int(bool(merger) and rows.shuffles(traffic)))
        with self._steps.step(purpose, *jobs), rows.shared(state) as start:
            if self._arranged is None:
                self._arranged = rows.arranged(plan.models, self._recipe.settings.seed, plan.is_dealt)
            watches = plan.watches and step == Pass()
            task = PassTask(self._recipe, start, step, self._rows.label_name, surveys, watches, traffic.shards)
            self._parts = self._arranged.mapped(self._problem.units.all_examples).scan(task, merger, traffic)

    def _traffic(self, outputs: int, surveys: bool) -> Traffic:
        """Enough shards to bound a merging task's memory, and more where the merge is large."""
        models, recipe = self._plan.models, self._recipe
        most_bytes = min(1 + self._rows.most_features, MAX_WEIGHTS // outputs) * feature_bytes(recipe, outputs, surveys)
        shards = max(1, models * most_bytes // _BUSY_SHARD_BYTES, math.ceil(most_bytes / _SHARD_BYTES))
        most_bytes += 8 * recipe.gram_width**2
        return Traffic(most_bytes, models * most_bytes, min(shards, models))
