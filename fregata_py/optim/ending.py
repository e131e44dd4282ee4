"""From a finish's solution to a fit's outcome."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fregata_py.core.errors import ConvergenceWarning, SeparationWarning
from fregata_py.core.rows import Array
from fregata_py.optim import finish, inference
from fregata_py.optim.curves import ModeSpace
from fregata_py.optim.forgetting import Forgetting
from fregata_py.optim.glm import Glm
from fregata_py.optim.layout import TRENDS
from fregata_py.optim.objective import TrainingRows
from fregata_py.optim.outcome import Outcome, Residuals, Trend
from fregata_py.optim.prior import Prior
from fregata_py.optim.solution import Solution
from fregata_py.optim.state import CLOCK, State
from fregata_py.optim.survey import WEIGHT

_ALIKE = 0.8  # The squared correlation with a time past which a number is taken to go on growing with it.
_PROMPT_WEIGHTS = 1500  # Curves get their intervals in the fit up to here, so that a saved model has them.


def outcome(
    solution: Solution, passed: Outcome, rows: TrainingRows, later_rows: TrainingRows, order: Array, space: ModeSpace
) -> Outcome:
    """`passed` is what GSA found, and `order` sorts the slots by id. `later_rows` give standard errors on request."""
    goal, survey, prior = solution.coordinates.goal, solution.coordinates.survey, solution.prior
    if solution.is_separated:
        warnings.warn(SeparationWarning(), stacklevel=2)
    elif not (solution.converged or len(solution.history) == goal.most_steps):
        warnings.warn(ConvergenceWarning(len(solution.history)), stacklevel=2)
    found = replace(
        passed,
        state=_state(solution, passed, order, space),
        losses=passed.losses + solution.history,
        converged=solution.converged,
        scale=float(solution.shifted[0, -1]) if goal.family.extra else None,
        freedom=inference.freedom_of(solution),
        label_range=survey.label_range,
        noise=solution.noise.gradient,
        overdispersion=goal.family.overdispersion if isinstance(goal.family, Glm) else 0.0,
    )
    if isinstance(prior, Forgetting):
        return replace(found, state=prior.carried(found.state, goal.layout), forgetting=prior.rates)
    uncertainty: Any = None
    if solution.newton is None and goal.layout.curves and solution.shifted.size <= _PROMPT_WEIGHTS:
        later_rows, is_prompt = rows, True
    else:
        is_prompt = solution.newton is not None
    if solution.penalty.l1 is None and not goal.bounds and solution.shifted.size <= finish.MOST_NEWTON_WEIGHTS:
        uncertainty = partial(inference.uncertainty, later_rows, solution, order, space)
    return replace(
        _with_priors(found, solution, prior) if prior else found,
        uncertainty=uncertainty() if uncertainty and is_prompt else uncertainty,
        deviations=space.by_knot.variances[order] ** 0.5,
        means=space.by_knot.means[order],
        residuals=_residuals(solution, order) if len(goal.layout.forecast) else None,
    )


def _state(solution: Solution, passed: Outcome, order: Array, space: ModeSpace) -> State:
    """A curve's weights go by knot, but its precisions by mode, in which a fit that goes on from it works too."""
    survey, start = space.by_knot, passed.state
    ids, steps = survey.ids[order], start.steps.copy()
    squared_gradients = start.lookup(ids)[1]
    if not passed.losses:  # What a pass would have left, so that more rows refine this model and do not replace it.
        squared_gradients = squared_gradients + survey.moments[order, WEIGHT].astype(np.float32)
        steps[CLOCK] += survey.rows
    weights = space.to_knots(solution.weights)[order, : start.outputs]
    return State(ids, weights, squared_gradients, steps, solution.precisions[order])


def _with_priors(found: Outcome, solution: Solution, prior: Prior) -> Outcome:
    blocks, kept = solution.coordinates.blocks, np.flatnonzero(prior.strengths).tolist()
    largest = max(kept, key=lambda block: len(blocks.slots[block]), default=None)
    return replace(
        found,
        prior=0.0 if largest is None else float(prior.strengths[largest] / solution.coordinates.survey.weight),
        priors={blocks.names[at]: float(solution.noise.gradient / prior.strengths[at]) ** 0.5 for at in kept},
    )


def _residuals(solution: Solution, order: Array) -> Residuals:
    return Residuals(solution.gradient[order], solution.curvatures[order], solution.noise.gradient, _trends(solution))


def _trends(solution: Solution) -> dict[int, Trend]:
    """Columns that nearly repeat a time can have large weights that cancel its own. Only their sum means anything."""
    coordinates, model, outputs = solution.coordinates, solution.newton, solution.shifted.shape[1]
    if solution.numbers is None:
        return {}
    slots, products = solution.numbers
    ids, variances = coordinates.survey.ids[slots], np.maximum(products.diagonal(), 1e-300)
    is_time, trends = coordinates.goal.layout.kinds_of(ids) == TRENDS, {}
    covariance = model.covariance(solution.penalty) if model and solution.penalty.l1 is None else None
    for at in np.flatnonzero(is_time):
        is_alike = products[at] ** 2 > _ALIKE * variances * variances[at]
        rates, own = (products[at] / variances[at])[is_alike], slots[is_alike]
        spreads = np.zeros(outputs)
        if covariance is not None:
            flat = (own[:, None] * outputs + np.arange(outputs)).ravel()
            block = covariance[np.ix_(flat, flat)].reshape(len(own), outputs, len(own), outputs)
            summed = np.einsum("i,ikjl,j->kl", rates, block, rates)
            is_softmax = outputs > 1 and not coordinates.goal.family.extra
            spreads = (
                summed.diagonal() - is_softmax * (2 * summed.mean(axis=1) - summed.mean())
            ) * solution.noise.gradient
        trends[int(ids[at])] = Trend(rates @ solution.weights[own], spreads, max(int(is_time[is_alike].sum()), 1))
    return trends
