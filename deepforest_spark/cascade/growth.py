"""The driver's side of one layer: its jobs, and the trees that they grow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from deepforest_spark.blocks import jobs
from deepforest_spark.blocks.parts import Work
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.cascade import aggregation, sharing
from deepforest_spark.cascade.backup import CachedSteps
from deepforest_spark.cascade.judging import Judge
from deepforest_spark.cascade.sharing import SharedGrowth
from deepforest_spark.cascade.tasks import Grown, LayerTask
from deepforest_spark.trees import layers
from fregata_py.core.rows import Array
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.training import TrainingData

_TRIED_PAST = 50_000  # With fewer rows, growing the forests costs about as little as trying them.


class LayerGrowth:
    def __init__(
        self, data: TrainingData, steps: CachedSteps, surveyed: SurveyResult | None, task: LayerTask,
        inputs: DataFrame, boosted_parts: float,
    ) -> None:  # fmt: skip
        """Without `surveyed`, the blocks have no fingerprints to check."""
        self._data, self._steps, self._surveyed, self._task, self._inputs = data, steps, surveyed, task, inputs
        self._boosted_parts, self._frames = boosted_parts, list[DataFrame]()
        self._grown: Grown = {}
        self._gains: dict[int, Array] = {}
        self.judge = Judge(task.spec, task.targets)
        self.sent = 0
        """The bytes of class vectors."""

    @property
    def frame(self) -> DataFrame:
        return reduce(lambda a, b: a.union(b), self._frames)

    def grow(self, members: Sequence[int], least_gain: float | None) -> list[int]:
        """Returns those grown. With `least_gain`, a kind of forest must first promise so much beside the boosting."""
        spec = self._task.spec
        boosted = [member for member in members if spec.is_boosted(member)]
        forests = [member for member in members if member not in boosted]
        if least_gain is None or not (boosted and forests) or self._task.rows <= _TRIED_PAST:
            self._grow(members, ())
            return list(members)
        tried = {spec.kinds[member]: member for member in reversed(forests)}
        self._grow(boosted, tuple(sorted(tried.values())))
        if not self.judge.is_misled and self._task.targets.knots is None:
            promises = {kind: self.judge.promise(member, boosted, forests) for kind, member in tried.items()}
            forests = [member for member in forests if promises[spec.kinds[member]] > least_gain]
        if forests:
            self._grow(forests, ())
        return sorted(boosted + forests)

    def _grow(self, members: Sequence[int], on_trial: tuple[int, ...]) -> None:
        task = replace(self._task, members=tuple(members), on_trial=on_trial)
        if all(map(task.spec.is_boosted, members)):
            most = min(task.plan.copies, task.spec.folds)
            task = replace(task, plan=replace(task.plan, copies=most, subforests=most))
        plan = task.plan
        if plan.blocks == 1:
            votes = self._run(self._inputs, plan, task.grow)
        else:
            shared = [member for member in members if task.spec.blocks == 1 or task.spec.is_boosted(member)]
            made = self._shared(replace(task, members=tuple(shared))) if shared else []
            if alone := tuple(member for member in members if member not in shared):
                made.append(self._run(self._inputs, plan, replace(task, members=alone).grow))
            self._fetch(reduce(lambda a, b: a.union(b), made), sum(task.member_bytes[member] for member in members))
            # Kept until the fit ends, since Spark may need it to recompute a lost executor's rows.
            sent = self._steps.enter_context(Broadcast(self._data.spark, {at: self._grown[at] for at in members}))
            votes = self._run(self._inputs, plan, partial(task.vote, sent)).union(made[-1])
        found = aggregation.validation(votes, plan)
        if self._surveyed:
            self._surveyed.confirm(found.get("fingerprints", []), plan.copies)
        self.judge.sums, self.sent = found | self.judge.sums, self.sent + int(found["sent"].sum())

    def _shared(self, task: LayerTask) -> list[DataFrame]:
        growth, once = SharedGrowth(task, self._boosted_parts), replace(task.plan, copies=1)
        some = replace(once, blocks=min(once.blocks, len(growth.voters)))
        made = self._run(self._inputs.where(F.col("block") < some.blocks), some, growth.tops)
        tops = sharing.read_tops(jobs.tree_parts(made, task.limits.histogram_bytes), task.layout)
        sent = self._steps.enter_context(Broadcast(self._data.spark, tops))
        tasks = min(len(growth.regions(tops)), task.plan.blocks * task.plan.copies)
        routed = jobs.on_blocks(self._inputs, once, partial(growth.route, sent, tasks))
        return [made, self._run(routed, replace(once, blocks=tasks), partial(growth.grow, sent))]

    def _run(self, inputs: DataFrame, plan: BlockPlan, work: Work) -> DataFrame:
        steps, scheduled, number = self._steps, self._data.scheduled, self._task.number
        if scheduled:
            made = steps.holder(number).enter_context(scheduled.placed(partial(jobs.on_blocks, inputs, plan, work)))
        else:
            made = jobs.on_blocks(inputs, plan, work)
        self._frames.append(steps.keep(number, made))
        return self._frames[-1]

    def _fetch(self, frame: DataFrame, tree_bytes: int) -> None:
        grown, gains = fetched(frame, self._task, tree_bytes)
        self._grown, self._gains = self._grown | grown, self._gains | gains

    def size(self, member: int) -> Array:
        """Its number of trees, and their bytes."""
        if member not in self._grown:
            return self.judge.sums[f"size.{member}"].sum(axis=0)
        return layers.size_of(self._grown[member])

    def trees(self, members: list[int]) -> tuple[Grown, dict[int, Array]]:
        """With each member's gains. Of a single block, only those that are asked for come to the driver."""
        if not self._grown:
            self._fetch(self.frame.where(F.col("forest").isin(members)), sum(self.size(at)[1] for at in members))
        return self._grown, self._gains


def fetched(frame: DataFrame, task: LayerTask, tree_bytes: int) -> tuple[Grown, dict[int, Array]]:
    """A layer's trees and gains, on the driver."""
    spec, plan = task.spec, task.plan
    beside = len(spec.kinds) * (spec.trees * 1024 + 16 * plan.blocks * plan.subforests * 8 * task.layout.width)
    return sharing.assembled(jobs.tree_parts(frame, 2 * tree_bytes + beside), task.layout, spec.outputs)
