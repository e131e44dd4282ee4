"""Swarm learning: each node keeps its own rows, and a few nodes train each model in every round. Classic Spark only."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fregata_py._errors import InputError
from fregata_py.engine import columns, scheduling, shards
from fregata_py.engine.journal import Journal
from fregata_py.engine.labels import Census, add_censuses
from fregata_py.engine.model import names_of
from fregata_py.engine.shipping import Shipped
from fregata_py.engine.source import FrameSource
from fregata_py.gsa import rounds, schedule
from fregata_py.gsa.passes import Pass
from fregata_py.linear.estimator import LinearEstimator
from nodesel import Scheduler, SchedulingError, ShortageError
from nodesel.errors import whole
from nodesel.history import DONE
from nodesel.scheduler import Result
from nodesel.shards import Dealer, prepare

__all__ = ["fit"]


def fit(
    scheduler: Scheduler,
    jobs: Sequence[tuple[Any, DataFrame]],
    nodeCol: str | None = None,
    numRounds: int | None = None,
) -> list[Any]:
    """Train a model for each (estimator, DataFrame) pair, side by side. Returns the ordinary models.

    In a round each chosen node takes one pass over its own rows, and each model's results are merged. A node that fails
    is left out of that merge. A summary's `rows` are those of the nodes that finished a round.

    Parameters
    ----------
    scheduler
        Its `models` must be the number of jobs.
    nodeCol
        The column that names each row's node. Unset, the rows are dealt evenly to the nodes alive at the start.
    numRounds
        By default, what is left of the scheduler's `rounds`.
    """
    scheduling.checked(scheduler)
    if not isinstance(jobs, Sequence) or not jobs or not all(map(_is_job, jobs)):
        raise InputError("jobs must be a list of (estimator, DataFrame) pairs, with fregata_py's regressions.")
    sources = [FrameSource(frame, names_of(estimator)) for estimator, frame in jobs]
    spark = sources[0].spark
    with Dealer(scheduler, spark) as dealer, Journal(spark, "swarm", 3 * len(jobs)) as journal:
        if dealer.models != len(jobs):
            raise InputError(
                f"There are {len(jobs)} jobs, but the scheduler has models={dealer.models}. Make them equal."
            )
        if numRounds is None and dealer.rounds_left < 1:
            raise InputError("The scheduler has run all of its rounds. Give numRounds, or use a new scheduler.")
        count = dealer.rounds_left if numRounds is None else whole("numRounds", numRounds)
        members = [
            _Member(*job, source, nodeCol, dealer.nodes, journal) for job, source in zip(jobs, sources, strict=True)
        ]
        held = {node: [member.held[at] for member in members] for at, node in enumerate(dealer.nodes)}
        journal.expect(1)
        with journal.step(f"{count} rounds", scans=0):
            for done in range(count):
                try:
                    _round(dealer, members, held)
                except ShortageError as error:
                    if dealer.stops_when_short or not done:
                        raise
                    warnings.warn(f"The swarm stopped after {done} of {count} rounds. {error}", stacklevel=2)
                    break
    return [member.model(number, journal, dealer) for number, member in enumerate(members)]


def _is_job(job: Any) -> bool:
    return isinstance(job, Sequence) and len(job) == 2 and isinstance(job[0], LinearEstimator) and job[0]._swarms


def _round(dealer: Dealer, members: list[_Member], held: dict[str, list[float]]) -> None:
    with ExitStack() as stack:
        results = dealer.at_home([each.rows.rdd for each in members], held, [each.work(stack) for each in members])
    for number, member in enumerate(members):
        member.merge([result for result in results if result.run.model == number])


class _Member:
    """One of the models."""

    def __init__(
        self,
        estimator: Any,
        frame: DataFrame,
        source: FrameSource,
        node_col: str | None,
        nodes: list[str],
        journal: Journal,
    ) -> None:
        self._estimator, self._frame, self._spark = estimator, frame, source.spark
        self._setup = setup = estimator._set_up(source, journal)
        self._state, self._error, self._pruned = setup.start, "", 0
        self._losses: list[float] = []
        self._learnt: dict[str, Census] = {}
        with journal.step("give each node its rows", 1 + bool(node_col), shuffles=1):
            if node_col:
                name = columns.find(frame, node_col, "nodeCol")[0].cast("string")
                self.held = _count_rows(frame.select(name.alias("node")), node_col, nodes)
                home = F.array_position(F.array(*map(F.lit, nodes)), name) - 1
                placed = FrameSource(frame, source.names, home).shuffled(len(nodes), estimator.getSeed())
            else:
                self.held = [setup.receipts.expected.rows / len(nodes)] * len(nodes)
                placed = source.shuffled(len(nodes), estimator.getSeed())
            self.rows = placed.shards(setup.glimpse)
            prepare(self.rows.rdd)

    def work(self, stack: ExitStack) -> Any:
        number, shipped = len(self._losses) + 1, stack.enter_context(Shipped(self._spark, rounds.opening(self._state)))
        mapper = partial(self._setup.task.one_pass, shipped, Pass(number, schedule.pace(number, False)), 1)
        return self.rows.work(mapper, self._setup.receipts)

    def merge(self, results: list[Result]) -> None:
        done = [result for result in results if result.run.status == DONE]
        terms, counted = shards.values(result.value for result in done)
        self._learnt.update(zip((result.run.node for result in done), counted, strict=True))
        self._state, tally = rounds.closing(self._state, terms, self._setup.task.settings)
        self._error = next((result.error for result in results if result.error), self._error)
        if tally.models:
            self._losses.append(schedule.objective(tally))
            self._pruned = int(tally.pruned)

    def model(self, number: int, journal: Journal, dealer: Dealer) -> Any:
        if not self._losses:
            raise SchedulingError(
                f"No node finished a round of model {number}, so it has learnt nothing. {self._error}"
            )
        runs = [run for run in dealer.runs if run.model == number]
        outcome = schedule.Outcome(self._state, self._losses, self._pruned)
        receipts = self._setup.receipts
        learnt = add_censuses(self._learnt.values(), receipts.names)
        setup = replace(self._setup, receipts=replace(receipts, expected=learnt))
        return setup.finished(outcome, learnt.filled_partitions, journal, self._frame, runs)


def _count_rows(names: DataFrame, node_col: str, nodes: list[str]) -> list[float]:
    counts = dict(map(tuple, names.groupBy("node").count().take(len(nodes) + 1)))
    for unknown in counts.keys() - set(nodes):
        raise InputError(
            f"Column {node_col!r} names the node {unknown!r}, but those alive are {', '.join(nodes):.200}. "
            "Start it, or drop its rows."
        )
    return [counts.get(node, 0) for node in nodes]
