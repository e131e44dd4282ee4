"""How noisy the rows are, in units of the summed loss. The prior and the test of the optimum are set by this."""

from __future__ import annotations

from typing import NamedTuple

from fregata_py.optim.families import Family
from fregata_py.optim.objective import Sums, Totals
from fregata_py.optim.survey import FeatureSurvey

_RAISE, _FLOOR, _DIAGONAL_FLOOR = 1.5, 0.75, 0.125
_PRIOR_EVENTS = 10


class Noise(NamedTuple):
    gradient: float
    """The gradient's variance over the curvature: for least squares, the mean squared residual."""
    nat: float
    """The loss that is worth one unit of log-likelihood, if weights count rows."""

    @staticmethod
    def of(family: Family, survey: FeatureSurvey, sums: Sums) -> Noise:
        totals, mean_weight = sums.totals, survey.weight / survey.rows
        found = totals.squared_gradients / max(totals.curvature, 1e-300)
        if family.dispersed:
            return Noise(found, totals.pearson / survey.rows)
        one_row, floor = survey.one_row, 0.0
        if survey.has_classes:
            # The lightest row stands for one, unless rows come in pairs that count the two outcomes of the same case.
            found = max(found * sums.uncancelled, min(found, one_row))
            nat = max(one_row, min(mean_weight, survey.lightest) * sums.uncancelled)
            floor = nat * (_DIAGONAL_FLOOR if sums.hessian is None else _FLOOR)
        else:
            nat = min(one_row, totals.pearson / survey.rows)
        # Overfitting lowers what is found, and believing that would weaken the prior further. The floor is lower under
        # a diagonal, which overcounts the weights.
        return Noise(max(found, min(_RAISE * found, 1.0), floor), nat)

    def floor_for_events(self, survey: FeatureSurvey, totals: Totals) -> float:
        """From the noise of a constant model of counts, the least that a fit from it may take the noise to be.

        A model can pass through a few events, which leaves no residual, and so no prior. So the noise is known as if
        from `_PRIOR_EVENTS` more events, of which the features explain nothing.
        """
        events = min(totals.curvature / max(self.gradient, 1e-300), survey.rows)
        return self.gradient * _PRIOR_EVENTS / (_PRIOR_EVENTS + events)
