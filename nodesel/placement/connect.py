"""Placement on Spark Connect, which can neither list executors nor prefer one.

A task does prefer the executor that has cached its input, so each executor is given a cached row: its anchor.
"""

from __future__ import annotations

import pickle
import re
import time
import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from nodesel.errors import PlacementError
from nodesel.placement.base import PROBE_SECONDS, Executor, Job, Placement, innermost
from nodesel.placement.worker import Work, identify

_WAITS = "spark.locality.wait.process", "spark.locality.wait"
_UNITS = {"us": 1e-6, "ms": 1e-3, "": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_QUIET_WAVES = 3
_REFRESH_SECONDS = 60.0


class ConnectPlacement(Placement):
    def __init__(self, spark: Any, seconds: float) -> None:
        super().__init__(spark)
        self._known: dict[str, Executor] = {}
        self._looked = -_REFRESH_SECONDS
        try:
            wait = next(filter(None, (spark.conf.get(key, None) for key in _WAITS)), "3s")
            self._anchor().unpersist()
        except PySparkException as error:
            raise PlacementError(
                "Tasks cannot be placed here: this Connect server refuses to show its settings or to cache, as "
                f"serverless compute does ({str(error).strip().splitlines()[0]:.100}). Use classic Spark."
            ) from None
        parts = re.fullmatch(r"(\d+)([a-z]*)", wait.strip().lower())
        if not parts or int(parts[1]) * _UNITS.get(parts[2], 0) < seconds:
            raise PlacementError(
                f"Tasks cannot be placed here: this Connect server lets a task wait only {wait} for its executor, and "
                f"a client cannot change that. Start the server with --conf {_WAITS[0]}={seconds + 1:.0f}s or more, "
                "or use classic Spark."
            )

    def _anchor(self) -> Any:
        unique = self.spark.range(1, numPartitions=1).select(F.lit(uuid.uuid4().hex))
        return unique.persist(StorageLevel.MEMORY_AND_DISK)

    def executors(self) -> list[Executor]:
        if time.monotonic() - self._looked > _REFRESH_SECONDS:
            quiet = 0
            while quiet < _QUIET_WAVES:
                quiet = 0 if self._wave() else quiet + 1
            self._looked = time.monotonic()
        return list(self._known.values())

    def _wave(self) -> bool:
        """Spark deals new anchors to executors at random. Returns whether any reached one that was not known."""
        anchors, known = [self._anchor() for _ in range(2 * len(self._known) + 4)], len(self._known)
        try:
            endings = self.run([self.job(each, identify) for each in anchors], PROBE_SECONDS, "nodesel: find")
            for anchor, ending in zip(anchors, endings, strict=True):
                for found in ending.items or ():
                    self._known.setdefault(found.mark, Executor.of(found.mark, found.host, found, anchor))
        finally:
            for anchor in anchors:
                if all(anchor is not each.anchor for each in self._known.values()):
                    anchor.unpersist()
        if not self._known and endings[0].error:
            raise PlacementError(
                f"No executor could run nodesel. Install fregata-py there: {innermost(endings[0].error)}."
            )
        return len(self._known) > known

    def doubt(self, executor: Executor) -> None:
        self._known.pop(executor.mark).anchor.unpersist()
        self._looked = -_REFRESH_SECONDS

    def close(self) -> None:
        for executor in list(self._known.values()):
            self.doubt(executor)

    def job(self, anchor: Any, work: Work) -> Job:
        def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for _ in batches:  # Reading the anchor is what caches it.
                pass
            for item in work(iter(())):
                yield pa.record_batch([pa.array([pickle.dumps(item)], pa.binary())], ["item"])

        return lambda: [pickle.loads(item) for (item,) in anchor.mapInArrow(task, "item binary").collect()]

    def _as_group(self, group: str, text: str, job: Job) -> list[Any]:
        self.spark.addTag(group)  # Tags belong to a thread.
        try:
            return job()
        finally:
            self.spark.removeTag(group)

    def _cancel(self, group: str) -> None:
        self.spark.interruptTag(group)
