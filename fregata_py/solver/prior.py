"""The penalty where none is set: one Gaussian prior, taken from the rows. `docs/solver.md` gives the reasons."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.solver.families import Family
from fregata_py.solver.lbfgs import Lbfgs
from fregata_py.solver.newton import Newton, Spectrum
from fregata_py.solver.objective import Penalty, Totals

_WORTH_NATS, _WORTH_SHARE = 8.0, 0.0005
"""The prior is used only if it should save so many nats on as many new rows, and this share of their loss."""
_FAINT, _FAINT_SQUARES, _FAINT_SHRINKAGE = 0.25, 25.0, 0.03
_OVERLAP = 0.5
"""A diagonal counts correlated features as if each were alone. That is exact for a feature of which the rows say
little, so only one that they seem to determine is discounted, by this share."""
_MOST_CHANGE, _MOST_REVISIONS = 32.0, 16


class Prior:
    """Each weight, times its feature's usual size, has the precision `strength`."""

    def __init__(self, family: Family, squared_sizes: Array, rows: float) -> None:
        self._family, self._sizes, self._rows = family, squared_sizes, rows
        self._likeliest, self._tried = 0.0, list[float]()
        self.strength, self.is_dropped, self._is_needed = 0.0, False, False
        self.determined = 0.0
        """How many weights the rows determine, times the noise."""

    def first(
        self, model: Newton | Lbfgs, penalty: Penalty, totals: Totals, row_noise: float, weights: Array
    ) -> Penalty:
        """A guess from the size of the starting weights, which one pass of GSA leaves about right."""
        noise = self._noise(model, totals, row_noise) or 1.0
        squares, factor = noise * np.vdot(self._sizes * weights, weights), 1.0
        spectrum = model.spectrum(replace(penalty, l2=noise * self._sizes), weights)
        for _ in range(10):
            self.determined = noise * max(self._count(_scaled(spectrum, factor), model), 0.01)
            factor = self.determined / squares if squares else 1
        self.determined = min(self.determined, noise * self._rows)
        self._likeliest = _on_grid(noise * factor)
        return self._set(self._likeliest, penalty)

    def revised(
        self, model: Newton | Lbfgs, penalty: Penalty, totals: Totals, row_noise: float, least: Array
    ) -> Penalty:
        """Near the optimum, which is expected at `least`. `row_noise` is the loss that is worth a nat, if weights count
        rows.
        """
        noise, known, is_exact = self._noise(model, totals, row_noise), self._likeliest, isinstance(model, Newton)
        if len(self._tried) > _MOST_REVISIONS:
            return penalty
        likely = penalty if known == self.strength else replace(penalty, l2=known * self._sizes)
        spectrum = model.spectrum(likely, least if likely is penalty else model.least(likely))
        factor = _on_grid(self._fixed_point(spectrum, noise, model))
        # Every change costs L-BFGS some steps, and the loss on new rows barely notices a factor of 2.
        if not is_exact:
            factor = 1 if 0.6 < factor < 1.7 else min(max(factor, 1 / 4), 4)
        self._likeliest, spectrum = _on_grid(known * factor), _scaled(spectrum, factor)

        counts = spectrum.counts * (spectrum.shrinkage < 1 - 1e-6)
        # A diagonal cannot show that correlated features are determined, so it takes them all for shrunk.
        shrunk = counts @ spectrum.shrinkage if is_exact else counts.sum()
        # The gain grows as the weights near the rows in number. A row that is predicted surely counts for little.
        gain = shrunk / 2 * self._rows / max(self._rows - counts.sum(), 1)
        if self._family.separable:
            unsure_rows = totals.curvature / max(row_noise, 1e-300)
            gain = max(gain, shrunk / 2 * unsure_rows / max(unsure_rows - counts.sum(), 1e-9))
        nat = min(noise, row_noise) if is_exact else noise
        is_worth = gain > _WORTH_NATS and gain * nat > _WORTH_SHARE * totals.loss
        self.determined = noise * min(self._count(spectrum, model), self._rows)
        # The model without the prior may show that it was needed. Then it stays.
        self._is_needed |= is_worth and self.is_dropped and self._family.separable
        self.is_dropped = not (is_worth or self._is_needed)
        strength = self._faint(spectrum, row_noise) if self.is_dropped else self._likeliest
        if strength == self.strength:
            return penalty
        # A strength that keeps coming round would do so for ever.
        self._tried += [strength] * (_MOST_REVISIONS if self._tried.count(strength) >= 1 + is_exact else 1)
        return self._set(strength, penalty)

    def _noise(self, model: Newton | Lbfgs, totals: Totals, row_noise: float) -> float:
        """The gradient's variance over the curvature: for least squares, the mean squared residual.

        Where the family fixes it at 1, overfitting lowers it, and believing that would weaken the prior further. So it
        is raised by half, and has a floor. Under a diagonal the floor is lower, since the count is too high.
        """
        found = totals.squared_gradients / max(totals.curvature, 1e-300)
        if self._family.dispersed:
            return found
        return max(found, min(1.5 * found, 1.0), row_noise * (0.75 if isinstance(model, Newton) else 0.125))

    def _set(self, strength: float, penalty: Penalty) -> Penalty:
        self.strength = strength
        return replace(penalty, l2=strength * self._sizes)

    def _count(self, spectrum: Spectrum, model: Newton | Lbfgs) -> float:
        """The weights that the rows determine. It allows for their fit making residuals understate the noise."""
        shares = 1 - spectrum.shrinkage
        if isinstance(model, Lbfgs):
            return float(spectrum.counts @ (shares * (1 - _OVERLAP * shares)))
        count = float(spectrum.counts @ shares)
        return count * self._rows / max(self._rows - count, 1)

    def _fixed_point(self, spectrum: Spectrum, noise: float, model: Newton | Lbfgs) -> float:
        """MacKay's: twice the penalty is the noise times the number of determined weights. Gives a factor on it."""
        factor = 1.0
        for _ in range(30):
            found = _scaled(spectrum, factor)
            if (count := self._count(found, model)) < 0.01:
                break
            factor *= noise * count / max(found.squares.sum(), 1e-300)
            factor = min(max(factor, 1 / _MOST_CHANGE), _MOST_CHANGE)
        return factor

    def _faint(self, likeliest: Spectrum, row_noise: float) -> float:
        """Enough to keep weights finite where some rows can be separated, and 0 where it would do nothing."""
        strength = _on_grid(row_noise * _FAINT / (_FAINT_SQUARES + likeliest.squares.sum() / self._likeliest))
        is_felt = (_scaled(likeliest, strength / self._likeliest).shrinkage > _FAINT_SHRINKAGE).any()
        return strength if self._family.separable and is_felt else 0.0


def _scaled(spectrum: Spectrum, factor: float) -> Spectrum:
    """Under a penalty that is so many times as strong."""
    stiffening = 1 - spectrum.shrinkage + factor * spectrum.shrinkage
    return Spectrum(
        factor * spectrum.shrinkage / stiffening, factor * spectrum.squares / stiffening**2, spectrum.counts
    )


def _on_grid(strength: float) -> float:
    """A power of √2, so that the choice settles, and seldom depends on where the fit began."""
    return 2 ** (round(2 * math.log2(max(strength, 1e-200))) / 2)
