"""From any starting weights to the objective's optimum. `docs/solver.md` gives the method and its test.

A minimiser is a generator that yields a query and is sent the answer, so that several can share each scan.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.core.threads import one_blas_thread
from fregata_py.optim import factors, joint
from fregata_py.optim.blocks import BLAS_GAIN
from fregata_py.optim.forgetting import Forgetting
from fregata_py.optim.glm import Glm
from fregata_py.optim.goal import Goal
from fregata_py.optim.layout import MODES, Blocks
from fregata_py.optim.lbfgs import Lbfgs
from fregata_py.optim.newton import Move, Newton
from fregata_py.optim.noise import Noise
from fregata_py.optim.objective import (
    DIAGONAL,
    GRADIENT,
    HESSIAN,
    LOSS,
    Penalty,
    Query,
    Sums,
    Totals,
    TrainingRows,
)
from fregata_py.optim.prior import Prior
from fregata_py.optim.solution import Coordinates, Solution
from fregata_py.optim.survey import ROWS, FeatureSurvey

MOST_NEWTON_WEIGHTS = 4200
_SHARED_NUMBERS = 1 << 24  # The most that goals which share a scan may ask of it.
_NEAR, _NEWTON_NEAR = 8, 0.02
"""The prior is revised within so many times the allowed gap, or under Newton's method, this share of the objective."""
_FLATTENING = 0.6  # Along a step towards no optimum, the curvature falls to 1 / e of itself.
_MOST_STEPS, _MOST_CUTS = 1000, 30
_USUAL_NEWTON_STEPS, _USUAL_LBFGS_STEPS, _FREE_WORK = 4, 25, 3e8

Found = Generator[list[Query], list[Sums], Any]


@one_blas_thread()
def solve(rows: TrainingRows, survey: FeatureSurvey, goals: Sequence[Goal], starts: Sequence[Array]) -> list[Solution]:
    """The goals differ only in their penalties. Each goes on from the best of the `starts`."""
    shifts = _shifts(survey, goals[0], rows)
    count = max(1, _SHARED_NUMBERS // starts[0].size ** (2 if starts[0].size <= MOST_NEWTON_WEIGHTS else 1))
    if len(goals) > count:
        return solve(rows, survey, goals[:count], starts) + solve(rows, survey, goals[count:], starts)
    running = {at: _Minimiser(goal, survey, rows, shifts, starts[0]).run(starts) for at, goal in enumerate(goals)}
    asked, solutions = {at: next(each) for at, each in running.items()}, {}
    while asked:
        distinct: list[Query] = []
        places = {at: [_place(query, distinct) for query in queries] for at, queries in asked.items()}
        answers, asked = rows.answer(distinct, shifts), {}
        for at, own in places.items():
            try:
                asked[at] = running[at].send([answers[place] for place in own])
            except StopIteration as stop:
                solutions[at] = stop.value
    return [solutions[at] for at in range(len(goals))]


def _shifts(survey: FeatureSurvey, goal: Goal, rows: TrainingRows) -> Array:
    """Queries are about weights on features less these. The intercept makes up for them, so it must be free."""
    if goal.earlier:
        # Its weights are taken for independent, which holds best for centred numbers. A flag that all the new rows
        # have, such as their weekday's, stays as it is, so that it can be learnt beside the intercept.
        return survey.means * (survey.is_full & ~survey.is_flag) * goal.has_free_intercept
    return (survey.means if rows.is_exact else survey.shifts) * goal.has_free_intercept


def _place(query: Query, distinct: list[Query]) -> int:
    for at, other in enumerate(distinct):
        is_alike = (other.order, other.family) == (query.order, query.family) and other.probes is query.probes
        is_alike &= other.joint is query.joint
        if is_alike and np.array_equal(other.weights, query.weights):
            return at
    distinct.append(query)
    return len(distinct) - 1


class _Minimiser:
    def __init__(self, goal: Goal, survey: FeatureSurvey, rows: TrainingRows, shifts: Array, start: Array) -> None:
        self._goal, self._survey, self._rows, self._shifts = goal, survey, rows, shifts
        self._penalty = self._stated = goal.penalty(survey, start.shape[1])
        blocks = Blocks(goal.layout, survey, self._penalty.movable[:, 0], goal.fit_intercept)
        self._coordinates = Coordinates(goal, survey, blocks, shifts)
        self._prior: Prior | Forgetting | None = None
        if goal.earlier:
            self._prior = Forgetting(goal.earlier, survey, blocks, goal.margin_unit, self._shifted(start))
        elif goal.strength is None:
            self._prior = Prior(goal.family, survey, blocks, goal.margin_unit, self._level_variances)
        self._least_noise = 0.0
        self._sizes = blocks.sizes[:, None]
        self._last_diagonal = np.zeros_like(self._sizes)
        self._damping, self._metric = 0.0, np.maximum(self._sizes, survey.variances[:, None])
        self._metric[0] = 1
        self._is_up_to_date = not (self._prior or (goal.by_curvature and goal.strength))
        self._is_number = (blocks.sizes > 0) & ~survey.is_flag & (goal.layout.kinds_of(survey.ids) != MODES)
        is_joint = (self._prior is not None or len(goal.layout.forecast) > 0) and self._penalty.is_smooth
        self._joint = joint.chosen(self._is_number, start.shape[1]) if is_joint else None

    def _level_variances(self, model: Newton, penalty: Penalty) -> Array:
        nowhere = np.zeros(len(self._shifts), bool)
        return self._coordinates.variances(model, penalty, self._coordinates.centring(penalty, nowhere, nowhere))

    def _query(self, weights: Array, order: int) -> Query:
        return Query(self._goal.family, weights, order, joint=self._joint if order == DIAGONAL else None)

    def run(self, starts: Sequence[Array]) -> Found:
        goal = self._goal
        weights, sums = yield from self._best_start(starts)
        can_saturate = goal.family.separable and self._survey.has_classes
        lbfgs = Lbfgs(weights.size, 0.1 * can_saturate * self._survey.one_row * self._sizes, self._joint)
        last_step: tuple[Array, float] | None = None
        """Under Newton's method: its change, and the curvature along it at its start."""
        history, last_gap = list[float](), math.inf
        most = _MOST_STEPS if goal.most_steps is None or self._rows.is_exact else goal.most_steps
        self._first_loss = sums.totals.loss
        while True:
            model = lbfgs.at(weights, sums, self._penalty) if sums.hessian is None else Newton(weights, sums)
            before, is_newton = self._penalty, isinstance(model, Newton)
            move = self._move(model, weights, sums, is_first=not history)
            if not is_newton and len(history) < most and (probes := lbfgs.probes(self._penalty)) is not None:
                share = factors.row_share(probes, self._survey.rows, self._survey.moments[:, ROWS].sum())
                (probed,) = yield [Query(goal.family, weights, DIAGONAL, probes, share)]
                lbfgs.correlate(self._penalty, probes, probed, is_sample=share < 1)
                self._is_up_to_date &= not self._prior
                move, last_gap = lbfgs.move(self._penalty), math.inf
            value = (
                history[-1] if history and self._penalty is before else sums.totals.loss + self._penalty.value(weights)
            )
            allowed = self._allowed_gap(value, is_newton)
            # L-BFGS only estimates the gap, so the step before must have been small too.
            converged = move.gap <= allowed and (is_newton or last_gap <= 4 * allowed or move.gap <= 0)
            converged = not self._is_saturating(model, sums.totals) and converged and self._is_up_to_date
            if converged and is_newton and len(history) < most:  # It about squares the error, and needs no check.
                weights = _along(weights, move, 1)
                history.append(value - move.gap)
            if converged or len(history) == most:
                break
            wants_curvature = not self._is_up_to_date and move.gap <= _NEAR * self._allowed_gap(value, False)
            order = self._order(len(history) + 1, weights.shape[1], wants_curvature)
            if (found := (yield from self._search(model, weights, value, move, order))) is None:
                converged = move.gap <= 1e-11 * value
                break
            if isinstance(model, Newton):
                last_step = found[0] - weights, model.curvature_along(found[0] - weights)
            (weights, sums, value), last_gap = found, move.gap
            history.append(value)
        is_flattening = False
        if last_step and isinstance(model, Newton):
            is_flattening = model.curvature_along(last_step[0]) < _FLATTENING * last_step[1]
        return self._solution(weights, history, converged, model, is_flattening)

    def _best_start(self, starts: Sequence[Array]) -> Found:
        """The first is expected to win, so only its derivatives are asked for."""
        points, order = [self._shifted(start) for start in starts], self._order(0, starts[0].shape[1], True)
        found = yield [self._query(each, LOSS if at else order) for at, each in enumerate(points)]
        values = [sums.totals.loss + self._penalty.value(each) for each, sums in zip(points, found, strict=True)]
        best = int(np.argmin(np.nan_to_num(values, nan=np.inf, posinf=np.inf)))
        if not math.isfinite(values[best]):
            raise NoStartError
        return points[best], (yield [self._query(points[best], order)])[0] if best else found[0]

    def _shifted(self, start: Array) -> Array:
        """What a constant feature gave goes to the intercept."""
        penalty = self._penalty
        weights = start.copy() if self._goal.earlier else start * penalty.movable
        if self._goal.fit_intercept:
            weights[0] += self._shifts @ weights + self._survey.means @ (start - weights)
        return np.clip(weights, *penalty.bounds) if penalty.bounds else weights

    def _move(self, model: Newton | Lbfgs, weights: Array, sums: Sums, is_first: bool) -> Move:
        """First it brings up to date a penalty that depends on the fit, if the scan measured the curvature."""
        goal, survey, totals = self._goal, self._survey, sums.totals
        if sums.hessian is None and sums.diagonal is None:
            return model.move(self._penalty)
        self._totals, self._noise = totals, Noise.of(goal.family, survey, sums)
        if is_first and self._prior and _can_fit_noise(goal, survey):
            self._least_noise = self._noise.floor_for_events(survey, totals)
        self._noise = Noise(*(max(each, self._least_noise) for each in self._noise))
        self._measured = (model.firsts, model.diagonal) if isinstance(model, Newton) else sums.diagonal
        if self._prior and is_first:
            self._penalty = self._prior.first(model, self._penalty, self._noise, weights)
        elif goal.by_curvature and goal.strength:
            l2 = self._stated.l2 * (totals.curvature / survey.weight)
            self._is_up_to_date = isinstance(model, Newton) or np.allclose(l2, self._penalty.l2, 1e-4, 0)
            self._penalty = replace(self._penalty, l2=l2)
        move, before = model.move(self._penalty), self._penalty
        value = totals.loss + before.value(weights)
        is_newton = isinstance(model, Newton)
        near = max(_NEWTON_NEAR * value * is_newton, _NEAR * self._allowed_gap(value, is_newton))
        if self._prior and (move.gap <= near or self._rows.is_exact or (is_newton and not self._prior.strengths.any())):
            self._penalty = self._prior.revised(model, before, self._noise, totals, weights + move.change)
            self._is_up_to_date = is_newton or self._penalty is before
        return move if self._penalty is before else model.move(self._penalty)

    def _is_saturating(self, model: Newton | Lbfgs, totals: Totals) -> bool:
        """Whether a row with a wild value has most of some weight's curvature, and is losing it.

        The gap then looks small, though the other rows have yet to move that weight.
        """
        if isinstance(model, Lbfgs):
            return False
        last, self._last_diagonal = self._last_diagonal, model.diagonal
        is_wild = model.diagonal[1:] > 4 * totals.curvature * self._sizes[1:]
        is_wild &= self._penalty.movable[1:] & (100 * self._sizes[1:] < self._metric[1:])
        return bool((is_wild & (model.diagonal < 0.6 * last)[1:]).any())

    def _allowed_gap(self, value: float, is_newton: bool) -> float:
        rounding = 1e-13 * max(self._first_loss, 0 if self._goal.family.dispersed else self._survey.weight)
        if self._rows.is_exact:
            return max(1e-12 * value, rounding)
        if self._goal.tolerance is not None:
            return max(self._goal.tolerance * value, rounding)
        if is_newton:
            return max(min((0.1 if self._prior else 1e-4) * self._noise.nat, 1e-6 * value), rounding)
        if self._prior:
            return max(0.005 * self._prior.determined, rounding)
        return max(min(1e-4 * self._noise.nat, 1e-9 * value), rounding)

    def _order(self, step: int, outputs: int, wants_curvature: bool) -> int:
        """Newton takes over once L-BFGS has spent, or can be expected to spend, as much as it would."""
        survey, size = self._survey, len(self._survey.ids) * outputs
        if self._rows.is_exact:
            return HESSIAN
        if size <= MOST_NEWTON_WEIGHTS:
            products = survey.rows * size * (size / BLAS_GAIN + 4)
            products = min(products, survey.pairs) if outputs == 1 else products
            hessian = products + size**3 / BLAS_GAIN * (6 if self._prior else 1)
            scan = survey.moments[:, ROWS].sum() * (1 + outputs + self._rows.entry_cost)
            if _USUAL_NEWTON_STEPS * hessian <= _FREE_WORK + (_USUAL_LBFGS_STEPS + step) * scan:
                return HESSIAN
        return DIAGONAL if step in (0, 2) or step % 8 == 0 or wants_curvature else GRADIENT

    def _search(self, model: Newton | Lbfgs, weights: Array, value: float, move: Move, order: int) -> Found:
        """A point that is low enough, with its sums and objective. None if rounding hides any gain.

        L-BFGS shortens its step. Newton damps it, since a saturated row has a gradient but no curvature, and so asks
        for an endless step in its own features alone.
        """
        length, penalty = 1.0, self._penalty
        for _ in range(_MOST_CUTS):
            if isinstance(model, Newton) and self._damping:
                move = model.move(penalty, self._damping * self._metric)
            trial = _along(weights, move, length)
            (sums,) = yield [self._query(trial, order)]
            rise = sums.totals.loss + penalty.value(trial) - value
            if rise <= -2e-4 * length * move.gap + 1e-14 * value:
                self._damping *= 0.1 if rise < -0.75 * move.gap else 0.5 if rise < -0.25 * move.gap else 1
                return trial, sums, value + rise
            if length * move.gap <= 1e-13 * value:
                break
            # The least of the parabola that has the slope at the start and this rise.
            share = length * move.gap / (rise + 2 * length * move.gap) if math.isfinite(rise) else 0.25
            if isinstance(model, Newton):
                curvature = 2 * move.gap / np.vdot(self._metric * move.change, move.change)
                self._damping += curvature * (1 / min(max(share, 0.02), 0.4) - 1)
            else:
                length *= min(max(share, 0.02), 0.5)
        return None

    def _solution(
        self, weights: Array, history: list[float], converged: bool, model: Newton | Lbfgs, is_flattening: bool
    ) -> Solution:
        goal, survey, penalty = self._goal, self._survey, self._penalty
        # Beside an intercept that cannot take up a shift, such a feature is lost to rounding.
        is_far = (survey.shifts - self._shifts) ** 2 > 1e10 * survey.variances
        if not goal.has_free_intercept:
            converged &= not is_far.any() or is_far.sum() + (penalty.movable[:, 0] & (survey.variances == 0)).sum() < 2
        assert self._measured is not None
        firsts, seconds = self._measured
        centred = seconds - firsts**2 / np.maximum(firsts[0], 1e-300) * goal.has_free_intercept
        is_centred = survey.is_full & ~(survey.is_flag & bool(goal.earlier))
        curvatures = np.where(is_centred[:, None], np.maximum(centred, 0), seconds)
        curvatures[0] = seconds[0]
        is_certain = (curvatures.max(axis=1) < 1e-3 * self._noise.nat * self._sizes[:, 0]).any()
        can_run_away = goal.family.separable and goal.strength == 0 and not goal.bounds
        is_separated = bool(can_run_away and (is_certain or (converged and is_flattening)))
        return Solution(
            coordinates=self._coordinates,
            shifted=weights,
            history=[each / survey.weight for each in history],
            converged=converged and not is_separated,
            is_separated=is_separated,
            penalty=penalty,
            prior=self._prior,
            totals=self._totals,
            noise=self._noise,
            gradient=model.gradient_at(weights),
            curvatures=curvatures,
            newton=model if isinstance(model, Newton) else None,
            numbers=model.products(np.flatnonzero(self._is_number)) if len(goal.layout.forecast) else None,
        )


def _can_fit_noise(goal: Goal, survey: FeatureSurvey) -> bool:
    """Whether a log link has curves, or labels of 0, with which its weights can run away. It starts from a constant."""
    is_log = isinstance(goal.family, Glm) and goal.family.link == 0
    return is_log and (bool(goal.layout.curves) or (goal.family.separable and survey.label_range[0] == 0))


class NoStartError(InputError):
    def __str__(self) -> str:
        return "No weights were found whose predictions this family allows. Use the log link, or fit an intercept."


def _along(weights: Array, move: Move, length: float) -> Array:
    point = weights + (move.change if length == 1 else length * move.change)
    return np.clip(point, *move.box) if move.box else point
