"""A fit's tasks on the executors that a `nodesel.Scheduler` chooses. Classic Spark only.

This is imported only by a fit that has a scheduler.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from fregata_py.arrow.labels import LabelCounts
from fregata_py.core.errors import InputError
from fregata_py.spark import records
from fregata_py.spark.records import Mapper, RowCheck
from fregata_py.spark.session import is_connect
from fregata_py.spark.source import Shards
from nodesel import Assignment, PlacementError, Result, Run, Scheduler, SchedulingError, Task

TRIES = 4

ShardWork = Callable[[int, Iterator[Any]], Any]
"""From a shard's number and its rows to what it makes."""


def checked(scheduler: Any) -> Scheduler:
    if not isinstance(scheduler, Scheduler):
        raise InputError(f"The scheduler must be a nodesel.Scheduler, not a {type(scheduler).__name__}.")
    return scheduler


class ScheduledTasks(ExitStack):
    """One fit's use of a scheduler. Leaving the block drops whatever it has cached."""

    def __init__(self, scheduler: Scheduler, spark: SparkSession) -> None:
        super().__init__()
        if is_connect(scheduler.spark):
            raise PlacementError(
                "A learner cannot be scheduled on Spark Connect, which cannot send chosen rows to a chosen executor. "
                "Use classic Spark, or fit with no scheduler."
            )
        if spark.sparkContext is not scheduler.spark.sparkContext:
            raise InputError(
                "The scheduler belongs to a Spark application that has stopped. Save it, and load it anew."
            )
        self._scheduler = scheduler
        self.tasks_per_round = scheduler.tasksPerRound()
        self.runs: list[Run] = []

    def round(self, assign: Callable[[Task], Assignment], **options: Any) -> list[Result]:
        """`Scheduler.runRound`, recorded in `runs`."""
        results = self._scheduler.runRound(assign, **options)
        self.runs += [result.run for result in results]
        return results

    def next_shards(self, queue: ShardQueue, work: ShardWork, keep: ExitStack | None = None) -> dict[int, Any]:
        """One round over the next shards of the queue. Gives the value of each that is done, in the shards' order."""

        def assign(task: Task) -> Assignment:
            index = queue.take(task.node)
            return Assignment(partial(work, index), queue.rdd, index, keepOutput=keep)

        return queue.record(self.round(assign, tasks=len(queue), avoid=queue.hopeless_nodes()))

    def cached(self, rdd: Any, work: ShardWork, keep: ExitStack) -> Any:
        """Run rounds until every shard is done. Gives an RDD of the rows that they made, cached until `keep` closes."""
        queue = ShardQueue(rdd)
        made: dict[int, Any] = {}
        while queue:
            made |= self.next_shards(queue, work, keep)
        return rdd.context.union([made[index] for index in sorted(made)])

    def scan(self, shards: Shards, row_check: RowCheck) -> ScheduledScan:
        return ScheduledScan(self, shards, row_check)


class ScheduledScan:
    """One read of all the shards, a few in each round. It is true for as long as some are left."""

    def __init__(self, tasks: ScheduledTasks, shards: Shards, row_check: RowCheck) -> None:
        self._tasks, self._shards, self._row_check = tasks, shards, row_check
        self._queue = ShardQueue(shards.rdd)
        self._seen: list[LabelCounts] = []

    def __bool__(self) -> bool:
        return bool(self._queue)

    def round(self, mapper: Mapper) -> list[Any]:
        """The values of the shards that were done. The mapper must give one."""
        done = self._tasks.next_shards(self._queue, mapping(self._shards, mapper, self._row_check))
        outputs = list(map(ShardOutput.of, done.values()))
        self._seen += [output.seen for output in outputs]
        return [output.value for output in outputs]

    def confirmed(self) -> LabelCounts:
        """At the end: the counts of the rows that were read, which must be those expected."""
        return self._row_check.confirmed(self._seen).seen


def mapping(shards: Shards, mapper: Mapper, row_check: RowCheck) -> ShardWork:
    """Work whose result `ShardOutput.of` reads."""
    checking, to_batches = partial(row_check.mapping, mapper), shards.to_batches
    return lambda index, rows: [value for _, value in records.or_mistake(checking, index, to_batches(rows))]


class ShardOutput(NamedTuple):
    value: Any
    seen: LabelCounts

    @staticmethod
    def of(values: list[Any]) -> ShardOutput:
        return ShardOutput(*records.raising_mistakes(values))


class ShardQueue:
    """The partitions of an RDD that are left. One that fails goes back to the front."""

    def __init__(self, rdd: Any) -> None:
        self.rdd = rdd
        self._left = deque(range(rdd.getNumPartitions()))
        self._taken: list[int] = []
        self._failures: dict[int, list[str]] = {}

    def __len__(self) -> int:
        return len(self._left)

    def take(self, node: str) -> int:
        """The next shard that has not failed on this node, if there is one."""
        index = next((each for each in self._left if node not in self._failures.get(each, ())), self._left[0])
        self._left.remove(index)
        self._taken.append(index)
        return index

    def hopeless_nodes(self) -> set[str]:
        """Those on which every shard that is left has failed."""
        return set.intersection(*(set(self._failures.get(each, ())) for each in self._left))

    def record(self, results: Sequence[Result]) -> dict[int, Any]:
        """Takes the results of the shards taken, in that order. Gives the values of those that are done."""
        done = {}
        for index, result in zip(self._taken, results, strict=True):
            if result.run.status == "done":
                done[index] = result.value
                continue
            self._failures.setdefault(index, []).append(result.run.node)
            self._left.appendleft(index)
            if len(self._failures[index]) == TRIES:
                raise SchedulingError(
                    f"Shard {index} was tried {TRIES} times, last on node {result.run.node!r}. If it is too slow, "
                    f"raise the scheduler's deadline. {result.error}"
                )
        self._taken = []
        return {index: done[index] for index in sorted(done)}
