"""What a worker runs for a linear fit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from fregata_py.arrow.batches import ExampleReader
from fregata_py.core.rows import Arrays, Examples
from fregata_py.solver import drift, merge, passes, schedule, slopes
from fregata_py.solver.learners import Settings
from fregata_py.solver.state import State
from fregata_py.solver.units import Units
from fregata_py.solver.windows import windows
from fregata_py.spark.broadcast import Broadcast


@dataclass(frozen=True)
class PassTask:
    """Each method is a mapper, once its first arguments are bound."""

    reader: ExampleReader
    settings: Settings
    units: Units

    def _examples(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Examples]:
        return map(self.units.examples, self.reader.examples(batches))

    def one_pass(
        self, start: Broadcast[State], step: passes.Pass, shards: int, index: int, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[int, Arrays]]:
        term = passes.learn_partition(windows(self._examples(batches)), start.get(), self.settings, step, index)
        return merge.split(term, shards)

    def watched_pass(
        self, start: Broadcast[State], step: passes.Pass, shards: int, index: int, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[int, Arrays]]:
        """What it saw of drift goes as one more shard."""
        watch = drift.Watch()
        seen = watch.passing(windows(self._examples(batches)))
        yield from merge.split(passes.learn_partition(seen, start.get(), self.settings, step, index), shards)
        yield shards, watch.term()

    def measure(
        self, state: Broadcast[State], models: int, shards: int, index: int, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[int, Any]]:
        """The sample goes as one more shard."""
        term, sample = slopes.measure(windows(self._examples(batches)), state.get(), self.settings, models, index)
        yield from merge.split(term, shards)
        if sample is not None:
            yield shards, sample

    def all_passes(
        self, start: Broadcast[State], most: int | None, tolerance: float, index: int, batches: Iterable[pa.RecordBatch]
    ) -> list[tuple[int, schedule.Outcome]]:
        return [(0, schedule.train_alone(self._examples(batches), start.get(), self.settings, most, tolerance))]


class Problem(NamedTuple):
    """What a trainer is to solve."""

    task: PassTask
    start: State
    """In the task's units."""


def add_updates(values: Iterator[Arrays], most: int) -> Arrays:
    first = next(values)
    return merge.add(chain([first], values), most if "merits" in first else 0)


def add_measures(values: Iterator[Any]) -> Any:
    first = next(values)
    return (slopes.joined if isinstance(first, Examples) else merge.add)(chain([first], values))
