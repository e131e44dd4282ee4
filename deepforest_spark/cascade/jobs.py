"""The Spark jobs that the cascade and the scanner are made of."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from functools import reduce as fold
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from deepforest_spark import rsp
from deepforest_spark.cascade import blocks, parts, tasks
from deepforest_spark.cascade.parts import Part, Work
from deepforest_spark.cascade.plan import Plan
from deepforest_spark.cascade.survey import Findings, Reader
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.targets import Targets
from fregata_py._csr import Array, Arrays
from fregata_py.engine import reduce, session
from fregata_py.engine.shards import Shards
from fregata_py.engine.shipping import Shipped
from nodesel.shards import Dealer, prepare

_FEW_COPIES = 3


def make_blocks(rows: DataFrame, reader: Reader, findings: Shipped[Findings], count: int, seed: int) -> DataFrame:
    """Rows are binned first, which leaves an eighth of the bytes to shuffle.

    The first of RSP's shuffles brings copies together, so that is where a row learns whether it has any.
    """
    binned = rows.mapInArrow(partial(blocks.bin_rows, reader, findings), blocks.BINNED_SCHEMA)
    gathered = binned.withColumn("group", F.xxhash64("bins")).repartition(count, "group")
    copied = F.count("*").over(Window.partitionBy("group")) > 1 if count > 1 else F.lit(True)
    gathered = gathered.withColumn("copied", copied).drop("group")
    return _mapped(rsp.dealt(gathered, count, seed), partial(blocks.pack, reader.layout.width))


def _mapped(frame: DataFrame, work: Callable[[int, Iterable[pa.RecordBatch]], Iterable[Part]]) -> DataFrame:
    """The partition's number comes with its rows: a task's own number changes when it runs inside a union."""
    numbered = frame.withColumn("task", F.spark_partition_id())
    return numbered.mapInArrow(partial(parts.run_task, work), parts.SCHEMA)


def _copies(inputs: DataFrame, plan: Plan) -> DataFrame:
    first = F.col("block") * plan.copies
    copied = inputs.withColumn("task", F.explode(F.sequence(first, first + plan.copies - 1)))
    placed = reduce.place(copied, plan.blocks * plan.copies, F.col("task"))
    return placed.sortWithinPartitions("kind", F.desc("start"), "forest")


def on_blocks(inputs: DataFrame, plan: Plan, work: Work) -> DataFrame:
    """Run one task for each copy of each block."""
    return _mapped(_copies(inputs, plan), partial(parts.on_parts, work))


def on_chosen(inputs: DataFrame, plan: Plan, work: Work, dealer: Dealer, holder: ExitStack) -> DataFrame:
    """`on_blocks`, run now, on the executors that a scheduler chooses."""
    rows = Shards.of(_copies(inputs, plan), parts.PART_BYTES)
    made = dealer.kept(prepare(rows.rdd), partial(parts.run_shard, work, rows.to_batches), holder)
    return inputs.sparkSession.createDataFrame(made, parts.SCHEMA, verifySchema=False)


def class_vectors(layer: DataFrame, plan: Plan, targets: Targets) -> DataFrame:
    """The second stage of pre-aggregation, for the rows that stay on the executors.

    With few copies of a block, each merges the votes for itself, which is quicker than another stage.
    """
    votes = layer.where(F.col("kind") == parts.VOTES)
    if plan.copies <= _FEW_COPIES:
        return votes
    votes = votes.repartition(plan.blocks * plan.copies, "block", "start")
    merge = partial(parts.on_parts, partial(tasks.class_vectors, targets))
    return _mapped(votes.sortWithinPartitions("block", "start", "forest"), merge)


def validation(layer: DataFrame, plan: Plan) -> Arrays:
    """The second stage of pre-aggregation for the validation rows: their votes, targets and weights."""
    checks, add, read = layer.where(F.col("kind") == parts.CHECK), parts.add_checks, parts.read_check
    empty: dict[tuple[int, str], Any] = {}
    if session.is_connect(layer.sparkSession):
        shares = reduce.map_frame(checks, lambda _, rows: [(0, fold(add, map(read, parts.from_batches(rows)), empty))])
        (total,) = reduce.fetch(reduce.merged(shares, lambda sums: fold(add, sums, empty), 1))
    else:
        depth = max(2, math.ceil(math.log(2 * plan.blocks * plan.copies, 4)))  # The driver gets a few sums at most.
        total = checks.rdd.treeAggregate(empty, lambda sums, row: add(sums, read(row)), add, depth)
    keys = sorted(total)
    return {name: np.concatenate([total[key] for key in keys if key[1] == name]) for name in {key[1] for key in keys}}


def tree_parts(layer: DataFrame, most_bytes: float) -> list[Part]:
    """By forest, block and tree."""
    rows = reduce.collect(layer.where(F.col("kind") == parts.TREES), most_bytes)
    return sorted((Part(*row) for row in rows), key=lambda part: (part.forest, part.block, part.subforest, part.start))


def forests(found: list[Part], count: int, width: int, outputs: int) -> tuple[tasks.Grown, Array]:
    """A layer's trees, and each forest's gains by feature."""
    pieces: list[dict[int, list[Forest]]] = [defaultdict(list) for _ in range(count)]
    gains = np.zeros((count, width), np.int64)
    for part in found:
        arrays = part.arrays()
        pieces[part.forest][part.block].append(Forest.checked(arrays, width, outputs))
        gains[part.forest] += arrays.get("gains", 0)
    return [{block: Forest.concat(trees) for block, trees in forest.items()} for forest in pieces], gains
