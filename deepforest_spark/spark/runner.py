"""A cascade's tasks as Spark jobs. Its parts are DataFrames."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import partial
from functools import reduce as fold
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.parts import Part, Work
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.cascade import sums
from deepforest_spark.cascade.runner import BlockRunner
from deepforest_spark.cascade.sums import ByBlock, LayerSums
from deepforest_spark.spark import batches, jobs
from deepforest_spark.spark.backup import CachedSteps
from fregata_py.core.rows import Arrays
from fregata_py.spark import reduce, session
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.training import TrainingData

_FEW_COPIES = 3  # With so few copies of a block, each merges the votes for itself, which is quicker than another stage.


class SparkRunner(BlockRunner):
    def __init__(self, data: TrainingData, steps: CachedSteps) -> None:
        self._data = data
        self._steps = steps
        self.progress = data.progress
        self.stored = steps.done

    def blocks(self, surveyed: SurveyResult, count: int, seed: int) -> DataFrame:
        sent = self.shared(surveyed)
        return self._steps.keep(
            0, jobs.make_blocks(self._data, surveyed, sent, surveyed.bins.layout.dense, count, seed)
        )

    def shared(self, value: Any) -> Broadcast[Any]:
        """Spark may need it to the end, to recompute a lost executor's rows."""
        return self._steps.enter_context(Broadcast(self._data.spark, value))

    def mapped(self, inputs: DataFrame, plan: BlockPlan, work: Work) -> DataFrame:
        return jobs.on_blocks(inputs, plan, work)

    def kept(self, step: int, inputs: DataFrame, plan: BlockPlan, work: Work) -> DataFrame:
        if not (scheduled := self._data.scheduled):
            return self._steps.keep(step, self.mapped(inputs, plan, work))
        placed = scheduled.placed(partial(jobs.on_blocks, inputs, plan, work))
        return self._steps.keep(step, self._steps.holder(step).enter_context(placed))

    def joined(self, several: Sequence[DataFrame]) -> DataFrame:
        return jobs.joined(several)

    def first_blocks(self, inputs: DataFrame, count: int) -> DataFrame:
        return inputs.where(F.col("block") < count)

    def votes(self, layer: DataFrame, members: Collection[int], plan: BlockPlan, merge: Work) -> DataFrame:
        """They stay on the executors."""
        votes = layer.where((F.col("kind") == parts.VOTES) & F.col("forest").isin(list(members)))
        if plan.copies <= _FEW_COPIES:
            return votes
        votes = votes.repartition(plan.blocks * plan.copies, "block", "start")
        return jobs.mapped(votes.sortWithinPartitions("block", "start", "forest"), partial(batches.on_parts, merge))

    def validation(self, layer: DataFrame, plan: BlockPlan) -> LayerSums:
        """The second stage of pre-aggregation. In the first, each task has summed the votes of its own trees."""
        checks = layer.where(F.col("kind") == parts.CHECK)
        add = sums.add_checks
        read = sums.read_check
        empty: ByBlock = {}
        if session.is_connect(layer.sparkSession):
            shares = reduce.map_frame(
                checks, lambda _, rows: [(0, fold(add, map(read, batches.parts_of(rows)), empty))]
            )
            (total,) = reduce.fetch(reduce.merged(shares, lambda found: fold(add, found, empty), 1))
        else:
            depth = max(2, math.ceil(math.log(2 * plan.blocks * plan.copies, 4)))  # The driver gets a few sums at most.
            total = checks.rdd.treeAggregate(empty, lambda found, row: add(found, read(row)), add, depth)
        return sums.of_all_blocks(total)

    def trees(self, layer: DataFrame, most_bytes: float, members: Collection[int] | None = None) -> list[Part]:
        return jobs.tree_parts(
            layer if members is None else layer.where(F.col("forest").isin(list(members))), most_bytes
        )

    def commit(self, step: int, facts: dict[str, Any], arrays: Arrays) -> None:
        self._steps.commit(step, facts, arrays)
