"""The penalty where none is set: a Gaussian prior for each block, taken from the rows. See `docs/solver.md`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.solver.evidence import FullPosterior, Spectrum, on_grid
from fregata_py.solver.families import Family
from fregata_py.solver.layout import LEVELS, PERIODS, Blocks
from fregata_py.solver.lbfgs import DiagonalPosterior, Lbfgs
from fregata_py.solver.newton import Newton
from fregata_py.solver.noise import Noise
from fregata_py.solver.objective import Penalty, Totals
from fregata_py.solver.survey import ROWS, WEIGHT, FeatureSurvey

_WORTH_NATS = 8.0  # The priors that are lifted may together forgo so many nats on as many new rows...
_WORTH_SHARE = 0.0005  # ...or this share of their loss.
_WEAK_SCALE = 2.5  # Of the weak prior, in the margin's units.
_DETERMINED = 0.5  # The largest standard error of a level that the rows determine, in the same units.
_APART = 5.0  # A weight so many of its prior's deviations from 0 is not one of its block's crowd...
_APART_ROWS = 10  # ...unless it has fewer rows than this, when one wild label could have put it there.
_OVERLAP = 0.5
"""A diagonal counts correlated features as if each were alone. That is exact for a feature of which the rows say
little, so only one that they seem to determine is discounted, by this share."""
_LEAST_NATS = 0.05  # Of marginal likelihood, for which a narrow model changes a strength.
_MOST_CHANGE = 32.0  # Of a strength, in one revision.
_MOST_WIDE_CHANGE = 4.0  # Towards a weaker prior, which a diagonal asks for too readily.
_FIXED_POINT_STEPS = 100  # An idle block needs many, since each gains little on the last.
_MOST_REVISIONS = 16

Curvature = Newton | Lbfgs
Variances = Callable[[Newton, Penalty], Array]
"""Of the weights under a penalty, for each unit of noise. NaN for those that others can stand in for."""


class Prior:
    """Each weight, times its feature's size, has its block's precision, or the weak prior, or none."""

    def __init__(
        self, family: Family, survey: FeatureSurvey, blocks: Blocks, unit: float, variances: Variances
    ) -> None:
        """`unit` is a large change in the margin."""
        self._family, self._blocks, self._unit, self._variances = family, blocks, unit, variances
        self._rows, self._feature_rows = survey.rows, survey.moments[:, ROWS]
        self._likeliest = np.zeros(len(blocks))
        """The strengths that maximise the marginal likelihood."""
        self._is_needed = blocks.kinds == PERIODS
        """For each block, whether its prior must stay. Periods repeat the calendar, and must not take its place."""
        self._is_open, self._is_weak, self._is_apart = np.zeros((3, len(blocks.sizes)), bool)
        """For each slot: whether the rows leave it open, whether it needs the weak prior, and whether it stands out."""
        self._has_levels = blocks.spread(blocks.kinds == LEVELS)
        self._is_commonest = np.zeros(len(blocks.sizes), bool)
        """A prior on one level alone moves no prediction, but gives a rare level something to be drawn towards."""
        self._is_commonest[[slots[survey.moments[slots, WEIGHT].argmax()] for slots in blocks.slots]] = True
        entries = np.array([self._feature_rows[slots].sum() / self._rows for slots in blocks.slots])
        self._overlaps = _OVERLAP * (1 - 1 / np.maximum(entries, 1))
        """For each block. One that gives a row a single feature has none."""
        self._weak_l2 = np.zeros(len(blocks.sizes))
        self._tried: list[bytes] = []
        self.strengths = np.zeros(len(blocks))
        """For each block: its likeliest strength, or 0 if its prior is lifted."""
        self.determined = 0.0
        """How many weights the rows determine, times the noise."""

    @property
    def is_shrunk(self) -> Array:
        """For each slot, whether it has its block's prior."""
        return self._blocks.spread(self.strengths > 0) & ~self._is_apart

    def _l2(self, strengths: Array, with_weak: bool = True) -> Array:
        l2 = self._blocks.spread(strengths) * self._blocks.sizes
        is_weak = np.where(l2 > 0, self._is_apart, self._is_weak & with_weak)
        is_like_others = is_weak & (self._is_open | self._is_commonest) & self._has_levels & ~self._is_apart
        l2[is_weak] = self._weak_l2[is_weak]
        if is_like_others.any():  # A column that needs no prior still tells what to expect of a rare level.
            l2 = np.maximum(l2, self._blocks.spread(self._likeliest) * is_like_others)
        return l2[:, None]

    def _spectrum(self, posterior: FullPosterior | DiagonalPosterior, block: int) -> Spectrum:
        slots = self._blocks.slots[block]
        return posterior.spectrum(slots[~self._is_apart[slots]])._replace(overlap=self._overlaps[block])

    def first(self, model: Curvature, penalty: Penalty, noise: Noise, weights: Array) -> Penalty:
        """A guess from the size of the starting weights, which one pass of GSA leaves about right."""
        unit, sizes = noise.gradient or 1.0, self._blocks.sizes[:, None]
        trial = unit / self._unit**2
        posterior = model.posterior(replace(penalty, l2=trial * sizes), weights)
        for block, slots in enumerate(self._blocks.slots):
            spectrum, factor = self._spectrum(posterior, block), 1.0
            squares = trial * np.vdot(sizes[slots] * weights[slots], weights[slots])
            for _ in range(10):
                count = self._count(spectrum.scaled(factor))
                determined = unit * max(count * self._understatement(spectrum, count), 0.01)
                factor = determined / squares if squares else 1
            self._likeliest[block] = trial * factor
            self.determined += determined
        self.determined = min(self.determined, unit * self._rows)
        self.strengths = self._likeliest = on_grid(self._likeliest)
        return replace(penalty, l2=self._l2(self.strengths))

    def revised(self, model: Curvature, penalty: Penalty, noise: Noise, totals: Totals, least: Array) -> Penalty:
        """Near the optimum, which is expected at `least`. With no change, it gives the same penalty back."""
        if len(self._tried) > _MOST_REVISIONS or not len(self._blocks):
            return penalty
        likely = replace(penalty, l2=self._l2(self._likeliest))
        shrunk = least if self.strengths.all() else model.least(likely)
        if isinstance(model, Lbfgs):  # Each block is judged with the others as they are, and not as they might be.
            shrunk = np.where(self._blocks.spread(self.strengths > 0)[:, None], least, shrunk)
        before = self._likeliest
        spectra = self._maximise(model, likely, noise, totals, shrunk)
        self._set_apart(model, likely, noise, shrunk, self._likeliest > 0.6 * before)
        is_kept = self._worth_keeping(spectra, noise, totals)
        if isinstance(model, Lbfgs):  # It has no covariance, so it cannot tell that levels are determined.
            is_kept |= self._blocks.kinds == LEVELS
        # The model without a prior may show that it was needed. Then it stays.
        self._is_needed |= is_kept & (self.strengths == 0) & self._family.separable
        self.strengths = self._likeliest * (is_kept | self._is_needed)
        self._update_weak_l2(model, noise, least)
        self._find_undetermined(model, replace(penalty, l2=self._l2(self.strengths, with_weak=False)), noise)

        l2 = self._l2(self.strengths)
        if np.array_equal(l2, penalty.l2):
            return penalty
        state = np.append(self.strengths, l2.sum()).tobytes()
        is_cycling = self._tried.count(state) > isinstance(model, Newton)
        self._tried += [state] * (_MOST_REVISIONS if is_cycling else 1)
        return replace(penalty, l2=l2)

    def _maximise(
        self, model: Curvature, likely: Penalty, noise: Noise, totals: Totals, least: Array
    ) -> list[Spectrum]:
        """Bring each block's likeliest strength up to date in turn. Gives their spectra under the new strengths."""
        posterior, is_wide = model.posterior(likely, least), isinstance(model, Lbfgs)
        factors, counts = np.ones(len(self._blocks)), np.zeros(len(self._blocks))
        for _ in range(1 if is_wide or len(self._blocks) == 1 else 2):
            spectra = []
            for block in range(len(self._blocks)):
                spectrum = self._spectrum(posterior, block)
                others = counts.sum() - counts[block]
                factor = float(on_grid(np.array(self._fixed_point(spectrum, noise.gradient, others))))
                if not spectrum.is_exact:
                    factor = max(factor, 1 / _MOST_WIDE_CHANGE)
                if isinstance(posterior, FullPosterior) and len(self._blocks) > 1:
                    posterior.rescale(factor)
                factors[block] *= factor
                spectra.append(spectrum.scaled(factor))
                counts[block] = max(self._count(spectrum), self._count(spectra[-1]))
        # Every change costs steps, and new rows barely notice a factor of 2, or a block that determines few weights.
        gains = counts * np.minimum(np.log(factors) ** 2 / 4, 1 / 2) * noise.gradient
        least_gain = (
            max(_WORTH_SHARE * totals.loss, _WORTH_NATS * noise.gradient) / 4
            if is_wide
            else _LEAST_NATS * noise.gradient
        )
        is_far = (factors < 0.6) | (factors > 1.7) | (not is_wide)
        if not (is_far & ((gains > least_gain) | (factors < 1 / 4))).any():
            spectra = [spectrum.scaled(1 / factor) for spectrum, factor in zip(spectra, factors, strict=True)]
            factors[:] = 1
        self._likeliest = on_grid(self._likeliest * factors)
        self.determined = noise.gradient * min(sum(map(self._count, spectra)), self._rows)
        return spectra

    def _worth_keeping(self, spectra: list[Spectrum], noise: Noise, totals: Totals) -> Array:
        """Priors are lifted, from the least useful up, for as long as what they would all save stays small.

        The saving on new rows is Stein's estimate: the noise that a prior does not fit, less the fit that it loses.
        """
        rank = sum(spectrum.ranks.sum() for spectrum in spectra)
        determined = [float(spectrum.counts @ (1 - spectrum.shrinkage)) for spectrum in spectra]
        savings = np.zeros(len(spectra))
        for block, spectrum in enumerate(spectra):
            others = sum(determined) - determined[block]
            # The saving grows as the weights near the rows in number. A row that is predicted surely counts for little.
            weights = min(rank, others + spectrum.ranks.sum())
            crowding = self._rows / max(self._rows - weights, 1)
            if self._family.separable:
                unsure_rows = totals.curvature / max(noise.nat, 1e-300)
                crowding = max(crowding, unsure_rows / max(unsure_rows - weights, 1e-9))
            gain, nat = self._gain(spectrum, noise, crowding, others)
            savings[block] = gain * nat / max(_WORTH_NATS * nat, _WORTH_SHARE * totals.loss, 1e-300)
        savings[self._is_needed] = np.inf
        order, is_kept = np.argsort(savings, kind="stable"), np.zeros(len(spectra), bool)
        is_kept[order] = np.cumsum(np.maximum(savings[order], 0)) > 1
        return is_kept

    def _gain(self, spectrum: Spectrum, noise: Noise, crowding: float, others: float) -> tuple[float, float]:
        """One block's saving in nats, and the loss that is worth a nat."""
        if not spectrum.is_exact:  # It cannot show that correlated features are determined, so all count as shrunk.
            return spectrum.ranks.sum() * crowding / 2, noise.gradient
        if self._family.dispersed and noise.nat < noise.gradient:
            # Uneven weights add noise. The test takes them for precisions, as weighted least squares does.
            spectrum = spectrum.scaled(noise.nat / noise.gradient)
            spectrum = spectrum.scaled(self._fixed_point(spectrum, noise.nat, others))
            noise = Noise(noise.nat, noise.nat)
        shrunk = spectrum.ranks @ spectrum.shrinkage
        return shrunk * (1 + crowding) / 2 - spectrum.lost / max(noise.gradient, 1e-300), min(noise)

    def _set_apart(self, model: Curvature, likely: Penalty, noise: Noise, least: Array, is_settled: Array) -> None:
        """A strong effect among idle ones would be shrunk with them. It gets the weak prior instead.

        `is_settled` flags the blocks whose prior in `likely` is not much too strong.
        """
        l2 = likely.l2[:, 0]
        is_far = l2 * np.square(least).mean(axis=1) > _APART**2 * noise.gradient
        is_pulled = l2 > 0.1 * model.diagonal.mean(axis=1)
        self._is_apart |= is_far & is_pulled & self._blocks.spread(is_settled) & (self._feature_rows >= _APART_ROWS)

    def _update_weak_l2(self, model: Curvature, noise: Noise, least: Array) -> None:
        """The weak prior is log(1 + (w / scale)²) / 2. This is the Gaussian one that has its slope at `least`.

        The scale grows with the weights that the rows determine in the same block.
        """
        sizes = self._blocks.own_sizes
        squares = sizes * np.square(least).max(axis=1)
        known = (squares[slots[~(self._is_open | self._is_apart)[slots]]] for slots in self._blocks.slots)
        usual = self._blocks.spread(np.array([each.sum() / max(len(each), 1) for each in known]))
        l2 = noise.nat * sizes / ((_WEAK_SCALE * self._unit) ** 2 + usual + squares)
        reach = 2 if isinstance(model, Newton) else 8  # It stands until it is off by this factor.
        is_stale = (l2 > reach * self._weak_l2) | (reach * l2 < self._weak_l2)
        self._weak_l2[is_stale] = on_grid(l2[is_stale])

    def _find_undetermined(self, model: Curvature, kept: Penalty, noise: Noise) -> None:
        """Among the weights that have no prior, mark for the weak one those that the rows leave open."""
        blocks, is_lifted = self._blocks, self._blocks.spread(self.strengths == 0)
        has_levels = self._has_levels
        is_judged = is_lifted & ~self._is_open & (has_levels | self._family.separable)
        if not is_judged.any():
            return
        variances = 1 / np.maximum(model.diagonal.max(axis=1), 1e-300)
        # Flags are judged beside each other, and a column's levels also beside the numbers that they may determine.
        is_number = (blocks.sizes > 0) & ~blocks.is_flag
        among_flags = replace(kept, movable=kept.movable & ~is_number[:, None])
        for is_own, penalty in (blocks.is_flag & ~has_levels, among_flags), (has_levels, kept):
            if isinstance(model, Newton) and (is_judged & is_own).any():
                joint = self._variances(model, penalty)[:, : model.diagonal.shape[1] - self._family.extra].max(axis=1)
                variances = np.where(is_own, np.nan_to_num(joint, nan=math.inf), variances)
        errors = np.sqrt(noise.nat * variances * np.maximum(blocks.own_sizes, 1e-300)) / self._unit
        self._is_open |= is_judged & (errors > np.where(has_levels, _DETERMINED, _WEAK_SCALE))
        self._is_weak = self._is_open.copy()
        # Levels are known only beside each other, so a prior on one would mean nothing unless all had it.
        for slots, kind in zip(blocks.slots, blocks.kinds, strict=True):
            if kind == LEVELS:
                self._is_weak[slots] = self._is_weak[slots].any()

    def _count(self, spectrum: Spectrum) -> float:
        """The weights that the rows determine."""
        shares = 1 - spectrum.shrinkage
        return float(spectrum.counts @ (shares * (1 - spectrum.overlap * shares * (not spectrum.is_exact))))

    def _understatement(self, spectrum: Spectrum, count: float) -> float:
        """The factor by which residuals understate the noise, where the fit has determined so many weights."""
        if spectrum.is_exact:
            return self._rows / max(self._rows - count, 1)
        return self._rows / max(self._rows - count * self._family.dispersed, self._rows / 2)

    def _fixed_point(self, spectrum: Spectrum, noise: float, others: float) -> float:
        """MacKay's: twice the penalty is the noise times the number of determined weights. Gives a factor on it.

        `others` is how many weights the rows determine in other blocks.
        """
        noise *= self._understatement(spectrum, self._count(spectrum) + others)
        factor = start = spectrum.likeliest_factor(noise) if spectrum.is_exact else 1.0
        for _ in range(_FIXED_POINT_STEPS):
            found = spectrum.scaled(factor)
            count, before = self._count(found), factor
            change = noise * count / max(found.squares.sum(), 1e-300)
            if not count or (count < 0.01 and change > 1):
                break
            factor = min(max(factor * change, start / _MOST_CHANGE), start * _MOST_CHANGE)
            if abs(factor / before - 1) < 1e-3:
                break
        return factor
