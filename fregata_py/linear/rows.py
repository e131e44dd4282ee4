"""A Spark fit's rows, as the linear trainer takes them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from fregata_py.engine.partitions import Partitions
from fregata_py.fitting.plan import FitPlan, make_plan
from fregata_py.fitting.trainer import FitRows, Problem, feature_bytes
from fregata_py.spark import loading
from fregata_py.spark.progress import Progress
from fregata_py.spark.training import TrainingData

_LIMITED_TASK_VALUES = 1 << 24  # In one task, which should take seconds at most.
_DEALING_COPIES = 4  # Of the rows, while the driver deals them.


def planned(data: TrainingData, problem: Problem, models: int | None) -> tuple[FitRows, FitPlan]:
    """Blocks that have come to the driver are used there, as far as its room and any scheduler allow."""
    recipe, labels, room = problem.recipe, data.label_counts, loading.driver_room(data.spark)
    most_features = data.width if data.table else min(data.width or data.values, data.values)

    def plan_on(rows: Partitions, asked: int | None) -> FitPlan:
        return make_plan(rows, labels, data.values, data.slots, asked, recipe)

    for_finish = data.examples_at_hand
    if data.is_limited and not models:
        models = max(plan_on(data.examples, None).models, math.ceil(data.values / _LIMITED_TASK_VALUES))
    plan = plan_on(for_finish, models)
    if plan.is_dealt and _DEALING_COPIES * loading.kept_bytes(labels.rows, data.values) > room:
        for_finish = data.examples
    features_met = min(plan.models * most_features, data.values)
    results = features_met * feature_bytes(recipe, problem.start.outputs, bool(recipe.goal))
    results += plan.models * 8 * recipe.gram_width**2
    for_passes = data.examples if data.scheduled or (plan.models > 1 and results > room) else for_finish

    reopen = partial(_reopened, replace(data, on_driver=None, scheduled=None))
    name = f"Column {data.source.names.label!r}"
    rows = FitRows(for_passes, for_finish, reopen, most_features, labels.weight_unit, labels.moments, name, labels.rows)
    return rows, plan_on(for_passes, models)


@contextmanager
def _reopened(data: TrainingData) -> Iterator[tuple[Partitions, Progress]]:
    """The cache is gone, so the input is read again. Its checksum must be the load's."""
    with Progress(data.spark, "standard errors", 1) as progress:
        yield replace(data, progress=progress).examples, progress
