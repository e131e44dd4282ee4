"""The penalty where none is set: one Gaussian prior, taken from the rows. `docs/solver.md` gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.solver.families import Family
from fregata_py.solver.lbfgs import Lbfgs
from fregata_py.solver.newton import Newton, Spectrum
from fregata_py.solver.noise import Noise
from fregata_py.solver.objective import Penalty, Totals

_WORTH_NATS, _WORTH_SHARE = 8.0, 0.0005
"""The prior is used only if it should save so many nats on as many new rows, and this share of their loss."""
_FAINT = 1e-4
"""The precision on a weight that the rows barely know. It is this small because its pull spreads to correlated ones."""
_OVERLAP = 0.5
"""A diagonal counts correlated features as if each were alone. That is exact for a feature of which the rows say
little, so only one that they seem to determine is discounted, by this share."""
_MOST_CHANGE, _MOST_REVISIONS = 32.0, 16

Curvature = Newton | Lbfgs


class Prior:
    """Each weight, times its feature's usual size, has the precision `strength`."""

    def __init__(self, family: Family, squared_sizes: Array, rows: float, groups: Sequence[Array]) -> None:
        """Each of `groups` has the slots of one column's levels."""
        self._family, self._sizes, self._rows, self._groups = family, squared_sizes, rows, groups
        self._likeliest, self._tried, self._is_needed = 0.0, list[float](), False
        self._unsure = np.zeros(squared_sizes.shape, bool)
        self.strength = 0.0
        self.determined = 0.0
        """How many weights the rows determine, times the noise."""

    def first(self, model: Curvature, penalty: Penalty, noise: Noise, weights: Array) -> Penalty:
        """A guess from the size of the starting weights, which one pass of GSA leaves about right."""
        unit = noise.gradient or 1.0
        squares, factor = unit * np.vdot(self._sizes * weights, weights), 1.0
        spectrum = model.spectrum(replace(penalty, l2=unit * self._sizes), weights)
        for _ in range(10):
            self.determined = unit * max(self._count(_scaled(spectrum, factor), model), 0.01)
            factor = self.determined / squares if squares else 1
        self.determined = min(self.determined, unit * self._rows)
        self.strength = self._likeliest = _on_grid(unit * factor)
        return replace(penalty, l2=self.strength * self._sizes)

    def revised(self, model: Curvature, penalty: Penalty, noise: Noise, totals: Totals, least: Array) -> Penalty:
        """Near the optimum, which is expected at `least`. With no change, it gives the same penalty back."""
        if len(self._tried) > _MOST_REVISIONS:
            return penalty
        known, is_exact = self._likeliest, isinstance(model, Newton)
        likely = penalty if self.strength else replace(penalty, l2=known * self._sizes)
        spectrum = model.spectrum(likely, least if self.strength else model.least(likely))
        factor = _on_grid(self._fixed_point(spectrum, noise.gradient, model))
        if not is_exact:  # Every change costs L-BFGS some steps, and new rows barely notice a factor of 2.
            factor = 1 if 0.6 < factor < 1.7 else min(max(factor, 1 / 4), 4)
        self._likeliest, spectrum = _on_grid(known * factor), _scaled(spectrum, factor)
        self.determined = noise.gradient * min(self._count(spectrum, model), self._rows)

        is_worth = self._is_worth(model, penalty, spectrum, noise, totals)
        # The model without the prior may show that it was needed. Then it stays.
        self._is_needed |= is_worth and not self.strength and self._family.separable
        if isinstance(model, Newton) and not (is_worth or self._is_needed) and self._groups:
            self._is_needed = _is_much(self._saved_on_new_levels(model, penalty), min(noise), totals)
        strength, unsure = self._likeliest * (is_worth or self._is_needed), self._unsure
        if self._family.separable and not strength:  # A level whose rows are all of one class has no finite weight.
            self._unsure = unsure | (model.diagonal.max(axis=1, keepdims=True) < noise.nat * self._sizes)
        if strength == self.strength and np.array_equal(unsure, self._unsure):
            return penalty
        if strength != self.strength:  # One that keeps coming round would do so for ever.
            self._tried += [strength] * (_MOST_REVISIONS if self._tried.count(strength) > is_exact else 1)
        self.strength = strength
        return replace(penalty, l2=self._sizes * (strength or _FAINT * noise.nat * self._unsure))

    def _is_worth(self, model: Curvature, penalty: Penalty, spectrum: Spectrum, noise: Noise, totals: Totals) -> bool:
        """By Stein's estimate of its saving on new rows: the noise that it does not fit, less the fit it loses."""
        factor = 1.0
        if isinstance(model, Newton) and self._family.dispersed and noise.nat < noise.gradient:
            # Uneven weights add noise. The test takes them for precisions, as weighted least squares does.
            factor = noise.nat / noise.gradient
            factor *= self._fixed_point(_scaled(spectrum, factor), noise.nat, model)
            spectrum, noise = _scaled(spectrum, factor), Noise(noise.nat, noise.nat)
        likely = replace(penalty, l2=factor * self._likeliest * self._sizes)
        counts = spectrum.counts * (spectrum.shrinkage < 1 - 1e-6)
        rank = counts.sum()
        # The saving grows as the weights near the rows in number. A row that is predicted surely counts for little.
        crowding = self._rows / max(self._rows - rank, 1)
        if self._family.separable:
            unsure_rows = totals.curvature / max(noise.nat, 1e-300)
            crowding = max(crowding, unsure_rows / max(unsure_rows - rank, 1e-9))
        if isinstance(model, Newton):
            shrunk, nat = counts @ spectrum.shrinkage, min(noise)
            gain = shrunk * (1 + crowding) / 2 - model.lost_to(likely) / max(noise.gradient, 1e-300)
        else:  # A diagonal cannot show that correlated features are determined, so it takes them all for shrunk.
            gain, nat = rank * crowding / 2, noise.gradient
        return _is_much(gain * nat, nat, totals)

    def _saved_on_new_levels(self, model: Newton, penalty: Penalty) -> float:
        """The loss that the prior should save on as many rows whose levels are new, in the column where it is most.

        If a level nearly determines a number, as a route does its distance, their weights can be large and cancel. A
        new level then leaves the number's weight with nothing to cancel it.
        """
        kept, free = (model.least(replace(penalty, l2=each * self._sizes)) for each in (self._likeliest, 0.0))
        changes, saved = free - kept, 0.0
        if self._family.separable and changes.shape[1] > 1:  # What all classes share changes no probability.
            changes -= changes.mean(axis=1, keepdims=True)
        for slots in self._groups:
            curvatures = model.diagonal[slots] + 1e-300
            centred = changes[slots] - np.average(changes[slots], 0, curvatures)
            saved = max(saved, float(np.sum(curvatures * centred**2)) / 2)
        return saved

    def _count(self, spectrum: Spectrum, model: Curvature) -> float:
        """The weights that the rows determine. It allows for their fit making residuals understate the noise."""
        shares = 1 - spectrum.shrinkage
        if isinstance(model, Lbfgs):
            return float(spectrum.counts @ (shares * (1 - _OVERLAP * shares)))
        count = float(spectrum.counts @ shares)
        return count * self._rows / max(self._rows - count, 1)

    def _fixed_point(self, spectrum: Spectrum, noise: float, model: Curvature) -> float:
        """MacKay's: twice the penalty is the noise times the number of determined weights. Gives a factor on it."""
        factor = 1.0
        for _ in range(30):
            found = _scaled(spectrum, factor)
            if (count := self._count(found, model)) < 0.01:
                break
            factor *= noise * count / max(found.squares.sum(), 1e-300)
            factor = min(max(factor, 1 / _MOST_CHANGE), _MOST_CHANGE)
        return factor


def _is_much(saving: float, nat: float, totals: Totals) -> bool:
    return bool(saving > max(_WORTH_NATS * nat, _WORTH_SHARE * totals.loss))


def _scaled(spectrum: Spectrum, factor: float) -> Spectrum:
    """Under a penalty that is so many times as strong."""
    stiffening = 1 - spectrum.shrinkage + factor * spectrum.shrinkage
    return Spectrum(
        factor * spectrum.shrinkage / stiffening, factor * spectrum.squares / stiffening**2, spectrum.counts
    )


def _on_grid(strength: float) -> float:
    """A power of √2, so that the choice settles, and seldom depends on where the fit began."""
    return 2 ** (round(2 * math.log2(max(strength, 1e-200))) / 2)
