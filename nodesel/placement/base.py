"""What both kinds of Spark share: jobs that run side by side, until a deadline."""

from __future__ import annotations

import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nodesel.errors import PlacementError, SettingError, whole
from nodesel.placement.worker import Identity, PlacedTask, Work

PROBE_SECONDS = 60.0


@dataclass(frozen=True)
class Executor:
    id: str
    node: str
    host: str
    cores: int
    mark: str
    anchor: Any = field(compare=False, repr=False)
    """One partition that Spark prefers to compute there."""

    @staticmethod
    def of(name: str, host: str, identity: Identity, anchor: Any) -> Executor:
        node = identity.label.replace("{executor}", name) or host
        return Executor(name, node, host, identity.cores, identity.mark, anchor)


@dataclass(frozen=True)
class Assignment:
    """What one task of `Scheduler.runRound` is to do. Rows need classic Spark.

    Examples
    --------
    >>> from nodesel import Scheduler
    >>> numbers = spark.sparkContext.range(8, numSlices=2)
    >>> Scheduler(spark, 5000).runRound(lambda task: Assignment(sum, numbers, partition=1))[0].value
    22
    """

    function: Callable[[Iterator[Any]], Any]
    """It is called on the executor with an iterator of rows, which is empty without `rows`."""
    rows: Any = None
    """An RDD, one of whose partitions is sent to the executor."""
    partition: int = 0
    """Which one, from 0."""
    keepRows: ExitStack | None = None
    """Until this `ExitStack` closes the executor caches the partition, for later rounds that give it the same one."""
    keepOutput: ExitStack | None = None
    """Until this `ExitStack` closes Spark caches the items that the function yields. The value is an RDD of them."""

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise SettingError(f"An Assignment needs a function of rows, not a {type(self.function).__name__}.")
        if self.rows is None:
            if self.keepRows or self.keepOutput:
                raise SettingError("keepRows and keepOutput need rows. Give an RDD.")
        elif not hasattr(self.rows, "mapPartitions"):
            raise SettingError(f"rows must be an RDD, not a {type(self.rows).__name__}.")
        elif whole("partition", self.partition, 0) >= (count := self.rows.getNumPartitions()):
            raise SettingError(f"partition is {self.partition}, but the RDD has {count}, numbered from 0.")


class JobResult(NamedTuple):
    seconds: float
    items: list[Any] | None
    """What the job collected, or None if it did not end well."""
    error: str = ""
    late: bool = False


Job = Callable[[], list[Any]]


class Prepared(NamedTuple):
    """A job that has not started."""

    job: Job
    output: Any = None
    """With `keepOutput`: the RDD that the job fills."""
    discard: Callable[[], Any] = lambda: None
    """Drops that output, if the task was not done."""


def innermost(trace: str) -> str:
    """The line of a Java or Python trace that says what happened."""
    lines = re.findall(r"(?m)^(?:Caused by: )?[\w.$]+(?:Error|Exception): (?!Traceback)(.+)", trace)
    return (lines[-1] if lines else trace.strip().partition("\n")[0])[:300].rstrip(". ")


def collecting(rows: Any) -> Job:
    rows.id()  # Pickles the RDD's functions now, so that a failure is raised to the caller, and blamed on no node.
    return rows.collect


class Placement(ABC):
    def __init__(self, spark: Any) -> None:
        self.spark = spark

    @abstractmethod
    def executors(self) -> list[Executor]:
        """Those alive now."""

    @abstractmethod
    def job(self, anchor: Any, work: Work) -> Job:
        """One task, where the anchor is. `work` is given no rows."""

    def on_rows(self, executor: Executor, task: PlacedTask, assignment: Assignment) -> Prepared:
        """One task, on the assignment's rows."""
        raise PlacementError("Spark Connect cannot send chosen rows to a chosen executor. Use classic Spark.")

    @abstractmethod
    def _as_group(self, group: str, text: str, job: Job) -> list[Any]:
        """Run a job in this thread, so that `_cancel(group)` stops it."""

    @abstractmethod
    def _cancel(self, group: str) -> None: ...

    @abstractmethod
    def doubt(self, executor: Executor) -> None:
        """A task did not reach this executor."""

    @abstractmethod
    def close(self) -> None: ...

    def is_starting(self) -> bool:
        """Whether the application is so new that executors may be on their way."""
        return False

    def _insisting(self) -> AbstractContextManager[None]:
        """While this holds, a task waits for the executor that it prefers."""
        return nullcontext()

    def run(self, jobs: Sequence[Job], seconds: float, text: str) -> list[JobResult]:
        """Start all at once. Whatever is still running after `seconds`, or at an interrupt, is cancelled."""
        groups = [f"nodesel-{uuid.uuid4().hex}" for _ in jobs]

        def attend(group: str, job: Job) -> JobResult:
            try:
                items, error = self._as_group(group, text, job), ""
            except Exception as failure:
                items, error = None, str(failure)
            return JobResult(time.perf_counter() - began, items, error)

        with self._insisting(), ThreadPoolExecutor(max(1, len(jobs))) as threads:
            began, futures = time.perf_counter(), []
            try:
                for group, job in zip(groups, jobs, strict=True):
                    futures.append(threads.submit(attend, group, job))
                wait(futures, seconds)
            finally:
                # Again and again, since a job that is not yet submitted cannot be cancelled.
                while running := [group for group, future in zip(groups, futures, strict=False) if not future.done()]:
                    for group in running:
                        self._cancel(group)
                    wait(futures, 0.1)
        endings = (future.result() for future in futures)
        return [JobResult(each.seconds, None, late=True) if each.seconds >= seconds else each for each in endings]
