"""What a fit is asked for, and how that becomes a penalty on the weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.optim.families import Classes, Family, Squares
from fregata_py.optim.layout import MODES, PERIODS, FeatureLayout
from fregata_py.optim.objective import Penalty
from fregata_py.optim.state import Earlier
from fregata_py.optim.survey import FeatureSurvey

_LEAST_STEP = 1e-9  # Of a monotone curve, in the margin's unit. On a level stretch, rounding would go both ways.


@dataclass(frozen=True)
class Goal:
    family: Family
    fit_intercept: bool = True
    strength: float | None = None
    """MLlib's `regParam`. None takes a prior from the rows."""
    l1_share: float = 0.0
    standardize: bool = True
    bounds: tuple[Array, Array] | None = None
    """The lower and the upper: a row for the intercept, and then one for each position."""
    most_steps: int | None = None
    tolerance: float | None = None
    """The share of the objective that may be left to gain. None is the usual test."""
    l1_unit: float = 1.0
    l2_unit: float = 1.0
    """With `l1_unit`, what turns MLlib's penalty into one on labels in the solver's units."""
    unbiased: bool = True
    """Whether a variance has Bessel's correction. MLlib's solvers differ."""
    by_curvature: bool = False
    """Whether the penalty is for each unit of curvature, not of weight, as under MLlib's reweighted least squares."""
    margin_unit: float = 1.0
    """A large change in the margin: 1 for log-odds and logarithms, and otherwise the labels' deviation."""
    layout: FeatureLayout = FeatureLayout()
    earlier: Earlier | None = None
    """A model to go on from, which then takes the place of the prior."""
    is_shaped: bool = False
    """Whether the model has curves, monotone columns or factors, which GSA alone cannot give."""
    fits_overdispersion: bool = False
    """Whether the negative binomial's is to be found. The family's is then only a start."""

    @property
    def suits_gsa(self) -> bool:
        """Whether GSA alone can aim at it."""
        is_constrained = self.bounds or self.is_shaped
        return self.family in (Squares(), Classes()) and not (is_constrained or (self.strength and self.l1_share))

    @property
    def has_free_intercept(self) -> bool:
        return self.fit_intercept and (not self.bounds or all(np.isinf(each[0]).all() for each in self.bounds))

    def penalty(self, survey: FeatureSurvey, outputs: int) -> Penalty:
        """On the summed loss, by slot."""
        variances, weight = survey.variances[:, None], survey.weight
        movable = np.repeat(variances > 0, outputs, axis=1)
        if not (self.fit_intercept or self.strength):  # A constant column is the user's own intercept.
            movable |= survey.means[:, None] != 0
        if self.earlier:  # It tells a constant from the intercept.
            movable[:] = True
        elif self.strength is not None:  # Periods are only for a prior. Without it, they would repeat the calendar.
            movable[self.layout.kinds_of(survey.ids) == PERIODS] = False
        if len(self.layout.forecast):
            movable[np.isin(survey.ids, self.layout.forecast)] = False
        movable[0] = self.fit_intercept
        if self.family.extra:
            movable[:, -self.family.extra :] = np.arange(len(movable))[:, None] == 0
        bessel = 1 / (1 - survey.squared_weights / weight**2 or 1) if self.unbiased else 1.0
        variances = variances * bessel if self.standardize else (np.arange(len(movable)) > 0)[:, None] * 1.0
        l1, l2 = (weight * (self.strength or 0) * share for share in (self.l1_share, 1 - self.l1_share))
        l2 /= bessel**0.5 if self.family == Squares() else 1  # Its unit is the labels' deviation.
        bounds = None
        if self.bounds:
            at = np.append(0, survey.ids[1:] + 1)
            bounds = self.bounds[0][at], self.bounds[1][at]
        if len(self.layout.signs):
            signs = np.append(0, self.layout.signs[survey.ids[1:]])[:, None] * movable
            least = np.where(self.layout.kinds_of(survey.ids) == MODES, _LEAST_STEP * self.margin_unit, 0)[:, None]
            lower, upper = bounds or (-np.inf, np.inf)
            lower = np.maximum(lower, np.where(signs > 0, least, -np.inf))
            upper = np.minimum(upper, np.where(signs < 0, -least, np.inf))
            bounds = lower, upper
        return Penalty(
            l2 * self.l2_unit * variances, movable, l1 * self.l1_unit * variances**0.5 if l1 else None, bounds
        )


def checked_bounds(given: dict[str, Any], width: int, outputs: int, fit_intercept: bool) -> tuple[Array, Array]:
    """`given` has the lower and upper bounds on the coefficients, and then on the intercepts, by the user's names."""
    bounds = np.full((1 + width, outputs), -np.inf), np.full((1 + width, outputs), np.inf)
    for at, (name, value) in enumerate(given.items()):
        if value is None:
            continue
        place = bounds[at % 2][1:].T if at < 2 else bounds[at % 2][0]
        if at >= 2 and not fit_intercept:
            raise InputError(f"{name} is set, but no intercept is fitted. Leave it unset.")
        if np.shape(value) != place.shape:
            raise InputError(f"{name} has the shape {np.shape(value)}, but this model needs {place.shape}.")
        place[:] = value
    if not ((bounds[0] <= bounds[1]) & (bounds[0] < np.inf) & (bounds[1] > -np.inf)).all():
        raise InputError("Some bounds are NaN or leave no room, as when a lower one is above its upper. Correct them.")
    return bounds
