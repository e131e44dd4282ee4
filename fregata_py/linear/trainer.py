"""The driver's side of a linear fit: plan it, then run its passes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fregata_py.engine import session
from fregata_py.engine.journal import Journal
from fregata_py.engine.labels import Census
from fregata_py.engine.receipts import Receipts
from fregata_py.engine.records import Mapper, Merger
from fregata_py.engine.shipping import Shipped
from fregata_py.engine.source import Glimpse, Source
from fregata_py.gsa import drift, merge, pruning, schedule
from fregata_py.gsa.learners import MAX_WEIGHTS
from fregata_py.gsa.passes import Pass
from fregata_py.gsa.schedule import SMALL_DATA, Outcome, Schedule
from fregata_py.gsa.slopes import SAMPLE_ENTRIES
from fregata_py.gsa.state import State
from fregata_py.linear.tasks import Task, add_lessons, add_measures

_ROWS_A_MODEL = SMALL_DATA // 2
_RARE_ROWS_A_MODEL = 10_000
_SHARD_BYTES = 256 << 20
_SMALL_DATA_PASSES = 20


@dataclass(frozen=True)
class Plan:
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


def most_passes(census: Census, asked: int | None, published: bool) -> int:
    if asked is not None:
        return asked
    return _SMALL_DATA_PASSES if census.rows < SMALL_DATA and not published else 1


def make_plan(
    census: Census, slots: int | None, models: int | None, passes: int | None, published: bool, fresh: bool
) -> Plan:
    """Averaging small models loses quality, so each gets enough rows, and enough outside the largest class.

    The census is another query, whose partitions and order may not be a pass's. They only save a false start here.
    """
    rare = census.rows - int(census.counts.max()) * (len(census.classes) > 1)
    justified = max(1, min(census.rows // _ROWS_A_MODEL, rare // _RARE_ROWS_A_MODEL))
    exact, models = bool(models), models or min(justified, slots or census.filled_partitions)
    refine = models > justified and fresh and not published and (passes is None or passes > 1)
    small = census.rows < SMALL_DATA
    most_weights = math.inf if passes else census.rows
    passes = (passes or 2 + small) if refine else passes
    alone = small and models == 1 and passes != 0
    if published or not alone:
        passes = most_passes(census, passes, published)
    # A partition of one class teaches nothing, however few rows it has: small data is always dealt out.
    mixed = not (published or alone) and (census.is_ordered or (small and models > 1))
    shuffle = mixed or (exact and models > census.partitions)
    return Plan(models, exact, shuffle, passes, alone, census.rows, refine, most_weights)


@dataclass
class Trainer:
    source: Source
    glimpse: Glimpse
    receipts: Receipts
    task: Task
    journal: Journal
    models: int = 0
    """How many partitions had rows, in the last scan."""

    def train(self, start: State, plan: Plan, tolerance: float) -> Outcome:
        """If the first pass shows that the rows will not do as they come, start again on shuffled ones."""
        try:
            return self._train(start, plan, tolerance)
        except _NeedsShuffleError as reason:
            plan = replace(plan, shuffle=True, reason=str(reason))
        return self._train(start, plan, tolerance)

    def _scan(self, plan: Plan, mapper: Mapper, most_bytes: float, merger: Merger | None, shards: int) -> list[Any]:
        settings = self.task.settings
        rows = self.source.shuffled(plan.models, settings.seed) if plan.shuffle else self.source.coalesced(plan.models)
        values, seen = rows.scan(mapper, self.glimpse, self.receipts, most_bytes, merger, shards)
        self.models = seen.filled_partitions
        if not (plan.shuffle or plan.alone):
            if plan.exact and seen.partitions < plan.models:
                raise _NeedsShuffleError("to fill numPartitions")
            if seen.is_ordered and not settings.published:
                raise _NeedsShuffleError("since labels come in runs")
        return values

    def _train(self, start: State, plan: Plan, tolerance: float) -> Outcome:
        spark, task, settings, journal = self.source.spark, self.task, self.task.settings, self.journal
        features = min(
            1 + (self.glimpse.width or plan.rows * self.glimpse.row_bytes // 8), MAX_WEIGHTS // start.outputs
        )
        most_bytes = features * (16 + 8 * start.outputs + 16 * bool(settings.budget))

        if plan.alone:
            with journal.step("all passes", shuffles=int(plan.shuffle)), Shipped(spark, start) as shipped:
                mapper: Mapper = partial(task.all_passes, shipped, plan.most_passes, tolerance)
                (outcome,) = self._scan(plan, mapper, most_bytes + start.weights.nbytes * 3, None, 1)
                return outcome

        # Enough shards to bound a merging task's memory, and more where slots are free and the merge is large.
        busy = min(session.slots(spark) or plan.models, plan.models * most_bytes >> 24)
        shards = max(1, busy, min(plan.models, math.ceil(most_bytes / _SHARD_BYTES))) if plan.models > 1 else 1
        merger = partial(add_lessons, most=pruning.shard_room(settings.budget, shards)) if plan.models > 1 else None
        unchecked = not (plan.shuffle or settings.published)

        def run(state: State, step: Pass) -> tuple[State, merge.Tally]:
            purpose = f"pass {step.number}" + (", with held-out rows" if step.folds else "")
            purpose += f", mixed {plan.reason}" if plan.reason else ""
            watched = step.number == 1 and unchecked
            with journal.step(purpose, 1, int(plan.shuffle), int(plan.models > 1)), Shipped(spark, state) as shipped:
                mapper = partial(task.watched_pass if watched else task.one_pass, shipped, step, shards)
                terms = self._scan(plan, mapper, most_bytes, merger, shards)
                if watched and drift.is_shown(terms.pop()):
                    raise _NeedsShuffleError("since features drift")
                return merge.apply(state, terms, settings)

        journal.expect(plan.most_passes or 0)
        if not plan.refine:
            return schedule.train(run, start, settings, Schedule(plan.most_passes or 0, tolerance))

        from fregata_py.gsa import refine  # Few fits need it, and SciPy's optimisers are slow to import.

        state, tally = run(start, Pass())
        history, sums_bytes = [schedule.objective(tally)], features * (40 + 24 * start.outputs) + 24 * SAMPLE_ENTRIES
        for number in range(2, (plan.most_passes or 0) + 1):
            with (
                journal.step(f"pass {number}, to refine the average", 1, int(plan.shuffle), 1),
                Shipped(spark, state) as shipped,
            ):
                mapper = partial(task.measure, shipped, plan.models, shards)
                *sums, sample = self._scan(plan, mapper, sums_bytes, add_measures, shards)
                state, loss, gain = refine.step(state, sums, sample, settings)
            history.append(loss)
            if gain < tolerance or state.weights.size > plan.most_weights:
                break
        return Outcome(state, history, int(tally.pruned))
