"""A whole fit, wherever it runs: which of the stages it has and how it ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.moments import Moments
from fregata_py.core.rows import Array, Arrays
from fregata_py.core.threads import one_blas_thread
from fregata_py.core.vocabulary import Vocabulary
from fregata_py.fitting.units import Units
from fregata_py.gsa.learners import Settings
from fregata_py.optim import counts, curves, gram
from fregata_py.optim.families import Huber, Squares
from fregata_py.optim.glm import Glm, LinkedSquares
from fregata_py.optim.goal import Goal
from fregata_py.optim.objective import TrainingRows
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State
from fregata_py.optim.survey import FeatureSurvey

if TYPE_CHECKING:
    from fregata_py.optim.solution import Solution

PASS_TOLERANCE = 1e-3
_SETTLED = 0.02  # The share by which an overdispersion may differ from that under which the weights were fitted.
_MOST_REFITS = 8


@dataclass(frozen=True)
class Recipe:
    """The stages of a fit."""

    settings: Settings
    """For GSA."""
    passes: int
    """The most, of GSA."""
    goal: Goal | None = None
    """For the finish, if there is one."""
    gram_width: int = 0
    """Set if the first scan sums the Gram matrix, so that the finish needs no rows."""
    pass_tolerance: float = PASS_TOLERANCE

    @staticmethod
    def of(goal: Goal, settings: Settings, solver: str, most: int | None, width: int, resumes: bool) -> Recipe:
        """`most` is the user's cap on passes and steps together. `width` is 0 for ids and tokens."""
        family = goal.family
        if settings.published and not goal.suits_gsa:
            raise InputError(
                "solver='gsa-paper' has no bounds, L1, Huber loss, curves, monotone or factors. Use solver='gsa'."
            )
        is_prior = resumes and goal.strength is None  # The earlier model is then the finish's prior, and its start.
        is_short = most in (0, 1) or (is_prior and settings.budget > 0)  # Only a pass chooses among features.
        has_gsa = not (isinstance(family, Glm) or is_prior)
        if settings.published or (is_short and goal.suits_gsa and solver not in ("normal", "l-bfgs")):
            tolerance = PASS_TOLERANCE if goal.tolerance is None else goal.tolerance
            return Recipe(settings, 1 if most is None else most, pass_tolerance=tolerance)
        widest = min(gram.MOST_WIDTH if solver == "normal" else gram.USUAL_WIDTH, settings.budget or gram.MOST_WIDTH)
        is_squares = family.is_least_squares if isinstance(family, Glm) else family == Squares()
        if is_squares and 0 < width <= widest and most != 0:
            return Recipe(replace(settings, budget=0), 0, goal, width)
        steps = None if most is None else max(most - has_gsa, min(most, 1))
        # The pass is only a start, so it has no penalty, and a grid of penalties can share it.
        return Recipe(replace(settings, penalty=0.0), int(has_gsa and most != 0), replace(goal, most_steps=steps))


def surveyed(shards: Sequence[Arrays], goal: Goal, weight_unit: float) -> FeatureSurvey:
    """Every knot of a curve has a weight, and a bound can keep one from 0, though no row has its feature."""
    more_ids = curves.knot_positions(goal.layout.curves)
    if goal.bounds:
        more_ids = np.union1d(more_ids, np.flatnonzero(np.clip(0, *goal.bounds)[1:].any(axis=1)))
    return FeatureSurvey.of(shards, weight_unit, more_ids if len(more_ids) else None)


@one_blas_thread()
def finished(
    rows: TrainingRows,
    later_rows: TrainingRows,
    found: FeatureSurvey,
    goals: Sequence[Goal],
    blank: State,
    passed: Outcome,
    labels: Moments,
) -> list[Outcome]:
    """Go on from GSA's result to each goal. `later_rows` must outlast the fit: they give standard errors on request."""
    from fregata_py.optim import ending, finish  # SciPy is slow to import, and workers need none of this.

    family, earlier = goals[0].family, goals[0].earlier
    order = Vocabulary(found.ids).ascending()[1]
    learnt, constant = np.zeros((2, len(order), passed.state.outputs))
    learnt[order], constant[0] = passed.state.lookup(found.ids[order])[0], blank.weights[0]
    space = curves.ModeSpace(goals[0].layout.curves, found)
    by_knot, rows, found = rows, space.around(rows), space.survey
    learnt = space.to_modes(learnt) if earlier else space.start(learnt)
    starts = [learnt] if earlier else [learnt, constant] if passed.losses else [constant]
    if isinstance(family, Huber):
        scales = [max(2 * (passed.progressive_loss or 0), 1e-12) ** 0.5, 1.0][-len(starts) :]
        scales = [earlier.scale] if earlier else scales
        starts = [
            np.column_stack([each, scale * np.eye(len(each), 1)]) for each, scale in zip(starts, scales, strict=True)
        ]
    elif isinstance(family, Glm):
        constant[0] = family.null_margin(labels.mean) - found.offsets / found.weight
        if isinstance(by_knot, gram.GramRows):  # MLlib's unit is the deviation of the label less the offset.
            goals = [replace(goal, l2_unit=(by_knot.label_variance or 1) ** -0.5) for goal in goals]
    try:
        solutions = finish.solve(rows, found, goals, starts)
    except finish.NoStartError:
        if not isinstance(family, Glm):
            raise
        linked = Goal(LinkedSquares(family, labels.mean), goals[0].fit_intercept, 0.0, most_steps=20, tolerance=1e-3)
        solutions = finish.solve(rows, found, goals, [finish.solve(rows, found, [linked], starts)[0].weights])
    if goals[0].fits_overdispersion:
        solutions = [_with_overdispersion(rows, each, learnt) for each in solutions]

    if isinstance(family, Glm) and family.link == 0 and found.offsets and len(goals[0].layout.columns):
        passed = replace(passed, exposures=counts.exposures(by_knot, len(order))[order] * found.weight_unit)
    return [ending.outcome(solution, passed, rows, space.around(later_rows), order, space) for solution in solutions]


def _with_overdispersion(rows: TrainingRows, solution: Solution, start: Array) -> Solution:
    """The weights and the overdispersion are fitted in turn. Their estimates are independent, so this soon settles.

    `start` has the weights of any earlier model.
    """
    from fregata_py.optim import finish

    for _ in range(_MOST_REFITS):
        goal, survey, shifts = solution.coordinates.goal, solution.coordinates.survey, solution.coordinates.shifts
        assert isinstance(goal.family, Glm)
        likeliest = counts.likeliest_overdispersion(rows, goal.family, solution.shifted, shifts)
        # An overdispersion that adds next to nothing to the largest count's variance need not settle.
        unit = goal.family.overdispersion + 1 / max(survey.label_range[1], 1)
        is_settled = abs(likeliest - goal.family.overdispersion) < _SETTLED * unit
        goal = replace(goal, family=replace(goal.family, overdispersion=likeliest))
        if is_settled:
            return replace(solution, coordinates=replace(solution.coordinates, goal=goal))
        (solution,) = finish.solve(rows, survey, [goal], [start if goal.earlier else solution.weights])
    return solution


def in_units(goal: Goal, units: Units, labels: Moments, is_normal: bool) -> Goal:
    """A regression's goal, on labels in these units. `is_normal` says that MLlib would solve its normal equations."""
    if isinstance(goal.family, Huber):
        return replace(goal, l2_unit=units.scale)
    if isinstance(goal.family, Glm) and not goal.family.is_least_squares:
        return replace(goal, standardize=False, by_curvature=True, margin_unit=goal.family.margin_unit(labels))
    deviation = labels.deviation or abs(labels.mean) or 1.0
    goal = replace(goal, margin_unit=deviation / units.scale)
    return replace(goal, l1_unit=1 / units.scale, l2_unit=1 / deviation, unbiased=not is_normal)
