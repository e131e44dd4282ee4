"""The vectors while they are being learnt, with what the rows have said of each, and each field's prior."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fregata_py.core.rows import Array, aligned_zeros
from fregata_py.core.simd import LANES
from fregata_py.factorization import kernels
from fregata_py.factorization.kernels import BIAS, BIAS_PRECISION, BIAS_PULL, EXTRAS, NORM, PRECISION, PULL, SIGNAL
from fregata_py.factorization.rows import FactorRows
from fregata_py.factorization.slots import Slotting
from fregata_py.optim.families import Family
from fregata_py.optim.interactions import Interactions
from fregata_py.optim.state import INTERCEPT, State

_WINDOW_ROWS = 8192  # The family's loss is replaced by its parabola for so many rows at a time.
_COUNTED_ENTRIES = 1 << 16  # At a time.
_FIRST_SIZE = 0.4  # Of a common slot's random start, as a share of its prior's deviation.
_BIAS_DEVIATION = 0.06  # Of the margin's unit. A bias only has to undo what a slot's pairs add on average.
_MOST_CHANGE = 3.0  # Of a prior's precision, in one pass.
_LEAST_DETERMINED = 0.05  # A slot is idle if its rows' signal is under this share of its prior's precision.
_MOST_PRECISION = 1e30  # So that it fits a float32.


def learn(table: Array, factors: int, family: Family, noise: float, rows: Iterable[FactorRows]) -> None:
    """One pass. `noise` is the gradient's variance over the curvature."""
    for block in rows:
        signals = np.empty(np.diff(block.rows.indptr).max(initial=0), np.float32)
        for start in range(0, len(block), _WINDOW_ROWS):
            window = block.slice(start, start + _WINDOW_ROWS)
            before = scores(table, window)
            found = window.derivatives(family, before)
            weights = np.where(np.isfinite(found.loss), window.weights / noise, 0)
            with np.errstate(all="ignore"):
                curvatures = weights * found.curvature[:, 0]
                targets = curvatures * before - weights * found.gradient[:, 0]
                parabolas = [np.nan_to_num(each.astype(np.float32)) for each in (targets, curvatures)]
            sparse = window.rows.indptr, window.rows.indices, window.rows.values
            kernels.learn(*sparse, *parabolas, factors, table, _room(table), signals)


def scores(table: Array, rows: FactorRows) -> Array:
    found = np.empty(len(rows), np.float32)
    kernels.score(rows.rows.indptr, rows.rows.indices, rows.rows.values, table, _room(table), found)
    return found


def _room(table: Array) -> Array:
    return np.zeros(table.shape[1] - EXTRAS, np.float32)


def copied(table: Array) -> Array:
    """With each row at the start of a cache line."""
    copy = aligned_zeros(table.shape, np.float32)
    copy[:] = table
    return copy


@dataclass(frozen=True)
class Machine:
    slotting: Slotting
    factors: int
    table: Array
    """As the kernels take it. Its precisions and its signal are those that the last pass added."""
    priors: Array
    """For each field, the precision of each of its vectors' factors."""
    bias_prior: float

    @staticmethod
    def random(slotting: Slotting, rows: FactorRows, factors: int, unit: float, has_biases: bool, seed: int) -> Machine:
        """Under the first priors, a row's pairs add up to about `unit`.

        A rare slot starts near 0, since its few rows could not undo a random start.
        """
        values = rows.rows.values
        squares = np.einsum("i,i->", values, values, dtype=np.float64) / len(rows)
        variance = unit / math.sqrt(factors * max(squares * (squares - 1) / 2, 1))
        counts = _slot_counts(rows.rows.indices, len(slotting.fields))
        usual = np.median(counts[rows.rows.indices[: 1 << 16]])
        deviations = _FIRST_SIZE * np.sqrt(variance * counts / (counts + usual))
        table = aligned_zeros((len(counts), -(-factors // LANES) * LANES + EXTRAS), np.float32)
        table[:, :factors] = (
            np.random.default_rng(seed % 2**64).normal(size=(len(counts), factors)) * deviations[:, None]
        )
        priors = np.full(slotting.fields.max() + 1, 1 / variance)
        bias_prior = (_BIAS_DEVIATION * unit) ** -2 if has_biases else _MOST_PRECISION
        return Machine(slotting, factors, _with_norms(table), priors, bias_prior)

    def opening(self, carried: float, share: float) -> Array:
        """A table for a pass over a `share` of the rows. Its precisions have `carried` times those of the last pass."""
        table = copied(self.table)
        extras, priors = table[:, -EXTRAS:], self.priors[self.slotting.fields]
        counts = np.maximum(self.slotting.counts * share, 1)
        extras[:, PRECISION] = priors + carried * extras[:, PRECISION]
        extras[:, BIAS_PRECISION] = self.bias_prior + carried * extras[:, BIAS_PRECISION]
        extras[:, PULL] = priors / counts
        extras[:, BIAS_PULL] = self.bias_prior / counts
        extras[:, SIGNAL] = 0
        return table

    def after(self, opening: Array, change: Array, length: float = 1.0) -> Machine:
        """`change` is what a pass did to the `opening` table. The vectors and the biases go `length` times as far."""
        table = copied(change)
        moving = slice(table.shape[1] - EXTRAS + BIAS + 1)
        table[:, moving] = opening[:, moving] + length * change[:, moving]
        return replace(self, table=_with_norms(table))

    def with_likeliest_priors(self) -> Machine:
        """MacKay's update: a field's precision is the number of factors that the rows determine, over their squares."""
        fields, extras = self.slotting.fields, self.table[:, -EXTRAS:]
        shares = extras[:, SIGNAL] / (extras[:, PRECISION] + self.priors[fields])
        determined = self.factors * np.bincount(fields, shares, len(self.priors))
        likeliest = determined / np.bincount(fields, extras[:, NORM], len(self.priors)).clip(1e-300)
        priors = np.clip(likeliest, self.priors / _MOST_CHANGE, self.priors * _MOST_CHANGE)
        return replace(self, priors=priors.clip(1 / _MOST_PRECISION, _MOST_PRECISION))

    def active_slots(self) -> Array:
        """A flag for each slot whose rows can move it, if each says as much as its field's have in the last pass."""
        fields, counts = self.slotting.fields, self.slotting.counts
        signals = np.bincount(fields, self.table[:, SIGNAL - EXTRAS])[fields] / np.bincount(fields, counts)[fields]
        return signals * counts > _LEAST_DETERMINED * self.priors[fields]

    def with_more_rows(self, factor: float) -> Machine:
        """As if the last pass had had so many times its rows."""
        table = copied(self.table)
        table[:, [each - EXTRAS for each in (PRECISION, BIAS_PRECISION, SIGNAL)]] *= factor
        return replace(self, table=table)

    def only(self, is_kept: Array) -> Machine:
        return replace(self, slotting=self.slotting.only(is_kept), table=copied(self.table[is_kept]))

    def added_to(self, state: State, size: float) -> State:
        """The additive model, with `size` times this one's score.

        With u = centre * scale * v for each slot, and U their sum, the centres come to -v·(U - u) on each scaled value,
        and to (|U|² - Σ |u|²) / 2 on the intercept. They go into the weights with the biases, and plain pairs are left.
        """
        features = self.slotting.features
        vectors = self.table[:, : self.factors].astype(np.float64)
        own = vectors[features.slots]
        biases = self.table[features.slots, BIAS - EXTRAS] * (self.bias_prior < _MOST_PRECISION)
        shifts = features.centres * features.scales
        shifted = own * shifts[:, None]
        total = shifted.sum(axis=0)
        weights = features.scales * (biases - np.einsum("if,if->i", own, total - shifted))
        intercept = (total @ total - np.vdot(shifted, shifted)) / 2 - shifts @ biases
        ids = np.append(INTERCEPT, features.ids)
        state = state.with_weights(ids, state.lookup(ids)[0] + size * np.append(intercept, weights)[:, None])
        plain = replace(features, centres=np.zeros(len(features.ids)))
        return replace(state, interactions=Interactions(plain, vectors, size))


def _slot_counts(slots: Array, size: int) -> Array:
    """In pieces, since `bincount` makes a copy of 8 bytes an entry."""
    counts = np.zeros(size, np.int64)
    step = max(size, _COUNTED_ENTRIES)
    for start in range(0, len(slots), step):
        counts += np.bincount(slots[start : start + step], minlength=size)
    return counts


def _with_norms(table: Array) -> Array:
    vectors = table[:, :-EXTRAS]
    table[:, NORM - EXTRAS] = np.einsum("if,if->i", vectors, vectors)
    return table
