"""The driver's side of a linear fit: plan it, then run its passes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fregata_py.arrow.labels import LabelCounts
from fregata_py.linear.tasks import PassTask, Problem, add_measures, add_updates
from fregata_py.solver import drift, merge, pruning, rounds, schedule
from fregata_py.solver.learners import MAX_WEIGHTS
from fregata_py.solver.passes import Pass
from fregata_py.solver.schedule import SMALL_DATA, Outcome, Schedule
from fregata_py.solver.slopes import SAMPLE_ENTRIES
from fregata_py.solver.state import State
from fregata_py.spark import session
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.records import Mapper, Merger
from fregata_py.spark.training import TrainingData

_ROWS_A_MODEL = SMALL_DATA // 2
_RARE_ROWS_A_MODEL = 10_000
_SHARD_BYTES = 256 << 20
_SMALL_DATA_PASSES = 20
_SCHEDULED_ROUNDS = 16  # In a pass: enough to learn which nodes are quick.
_FEWEST_SCHEDULED_ROWS, _MOST_SCHEDULED_BYTES = 100, 256 << 20  # In one task, which should take seconds at most.


@dataclass(frozen=True)
class FitPlan:
    models: int
    """The most. There are as many if the rows are shuffled, or if it is `exact`."""
    exact: bool
    shuffle: bool
    most_passes: int | None
    """None leaves it to the one task that holds all the rows."""
    alone: bool
    rows: int
    refine: bool
    """Whether the models are too small, so that passes after the first are Newton steps on their average."""
    most_weights: float = math.inf
    """A model with more is refined only once. Where weights outnumber rows, further steps fit noise."""
    reason: str = ""
    """What the first pass showed, if the shuffle is for that."""


class _NeedsShuffleError(Exception):
    """Its text is the reason."""


def most_passes(label_counts: LabelCounts, asked: int | None, published: bool) -> int:
    if asked is not None:
        return asked
    return _SMALL_DATA_PASSES if label_counts.rows < SMALL_DATA and not published else 1


def make_plan(
    label_counts: LabelCounts, slots: int | None, models: int | None, passes: int | None, published: bool, fresh: bool
) -> FitPlan:
    """Averaging small models loses quality, so each gets enough rows, and enough outside the largest class.

    The label count is another query, whose partitions and order may not be a pass's. They only save a false start here.
    """
    rare = label_counts.rows - int(label_counts.counts.max()) * (len(label_counts.classes) > 1)
    justified = max(1, min(label_counts.rows // _ROWS_A_MODEL, rare // _RARE_ROWS_A_MODEL))
    exact, models = bool(models), models or min(justified, slots or label_counts.filled_partitions)
    refine = models > justified and fresh and not published and (passes is None or passes > 1)
    small = label_counts.rows < SMALL_DATA
    most_weights = math.inf if passes else label_counts.rows
    passes = (passes or 2 + small) if refine else passes
    alone = small and models == 1 and passes != 0
    if published or not alone:
        passes = most_passes(label_counts, passes, published)
    # A partition of one class teaches nothing, however few rows it has: small data is always dealt out.
    mixed = not (published or alone) and (label_counts.is_ordered or (small and models > 1))
    shuffle = mixed or (exact and models > label_counts.partitions)
    return FitPlan(models, exact, shuffle, passes, alone, label_counts.rows, refine, most_weights)


@dataclass
class Trainer:
    data: TrainingData
    task: PassTask
    models: int = 0
    """How many partitions had rows, in the last scan."""

    def train(self, start: State, plan: FitPlan, tolerance: float) -> Outcome:
        """If the first pass shows that the rows will not do as they come, start again on shuffled ones."""
        try:
            return self._train(start, plan, tolerance)
        except _NeedsShuffleError as reason:
            plan = replace(plan, shuffle=True, reason=str(reason))
        return self._train(start, plan, tolerance)

    def _scan(self, plan: FitPlan, mapper: Mapper, most_bytes: float, merger: Merger | None, shards: int) -> list[Any]:
        settings = self.task.settings
        rows = self.data.shuffled(plan.models, settings.seed) if plan.shuffle else self.data.coalesced(plan.models)
        values, seen = rows.scan(mapper, merger, most_bytes, shards)
        self.models = seen.filled_partitions
        if not (plan.shuffle or plan.alone):
            if plan.exact and seen.partitions < plan.models:
                raise _NeedsShuffleError("to fill numPartitions")
            if seen.is_ordered and not settings.published:
                raise _NeedsShuffleError("since labels come in runs")
        return values

    def _train(self, start: State, plan: FitPlan, tolerance: float) -> Outcome:
        spark, task, settings, progress = self.data.spark, self.task, self.task.settings, self.data.progress
        features = min(
            1 + (self.data.width or plan.rows * self.data.first_rows.row_bytes // 8), MAX_WEIGHTS // start.outputs
        )
        most_bytes = features * (16 + 8 * start.outputs + 16 * bool(settings.budget))

        if plan.alone:
            with progress.step("all passes", shuffles=int(plan.shuffle)), Broadcast(spark, start) as broadcast:
                mapper: Mapper = partial(task.all_passes, broadcast, plan.most_passes, tolerance)
                (outcome,) = self._scan(plan, mapper, most_bytes + start.weights.nbytes * 3, None, 1)
                return outcome

        # Enough shards to bound a merging task's memory, and more where slots are free and the merge is large.
        busy = min(session.slots(spark) or plan.models, plan.models * most_bytes >> 24)
        shards = max(1, busy, min(plan.models, math.ceil(most_bytes / _SHARD_BYTES))) if plan.models > 1 else 1
        merger = partial(add_updates, most=pruning.shard_room(settings.budget, shards)) if plan.models > 1 else None
        unchecked = not (plan.shuffle or settings.published)

        def run(state: State, step: Pass) -> tuple[State, merge.PassTotals]:
            purpose = f"pass {step.number}" + (", with held-out rows" if step.folds else "")
            purpose += f", mixed {plan.reason}" if plan.reason else ""
            watched = step.number == 1 and unchecked
            with (
                progress.step(purpose, 1, int(plan.shuffle), int(plan.models > 1)),
                Broadcast(spark, state) as broadcast,
            ):
                mapper = partial(task.watched_pass if watched else task.one_pass, broadcast, step, shards)
                terms = self._scan(plan, mapper, most_bytes, merger, shards)
                if watched and drift.is_shown(terms.pop()):
                    raise _NeedsShuffleError("since features drift")
                return merge.apply(state, terms, settings)

        progress.expect(plan.most_passes or 0)
        if not plan.refine:
            return schedule.train(run, start, settings, Schedule(plan.most_passes or 0, tolerance))

        from fregata_py.solver import refine  # Few fits need it, and SciPy's optimisers are slow to import.

        state, tally = run(start, Pass())
        history, sums_bytes = [schedule.objective(tally)], features * (40 + 24 * start.outputs) + 24 * SAMPLE_ENTRIES
        for number in range(2, (plan.most_passes or 0) + 1):
            with (
                progress.step(f"pass {number}, to refine the average", 1, int(plan.shuffle), 1),
                Broadcast(spark, state) as broadcast,
            ):
                mapper = partial(task.measure, broadcast, plan.models, shards)
                *sums, sample = self._scan(plan, mapper, sums_bytes, add_measures, shards)
                state, loss, gain = refine.step(state, sums, sample, settings)
            history.append(loss)
            if gain < tolerance or state.weights.size > plan.most_weights:
                break
        return Outcome(state, history, int(tally.pruned))


def train_scheduled(
    data: TrainingData, problem: Problem, shard_count: int | None, passes: int | None, tolerance: float
) -> tuple[Outcome, int]:
    """A fit on chosen executors, and its number of shards. A pass takes them a few at a time, and merges each round."""
    assert data.scheduled
    task, scheduled, rows = problem.task, data.scheduled, data.label_counts.rows
    many = min(_SCHEDULED_ROUNDS * scheduled.tasks_per_round, rows // _FEWEST_SCHEDULED_ROWS)
    shard_count = shard_count or max(1, many, math.ceil(rows * data.first_rows.row_bytes / _MOST_SCHEDULED_BYTES))
    with data.progress.step("cut the rows into shards", shuffles=1):
        shards = data.shuffled(shard_count, task.settings.seed).shards()

    def run(state: State, step: Pass) -> tuple[State, merge.PassTotals]:
        scan, total = scheduled.scan(shards, data.row_check), merge.PassTotals()
        with data.progress.step(f"pass {step.number}, on chosen executors"):
            while scan:
                with Broadcast(data.spark, rounds.opening(state)) as broadcast:
                    terms = scan.round(partial(task.one_pass, broadcast, step, 1))
                state, tally = rounds.closing(state, terms, task.settings)
                total += tally
                if total.models:
                    step = replace(step, pace=1.0)  # The state now has this pass's pace.
        scan.confirmed()
        return state, total

    plan = Schedule(most_passes(data.label_counts, passes, task.settings.published), tolerance)
    data.progress.expect(plan.most)
    return schedule.train(run, problem.start, task.settings, plan), shard_count
