"""Standard errors, from the inverse of the Hessian at the optimum, and which of them would mislead."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.core.vocabulary import Vocabulary
from fregata_py.optim.curves import ModeSpace
from fregata_py.optim.families import Huber
from fregata_py.optim.newton import Newton
from fregata_py.optim.objective import HESSIAN, Penalty, Query, Totals, TrainingRows
from fregata_py.optim.outcome import ALIASED, CONSTANT, MOVED, PENALISED, SEPARATED, SHOWN, SHRUNK, THIN, Uncertainty
from fregata_py.optim.solution import ALIASED_INFLATION, Solution

_MOST_BIAS = 1.0  # In standard errors. Up to this, an error that includes the bias keeps its level.
_MOST_IGNORED_BIAS = 1 / 3  # Up to this, a test at 5% rejects in at most 6.3% of samples.
_RUNNING_AWAY = 10.0  # Only a weight that has no finite value has so large an error, in the margin's units.
_MOST_INFLATION = 4.0  # Of a variance, by taking the prior away. Past this, it is the prior that places the weight.


def uncertainty(rows: TrainingRows, solution: Solution, order: Array, space: ModeSpace) -> Uncertainty:
    """For the slots in `order`. The rows are read only if the finish had no Hessian.

    An error is that of the fit with no prior, widened by how far the estimate is from that fit's. Under a set penalty
    it is MLlib's, from the Hessian with the penalty.
    """
    coordinates, model, totals = solution.coordinates, solution.newton, solution.totals
    penalty = replace(solution.penalty, bounds=None)  # A monotone column's errors are those that it would have if free.
    goal, centring = coordinates.goal, solution.centring
    if model is None:
        (sums,) = rows.answer([Query(goal.family, solution.shifted, HESSIAN)], coordinates.shifts)
        model, totals = Newton(solution.shifted, sums), sums.totals
    free = replace(penalty, l2=0 * penalty.l2)
    dispersion = _dispersion(solution, totals)
    variances = dispersion * coordinates.variances(model, penalty, centring)
    free_variances = dispersion * coordinates.variances(model, free, centring) if penalty.l2.any() else variances
    free_weights = coordinates.reported(model.least(free), penalty, centring)
    squared_bias = np.square(solution.weights - free_weights)
    squared_bias[squared_bias < 1e-20 * solution.weights**2] = 0  # Rounding, which is all that an exact fit has.

    reasons = np.full(variances.shape, SHOWN)
    if goal.strength is None and solution.converged:
        reasons[squared_bias > _MOST_BIAS**2 * free_variances] = MOVED
        reasons[free_variances > _MOST_INFLATION * variances] = MOVED
        variances = free_variances + squared_bias * penalty.l2.any()
    else:
        is_moved = squared_bias > _MOST_IGNORED_BIAS**2 * variances
        reasons[is_moved] = MOVED
        if goal.strength:  # A test holds its level if it is no surer than the one with no penalty.
            reasons[is_moved & (solution.weights**2 * free_variances <= free_weights**2 * variances)] = PENALISED
    reasons[np.isnan(free_variances)] = ALIASED
    reasons[solution.is_thin] = THIN
    if solution.is_separated:
        sizes = np.append(1, coordinates.blocks.own_sizes[1:])
        reasons[variances * sizes[:, None] > _RUNNING_AWAY**2] = SEPARATED
    reasons[solution.is_shrunk] = SHRUNK
    reasons[~penalty.movable] = CONSTANT
    reasons[space.slots] = SHRUNK
    if not goal.strength:
        variances = np.where(reasons == SHOWN, variances, np.nan)
    fitted = slice(variances.shape[1] - goal.family.extra)
    contrasts = dispersion * _contrast_variances(solution, model, penalty, space)
    return Uncertainty(np.sqrt(variances[order, fitted]), reasons[order, fitted], np.sqrt(contrasts[order, fitted]))


def _contrast_variances(solution: Solution, model: Newton, penalty: Penalty, space: ModeSpace) -> Array:
    """Of each weight less its base's, by slot and for a unit of noise. NaN where other features can stand in for it."""
    goal, ids = solution.coordinates.goal, solution.coordinates.survey.ids
    if not len(goal.layout.bases):
        return np.full(penalty.movable.shape, np.nan)
    covariance = space.covariance(model.covariance(penalty)).reshape(penalty.movable.shape * 2)
    by_output = np.einsum("ikjk->ijk", covariance)
    if by_output.shape[2] > 1 and not goal.family.extra:  # Each feature's weights are reported less their mean.
        by_output = by_output - 2 * covariance.mean(axis=3).transpose(0, 2, 1) + covariance.mean(axis=(1, 3))[..., None]
    own = np.arange(len(ids))
    bases = np.append(-1, Vocabulary(ids).find(goal.layout.bases[ids[1:]]))
    with_base = by_output[bases, bases] - by_output[own, bases] - by_output[bases, own]
    variances = np.maximum(by_output[own, own] + with_base * (bases >= 0)[:, None], 0)
    is_known = penalty.movable & (variances * model.diagonal < ALIASED_INFLATION)
    is_known[space.slots] = True
    return np.where(is_known, variances, np.nan)


def _dispersion(solution: Solution, totals: Totals) -> float:
    """As in MLlib, a weight counts rows where the family fixes the noise, and is otherwise a row's precision."""
    survey, family = solution.coordinates.survey, solution.coordinates.goal.family
    if not family.dispersed:
        return 1 / survey.weight_unit
    if (freedom := freedom_of(solution)) <= 0:
        return np.nan
    if isinstance(family, Huber):  # Rows past the threshold have a gradient, but no curvature.
        return totals.squared_gradients / max(totals.curvature, 1e-300) * survey.rows / freedom
    return totals.pearson / freedom


def freedom_of(solution: Solution) -> int:
    """The rows, less the weights that were fitted. One that is shrunk counts as far as the rows determine it."""
    curvatures, l2 = solution.curvatures[solution.is_shrunk], solution.penalty.l2[solution.is_shrunk]
    shrunk = np.sum(l2 / np.maximum(l2 + curvatures, 1e-300) * solution.penalty.movable[solution.is_shrunk])
    return int(solution.coordinates.survey.rows - solution.fitted + shrunk)
