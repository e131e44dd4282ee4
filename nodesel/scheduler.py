"""Rounds on a real cluster: choose nodes, run a task on each, and charge them."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nodesel import history, meters, state
from nodesel.errors import InputError, ShortageError, amount
from nodesel.history import DECLINED, DONE, FAILED, LATE, Run
from nodesel.ledger import Account
from nodesel.placement import placement_for
from nodesel.placement.base import Ending, Executor, Job
from nodesel.planner import Planner, policy_named
from nodesel.policies import Policy
from nodesel.table import Array
from nodesel.tariff import Tariff
from nodesel.worker import Order, Report, Work, call

_RETURN_SECONDS = 30.0  # How long a round waits when no executor at all is alive.


class Task(NamedTuple):
    """What a scheduled function is told."""

    round: int
    model: int
    node: str


class Result(NamedTuple):
    """What came of one task."""

    run: Run
    value: Any
    """What the function returned, or None unless `run.status` is 'done'."""
    error: str
    """Why it is not done."""


Launch = Callable[[Task, Executor], Job]


class Scheduler:
    """Runs rounds of tasks on the executors that a policy picks, and keeps each node within its energy budget.

    Parameters
    ----------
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
            raise InputError(f"whenShort is {whenShort!r}, but must be 'run' or 'stop'.")
        policy = policy if isinstance(policy, Policy) else policy_named(policy)
        planner = self._planner = Planner(policy, budgets, rounds, models, groupSize, deadline)
        tariff = self._tariff = Tariff(planner.ledger, meter, peakPower, planner.deadline, cancelLag)
        self._settings: dict[str, Any] = {
            "budgets": planner.ledger.budgets.value,
            "rounds": planner.rounds,
            "models": planner.models,
            "groupSize": groupSize and int(groupSize),
            "deadline": planner.deadline,
            "cancelLag": tariff.lag,
            "peakPower": tariff.peaks and tariff.peaks.value,
            "meter": asdict(tariff.meter) if isinstance(tariff.meter, meters.PowerModel) else None,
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
            raise InputError(f"run needs a function of a Task, not a {type(function).__name__}.")

        def launch(task: Task, executor: Executor) -> Job:
            return self._placement.job(executor.anchor, self._order(partial(call, function, task), executor))

        return self._round(launch, data)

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
        """Go on from a saved state. `changes` replace saved settings; a meter of your own must be given again.

        A file that was a `statePath` goes on being one.
        """
        with state.reading(state.local(path)) as stored:
            settings = dict(stored["settings"])
            if settings["meter"] is None and "meter" not in changes:
                raise InputError(f"{path} was saved with a meter of your own. Pass it to load, as meter=.")
            settings["meter"] = settings["meter"] and meters.PowerModel(**settings["meter"])
            settings["statePath"] = path if settings["statePath"] else None
            if "policy" not in changes:
                settings["policy"] = policy_named(stored["policy"]["name"], **stored["policy"]["params"])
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

    def _order(self, work: Work, executor: Executor, ticket: str = "") -> Order:
        return Order(work, executor.mark, self._planner.deadline, getattr(self._tariff.meter, "rapl", None), ticket)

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
        settings = [planner.ledger.budgets, *filter(None, [self._tariff.peaks])]
        if not self._has_looked:
            for setting in settings:
                setting.of(list(found))
            planner.check_size(len(found))
            self._has_looked = True
        for node in [node for node in found if not all(setting.has(node) for setting in settings)]:
            warnings.warn(f"Node {node!r} has joined with no budget or peakPower, so it is not used.", stacklevel=2)
            del found[node]
        return found

    def _round(
        self,
        launch: Launch,
        data: Mapping[str, Sequence[float]] | None = None,
        most: int | None = None,
        avoid: Collection[str] = (),
        only: Callable[[str], bool] = lambda node: True,
    ) -> list[Result]:
        """`most` is how many tasks there are, and `only` picks the nodes that can take one."""
        planner = self._planner
        with self._lock:
            alive = {node: each for node, each in self._alive().items() if only(node)}
            executors = {node: each[planner.round % len(each)] for node, each in alive.items()}
            nodes = tuple(executors)
            reserves = np.array([self._tariff.reserve(executor) for executor in executors.values()])
            strict = self._settings["whenShort"] == "stop"
            chosen = planner.choose(nodes, reserves, _holdings(data, nodes, planner.models), most, strict, avoid=avoid)
            tasks = [Task(planner.round, model, node) for node, model in chosen.items()]
            try:
                jobs = [launch(task, executors[task.node]) for task in tasks]
                self._autosave()
            except BaseException:  # Nothing has run.
                planner.abandon()
                raise
            endings = self._placement.run(jobs, planner.deadline, f"nodesel: round {planner.round}")
            results = self._results(tasks, [executors[task.node] for task in tasks], endings)
            runs = planner.finish([result.run for result in results])
            self._autosave()
        return [result._replace(run=run) for result, run in zip(results, runs, strict=True)]

    def _results(self, tasks: list[Task], executors: list[Executor], endings: list[Ending]) -> list[Result]:
        deadline, results = self._planner.deadline, []
        reports = [_report(ending, deadline) for ending in endings]
        charges = self._tariff.charges(executors, endings, reports)
        for task, executor, ending, report, charge in zip(tasks, executors, endings, reports, charges, strict=True):
            if report.status == DECLINED:
                self._placement.doubt(executor)
            done, values = report.status == DONE, (ending.items or [])[:-1]
            run = Run(*task, ending.seconds if done else deadline, *charge, report.status, executor.id)
            results.append(Result(run, values[0] if done and values else None, report.error))
        return results

    def _autosave(self) -> None:
        if self._path:
            self.save(self._path)


def _report(ending: Ending, deadline: float) -> Report:
    if ending.late:
        return Report(LATE, f"The task was still running, or waiting for a slot, at the deadline of {deadline:g} s.")
    return ending.items[-1] if ending.items else Report(FAILED, ending.error)


def _holdings(data: Mapping[str, Sequence[float]] | None, nodes: Sequence[str], models: int) -> Array | None:
    if data is None:
        return None
    if not isinstance(data, Mapping):
        raise InputError(f"data must be a dict from each node to a list of amounts, not a {type(data).__name__}.")
    for node, held in data.items():
        if np.shape(held) != (models,):
            raise InputError(f"data[{node!r}] is {held!r}, but must be a list of {models}: an amount for each model.")
    rows = [[amount(f"data[{node!r}]", each) for each in data.get(node, [0] * models)] for node in nodes]
    return np.array(rows).reshape(len(nodes), models)
