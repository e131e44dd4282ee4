"""The stopping rule: how many passes to take, and how each scales the step. `docs/gsa.md` gives the reasons."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fregata_py.core.rows import Examples
from fregata_py.solver import merge
from fregata_py.solver.learners import Settings
from fregata_py.solver.merge import PassTotals
from fregata_py.solver.passes import Pass, learn_partition
from fregata_py.solver.state import BOOST, FIRST_BOOST, State
from fregata_py.solver.windows import replay, windows

SMALL_DATA = 50_000
"""Below this many rows a pass is nearly free, so the default is as many as help."""

_FREE_WORK = 6e7  # Roughly the multiply-adds that take a second.
_PASSES_A_FOLD = 20  # Roughly what it costs to try some priors on one fold.

_STEP_RAISE = 1.25

RunPass = Callable[[State, Pass], tuple[State, PassTotals]]


@dataclass(frozen=True)
class Schedule:
    most: int
    tolerance: float
    folds: int = 16
    trials: int = 1
    """How many of the folds are held out, each by a model of its own."""
    patience: int = 1
    afresh: bool = False
    """Once the number of passes is known, take them all again on all rows, and not only the last."""


@dataclass(frozen=True)
class Outcome:
    state: State
    losses: list[float]
    """For each pass that made the model, the mean loss of its rows before they were learnt from, with any penalty."""
    pruned: int = 0
    """How many times the first pass dropped a feature."""


def train(run: RunPass, start: State, settings: Settings, schedule: Schedule) -> Outcome:
    """Take passes until `schedule.most`, or until they stop helping."""
    if _is_validated(settings, schedule):
        return _train_validated(run, start, schedule)
    history: list[PassTotals] = []
    underfitting = False
    for number in range(1, schedule.most + 1):
        start, tally = run(start, Pass(number, pace(number, underfitting)))
        # At the penalised optimum, the likelihood's gradient in the size of the weights equals the penalty's.
        underfitting = bool(settings.penalty) and tally.slope > 2 * tally.penalty
        history.append(tally)
        if schedule.tolerance and _stalled(list(map(objective, history)), schedule):
            break
    return _outcome(start, history)


def _is_validated(settings: Settings, schedule: Schedule) -> bool:
    return bool(schedule.tolerance) and not settings.penalty and schedule.most > 2


def _outcome(state: State, history: list[PassTotals]) -> Outcome:
    return Outcome(state, list(map(objective, history)), int(history[0].pruned) if history else 0)


def train_alone(
    batches: Iterable[Examples], start: State, settings: Settings, most: int | None, tolerance: float
) -> Outcome:
    """Take all passes over small data in this process, reading the batches once."""
    with replay(windows(batches), None if settings.published else settings.seed) as source:

        def run(state: State, step: Pass) -> tuple[State, PassTotals]:
            return merge.apply(state, [learn_partition(source, state, settings, step, 0)], settings)

        affordable = _FREE_WORK / (source.entries * (1 + start.outputs / 4))
        limit = most or int(np.clip(affordable, 4, 100))
        trials = 5 if affordable > 100 else 1
        patience = 5 if settings.penalty else 2
        schedule = Schedule(limit, tolerance, 5, trials, patience, afresh=True)
        outcome = train(run, start, settings, schedule)
        # A starting model would be forgotten, and weights that outnumber the rows would fit noise.
        suits = len(start.ids) == 1 and not settings.published and outcome.state.weights.size <= source.rows
        if suits and _is_validated(settings, schedule) and len(outcome.losses) != most:
            from fregata_py.solver import polish  # SciPy's optimisers are slow to import.

            folds = min(int(affordable / _PASSES_A_FOLD), polish.FOLDS)
            state, loss = polish.polished(outcome.state, source, settings, folds)
            return replace(outcome, state=state, losses=[*outcome.losses, loss])
        return outcome


def _train_validated(run: RunPass, start: State, schedule: Schedule) -> Outcome:
    """Without a penalty the training loss falls for ever, so held-out rows decide.

    A pass scores the model that it starts from, which saves a scan.
    """
    states, plan = [start] * schedule.trials, [Pass()]
    recent = {0: start}  # The model after each of the passes that a stop could go back to.
    history: list[PassTotals] = []
    scores: list[float] = []
    for number in range(1, schedule.most):
        results = [run(state, replace(plan[-1], folds=schedule.folds, fold=i)) for i, state in enumerate(states)]
        states, tallies = [state for state, _ in results], [tally for _, tally in results]
        recent[number] = states[0]
        history.append(tallies[0])
        underfitting = states[0].steps[BOOST] > 2 * FIRST_BOOST
        if number > 1:
            # Raise the step only on a significant gradient: a noisy rise would trigger early stopping.
            underfitting = sum(t.held_slope for t in tallies) > 3 * sum(t.held_variance for t in tallies) ** 0.5
            scores.append(sum(t.held_loss for t in tallies) / max(sum(t.held_weight for t in tallies), 1e-300))
            if _stalled(scores, schedule):
                # Go back to the best pass, by dropping those after it.
                del plan[max(len(scores) - schedule.patience, 1 + int(np.argmin(scores))) :]
                break
        plan.append(Pass(number + 1, pace(number + 1, underfitting)))
        recent.pop(number - schedule.patience - 2, None)
    # Take the plan's last pass again, or all of them, with no rows held out.
    done = 0 if schedule.afresh else len(plan) - 1
    state, history = recent[done] if done else start, history[:done]
    for step in plan[done:]:
        state, tally = run(state, step)
        history.append(tally)
    return _outcome(state, history)


def pace(number: int, underfitting: bool) -> float:
    """Later passes refine, with steps that shrink as 1 / number, unless the model still underfits."""
    return 1.0 if number == 1 else _STEP_RAISE if underfitting else (number - 1) / number


def objective(tally: PassTotals) -> float:
    return float((tally.loss + tally.penalty) / max(tally.weight, 1e-300))


def _stalled(scores: Sequence[float], schedule: Schedule) -> bool:
    """Whether the last `patience` scores all failed to beat the one before them by the tolerance."""
    if len(scores) <= schedule.patience:
        return False
    return min(scores[-schedule.patience :]) >= scores[-schedule.patience - 1] * (1 - schedule.tolerance)
