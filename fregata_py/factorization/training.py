"""From an additive model to a factorization machine. `docs/factors.md` gives the method.

The factors first learn on the driver, from as many rows as it can hold. If that is not all of them, rounds over the
partitions follow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.engine.partitions import Partitions, Shared, Steps, Traffic, Transform
from fregata_py.factorization import rounds
from fregata_py.factorization.judge import HeldOutJudge
from fregata_py.factorization.machine import Machine
from fregata_py.factorization.rows import FactorRows, factor_rows
from fregata_py.factorization.search import FactorSearch
from fregata_py.factorization.slots import Slotting
from fregata_py.optim.goal import Goal
from fregata_py.optim.state import State

MOST_FACTORS = 1024
_SAMPLE_ENTRIES = 1 << 24  # On the driver, at 8 bytes each.
_ROW_ENTRIES = 6  # A row takes as much memory as so many entries, besides its own.
_HELD_SHARE = 0.1
_SMALL_HELD_SHARE = 0.2  # Where a tenth would be fewer rows than the next constant.
_ENOUGH_HELD_ROWS = 1000
_MOST_HELD_ROWS = 50_000
_FEWEST_ROWS = 5  # On each side of the split.
_MOST_ROUNDS = 10
_ROUND_TOLERANCE = 0.005  # The share of the held-out loss that a round must gain. Each gains far less than the last.
_PATIENT_ENTRIES = 4_000_000  # Vectors leave 0 slowly, so passes with no clear gain may read this many values.
_MOST_IDLE_PASSES = 20  # The most passes with no clear gain, however small the table.
_ROUND_LENGTHS = 0.25, 0.5, 1.0, 2.0  # Along a round's joined change. The held-out rows choose one.


class FactorOptions(NamedTuple):
    factors: int
    seed: int
    most_passes: int = 100
    has_linear: bool = True
    by_flags: bool = False
    """Whether the user has flagged the rows to hold out."""


class Factorized(NamedTuple):
    state: State
    """It has no interactions, unless they clearly helped."""
    losses: list[float]
    """On the held-out rows: the additive model's, and then after each pass."""


@dataclass(frozen=True)
class FactorTrainer:
    examples: Partitions
    """In the solver's units, as is the state."""
    row_count: float
    state: State
    goal: Goal
    slotting: Slotting
    options: FactorOptions
    steps: Steps

    def train(self) -> Factorized:
        options = self.options
        if len(self.slotting.fields) < 2 or options.most_passes == 0:
            return Factorized(self.state, [])
        share = min(1.0, _SAMPLE_ENTRIES / (self.slotting.counts.sum() + _ROW_ENTRIES * self.row_count))
        training, held = self._sample(share)
        if min(len(training), len(held), len(training.rows.values)) < _FEWEST_ROWS:
            return Factorized(self.state, [])
        search = FactorSearch(HeldOutJudge(held, self.goal.family), options.most_passes)
        if not 0 < search.judge.additive.noise < math.inf:  # The additive model is exact.
            return Factorized(self.state, search.losses)
        with self.steps.step("learn the factors on the driver", scans=0):
            self._passes(search, training, len(training) / self.row_count)
        if share < 1 and search.best and search.has_passes_left:
            self._rounds(search, self.row_count / len(training))
        if not (search.best and search.verdict.is_clear):
            return Factorized(self.state, search.losses)
        # The held-out rows have done their work, so they are learnt from too.
        last = search.passed(search.best, [search.judge.rows], search.verdict.noise, carried=1.0, share=1.0)
        last = last if np.isfinite(last.table).all() else search.best
        return Factorized(last.added_to(self.state, search.verdict.size), search.losses)

    def _sample(self, share: float) -> tuple[FactorRows, FactorRows]:
        """The rows to learn from, and those held out."""
        examples = self.examples
        with (
            self.steps.step("sample rows for the factors", scans=0 if examples.is_local else 1),
            examples.shared((self.state, self.slotting.features)) as model,
        ):
            parts = examples.mapped(self._reader(model, share)).scan(_all, None, Traffic(8 * _SAMPLE_ENTRIES))
        sample = FactorRows.concat(parts)
        fractions = sample.fractions
        cut = 0 if self.options.by_flags else np.quantile(fractions, _held_share(len(sample)), method="lower")
        is_held = (fractions <= cut) & (fractions < fractions.max())
        if self.options.by_flags and not _FEWEST_ROWS <= is_held.sum() <= len(sample) - _FEWEST_ROWS:
            raise InputError(
                f"validationIndicatorCol must be true for {_FEWEST_ROWS} rows or more, and false for as many."
            )
        if len(sample) > 1 and not is_held.any():
            raise InputError("The rows are all of one group, so none can be held out. Leave the groups unset.")
        return sample.shuffled(~is_held), sample.shuffled(is_held)

    def _reader(self, model: Shared, share: float) -> Transform:
        return partial(factor_rows, model, self.options.seed, self.options.by_flags, share)

    def _passes(self, search: FactorSearch, rows: FactorRows, share: float) -> None:
        options = self.options
        unit = search.judge.deviation if self.goal.family.dispersed else self.goal.margin_unit
        first = Machine.random(self.slotting, rows, options.factors, unit, options.has_linear, options.seed)
        patience = int(np.clip(_PATIENT_ENTRIES // len(rows.rows.values), 1, _MOST_IDLE_PASSES))
        search.learn(first, [rows], share, patience)

    def _rounds(self, search: FactorSearch, growth: float) -> None:
        """`growth` is all the rows over the sample's. Slots that the rows cannot move are dropped, to save time."""
        assert search.best
        current = search.best.with_more_rows(growth)
        is_active = current.active_slots()
        if np.count_nonzero(is_active) < 2:
            return
        current = current.only(is_active)
        judge = HeldOutJudge(search.judge.rows.with_slots(is_active), self.goal.family)
        noise = search.verdict.noise
        cut = judge.rows.fractions.max()
        search.restart(judge, current)
        with self.examples.shared((self.state, current.slotting.features)) as model:
            rows = self.examples.mapped(self._reader(model, 1.0)).mapped(partial(_above, cut)).remembered()
            for number in range(1, _MOST_ROUNDS + 1):
                opening = current.opening(1 / rows.count, 1.0)
                shuffles = int(rows.shuffles(rounds.traffic_of(rows, opening)))
                with self.steps.step(f"factors, round {number}", scans=0 if rows.is_local else 1, reduces=shuffles):
                    change = rounds.joined_change(rows, opening, current.factors, self.goal.family, noise)
                noise = search.offer(current.after(opening, change, length) for length in _ROUND_LENGTHS)
                current = search.best.with_likeliest_priors()
                if not (search.has_passes_left and search.is_gaining(_ROUND_TOLERANCE, 1)):
                    break


def _held_share(rows: float) -> float:
    return min(max(_HELD_SHARE, min(_SMALL_HELD_SHARE, _ENOUGH_HELD_ROWS / rows)), _MOST_HELD_ROWS / rows)


def _all(index: int, rows: Iterable[FactorRows]) -> Iterator[tuple[int, FactorRows]]:
    return ((0, each) for each in rows)


def _above(cut: float, rows: Iterable[FactorRows]) -> Iterator[FactorRows]:
    """Those that are not held out."""
    return (each.shuffled(each.fractions > cut) for each in rows)
