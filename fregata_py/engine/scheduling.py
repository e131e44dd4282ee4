"""What lets an estimator train on the executors that a `nodesel.Scheduler` chooses."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pyspark.sql import SparkSession

from fregata_py._errors import InputError
from nodesel import Scheduler
from nodesel.shards import Dealer

Self = TypeVar("Self", bound="Schedulable")


class Schedulable:
    _scheduler: Scheduler | None = None

    def setScheduler(self: Self, scheduler: Scheduler | None) -> Self:
        """Train on the executors that a `nodesel.Scheduler` chooses. It is not a param, and is not saved with this."""
        self._scheduler = None if scheduler is None else checked(scheduler)
        return self

    def getScheduler(self) -> Scheduler | None:
        """The scheduler, if one is set."""
        return self._scheduler

    @contextmanager
    def _dealing(self, spark: SparkSession) -> Iterator[Dealer | None]:
        if self._scheduler is None:
            yield None
        else:
            with Dealer(self._scheduler, spark) as dealer:
                yield dealer


def checked(scheduler: Any) -> Scheduler:
    if not isinstance(scheduler, Scheduler):
        raise InputError(f"The scheduler must be a nodesel.Scheduler, not a {type(scheduler).__name__}.")
    return scheduler
