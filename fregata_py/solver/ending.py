"""From a finish's solution to a fit's outcome."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fregata_py.core.errors import ConvergenceWarning, SeparationWarning
from fregata_py.core.rows import Array
from fregata_py.solver import finish, inference
from fregata_py.solver.forgetting import Forgetting
from fregata_py.solver.objective import TrainingRows
from fregata_py.solver.outcome import Outcome, Residuals
from fregata_py.solver.prior import Prior
from fregata_py.solver.solution import Solution
from fregata_py.solver.state import CLOCK, State
from fregata_py.solver.survey import WEIGHT


def outcome(solution: Solution, passed: Outcome, later_rows: TrainingRows, order: Array) -> Outcome:
    """`passed` is what GSA found, and `order` sorts the slots by id. `later_rows` give standard errors on request."""
    goal, survey, prior = solution.coordinates.goal, solution.coordinates.survey, solution.prior
    if solution.is_separated:
        warnings.warn(SeparationWarning(), stacklevel=2)
    elif not (solution.converged or len(solution.history) == goal.most_steps):
        warnings.warn(ConvergenceWarning(len(solution.history)), stacklevel=2)
    found = replace(
        passed,
        state=_state(solution, passed, order),
        losses=passed.losses + solution.history,
        converged=solution.converged,
        scale=float(solution.shifted[0, -1]) if goal.family.extra else None,
        freedom=inference.freedom_of(solution),
        label_range=survey.label_range,
    )
    if isinstance(prior, Forgetting):
        return replace(found, state=prior.carried(found.state, goal.layout), forgetting=prior.rates)
    uncertainty: Any = None
    if solution.penalty.is_smooth and solution.shifted.size <= finish.MOST_NEWTON_WEIGHTS:
        uncertainty = partial(inference.uncertainty, later_rows, solution, order)
    return replace(
        _with_priors(found, solution, prior) if prior else found,
        uncertainty=uncertainty() if uncertainty and solution.newton else uncertainty,
        deviations=survey.variances[order] ** 0.5,
        residuals=_residuals(solution, order) if len(goal.layout.forecast) else None,
    )


def _state(solution: Solution, passed: Outcome, order: Array) -> State:
    survey, start = solution.coordinates.survey, passed.state
    ids, steps = survey.ids[order], start.steps.copy()
    squared_gradients = start.lookup(ids)[1]
    if not passed.losses:  # What a pass would have left, so that more rows refine this model and do not replace it.
        squared_gradients = squared_gradients + survey.moments[order, WEIGHT].astype(np.float32)
        steps[CLOCK] += survey.rows
    return State(ids, solution.weights[order, : start.outputs], squared_gradients, steps, solution.precisions[order])


def _with_priors(found: Outcome, solution: Solution, prior: Prior) -> Outcome:
    blocks, kept = solution.coordinates.blocks, np.flatnonzero(prior.strengths).tolist()
    largest = max(kept, key=lambda block: len(blocks.slots[block]), default=None)
    return replace(
        found,
        prior=0.0 if largest is None else float(prior.strengths[largest] / solution.coordinates.survey.weight),
        priors={blocks.names[at]: float(solution.noise.gradient / prior.strengths[at]) ** 0.5 for at in kept},
    )


def _residuals(solution: Solution, order: Array) -> Residuals:
    noise, variances = solution.noise.gradient, None
    if solution.newton and solution.penalty.is_smooth:
        variances = noise * solution.coordinates.variances(solution.newton, solution.penalty, None)[order]
    return Residuals(solution.gradient[order], solution.curvatures[order], noise, variances)
