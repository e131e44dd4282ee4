"""The penalty where none is set: a Gaussian prior for each block, taken from the rows. See `docs/solver.md`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.optim.evidence import FullPosterior, Spectrum, on_grid
from fregata_py.optim.families import Family
from fregata_py.optim.layout import LEVELS, MODES, PERIODS, TRENDS, WORDS, Blocks
from fregata_py.optim.lbfgs import DiagonalPosterior, Lbfgs
from fregata_py.optim.newton import Newton
from fregata_py.optim.noise import Noise
from fregata_py.optim.objective import Penalty, Totals
from fregata_py.optim.survey import ROWS, FeatureSurvey
from fregata_py.optim.weak_prior import Variances, WeakPrior

_WORTH_NATS = 8.0  # The priors that are lifted may together forgo so many nats on as many new rows...
_WORTH_SHARE = 0.0005  # ...or this share of their loss.
_OVERLAP = 0.5
"""A diagonal counts correlated features as if each were alone. That is exact for a feature of which the rows say
little, so only one that they seem to determine is discounted, by this share."""
_STANDING = 0.6, 1.7  # A wide model lets a strength stand that is within these factors of the likeliest.
_LEAST_NATS = 0.05  # Of marginal likelihood, for which a narrow model changes a strength.
_LEAST_SHAPE_NATS = 0.5  # The same for a band of a curve. There are many, and some are always a little off.
_MOST_CHANGE = 32.0  # Of a strength, in one revision.
_MOST_WIDE_CHANGE = 4.0  # Towards a weaker prior, which a diagonal asks for too readily.
_FIXED_POINT_STEPS = 100  # An idle block needs many, since each gains little on the last.
_MOST_REVISIONS = 16

Curvature = Newton | Lbfgs


class Prior:
    """Each weight, times its feature's size, has its block's precision, or the weak prior, or none."""

    def __init__(
        self, family: Family, survey: FeatureSurvey, blocks: Blocks, unit: float, variances: Variances
    ) -> None:
        """`unit` is a large change in the margin."""
        self._family, self._blocks, self._unit, self._rows = family, blocks, unit, survey.rows
        self._weak = WeakPrior(family, survey, blocks, unit, variances)
        self._likeliest = np.zeros(len(blocks))
        """The strengths that maximise the marginal likelihood."""
        self._is_needed = np.isin(blocks.kinds, (PERIODS, TRENDS, MODES))
        """For each block, whether its prior must stay. A time must not take the place of what moves with it."""
        entries = np.array([survey.moments[slots, ROWS].sum() / self._rows for slots in blocks.slots])
        entries[blocks.kinds == MODES] = 1  # They are uncorrelated.
        self._overlaps = _OVERLAP * (1 - 1 / np.maximum(entries, 1))
        """For each block. One that gives a row a single feature has none."""
        self._last_factors = np.ones(len(blocks))
        self._tried: list[bytes] = []
        self.strengths = np.zeros(len(blocks))
        """For each block: its likeliest strength, or 0 if its prior is lifted."""
        self.determined = 0.0
        """How many weights the rows determine, times the noise."""

    @property
    def is_shrunk(self) -> Array:
        """For each slot, whether it has its block's prior."""
        return self._blocks.spread(self.strengths > 0) & ~self._weak.is_apart

    def _l2(self, strengths: Array) -> Array:
        """Of the blocks that have a strength."""
        return self._weak.beside(self._blocks.spread(strengths) * self._blocks.sizes)[:, None]

    def _spectrum(self, posterior: FullPosterior | DiagonalPosterior, block: int) -> Spectrum:
        slots = self._blocks.slots[block]
        return posterior.spectrum(slots[~self._weak.is_apart[slots]])._replace(overlap=self._overlaps[block])

    def first(self, model: Curvature, penalty: Penalty, noise: Noise, weights: Array) -> Penalty:
        """A guess from the size of the starting weights, which one pass of GSA leaves about right."""
        unit, sizes = noise.gradient or 1.0, self._blocks.sizes[:, None]
        trial = unit / self._unit**2
        if penalty.bounds:  # A weight that a bound holds away from 0 says nothing of their size.
            weights = weights - np.clip(0, *penalty.bounds)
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
        is_settled = self._blocks.spread(self._likeliest > _STANDING[0] * before)  # Or all would seem to stand apart.
        self._weak.find_apart(model, likely.l2[:, 0] * is_settled, noise, shrunk)
        is_kept = self._worth_keeping(spectra, noise, totals)
        if isinstance(model, Lbfgs):  # It has no covariance, so it cannot tell that levels are determined.
            is_kept |= self._blocks.kinds == LEVELS
        # The model without a prior may show that it was needed. Then it stays.
        self._is_needed |= is_kept & (self.strengths == 0) & self._family.separable
        self.strengths = self._likeliest * (is_kept | self._is_needed)
        self._weak.follow(model, noise, least)
        kept = replace(penalty, l2=self._l2(self.strengths))
        self._weak.find_open(model, kept, noise)
        if isinstance(model, Newton):
            self._weak.limit_pull(model, kept, noise)

        l2 = np.where(kept.l2 > 0, kept.l2, self._weak.in_place_of(self._blocks.spread(self._likeliest))[:, None])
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
                # Words nearly separate the classes, so after a weakening the curvature fades, and this overshoots.
                if self._blocks.kinds[block] == WORDS and (last := self._last_factors[block]) < 1 < factor:
                    factor = min(factor, float(on_grid(last**-0.5)))
                if isinstance(posterior, FullPosterior) and len(self._blocks) > 1:
                    posterior.rescale(factor)
                factors[block] *= factor
                spectra.append(spectrum.scaled(factor))
                counts[block] = max(self._count(spectrum), self._count(spectra[-1]))
        is_shape = self._blocks.kinds == MODES
        if not _is_worth_changing(factors, counts, is_shape, is_wide, totals.loss / max(noise.gradient, 1e-300)):
            spectra = [spectrum.scaled(1 / factor) for spectrum, factor in zip(spectra, factors, strict=True)]
            factors[:] = 1
        self._last_factors = factors
        self._likeliest = on_grid(self._likeliest * factors)
        self.determined = noise.gradient * min(sum(map(self._count, spectra)), self._rows)
        return spectra

    def _worth_keeping(self, spectra: list[Spectrum], noise: Noise, totals: Totals) -> Array:
        """Priors are lifted, from the least useful up, for as long as what they would all save stays small.

        The saving on new rows is Stein's estimate: the noise that a prior does not fit, less the fit that it loses.
        """
        determined = [float(spectrum.counts @ (1 - spectrum.shrinkage)) for spectrum in spectra]
        savings = np.zeros(len(spectra))
        for block, spectrum in enumerate(spectra):
            others = sum(determined) - determined[block]
            # The saving grows as the weights near the rows in number. A row that is predicted surely counts for little.
            weights = others + spectrum.ranks.sum()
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


def _is_worth_changing(factors: Array, counts: Array, is_shape: Array, is_wide: bool, loss_in_nats: float) -> bool:
    """Every change costs steps, and new rows barely notice a factor of 2, or a block that determines few weights.

    For each block, `factors` has the change in its strength, and `counts` the weights that it determines.
    `is_shape` flags the bands of curves.
    """
    gains = counts * np.minimum(np.log(factors) ** 2 / 4, 1 / 2)
    is_worth = gains > np.where(is_shape, _LEAST_SHAPE_NATS, _LEAST_NATS)
    if is_wide:
        is_far = (factors < _STANDING[0]) | (factors > _STANDING[1])
        is_worth = is_far & (gains > max(_WORTH_SHARE * loss_in_nats, _WORTH_NATS) / 4)
    return bool((is_worth | (factors < 1 / _MOST_WIDE_CHANGE)).any())
