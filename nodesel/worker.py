"""The executor's side of a placed task: check where it is, keep to the deadline, and report what it used."""

from __future__ import annotations

import faulthandler
import hashlib
import os
import pickle
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nodesel import rapl
from nodesel.history import DECLINED, DONE, FAILED

LABEL = "NODESEL_NODE"
PLACED = "nodesel.placed"
"""A local property of a job that runs a kept order: that order's ticket."""

Work = Callable[[Iterator[Any]], Iterable[Any]]


class Identity(NamedTuple):
    mark: str
    """Differs between any two executors, even one and its replacement."""
    label: str
    host: str
    cores: int
    stage: int


def _mark() -> str:
    """A task is not told its executor's id, but each executor gives Python its own randomly named scratch folders."""
    return hashlib.sha256(os.fsencode(socket.gethostname() + os.environ["SPARK_LOCAL_DIRS"])).hexdigest()[:12]


def _context() -> Any:
    from pyspark import TaskContext

    return TaskContext.get()


def identify(_: Iterator[Any]) -> list[Identity]:
    context = _context()
    return [
        Identity(_mark(), os.environ.get(LABEL, "").strip(), socket.gethostname(), context.cpus(), context.stageId())
    ]


@dataclass(frozen=True)
class Report:
    """The last thing that a task gives, after what its work gave."""

    status: str
    error: str = ""
    used: tuple[float, float, float, float | None] | None = None
    """Its start, its seconds, its CPU seconds, and its host's joules."""


class _Sealed:
    """A value that is already pickled, and arrives as itself."""

    def __init__(self, value: Any) -> None:
        from pyspark import cloudpickle

        self._data = cloudpickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


def call(function: Callable[[Any], Any], task: Any, _: Iterator[Any]) -> list[Any]:
    """A user's function as `Work`. A value that cannot be pickled fails here, where the cause can be reported."""
    return [_Sealed(function(task))]


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


@dataclass(frozen=True)
class Order:
    work: Work
    mark: str
    deadline: float
    rapl: str | None
    ticket: str = ""
    """Set if the results stay in Spark's cache. Any job with another ticket is making up for their loss."""

    def __call__(self, rows: Iterator[Any]) -> Iterator[Any]:
        context = _context()
        if self.ticket and self.ticket != context.getLocalProperty(PLACED):
            yield from self.work(rows)
        elif _mark() != self.mark:
            yield Report(DECLINED, "Spark started the task on another executor, so its own has probably gone.")
        elif context.attemptNumber():  # A second try was not paid for.
            yield Report(FAILED, "The task's process died.")
        else:
            yield from self._metered(rows)

    def _metered(self, rows: Iterator[Any]) -> Iterator[Any]:
        status, error = DONE, ""
        start, began, cpu = time.time(), time.perf_counter(), _cpu_seconds()
        # Python runs on for seconds after a job is cancelled. This timer needs no GIL, so it ends compiled code too.
        faulthandler.dump_traceback_later(self.deadline, exit=True, file=sys.__stderr__ or 2)
        try:
            with rapl.Counter(self.rapl) as counter:
                try:
                    yield from self.work(rows)
                except Exception:
                    status, error = FAILED, traceback.format_exc()
        finally:
            faulthandler.cancel_dump_traceback_later()
        yield Report(status, error, (start, time.perf_counter() - began, _cpu_seconds() - cpu, counter.joules))
