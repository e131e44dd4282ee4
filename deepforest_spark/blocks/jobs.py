"""The Spark jobs that make RSP blocks, run tasks on them, and fetch their trees."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from deepforest_spark.blocks import block, parts
from deepforest_spark.blocks.parts import Part, Work
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.blocks.survey import Survey, SurveyResult, sample_rate
from deepforest_spark.trees.flat import Forest
from fregata_py.core.rows import Array
from fregata_py.spark import columns, jvm, reduce, session
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.source import FrameSource, Shards
from fregata_py.spark.training import TrainingData

_ROUNDS_A_LAYER = 4  # With a scheduler, so that there is something to select.


def slots(data: TrainingData) -> int | None:
    """How many tasks a stage should have to fill the cluster, where that is known."""
    return _ROUNDS_A_LAYER * data.scheduled.tasks_per_round if data.scheduled else session.slots(data.spark)


def threads(data: TrainingData) -> int:
    """Of one task."""
    return max(1, int(session.task_cpus(data.spark)))


def survey(data: TrainingData, channels: int, most_bytes: int, seed: int) -> SurveyResult:
    """One scan, for the bins and the rows' fingerprint."""
    task = Survey(
        data.reader(missing=True), channels, sample_rate(data.label_counts.rows, data.width, most_bytes), seed
    )
    with data.progress.step("find the bins", reduces=1):
        (result,) = data.scan(task.scan, task.conclude, 2048 * channels).values
    return result


def make_blocks(data: TrainingData, surveyed: Broadcast[SurveyResult], count: int, seed: int) -> DataFrame:
    """Rows are binned first, which leaves an eighth of the bytes to shuffle.

    The first of RSP's shuffles brings copies together, so that is where a row learns whether it has any.
    """
    assert isinstance(data.source, FrameSource)
    rows, reader = data.source.flat(data.first_rows), data.reader(missing=True)
    binned = rows.mapInArrow(partial(block.bin_rows, reader, surveyed), block.BINNED_SCHEMA)
    gathered = binned.withColumn("group", F.xxhash64("bins")).repartition(count, "group")
    copied = F.count("*").over(Window.partitionBy("group")) > 1 if count > 1 else F.lit(True)
    gathered = gathered.withColumn("copied", copied).drop("group")
    return mapped(dealt(gathered, count, seed), partial(block.pack, reader.layout.width))


def dealt(gathered: DataFrame, count: int, seed: int) -> DataFrame:
    """The second shuffle of RSP, for rows in `count` partitions that their contents have chosen."""
    salt, position = F.lit(str(seed)), F.col("position")
    rows = gathered.sortWithinPartitions(*columns.by_content(gathered)[1])
    rows = rows.withColumn("position", F.monotonically_increasing_id())
    if count > 1:
        turn = F.pmod(F.xxhash64(position - position % count, salt, F.lit("turn")), F.lit(count))
        rows = reduce.place(rows, count, (position + turn) % count)
    return rows.sortWithinPartitions(F.xxhash64(position, salt), position).drop("position")


def mapped(frame: DataFrame, work: Callable[[int, Iterable[pa.RecordBatch]], Iterable[Part]]) -> DataFrame:
    """The partition's number comes with its rows: a task's own number changes when it runs inside a union."""
    numbered = frame.withColumn("task", F.spark_partition_id())
    return numbered.mapInArrow(partial(parts.run_task, work), parts.SCHEMA)


def _copies(inputs: DataFrame, plan: BlockPlan) -> DataFrame:
    first = F.col("block") * plan.copies
    copied = inputs.withColumn("task", F.explode(F.sequence(first, first + plan.copies - 1)))
    placed = reduce.place(copied, plan.blocks * plan.copies, F.col("task"))
    return placed.sortWithinPartitions("kind", F.desc("start"), "forest")


def on_blocks(inputs: DataFrame, plan: BlockPlan, work: Work) -> DataFrame:
    """Run one task for each copy of each block."""
    return mapped(_copies(inputs, plan), partial(parts.on_parts, work))


def on_chosen(inputs: DataFrame, plan: BlockPlan, work: Work, scheduled: Any, holder: ExitStack) -> DataFrame:
    """`on_blocks`, run now, on the executors that a scheduler chooses."""
    rows = Shards.of(_copies(inputs, plan), parts.PART_BYTES)
    jvm.run_earlier_stages(rows.rdd)
    made = scheduled.cached(rows.rdd, partial(parts.run_shard, work, rows.to_batches), holder)
    return inputs.sparkSession.createDataFrame(made, parts.SCHEMA, verifySchema=False)


def tree_parts(layer: DataFrame, most_bytes: float) -> list[Part]:
    """By forest, block and tree."""
    rows = reduce.collect(layer.where(F.col("kind") == parts.TREES), most_bytes)
    return sorted((Part(*row) for row in rows), key=lambda part: (part.forest, part.block, part.subforest, part.start))


def forests(found: list[Part], count: int, width: int, outputs: int) -> tuple[parts.Grown, Array]:
    """A layer's trees, and each forest's gains by feature."""
    pieces: list[dict[int, list[Forest]]] = [defaultdict(list) for _ in range(count)]
    gains = np.zeros((count, width), np.int64)
    for part in found:
        arrays = part.arrays()
        pieces[part.forest][part.block].append(Forest.checked(arrays, width, outputs))
        gains[part.forest] += arrays.get("gains", 0)
    return [{at: Forest.concat(trees) for at, trees in forest.items()} for forest in pieces], gains
