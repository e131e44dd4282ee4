"""Placement on classic Spark, through the JVM: PySpark has no way to give a partition a preferred executor."""

from __future__ import annotations

import re
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import RDD, StorageLevel
from pyspark.serializers import NoOpSerializer

from nodesel.errors import PlacementError
from nodesel.placement.base import PROBE_SECONDS, Assignment, Executor, Job, Placement, Prepared, collecting, innermost
from nodesel.placement.worker import PLACED, PlacedTask, TaskReport, Work, identify

_WAIT = "spark.locality.wait.process"
_STARTING_SECONDS, _PAUSE_SECONDS = 30.0, 300.0

_lock = threading.Lock()
_holders: dict[Any, tuple[str | None, list[float]]] = {}
"""For each SparkContext that is in a round: the user's own wait, and the waits that rounds need."""


class ClassicPlacement(Placement):
    def __init__(self, spark: Any, seconds: float) -> None:
        super().__init__(spark)
        self._seconds = max(seconds, PROBE_SECONDS)
        self._known: dict[str, Executor] = {}
        self._paused: dict[str, float] = {}
        self._kept_rows: dict[tuple[int, int, str], RDD[Any]] = {}
        try:
            self._context = spark.sparkContext
            self._jvm, self._scala = self._context._jvm, self._context._jsc.sc()
            self._tag = self._jvm.scala.reflect.ClassTag.Object()
            self._is_local = self._scala.isLocal()
            self._anchor("", "")
        except (Py4JError, AttributeError) as error:
            raise PlacementError(
                f"Tasks cannot be placed here: this Spark is stopped, or keeps its JVM out of reach ({error!s:.100}). "
                "On Databricks, use dedicated compute."
            ) from None

    def is_starting(self) -> bool:
        return not self._is_local and time.time() - self._context.startTime / 1000 < _STARTING_SECONDS

    def executors(self) -> list[Executor]:
        if self._context._jsc is None:
            raise PlacementError("This scheduler's Spark has stopped. Save the scheduler, and load it on the new one.")
        alive = ["driver"] if self._is_local else self._scala.getExecutorIds().mkString("\n").split()
        self._known = {name: self._known[name] for name in alive if name in self._known}
        if new := [name for name in alive if name not in self._known and self._paused.get(name, 0) < time.monotonic()]:
            self._meet(new)
        return list(self._known.values())

    def _meet(self, names: list[str]) -> None:
        """Ask each executor who it is. Spark's own record of the task confirms where the answer came from."""
        status = self._status()
        summaries = self._each(status.executorList(True))
        # An executor that has only just registered has no port yet.
        hosts = {each.id(): re.sub(r":\d+$", "", each.hostPort()) for each in summaries}
        anchors = {name: self._anchor(hosts[name], name) for name in names if name in hosts}
        jobs = [self.job(anchor, identify) for anchor in anchors.values()]
        endings, status = self.run(jobs, PROBE_SECONDS, "nodesel: find the executors"), self._status()
        for (name, anchor), ending in zip(anchors.items(), endings, strict=True):
            for identity in ending.items or ():
                if {task.executorId() for task in self._each(status.taskList(identity.stage, 0, 9))} == {name}:
                    self._known[name] = Executor.of(name, hosts[name], identity, anchor)
        for name, ending in zip(anchors, endings, strict=True):
            if ending.items is None:
                cause = "it has no free slot" if ending.late else innermost(ending.error)
                problem = f"Executor {name} could not run a task: {cause}. It needs this Python, with fregata-py."
                if not self._known:
                    raise PlacementError(problem)
                warnings.warn(f"{problem} It is left out for {_PAUSE_SECONDS:.0f} s.", stacklevel=2)
                self._paused[name] = time.monotonic() + _PAUSE_SECONDS

    def _status(self) -> Any:
        with suppress(Py4JJavaError):  # A busy application times out. What is missing is asked again next round.
            self._scala.listenerBus().waitUntilEmpty()
        return self._scala.statusStore()

    @staticmethod
    def _each(sequence: Any) -> list[Any]:
        return [sequence.apply(at) for at in range(sequence.size())]

    def _anchor(self, host: str, name: str) -> Any:
        sequence = self._jvm.PythonUtils.toSeq
        places = self._jvm.scala.Tuple2(bytearray(), sequence([f"executor_{host}_{name}"]))
        return self._scala.makeRDD(sequence([places]), self._tag).toJavaRDD()

    def doubt(self, executor: Executor) -> None:
        self._known.pop(executor.id, None)

    def close(self) -> None:
        self._known = {}

    def job(self, anchor: Any, work: Work) -> Job:
        def task(rows: Iterable[Any]) -> Iterable[Any]:
            list(rows)  # Spark does not reuse a Python worker that leaves input unread.
            return work(iter(()))

        return collecting(RDD(anchor, self._context, NoOpSerializer()).mapPartitions(task))

    def on_rows(self, executor: Executor, task: PlacedTask, assignment: Assignment) -> Prepared:
        rows: Any
        key = assignment.rows.id(), assignment.partition, executor.mark
        if (rows := self._kept_rows.get(key)) is None:
            rows = self._moved(executor.anchor, assignment.rows, assignment.partition)
            if assignment.keepRows:
                self._kept_rows[key] = _cached(rows, assignment.keepRows)
                assignment.keepRows.callback(self._kept_rows.pop, key)
        if not assignment.keepOutput:
            return Prepared(collecting(rows.mapPartitions(task)))
        made = _cached(rows.mapPartitions(task), assignment.keepOutput)

        def job() -> list[Any]:
            made.context.setLocalProperty(PLACED, task.ticket)  # Each of a round's jobs has a thread of its own.
            return made.filter(lambda item: isinstance(item, TaskReport)).collect()

        return Prepared(job, made.filter(lambda item: not isinstance(item, TaskReport)), made.unpersist)

    def _moved(self, anchor: Any, rows: RDD[Any], index: int) -> RDD[Any]:
        """One partition of `rows`, as an RDD that is computed where the anchor is."""
        wanted = self._jvm.PythonUtils.toSeq([index]).toSet()  # A Scala set is a function from its items to true.
        one = self._jvm.org.apache.spark.rdd.PartitionPruningRDD.create(rows._jrdd.rdd(), wanted)
        # A product takes the preferences of its factors, and a pruned RDD has none of its own.
        return RDD(anchor.cartesian(one.toJavaRDD()).values(), self._context, rows._jrdd_deserializer)

    def _as_group(self, group: str, text: str, job: Job) -> list[Any]:
        self._context.setJobGroup(group, text, interruptOnCancel=True)
        return job()

    def _cancel(self, group: str) -> None:
        self._context.cancelJobGroup(group)

    @contextmanager
    def _insisting(self) -> Iterator[None]:
        """The wait is the application's, and is read again when executors change. The last round out restores it."""
        settings = self._scala.conf()
        with _lock:
            if self._context not in _holders:
                _holders[self._context] = settings.get(_WAIT, None), []
            before, waits = _holders[self._context]
            waits.append(self._seconds)
            settings.set(_WAIT, f"{max(waits) + 1:.0f}s")
        try:
            yield
        finally:
            with _lock:
                waits.remove(self._seconds)
                if not waits:
                    del _holders[self._context]
                    if before is None:
                        settings.remove(_WAIT)
                    else:
                        settings.set(_WAIT, before)


def _cached(rows: RDD[Any], until: ExitStack) -> RDD[Any]:
    until.callback(rows.persist(StorageLevel.MEMORY_AND_DISK).unpersist)
    return rows
