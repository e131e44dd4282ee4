"""Swarm learning: each node keeps its own rows, and a few nodes train each model in every round. Classic Spark only."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fregata_py.arrow.labels import LabelCounts
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays, Examples
from fregata_py.engine.blocks import InputBlock
from fregata_py.fitting import whole
from fregata_py.gsa import passes, rounds
from fregata_py.gsa.learners import Settings
from fregata_py.gsa.passes import Pass
from fregata_py.gsa.windows import windows
from fregata_py.linear.estimator import LinearEstimator
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State
from fregata_py.spark import columns, scheduled
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.progress import Progress
from fregata_py.spark.source import FrameSource
from nodesel import Assignment, Result, Run, Scheduler, SchedulingError, ShortageError, Task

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
    jobs
        Pairs of a linear estimator and its DataFrame.
    nodeCol
        The column that names each row's node. Unset, the rows are dealt evenly to the nodes alive at the start.
    numRounds
        By default, what is left of the scheduler's `rounds`.

    Examples
    --------
    >>> from fregata_py.classification import LogisticRegression
    >>> from nodesel import Scheduler
    >>> rows = spark.range(300).selectExpr("int(id >= 150) AS label", "array(id / 10) AS features")
    >>> (model,) = fit(Scheduler(spark, budgets=5000, rounds=2), [(LogisticRegression(), rows)])
    >>> model.summary.passes
    2
    """
    scheduled.checked(scheduler)
    if not isinstance(jobs, Sequence) or not jobs or not all(map(_is_job, jobs)):
        raise InputError("jobs must be a list of (estimator, DataFrame) pairs, with fregata_py's regressions.")
    if numRounds is not None and (isinstance(numRounds, bool) or not isinstance(numRounds, Integral) or numRounds < 1):
        raise InputError(f"numRounds is {numRounds!r}, but must be a whole number of 1 or more.")
    sources = [estimator._source(frame) for estimator, frame in jobs]
    spark = sources[0].spark
    scheduled.check_session(scheduler, spark)
    runs: list[Run] = []
    with ExitStack() as kept, Progress(spark, "swarm", 3 * len(jobs)) as progress:
        if scheduler.models != len(jobs):
            raise InputError(
                f"There are {len(jobs)} jobs, but the scheduler has models={scheduler.models}. Make them equal."
            )
        if numRounds is None and scheduler.roundsLeft < 1:
            raise InputError("The scheduler has run all of its rounds. Give numRounds, or use a new scheduler.")
        count = numRounds or scheduler.roundsLeft
        nodes = list(scheduler.nodes())
        members = [_Member(*job, source, nodeCol, nodes, progress) for job, source in zip(jobs, sources, strict=True)]
        held = {node: [member.held[at] for member in members] for at, node in enumerate(nodes)}
        progress.expect(1)
        with progress.step(f"{count} rounds", scans=0):
            for done in range(count):
                try:
                    runs += _round(scheduler, members, held, kept)
                except ShortageError as error:
                    if scheduler.whenShort == "stop" or not done:
                        raise
                    warnings.warn(f"The swarm stopped after {done} of {count} rounds. {error}", stacklevel=2)
                    break
    return [member.model(number, runs) for number, member in enumerate(members)]


def _is_job(job: Any) -> bool:
    return isinstance(job, Sequence) and len(job) == 2 and isinstance(job[0], LinearEstimator) and job[0]._is_plain


def _round(scheduler: Scheduler, members: list[_Member], held: dict[str, list[float]], kept: ExitStack) -> list[Run]:
    """Each chosen node works on its own partition of its model's rows, which its executor fetches only once."""
    homes = {node: index for index, node in enumerate(held)}
    with ExitStack() as stack:
        works = [member.work(stack) for member in members]

        def assign(task: Task) -> Assignment:
            home, rows = homes[task.node], members[task.model].rdd
            return Assignment(partial(works[task.model], home), rows, home, keepRows=kept)

        results = scheduler.runRound(assign, data=held, among={node for node in held if any(held[node])})
    for number, member in enumerate(members):
        member.merge([result for result in results if result.run.model == number])
    return [result.run for result in results]


class _Member:
    """One of the models."""

    def __init__(
        self,
        estimator: Any,
        frame: DataFrame,
        source: FrameSource,
        node_col: str | None,
        nodes: list[str],
        progress: Progress,
    ) -> None:
        estimator._check_params()
        self._estimator, self._frame = estimator, frame
        if node_col:
            name = columns.find(frame, node_col, "nodeCol")[0].cast("string")
            place = F.coalesce(F.array_position(F.array(*map(F.lit, nodes)), name), F.lit(0)) - 1
            source = FrameSource(frame, source.names, text_labels=not estimator._is_numeric, place=place)
        # A node's rows are read only in its own rounds, so there is no finish.
        learner = estimator.copy().setParams(maxIter=1)
        learner._fetches = False
        self._data, self._model = estimator._start(learner._load(source, progress, None))
        recipe, self._units, self._state, _ = learner._problem(self._data, self._model)
        if recipe.goal or learner._wants_intervals():
            raise InputError(
                "A swarm learns by GSA alone, so it has no L1, bounds, Huber loss, GLM or other solver, "
                "and no curves, monotone columns, factors or intervals."
            )
        self._settings, self._error, self._pruned = recipe.settings, "", 0
        self._losses: list[float] = []
        self._learnt: dict[str, Array] = {}
        """For each node that has finished a round, its rows of each class."""
        with progress.step("give each node its rows", 2 + bool(node_col), shuffles=1):
            self.held = [self._data.label_counts.rows / len(nodes)] * len(nodes)
            if node_col:
                counts = self._data.on_executors.scan(partial(_count_places, len(nodes)))
                unknown, *self.held = np.sum(counts, axis=0).tolist()
                if unknown:
                    raise _unknown_node(frame.where(place < 0), name, node_col, nodes)
            dealt = self._data.examples.dealt(len(nodes), estimator.getSeed())
            self.rdd, self._read = dealt.mapped(self._units.all_examples).as_rdd()

    def work(self, stack: ExitStack) -> Callable[[int, Iterator[Any]], Any]:
        """From a node's number and rows to what `_take_round` gives."""
        start = stack.enter_context(Broadcast(self._data.spark, rounds.opening(self._state)))
        classes = 0 if self._data.classes is None else len(self._data.classes)
        return partial(_take_round, self._read, start, self._settings, Pass.numbered(len(self._losses) + 1), classes)

    def merge(self, results: list[Result]) -> None:
        done = {result.run.node: result.value for result in results if result.run.status == "done"}
        for mistake in (value for value in done.values() if isinstance(value, InputError)):
            raise mistake
        self._learnt |= {node: counts for node, (_, counts) in done.items()}
        self._state, tally = rounds.closing(self._state, [term for term, _ in done.values()], self._settings)
        self._error = next((result.error for result in results if result.error), self._error)
        if tally.models:
            self._losses.append(tally.objective)
            self._pruned = int(tally.pruned)

    def model(self, number: int, all_runs: list[Run]) -> Any:
        if not self._losses:
            raise SchedulingError(
                f"No node finished a round of model {number}, so it has learnt nothing. {self._error}"
            )
        runs = [run for run in all_runs if run.model == number]
        outcome = Outcome.of_passes(self._state, self._losses, self._pruned)
        fitted = whole.of_passes(outcome, self._units, self._data.table)
        counts = np.sum(list(self._learnt.values()), axis=0)
        classes = np.zeros(1) if self._data.classes is None else self._data.classes
        data = replace(self._data, label_counts=LabelCounts(classes[counts > 0], counts[counts > 0]))
        facts = {"numPartitions": sum(int(own.any()) for own in self._learnt.values()), "runs": runs}
        trained = self._estimator._trained(data, self._model, self._units, fitted, **facts)
        return self._estimator._finish(self._model, trained, self._frame)


def _take_round(
    read: Callable[[Iterator[Any]], Iterator[Examples]],
    start: Broadcast[State],
    settings: Settings,
    step: Pass,
    classes: int,
    index: int,
    messages: Iterator[Any],
) -> tuple[Arrays, Array] | InputError:
    """A node's term of the merge and its rows of each class, or the user's mistake. A regression has no `classes`."""
    counts = np.zeros(max(classes, 1), np.int64)

    def counted() -> Iterator[Examples]:
        for window in windows(read(messages)):
            counts[:] += np.bincount(window.targets, minlength=classes) if classes else len(window)
            yield window

    try:
        return passes.learn_partition(counted(), start.get(), settings, step, index), counts
    except InputError as mistake:
        return mistake


def _count_places(nodes: int, index: int, blocks: Iterable[InputBlock]) -> Iterator[tuple[int, Array]]:
    """A mapper: the rows that name no node, and then each node's."""
    none = np.zeros(nodes + 1, np.int64)
    yield 0, sum((np.bincount(block.columns["place"] + 1, minlength=nodes + 1) for block in blocks), none)


def _unknown_node(rows: DataFrame, name: Column, node_col: str, nodes: list[str]) -> InputError:
    ((unknown,),) = rows.select(name).take(1)
    return InputError(
        f"Column {node_col!r} names the node {unknown!r}, but those alive are {', '.join(nodes):.200}. "
        "Start it, or drop its rows."
    )
