"""What a fit may ask of its rows' partitions, and partitions that are in this process."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from fregata_py.core.rows import Array, Examples
from fregata_py.core.threads import map_in_threads, one_blas_thread
from fregata_py.engine import digests

Mapper = Callable[[int, Iterator[Any]], Iterable[tuple[int, Any]]]
"""From a partition's index and items to (shard, value) pairs."""
Merger = Callable[[Iterator[Any]], Any]
"""From one shard's values, in the order of their partitions, to one value."""
Transform = Callable[[Iterator[Any]], Iterable[Any]]

_DEALT_VALUES = 1 << 20  # Copied at a time.


class Shared(Protocol):
    """A value that tasks can read, and must not change."""

    def get(self) -> Any: ...

    def own_copy(self) -> Any:
        """As `get`, but a worker does not keep it for later tasks."""


class Steps(Protocol):
    """Where a fit says what it is doing."""

    def step(self, purpose: str, scans: int = 1, shuffles: int = 0, reduces: int = 0) -> AbstractContextManager: ...


class Traffic(NamedTuple):
    """Bounds on a scan's bytes, from which Spark's partitions choose how its values travel."""

    result: float = 0
    """Of what reaches the driver."""
    sent: float = math.inf
    """Of what all partitions give to be merged. It is finite only where the merger is light enough for the driver."""
    shards: int = 1
    """How many tasks may merge."""


class Partitions(ABC):
    """Lists of items, which every scan meets in the same order."""

    count: int
    is_local: bool
    """Whether they are in this process, so that a scan costs no job."""
    threads = 1
    """That a scan uses in this process."""

    @abstractmethod
    def mapped(self, transform: Transform) -> Partitions:
        """With other items, which each scan makes anew from these."""

    @abstractmethod
    def scan(self, mapper: Mapper, merger: Merger | None = None, traffic: Traffic = Traffic()) -> list[Any]:  # noqa: B008
        """The mapper's values, by shard and then by partition. With a merger, there is one for each shard."""

    @abstractmethod
    def shared(self, value: Any) -> AbstractContextManager[Shared]:
        """For the scans in a `with` block."""

    @abstractmethod
    def regrouped(self, count: int) -> Partitions:
        """In fewer partitions, each of which is a run of these: partition i goes to `i * count // self.count`."""

    @abstractmethod
    def dealt(self, count: int, seed: int) -> Partitions:
        """`Examples`, dealt at random. A row goes to its key modulo `count`, and there the keys ascend."""

    def arranged(self, count: int, seed: int, deals: bool = False) -> Partitions:
        """`Examples` in so many partitions. They are dealt only if that is asked for, or there must be more."""
        if deals or count > self.count:
            return self.dealt(count, seed)
        return self if count == self.count else self.regrouped(count)

    def kept(self, threads: int) -> Partitions:
        """Ready for many scans, which may use so many threads. The items must have a length and a `slice`."""
        return self

    def remembered(self) -> Partitions:
        """The same partitions. In this process, their items are made only once."""
        return self

    def shuffles(self, traffic: Traffic) -> bool:
        """Whether such a scan's values are merged by a shuffle."""
        return False


class AtHand(NamedTuple):
    value: Any

    def get(self) -> Any:
        return self.value

    def own_copy(self) -> Any:
        return self.value


@dataclass(frozen=True)
class LocalPartitions(Partitions):
    """Each is given to a thread. The results do not depend on the threads' timing."""

    readers: Sequence[Callable[[], Iterable[Any]]]
    """Each gives a partition's items."""
    threads: int = 1
    is_local = True

    @staticmethod
    def of(lists: Iterable[Sequence[Any]], threads: int = 1) -> LocalPartitions:
        return LocalPartitions([partial(iter, items) for items in lists], threads)

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.readers)

    def _each(self, work: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        with one_blas_thread() if self.threads > 1 else nullcontext():
            return list(map_in_threads(self.threads, work, *arguments))

    def mapped(self, transform: Transform) -> LocalPartitions:
        return replace(self, readers=[partial(_transformed, transform, read) for read in self.readers])

    def scan(self, mapper: Mapper, merger: Merger | None = None, traffic: Traffic = Traffic()) -> list[Any]:  # noqa: B008
        by_shard = defaultdict(list)
        for pairs in self._each(lambda index: list(mapper(index, iter(self.readers[index]()))), range(self.count)):
            for shard, value in pairs:
                by_shard[shard].append(value)
        shards = [by_shard[shard] for shard in sorted(by_shard)]
        return self._each(merger, map(iter, shards)) if merger else [value for own in shards for value in own]

    def shared(self, value: Any) -> AbstractContextManager[Shared]:
        return nullcontext(AtHand(value))

    def regrouped(self, count: int) -> LocalPartitions:
        runs: list[list[Any]] = [[] for _ in range(count)]
        for index, read in enumerate(self.readers):
            runs[index * count // self.count].append(read)
        return replace(self, readers=[partial(_in_turn, run) for run in runs])

    def dealt(self, count: int, seed: int) -> LocalPartitions:
        keyed = self.scan(lambda index, items: ((0, each) for each in digests.with_keys(items, index, seed)))
        examples = Examples.concat([each for each, _ in keyed])
        keys = np.concatenate([each for _, each in keyed])
        order = np.lexsort((keys, keys % count))
        hands = np.split(order, np.searchsorted(keys[order] % count, np.arange(1, count)))
        return replace(self, readers=[partial(_taken, examples, hand) for hand in hands])

    def remembered(self) -> LocalPartitions:
        return LocalPartitions.of(self.scan(lambda _, items: [(0, list(items))]), self.threads)

    def kept(self, threads: int) -> LocalPartitions:
        """The items are made once, and shared out evenly. A few large ones are cut up for that."""
        items = self.scan(lambda _, own: ((0, item) for item in own))
        runs: list[list[Any]] = [[] for _ in range(min(threads, self.threads))]
        for item in items:
            ends = np.linspace(0, len(item), len(runs) + 1).astype(int)
            for part in [item] if len(items) >= 8 * len(runs) else map(item.slice, ends, ends[1:]):
                min(runs, key=lambda run: sum(map(len, run))).append(part)
        return LocalPartitions.of(runs, len(runs))


def _transformed(transform: Transform, read: Callable[[], Iterable[Any]]) -> Iterable[Any]:
    return transform(iter(read()))


def _in_turn(readers: Sequence[Callable[[], Iterable[Any]]]) -> Iterator[Any]:
    return (item for read in readers for item in read())


def _taken(examples: Examples, rows: Array) -> Iterator[Examples]:
    values = examples.rows.indptr[-1] * len(rows) // len(examples)
    return map(examples.take, filter(len, np.array_split(rows, 1 + values // _DEALT_VALUES)))
