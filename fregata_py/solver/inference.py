"""Standard errors, from the inverse of the objective's Hessian at the optimum."""

from __future__ import annotations

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.solver import finish
from fregata_py.solver.families import Huber
from fregata_py.solver.goal import Goal
from fregata_py.solver.newton import Newton
from fregata_py.solver.objective import HESSIAN, Query, TrainingRows
from fregata_py.solver.survey import FeatureSurvey


def standard_errors(
    rows: TrainingRows, survey: FeatureSurvey, goal: Goal, solution: finish.Solution, order: Array
) -> Array:
    """For the slots in `order`. The rows are read only if the finish had no Hessian.

    As in MLlib, a weight counts rows where the family fixes the noise, and is a row's precision where it does not.
    """
    variances, totals, family = solution.variances, solution.totals, goal.family
    if variances is None:
        shifts, weights = finish.shifts_of(survey, goal, rows), solution.weights.copy()
        weights[0] += shifts @ weights
        (sums,) = rows.answer([Query(family, weights, HESSIAN)], shifts)
        variances = finish.variances(Newton(weights, sums), solution.penalty, shifts, family, solution.centring)
        totals = sums.totals
    fitted = slice(variances.shape[1] - family.extra)
    freedom = survey.rows - solution.fitted
    dispersion = 1 / survey.weight_unit
    if family.dispersed:
        dispersion = totals.pearson / freedom if freedom > 0 else np.nan
    if isinstance(family, Huber) and freedom > 0:  # Rows past the threshold have a gradient, but no curvature.
        dispersion = totals.squared_gradients / max(totals.curvature, 1e-300) * survey.rows / freedom
    return np.sqrt(dispersion * variances[order, fitted])
