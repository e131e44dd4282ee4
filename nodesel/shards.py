"""Work on an RDD's partitions, through a scheduler. This is what the learners use. Classic Spark only. Internal."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from nodesel.errors import InputError, PlacementError, SchedulingError
from nodesel.history import DONE, Run
from nodesel.placement.base import Executor, Job, collecting
from nodesel.scheduler import Result, Scheduler, Task
from nodesel.worker import PLACED, Report

TRIES = 4

ShardWork = Callable[[int, Iterator[Any]], Iterable[Any]]
"""From a shard's number and its rows to what it makes."""


class Dealer(ExitStack):
    """One fit's use of a scheduler. Leaving the block drops whatever it has cached."""

    def __init__(self, scheduler: Scheduler, spark: Any) -> None:
        super().__init__()
        self._scheduler, self._placement = scheduler, scheduler._placement
        if not hasattr(self._placement, "moved"):
            raise PlacementError(
                "A learner cannot be scheduled on Spark Connect, which cannot send chosen rows to a chosen executor. "
                "Use classic Spark, or fit with no scheduler."
            )
        if spark.sparkContext is not self._placement.spark.sparkContext:
            raise InputError(
                "The scheduler belongs to a Spark application that has stopped. Save it, and load it anew."
            )
        planner = scheduler._planner
        self.nodes = list(scheduler.nodes())
        self.models = planner.models
        self.width = planner.group_size(len(self.nodes)) * planner.models
        """K: the tasks in a round."""
        self.rounds_left = planner.rounds - planner.round
        self.stops_when_short = scheduler._settings["whenShort"] == "stop"
        self.runs: list[Run] = []
        self._homes: dict[tuple[int, str], Any] = {}

    def _moved(self, executor: Executor, rows: Any, index: int) -> Any:
        return self._placement.moved(executor.anchor, rows, index)  # type: ignore[attr-defined]

    def _round(self, *args: Any, **options: Any) -> list[Result]:
        results = self._scheduler._round(*args, **options)
        self.runs += [result.run for result in results]
        return results

    def deal(self, queue: Queue, rows: Any, work: ShardWork) -> list[Any]:
        """One round over the next shards of the queue. Gives the one value of each that is done, in their order."""

        def launch(task: Task, executor: Executor) -> Job:
            index = queue.take(task.node)
            order = self._scheduler._order(partial(work, index), executor)
            return collecting(self._moved(executor, rows, index).mapPartitions(order))

        done = queue.settle(self._round(launch, most=len(queue), avoid=queue.spurned()))
        return [done[index].value for index in sorted(done)]

    def kept(self, rows: Any, work: ShardWork, holder: ExitStack) -> Any:
        """Run rounds until every shard is done. Gives an RDD of what they made, cached until `holder` closes."""
        queue = Queue(rows)
        made: dict[int, Any] = {}

        def launch(task: Task, executor: Executor) -> Job:
            index = queue.take(task.node)
            order = self._scheduler._order(partial(work, index), executor, uuid.uuid4().hex)
            if index in made:
                made[index].unpersist()
            made[index] = _cached(self._moved(executor, rows, index).mapPartitions(order), holder)
            return partial(_reports, made[index], order.ticket)

        while queue:
            queue.settle(self._round(launch, most=len(queue), avoid=queue.spurned()))
        return rows.context.union([made[index] for index in sorted(made)]).filter(lambda item: not _is_report(item))

    def at_home(
        self, rows: Sequence[Any], held: Mapping[str, Sequence[float]], works: Sequence[ShardWork]
    ) -> list[Result]:
        """One round in which each node works on its own partition of its model's rows. Nothing is tried again.

        Partitions are in the order of `held`. An executor fetches one once, and then reads it from its own cache.
        """
        homes = {node: index for index, node in enumerate(held)}

        def launch(task: Task, executor: Executor) -> Job:
            key, index = (task.model, executor.mark), homes[task.node]
            if key not in self._homes:
                self._homes[key] = _cached(self._moved(executor, rows[task.model], index), self)
            order = self._scheduler._order(partial(works[task.model], index), executor)
            return collecting(self._homes[key].mapPartitions(order))

        return self._round(launch, held, only=lambda node: any(held.get(node, ())))


class Queue:
    """The shards that are left. One that fails goes back to the front."""

    def __init__(self, rows: Any) -> None:
        self._left = deque(range(rows.getNumPartitions()))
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

    def spurned(self) -> set[str]:
        """The nodes on which every shard that is left has failed."""
        return set.intersection(*(set(self._failures.get(each, ())) for each in self._left))

    def settle(self, results: Sequence[Result]) -> dict[int, Result]:
        """The results of the shards taken, in that order. Gives those that are done."""
        done = {}
        for index, result in zip(self._taken, results, strict=True):
            if result.run.status == DONE:
                done[index] = result
                continue
            self._failures.setdefault(index, []).append(result.run.node)
            self._left.appendleft(index)
            if len(self._failures[index]) == TRIES:
                raise SchedulingError(
                    f"Shard {index} was tried {TRIES} times, last on node {result.run.node!r}. If it is too slow, "
                    f"raise the scheduler's deadline. {result.error}"
                )
        self._taken = []
        return done


def prepare(rows: Any) -> Any:
    """Run the stages before these rows now, so that no round's deadline has to cover them."""
    rows._jrdd.isEmpty()  # In the JVM, since a Python worker that reads only some of its rows is not reused.
    return rows


def _cached(rows: Any, holder: ExitStack) -> Any:
    from pyspark import StorageLevel

    holder.callback(rows.persist(StorageLevel.MEMORY_AND_DISK).unpersist)
    return rows


def _reports(made: Any, ticket: str) -> list[Any]:
    made.context.setLocalProperty(PLACED, ticket)  # Each of a round's jobs has a thread of its own.
    return made.filter(_is_report).collect()


def _is_report(item: Any) -> bool:
    return isinstance(item, Report)
