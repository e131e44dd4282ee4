"""A copy of a scan's Arrow batches on the disk of a local master, so that the next scan skips Spark's reading.

Reading a table and turning its rows into Arrow takes Spark longer than it takes us to learn from them.
"""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from fregata_py.spark import handover, reduce, session
from fregata_py.spark.records import Mapper


@dataclass
class SpoolWriter:
    """One task's copy. If the disk runs short, there is none."""

    folder: str
    spared: float
    """The bytes that must stay free."""
    path: str | None = None
    """Set once the copy is whole. With no batches, no file is made."""

    def passing(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        path, is_whole = os.path.join(self.folder, uuid.uuid4().hex), True
        for number, batch in enumerate(batches):
            is_whole = is_whole and self._append(path, b"" if number else batch.schema.serialize(), batch.serialize())
            yield batch
        self.path = path if is_whole else None

    def _append(self, path: str, *messages: Any) -> bool:
        """Whether they were written."""
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free - sum(map(len, messages)) >= self.spared:
                with open(path, "ab") as file:
                    file.writelines(messages)
                return True
        return False


@dataclass(frozen=True)
class SpoolFolder:
    """It may take a quarter of the free disk."""

    path: str

    @property
    def is_open(self) -> bool:
        return os.path.isdir(self.path)

    @staticmethod
    def of(spark: SparkSession, stack: ExitStack) -> SpoolFolder | None:
        """It is deleted when the stack closes."""
        parent = session.shared_folder(spark)
        return None if parent is None else SpoolFolder(stack.enter_context(handover.scratch_folder(parent)))

    def writer(self) -> SpoolWriter:
        return SpoolWriter(self.path, shutil.disk_usage(self.path).free * 3 / 4)

    def holding(self, paths: Sequence[str | None]) -> Spool | None:
        """From each task's path. Unless all are whole, the folder is deleted now."""
        if whole := [path for path in paths if path] * all(paths):
            return Spool(self, whole, len(whole))
        shutil.rmtree(self.path, ignore_errors=True)
        return None


@dataclass(frozen=True)
class Spool:
    folder: SpoolFolder
    paths: list[str]
    partitions: int

    def coalesced(self, count: int) -> Spool:
        return replace(self, partitions=min(count, self.partitions))

    def map(self, spark: SparkSession, mapper: Mapper) -> DataFrame:
        """As `Source.map`. Each partition has a run of the files."""
        runs = [each.tolist() for each in np.array_split(self.paths, self.partitions)]
        return reduce.map_frame(spark.range(len(runs), numPartitions=len(runs)), partial(_reading, runs, mapper))


def _reading(runs: list[list[str]], mapper: Mapper, index: int, numbers: Iterable[Any]) -> Iterable[tuple[int, Any]]:
    paths = [path for each in numbers for number in each["id"].to_pylist() for path in runs[number]]
    return mapper(index, (batch for path in filter(os.path.exists, paths) for batch in _batches(path)))


def _batches(path: str) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(path) as file:
        yield from pa.ipc.open_stream(file)
