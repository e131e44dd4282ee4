"""The rows as the finish sees them: each of its questions is one map over the partitions, and one sum."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from fregata_py.core.rows import Array
from fregata_py.engine.partitions import Partitions, Steps, Traffic
from fregata_py.fitting import tasks
from fregata_py.fitting.units import Units
from fregata_py.optim import objective
from fregata_py.optim.objective import Query, Sums
from fregata_py.optim.survey import ROWS, FeatureSurvey

_SHARD_BYTES = 16 << 20
_ENTRIES_A_THREAD = 1 << 18
_REMOTE_ENTRY_COST = 12.0  # As `TrainingRows.entry_cost`.


class Unreported:
    def step(self, purpose: str, scans: int = 1, shuffles: int = 0, reduces: int = 0) -> AbstractContextManager:
        return nullcontext()


Reopen = Callable[[], AbstractContextManager[tuple[Partitions, Steps]]]
"""Gives a fit's `Examples` again, after it has ended."""


class Sweeps:
    is_exact = False

    def __init__(self, blocks: Partitions, steps: Steps) -> None:
        self._blocks, self._steps = blocks, steps
        self._count = 0
        self.entry_cost = 0.0 if blocks.is_local else _REMOTE_ENTRY_COST

    def answer(self, queries: Sequence[Query], shifts: Array) -> list[Sums]:
        blocks, size = self._blocks, 8 * sum(query.size for query in queries)
        shards = 1 if blocks.is_local else min(1 + size // _SHARD_BYTES, blocks.count)
        traffic = Traffic(size, size * blocks.count, shards)
        self._count += 1
        with (
            self._steps.step(f"finish, scan {self._count}", reduces=int(blocks.shuffles(traffic))),
            blocks.shared((queries, shifts)) as asked,
        ):
            sums = blocks.scan(partial(tasks.sweep, asked, shards), tasks.add_sweeps, traffic)
        return objective.answers(queries, tasks.joined(sums))


@contextmanager
def opened(examples: Partitions, survey: FeatureSurvey, steps: Steps) -> Iterator[Sweeps]:
    """On the driver the whole finish is one step. On the executors each scan is one."""
    # A thread's sums are as long as the weights, so it needs several times that many entries to pay its way.
    threads = int(survey.moments[:, ROWS].sum() // max(_ENTRIES_A_THREAD, 2 * len(survey.ids)))
    whole, each = (steps, Unreported()) if examples.is_local else (Unreported(), steps)
    with whole.step("finish on the driver", scans=0), examples.shared(survey.ids) as ids:
        yield Sweeps(examples.mapped(partial(tasks.row_blocks, ids)).kept(max(threads, 1)), each)


@dataclass(frozen=True)
class LaterSweeps:
    """Answers queries after the fit has ended, as for standard errors, by opening the rows again for each."""

    reopen: Reopen
    units: Units
    survey: FeatureSurvey
    is_exact = False
    entry_cost = _REMOTE_ENTRY_COST

    def answer(self, queries: Sequence[Query], shifts: Array) -> list[Sums]:
        with (
            self.reopen() as (examples, steps),
            opened(examples.mapped(self.units.all_examples), self.survey, steps) as rows,
        ):
            return rows.answer(queries, shifts)
