"""Rounds on a real cluster: choose nodes, run a task on each, and charge them."""

from __future__ import annotations

import os
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nodesel import history, state
from nodesel.energy import meters
from nodesel.energy.billing import Billing
from nodesel.errors import SettingError, ShortageError, amount, whole
from nodesel.history import DECLINED, DONE, FAILED, LATE, Run
from nodesel.ledger import Account
from nodesel.placement import placement_for
from nodesel.placement.base import Assignment, Executor, JobResult, Prepared
from nodesel.placement.worker import PlacedTask, TaskReport, Used, call
from nodesel.planner import POLICIES, Planner, policy_named
from nodesel.policies import Policy
from nodesel.table import Array

_RETURN_SECONDS = 30.0  # How long a round waits when no executor at all is alive.


class Task(NamedTuple):
    """What a scheduled function is told."""

    round: int
    """The round's number, from 1."""
    model: int
    """Which of the round's groups the node is in, from 0."""
    node: str
    """The node's label, or else its host."""


class Result(NamedTuple):
    """What came of one task."""

    run: Run
    """Where it ran, its status and its cost."""
    value: Any
    """What the function returned, or None unless `run.status` is 'done'."""
    error: str
    """Why it is not done."""


class Scheduler:
    """Runs rounds of tasks on the executors that a policy picks, and keeps each node within its energy budget.

    Parameters
    ----------
    spark
        The session whose executors are scheduled.
    budgets
        Joules: one number for every node, or a dict by node.
    rounds
        How many rounds the budgets are paced to last. More can be run, for as long as nodes can afford them.
    models, groupSize
        A round runs `models` groups of `groupSize` nodes. By default that is half of the nodes, in one group.
    deadline, cancelLag
        Seconds that a task may take, and that it may go on drawing power once it is cancelled.
    peakPower
        The most watts that a node draws for a task: one number, or a dict by node. By default, the power model's.
    policy
        'paced', 'eans', 'random', 'cs-ucb-q', or a `Policy`.
    meter
        A `PowerModel`, a `CustomMeter` or a function of a `Usage`. By default RAPL, or else the default model.
    whenShort
        When too few nodes are alive and can pay: 'run' with those, or 'stop' with a `ShortageError`.
    statePath
        A file on the driver that is resumed from if it exists, and is written before and after every round.

    Examples
    --------
    >>> scheduler = Scheduler(spark, budgets=5000, rounds=20, deadline=30)
    >>> scheduler.run(lambda task: task.round)[0].value
    1
    """

    def __init__(
        self,
        spark: Any,
        budgets: float | Mapping[str, float],
        *,
        rounds: int = 100,
        models: int = 1,
        groupSize: int | None = None,
        deadline: float = 60.0,
        cancelLag: float = 3.0,
        peakPower: float | Mapping[str, float] | None = None,
        policy: str | Policy = "paced",
        meter: Any = None,
        whenShort: str = "run",
        statePath: str | os.PathLike[str] | None = None,
    ) -> None:
        if whenShort not in ("run", "stop"):
            raise SettingError(f"whenShort is {whenShort!r}, but must be 'run' or 'stop'.")
        policy = policy if isinstance(policy, Policy) else policy_named(policy)
        planner = self._planner = Planner(policy, budgets, rounds, models, groupSize, deadline)
        billing = self._billing = Billing(planner.ledger, meter, peakPower, planner.deadline, cancelLag)
        self._settings: dict[str, Any] = {
            "budgets": planner.ledger.budgets.value,
            "rounds": planner.rounds,
            "models": planner.models,
            "groupSize": groupSize and int(groupSize),
            "deadline": planner.deadline,
            "cancelLag": billing.lag,
            "peakPower": billing.peaks and billing.peaks.value,
            "meter": asdict(billing.meter) if isinstance(billing.meter, meters.PowerModel) else None,
            "whenShort": whenShort,
        }
        self._path = None if statePath is None else state.local(statePath)
        if self._path and self._path.exists():
            with state.reading(self._path) as stored:
                state.resume(planner, stored)
        self._placement = placement_for(spark, planner.deadline)
        self._lock, self._has_looked = threading.RLock(), False

    def run(self, function: Callable[[Task], Any], data: Mapping[str, Sequence[float]] | None = None) -> list[Result]:
        """One round: call `function` on each chosen node. A task that fails is reported in its result, not raised.

        `data` says how much each node holds for each model, so that groups go to the models that suit them.
        """
        if not callable(function):
            raise SettingError(f"run needs a function of a Task, not a {type(function).__name__}.")
        return self.runRound(lambda task: Assignment(lambda _: function(task)), data=data)

    def runRound(
        self,
        assign: Callable[[Task], Assignment],
        *,
        data: Mapping[str, Sequence[float]] | None = None,
        tasks: int | None = None,
        avoid: Collection[str] = (),
        among: Collection[str] | None = None,
    ) -> list[Result]:
        """One round in which each task has work of its own. `run`, scheduled fits and swarms are built on it.

        The results are in the order in which `assign` was called. Nothing is tried again.

        Parameters
        ----------
        assign
            It is called on the driver with each chosen `Task`, and gives its `Assignment`.
        data
            As in `run`.
        tasks
            The most tasks to start, where there is less work than a round holds.
        avoid
            Nodes that run only if no other can.
        among
            The only nodes that may run. Unset: all.
        """
        if not callable(assign):
            raise SettingError(f"runRound needs a function of a Task, not a {type(assign).__name__}.")
        if isinstance(avoid, str) or isinstance(among, str):
            raise SettingError("avoid and among take a list of nodes, not one name.")
        planner, most = self._planner, None if tasks is None else whole("tasks", tasks)
        with self._lock:
            alive = {node: each for node, each in self._alive().items() if among is None or node in among}
            executors = {node: each[planner.round % len(each)] for node, each in alive.items()}
            nodes = tuple(executors)
            reserves = np.array([self._billing.reserve(node, each.cores) for node, each in executors.items()])
            holdings, strict = _holdings(data, nodes, planner.models), self.whenShort == "stop"
            chosen = planner.choose(nodes, reserves, holdings, most, strict, avoid=avoid)
            started = [Task(planner.round, model, node) for node, model in chosen.items()]
            try:
                jobs = [self._prepare(assign(task), executors[task.node]) for task in started]
                self._autosave()
            except BaseException:  # Nothing has run.
                planner.abandon()
                raise
            ends = self._placement.run([each.job for each in jobs], planner.deadline, f"nodesel: round {planner.round}")
            results = self._results(started, executors, jobs, ends)
            runs = planner.finish([result.run for result in results])
            self._autosave()
        return [result._replace(run=run) for result, run in zip(results, runs, strict=True)]

    def tasksPerRound(self) -> int:
        """How many tasks a whole round has, with the nodes alive now."""
        return self._planner.group_size(len(self.nodes())) * self.models

    @property
    def spark(self) -> Any:
        """The session whose executors are scheduled."""
        return self._placement.spark

    @property
    def models(self) -> int:
        """The groups in a round."""
        return self._planner.models

    @property
    def whenShort(self) -> str:
        """What a round does when too few nodes can pay: 'run' or 'stop'."""
        return self._settings["whenShort"]

    @property
    def roundsLeft(self) -> int:
        """How many of `rounds` have not begun."""
        return max(0, self._planner.rounds - self._planner.round)

    def nodes(self) -> dict[str, list[str]]:
        """The nodes alive now, each with the ids of its executors."""
        with self._lock:
            return {node: [each.id for each in executors] for node, executors in self._alive().items()}

    @property
    def accounts(self) -> dict[str, Account]:
        """The ledger, by node."""
        return self._planner.ledger.accounts()

    @property
    def history(self) -> list[Run]:
        """Every task since this object was made."""
        return list(self._planner.history)

    def saveHistory(self, path: str | os.PathLike[str]) -> None:
        """Write `history` as CSV, with the columns of `nodesel simulate --history`."""
        history.write_csv(path, [(self._planner.policy.name, self.history)])

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw the queue, energy and delay by round. Returns the matplotlib figure, and saves it if given a path."""
        from nodesel.plots import draw

        return draw({self._planner.policy.name: self.history}, "A run on Spark", path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, the ledger and what the policy has learnt, to a file on the driver."""
        with self._lock:
            path = state.local(path)
            state.write(path, self._settings | {"statePath": path == self._path}, self._planner)

    @classmethod
    def load(cls, spark: Any, path: str | os.PathLike[str], **changes: Any) -> Scheduler:
        """Go on from a saved state. `changes` replace saved settings; your own meter or policy must be given again.

        A file that was a `statePath` goes on being one.
        """
        with state.reading(state.local(path)) as stored:
            settings = dict(stored["settings"])
            if settings["meter"] is None and "meter" not in changes:
                raise SettingError(f"{path} was saved with a meter of your own. Pass it to load, as meter=.")
            settings["meter"] = settings["meter"] and meters.PowerModel(**settings["meter"])
            settings["statePath"] = path if settings["statePath"] else None
            if "policy" not in changes:
                if (name := stored["policy"]["name"]) not in POLICIES:
                    raise SettingError(f"{path} was saved with your own policy {name!r}. Pass it to load, as policy=.")
                settings["policy"] = policy_named(name, **stored["policy"]["params"])
        scheduler = cls(spark, **settings | changes)
        if not scheduler._planner.round:  # Otherwise it has resumed from its statePath.
            with state.reading(state.local(path)) as stored:
                state.resume(scheduler._planner, stored)
        return scheduler

    def close(self) -> None:
        """Drop what is cached on a Connect server. The scheduler can still be used."""
        with self._lock:
            self._placement.close()

    def __enter__(self) -> Scheduler:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self, assignment: Assignment, executor: Executor) -> Prepared:
        if not isinstance(assignment, Assignment):
            raise SettingError(f"assign must give an Assignment, not a {type(assignment).__name__}.")
        work, ticket = assignment.function, uuid.uuid4().hex
        if not assignment.keepOutput:
            work, ticket = partial(call, work), ""
        task = PlacedTask(
            work, executor.mark, self._planner.deadline, getattr(self._billing.meter, "rapl", None), ticket
        )
        if assignment.rows is None:
            return Prepared(self._placement.job(executor.anchor, task))
        return self._placement.on_rows(executor, task, assignment)

    def _alive(self) -> dict[str, list[Executor]]:
        """The first look refuses settings that do not fit the cluster. Later ones make do."""
        planner, began, before = self._planner, time.monotonic(), None
        while True:
            found: dict[str, list[Executor]] = {}
            for executor in sorted(self._placement.executors(), key=lambda each: (each.node, each.id)):
                found.setdefault(executor.node, []).append(executor)
            enough = found == before and len(found) >= planner.group_size(len(found)) * planner.models
            starting = not self._has_looked and not enough and self._placement.is_starting()
            if not starting and (found or time.monotonic() - began > _RETURN_SECONDS):
                break
            before = found
            time.sleep(1)
        if not found:
            raise ShortageError("No executor is alive. Start some; under dynamic allocation, set minExecutors.")
        settings = [planner.ledger.budgets, *filter(None, [self._billing.peaks])]
        if not self._has_looked:
            for setting in settings:
                setting.of(list(found))
            planner.check_size(len(found))
            self._has_looked = True
        for node in [node for node in found if not all(setting.has(node) for setting in settings)]:
            warnings.warn(f"Node {node!r} has joined with no budget or peakPower, so it is not used.", stacklevel=2)
            del found[node]
        return found

    def _results(
        self, tasks: list[Task], executors: dict[str, Executor], jobs: list[Prepared], ends: list[JobResult]
    ) -> list[Result]:
        deadline, results = self._planner.deadline, []
        reports = {task.node: _report(end, deadline) for task, end in zip(tasks, ends, strict=True)}
        charges = self._billing.metered([_usage(executors[node], r.used) for node, r in reports.items() if r.used])
        for task, job, end in zip(tasks, jobs, ends, strict=True):
            executor, report, value = executors[task.node], reports[task.node], None
            if report.status == DONE:
                value = (end.items or [None])[0] if job.output is None else job.output
            else:
                job.discard()
            if report.status == DECLINED:
                self._placement.doubt(executor)
            seconds = None if end.late else end.seconds
            charge = charges.get(task.node) or self._billing.unreported(task.node, executor.cores, seconds)
            run = Run(*task, end.seconds if report.status == DONE else deadline, *charge, report.status, executor.id)
            results.append(Result(run, value, report.error))
        return results

    def _autosave(self) -> None:
        if self._path:
            self.save(self._path)


def _report(end: JobResult, deadline: float) -> TaskReport:
    if end.late:
        return TaskReport(
            LATE, f"The task was still running, or waiting for a slot, at the deadline of {deadline:g} s."
        )
    return end.items[-1] if end.items else TaskReport(FAILED, end.error)


def _usage(executor: Executor, used: Used) -> meters.Usage:
    node, host, cores = executor.node, executor.host, executor.cores
    return meters.Usage(node, host, used.start, used.seconds, used.cpu_seconds, cores, used.host_joules)


def _holdings(data: Mapping[str, Sequence[float]] | None, nodes: Sequence[str], models: int) -> Array | None:
    if data is None:
        return None
    if not isinstance(data, Mapping):
        raise SettingError(f"data must be a dict from each node to a list of amounts, not a {type(data).__name__}.")
    for node, held in data.items():
        if np.shape(held) != (models,):
            raise SettingError(f"data[{node!r}] is {held!r}, but must be a list of {models}: an amount for each model.")
    rows = [[amount(f"data[{node!r}]", each) for each in data.get(node, [0] * models)] for node in nodes]
    return np.array(rows).reshape(len(nodes), models)
