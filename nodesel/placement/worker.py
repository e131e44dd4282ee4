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

from nodesel.energy import rapl
from nodesel.history import DECLINED, DONE, FAILED

LABEL = "NODESEL_NODE"
PLACED = "nodesel.placed"
"""A local property of a job that runs a task whose output is cached: that task's ticket."""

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


class Used(NamedTuple):
    start: float
    seconds: float
    cpu_seconds: float
    host_joules: float | None


@dataclass(frozen=True)
class TaskReport:
    """The last thing that a task gives, after what its work gave."""

    status: str
    error: str = ""
    used: Used | None = None


class _Sealed:
    """A value that is already pickled, and arrives as itself."""

    def __init__(self, value: Any) -> None:
        from pyspark import cloudpickle

        self._data = cloudpickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


def call(function: Callable[[Iterator[Any]], Any], rows: Iterator[Any]) -> list[Any]:
    """A user's function as `Work`. A value that cannot be pickled fails here, where the cause can be reported."""
    return [_Sealed(function(rows))]


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


@dataclass(frozen=True)
class PlacedTask:
    """Work that runs only on the executor with this mark."""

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
            yield TaskReport(DECLINED, "Spark started the task on another executor, so its own has probably gone.")
        elif context.attemptNumber():  # A second try was not paid for.
            yield TaskReport(FAILED, "The task's process died.")
        else:
            yield from self._metered(rows)

    def _metered(self, rows: Iterator[Any]) -> Iterator[Any]:
        status, error = DONE, ""
        start, began, cpu = time.time(), time.perf_counter(), _cpu_seconds()
        # Python runs on for seconds after a job is cancelled. This timer needs no GIL, so it ends compiled code too.
        faulthandler.dump_traceback_later(self.deadline, exit=True, file=sys.__stderr__ or 2)
        try:
            with rapl.RaplCounter(self.rapl) as counter:
                try:
                    yield from self.work(rows)
                except Exception:
                    status, error = FAILED, traceback.format_exc()
        finally:
            faulthandler.cancel_dump_traceback_later()
        yield TaskReport(status, error, Used(start, time.perf_counter() - began, _cpu_seconds() - cpu, counter.joules))
