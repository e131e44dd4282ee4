"""What follows a linear fit's finish, in Spark or outside it: a time's forecast, any factors, and any intervals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fregata_py.columns.choice import ChosenFeatures
from fregata_py.core.errors import InputError
from fregata_py.core.intervals import FEWEST_ROWS, Intervals
from fregata_py.core.rows import Array, Examples
from fregata_py.engine import digests
from fregata_py.engine.partitions import Shared, Steps
from fregata_py.factorization.slots import slotted
from fregata_py.factorization.training import FactorOptions, FactorTrainer
from fregata_py.fitting import tables
from fregata_py.fitting.plan import FitPlan
from fregata_py.fitting.trainer import FitRows, Problem, Trainer
from fregata_py.fitting.units import Units
from fregata_py.optim.glm import Glm, labels_and_offsets
from fregata_py.optim.goal import Goal
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State
from fregata_py.optim.survey import FeatureSurvey

_FOLDS = 10
_ENOUGH_HELD_ROWS = 10_000  # Folds are held out in turn until they have so many rows.
_MOST_HELD_ROWS = 100_000


class Fitted(NamedTuple):
    outcome: Outcome
    state: State
    """The model, in the user's units."""
    factor_losses: Sequence[float] = ()
    """As `Factorized.losses`."""
    intervals: Intervals | None = None


def of_passes(outcome: Outcome, units: Units, table: ChosenFeatures | None) -> Fitted:
    """For a model that GSA alone has trained."""
    return Fitted(outcome, units.outward(_additive_state(outcome, table)))


def _additive_state(outcome: Outcome, table: ChosenFeatures | None) -> State:
    if not np.isfinite(outcome.state.weights).all():
        raise InputError("Training diverged to weights that are not finite. Scale the features to a usual range.")
    return tables.final_state(table, outcome) if table else outcome.state


class _Fold(NamedTuple):
    """The rows whose random fractions are from `start` up to `stop`."""

    seed: int
    start: float
    stop: float

    def side(self, is_held: bool, partition: Iterable[Examples]) -> Iterator[Examples]:
        for examples, keys in digests.with_keys(partition, 0, self.seed):
            fractions = digests.fractions(keys, examples.groups, self.seed)
            if len(at := np.flatnonzero(((fractions >= self.start) & (fractions < self.stop)) == is_held)):
                yield examples.take(at)


@dataclass(frozen=True)
class WholeFit:
    rows: FitRows
    problem: Problem
    plan: FitPlan
    steps: Steps
    table: ChosenFeatures | None = None
    factors: FactorOptions | None = None
    wants_intervals: bool = False

    def trainer(self) -> Trainer:
        return Trainer(self.rows, self.problem, self.plan, self.steps)

    def fitted(self, goal: Goal | None) -> Fitted:
        trainer = self.trainer()
        (outcome,) = trainer.train([goal] if goal else [])
        return self.completed(goal, outcome, trainer.survey)

    def completed(self, goal: Goal | None, outcome: Outcome, survey: FeatureSurvey | None) -> Fitted:
        """From what its `trainer` gave for a goal."""
        state = _additive_state(outcome, self.table)
        losses: list[float] = []
        if goal and isinstance(goal.family, Glm):
            family = replace(goal.family, overdispersion=outcome.overdispersion)
            goal = replace(goal, family=family, fits_overdispersion=False)
        if self.factors:
            assert goal and survey
            may_centre = goal.fit_intercept and self.factors.has_linear
            slotting = slotted(survey, self.table, goal.layout, self.factors.factors, may_centre)
            examples = self.rows.for_finish.mapped(self.problem.units.all_examples)
            state, losses = FactorTrainer(
                examples, survey.rows, state, goal, slotting, self.factors, self.steps
            ).train()
        if state.interactions:  # The additive fit's errors are not those of these weights.
            outcome = replace(outcome, uncertainty=None)
        intervals = self._intervals(goal) if self.wants_intervals else None
        return Fitted(outcome, self.problem.units.outward(state), losses, intervals)

    def _intervals(self, goal: Goal | None) -> Intervals:
        """From the residuals of held-out rows, under the same fit without them."""
        count, parts = self.rows.count, []
        if count < FEWEST_ROWS:
            raise InputError(f"An interval needs at least {FEWEST_ROWS} training rows, but there are {count}.")
        share = min(1 / _FOLDS, _MOST_HELD_ROWS / count)
        glm = goal.family if goal and isinstance(goal.family, Glm) else None
        table = self.table and self.table._replace(middles={})  # The rows are inside the periods, so need no forecast.
        for number in range(min(_FOLDS, -(-_FOLDS * _ENOUGH_HELD_ROWS // count))):
            fold = _Fold(self.problem.recipe.settings.seed + 1, number * share, (number + 1) * share)
            without = replace(
                self, rows=self.rows.mapped(partial(fold.side, False)), table=table, wants_intervals=False
            )
            refit = without.fitted(goal)
            link = glm and glm.fitted_to(*refit.outcome.label_range or (-1, 0))
            held = self.rows.for_finish.mapped(partial(fold.side, True))
            with (
                self.steps.step("measure residuals", scans=0 if held.is_local else 1),
                held.shared(refit.state) as state,
            ):
                parts += held.scan(partial(_predicted, state, link))
        power = 0.0 if glm is None else glm.power or 0.0
        labels, predictions, weights = np.concatenate(parts, axis=1)
        return Intervals.of(labels, predictions, weights, power, are_shares=glm is not None and glm.power is None)


def _predicted(
    state: Shared, glm: Glm | None, index: int, partition: Iterable[Examples]
) -> Iterator[tuple[int, Array]]:
    """A mapper. It gives rows of labels, of predictions and of weights."""
    for examples in partition:
        labels, offsets = labels_and_offsets(examples.targets)
        margins = state.get().margins(examples.rows)[:, 0] + offsets
        yield 0, np.array([labels, glm.mean(margins) if glm else margins, examples.weights])
