"""Values that wait between scans on their executor's disk, while Spark caches only a ticket for each.

A worker reads a file several times as fast as Spark's cache can send it the bytes. The cached tickets bring later tasks
to the same executor, and have Spark redo a lost executor's work.

The file has no name, so it lasts only while a small process holds it open: until it is released, its lease runs out or
the executor ends, when PySpark's daemon hangs up on its process group. A worker could not hold it, since Spark ends
idle ones. Workers reach it through Linux's /proc.
"""

from __future__ import annotations

import glob
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fregata_py.core.errors import InputError
from fregata_py.spark.records import Mapper, Reader

LEASE_SECONDS = 900.0
"""A file that nothing reads for so long is closed, since the job that releases it may miss a machine."""
_PREFIX = "fregata-"
_HOLDERS_A_CORE = 8  # Each takes a few MB. A fit has one for each partition, which is usually one for each core.
_HOLDER = "import os, time\nwhile time.time() - os.fstat(0).st_mtime < {0}: time.sleep({0} / 100)"


class OutOfReachError(InputError):
    """The task ran on another machine than its file, or the file has gone. It travels as a user's mistake does."""


@dataclass(frozen=True)
class _Ticket:
    link: str
    """To the holder's descriptor."""
    name: str
    """What the link must show, since another process may have the same numbers."""
    offset: int

    def value(self) -> Any:
        try:
            if os.readlink(self.link) != self.name:
                raise OutOfReachError
            with open(self.link, "rb") as file:
                os.utime(file.fileno())
                file.seek(self.offset)
                return pickle.load(file)
        except OSError:
            raise OutOfReachError from None


def _holders(tag: str = "") -> Iterator[tuple[int, os.stat_result]]:
    """The process and the file of each stash on this machine, or of each with the tag."""
    for link in glob.glob("/proc/[0-9]*/fd/0"):
        with suppress(OSError):
            if os.path.basename(os.readlink(link)).startswith(_PREFIX + tag):
                yield int(link.split("/")[2]), os.stat(link)


class _Stash:
    """One task's. It takes values until all stashes together have half of the disk that would be free without them."""

    def __init__(self, folder: str, tag: str, stack: ExitStack) -> None:
        device, others = os.stat(folder).st_dev, [file for _, file in _holders()]
        if len(others) >= _HOLDERS_A_CORE * (os.cpu_count() or 1):
            raise OSError("This machine has enough holders.")
        taken = sum(file.st_size for file in others if file.st_dev == device)
        self._folder, self._spared = folder, (shutil.disk_usage(folder).free + taken) / 2
        self._file, path = tempfile.mkstemp(prefix=_PREFIX + tag, dir=folder)
        stack.callback(os.close, self._file)
        os.unlink(path)
        self._name = os.readlink(f"/proc/self/fd/{self._file}")
        command = [sys.executable, "-IS", "-c", _HOLDER.format(LEASE_SECONDS)]
        holder = subprocess.Popen(command, stdin=self._file, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        threading.Thread(target=holder.wait, daemon=True).start()
        stack.push(lambda failure, *_: holder.terminate() if failure else None)
        self._link = f"/proc/{holder.pid}/fd/0"

    def put(self, value: Any) -> Any:
        """A ticket, or if there is no room, the value itself."""
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free > self._spared:
                with open(self._file, "wb", closefd=False) as file:
                    offset = file.tell()
                    pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
                return _Ticket(self._link, self._name, offset)
        return value


def stashing(tag: str, mapper: Mapper, index: int, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """The mapper's pairs, with tickets for the values. The file is where PySpark's own sorts spill.

    The tag is the fit's own, and nobody can guess it.
    """
    with ExitStack() as stack:
        stash = None
        with suppress(OSError, KeyError):
            folders = os.environ["SPARK_LOCAL_DIRS"].split(",")
            stash = _Stash(folders[index % len(folders)], tag, stack)
        yield from ((shard, stash.put(value) if stash else value) for shard, value in mapper(index, batches))


def redeeming(reader: Reader, values: Iterator[Any]) -> Any:
    return reader(each.value() if isinstance(each, _Ticket) else each for each in values)


def release(tag: str, index: int, batches: Iterator[pa.RecordBatch]) -> list[tuple[int, Any]]:
    """A mapper that ends the tag's holders on its machine. It needs no tickets, which a failed scan does not leave."""
    for _ in batches:
        for process, _file in _holders(tag):
            with suppress(OSError):
                os.kill(process, signal.SIGTERM)
    return []
