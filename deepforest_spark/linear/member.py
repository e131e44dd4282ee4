"""One fold's linear model: the additive part, and then the factors, each for as long as the held-out rows gain."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from deepforest_spark.boosting.objectives import FoldRows, Scale
from deepforest_spark.linear.additive import Backfitting, CodedColumn
from deepforest_spark.trees.cells import MISSING, CellLayout, Cells, code_at
from deepforest_spark.trees.linear import LinearVoter, code_starts
from deepforest_spark.trees.targets import Targets
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Csr
from fregata_py.factorization.judge import HeldOutJudge
from fregata_py.factorization.kernels import BIAS, EXTRAS
from fregata_py.factorization.machine import Machine
from fregata_py.factorization.rows import FactorRows
from fregata_py.factorization.search import FactorSearch
from fregata_py.factorization.slots import Slotting
from fregata_py.optim.families import Classes, Family
from fregata_py.optim.interactions import FactorSlots

MOST_COLUMNS = 256
"""With more dense columns there is no linear member."""
_MOST_SWEEPS = 12
_FEWEST_SWEEPS = 3  # Newton's first steps can overshoot, on a level that the held-out rows may lack.
_SWEEP_TOLERANCE = 5e-4  # The share of the held-out loss that a sweep must gain.
_FACTORS = 16
_MOST_PASSES = 30
_PATIENCE = 2  # Passes with no clear gain. Trees find what the factors are slow to.
_FEWEST_ROWS = 5  # That a level needs, to get a vector.
_RANGES = 12  # Of a number, each with about as many rows. The bins of a range share a vector.
_JUDGES = 1 << 15
_FIRST_ROWS = 1 << 17  # Of a large table. They show whether factors help, and which levels can do without.
_LONG_PASS_TOLERANCE = 0.003  # The share of the held-out loss that a pass over all of such a table must gain.
_CHUNK_ROWS = 1 << 16
_SCORED_ROWS = 2000  # For the importances.


def row_bytes(layout: CellLayout) -> int:
    """What the fit needs for a training row, beyond its cells."""
    return 4 * int((layout.levels >= 0).sum()) + 64


def fit_linear(
    cells: Cells,
    layout: CellLayout,
    rows: FoldRows,
    kind: Targets,
    directions: Array,
    most_bytes: int,
    seed: int,
    gains: Array,
) -> LinearVoter:
    """Its votes are in a boosted model's units. Each column's mean squared part is added to `gains`."""
    rows = rows._replace(judging=rows.judging[:_JUDGES])
    fit = _FoldFit(cells, layout, rows, kind, directions)
    learnt = None
    if len(rows.judging) >= _FEWEST_ROWS:
        fit.add_effects()
        # The folds' vectors are put end to end, and a code has a slot and an effect besides.
        learnt = fit.factors((most_bytes - 8 * len(fit.effects)) // (4 * _FACTORS), seed)
    model = fit.model(learnt)
    parts = model.parts(cells.take(rows.training[:_SCORED_ROWS]))
    gains[: parts.shape[1]] += parts.var(axis=0)
    return model


class _FoldFit:
    def __init__(self, cells: Cells, layout: CellLayout, rows: FoldRows, kind: Targets, directions: Array) -> None:
        self._cells = cells
        self._layout = layout
        self._rows = rows
        self._directions = directions
        self._starts = code_starts(layout)
        self._columns = np.flatnonzero(np.diff(self._starts))
        self._scale = Scale.of(kind, rows.targets[rows.training], rows.weights[rows.training])
        self._family: Family = Classes() if kind.outputs > 1 else kind.loss.family
        self._labels = self._scale.labels(rows.targets)
        self._weights = rows.weights / rows.weights[rows.training].mean()
        self._base = float(self._scale.margins(self._scale.first)[-1])
        self.effects = np.zeros(self._starts[-1])
        self._counts = np.zeros(self._starts[-1])
        """Each code's training rows."""
        self._margins = np.full(len(rows.training), self._base)
        self._held_margins = np.full(len(rows.judging), self._base)

    def _codes(self, rows: Array) -> Array:
        """By column and row."""
        codes = np.empty((len(self._columns), len(rows)), np.uint16)
        _read_codes(self._cells.dense, rows, self._columns, self._starts, codes)
        return codes

    def _span(self, column: int | np.integer) -> slice:
        return slice(self._starts[column], self._starts[column + 1])

    def _summed(self, effects: Array, codes: Array) -> Array:
        """Each row's sum of its codes' effects. A column at a time, so that it takes no more memory than a column."""
        total = np.zeros(codes.shape[1])
        for column, own in zip(self._columns, codes, strict=True):
            total += effects[self._span(column)][own]
        return total

    def _factor_rows(self, rows: Array, margins: Array, entries: Csr) -> FactorRows:
        unused = np.zeros(len(rows), bool)
        return FactorRows(entries, margins, self._labels[rows], self._weights[rows], unused, unused)

    def _judge(self, margins: Array, entries: Csr | None = None) -> HeldOutJudge:
        entries = entries or Csr(np.zeros(len(margins) + 1, np.int64), np.zeros(0), np.zeros(0))
        return HeldOutJudge(self._factor_rows(self._rows.judging, margins, entries), self._family)

    def add_effects(self) -> None:
        training = self._rows.training
        effects = self.effects.copy()
        margins = self._margins.copy()
        columns = []
        for column, codes in zip(self._columns, self._codes(training), strict=True):
            own = effects[self._span(column)]
            self._counts[self._span(column)] = np.bincount(codes, minlength=len(own))
            columns.append(CodedColumn(codes, own, self._layout.levels[column] == 0, self._directions[column]))
        backfitting = Backfitting(columns)
        held_codes = self._codes(self._rows.judging)
        labels = self._labels[training]
        weights = self._weights[training]
        base = self._base
        best = self._judge(self._held_margins).additive
        for sweep in range(_MOST_SWEEPS):
            if not 0 < best.noise < math.inf:
                break
            found = self._family.derivatives(margins[:, None], labels)
            residuals = found.gradient[:, 0] * (weights / -best.noise)
            curvatures = found.curvature[:, 0] * (weights / best.noise)
            shift = np.clip(residuals.sum() / max(curvatures.sum(), 1e-300), -1, 1)
            residuals -= shift * curvatures
            margins += shift
            base += shift
            backfitting.sweep(residuals, curvatures, margins)
            held_margins = base + self._summed(effects, held_codes)
            verdict = self._judge(held_margins).additive
            is_early = sweep < _FEWEST_SWEEPS and math.isfinite(verdict.loss)
            if is_early or verdict.loss < best.loss:
                self._base = base
                self._held_margins = held_margins
                self.effects[:] = effects
                self._margins[:] = margins
            is_gaining = verdict.loss < best.loss * (1 - _SWEEP_TOLERANCE)
            needs_another = is_early and sweep + 1 < _FEWEST_SWEEPS
            if not (is_gaining or needs_another):
                break
            best = verdict

    def _slotting(self, most_codes: int) -> Slotting:
        """The commonest levels get a vector each, and a number one for each range. A monotone column gets none."""
        keys = np.arange(len(self._counts))
        is_used = self._counts >= _FEWEST_ROWS
        for column in self._columns:
            span = self._span(column)
            counts = self._counts[span]
            if self._directions[column] or np.count_nonzero(counts) < 2:
                is_used[span] = False
            elif self._layout.levels[column] == 0:
                bins = counts[:MISSING]
                ranges = np.minimum((np.cumsum(bins) - bins / 2) * _RANGES // bins.sum(), _RANGES - 1)
                keys[span][:MISSING] = span.start + np.searchsorted(ranges, ranges)
                is_used[span][:MISSING] = True
        sizes = np.bincount(keys, self._counts, len(keys))[keys]
        codes = np.flatnonzero(is_used & (sizes >= _FEWEST_ROWS))
        codes = np.sort(codes[np.argsort(-sizes[codes], kind="stable")[: max(most_codes, 0)]])
        _, firsts, slots = np.unique(keys[codes], return_index=True, return_inverse=True)
        fields = np.searchsorted(self._starts, codes[firsts], "right") - 1
        features = FactorSlots(codes, slots, np.ones(len(codes)), np.zeros(len(codes)))
        return Slotting(features, fields, sizes[codes[firsts]])

    def _entries(self, rows: Array, slotting: Slotting, size: int) -> Iterator[Csr]:
        """The rows' slots, in chunks of so many rows. All values are 1."""
        slot_of = np.full(len(self.effects), -1, np.int32)
        slot_of[slotting.features.ids] = slotting.features.slots
        columns = np.unique(slotting.fields)
        ones = np.ones(min(size, len(rows)) * len(columns), np.float32)
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            indptr = np.zeros(len(some) + 1, np.int64)
            slots = np.empty(len(some) * len(columns), np.uint32)
            _read_slots(self._cells.dense, some, columns, self._starts, slot_of, indptr, slots)
            yield Csr(indptr, slots[: indptr[-1]], ones[: indptr[-1]])

    def factors(self, most_codes: int, seed: int) -> tuple[Machine, float] | None:
        """The machine and the factor on its score, if the held-out rows clearly gain by it."""
        slotting = self._slotting(most_codes)
        if len(np.unique(slotting.fields)) < 2:
            return None
        search = FactorSearch(self._judge_of(slotting), _MOST_PASSES)
        if not 0 < search.judge.additive.noise < math.inf:  # The additive model is exact.
            return None
        count = len(self._rows.training)
        first = min(count, _FIRST_ROWS) if count > 2 * _FIRST_ROWS else count
        chunks = self._chunks(slotting, first)
        kind = self._scale.kind
        unit = search.judge.deviation if kind.outputs == 1 and kind.loss.is_squared else 1.0
        search.learn(Machine.random(slotting, chunks[0], _FACTORS, unit, True, seed), chunks, first / count, _PATIENCE)
        if search.best and search.verdict.is_clear and first < count:
            current = search.best.with_more_rows(count / first)
            if (is_active := current.active_slots()).any():
                current = current.only(is_active)
                search.restart(self._judge_of(current.slotting), current)
                search.learn(current, self._chunks(current.slotting, count), 1.0, _PATIENCE, _LONG_PASS_TOLERANCE)
        return (search.best, search.verdict.size) if search.best and search.verdict.is_clear else None

    def _judge_of(self, slotting: Slotting) -> HeldOutJudge:
        (held,) = self._entries(self._rows.judging, slotting, _JUDGES)
        return self._judge(self._held_margins, held)

    def _chunks(self, slotting: Slotting, count: int) -> list[FactorRows]:
        """Of the first so many training rows."""
        rows = self._rows.training[:count]
        margins = self._margins[:count]
        spans = (np.s_[start : start + _CHUNK_ROWS] for start in range(0, count, _CHUNK_ROWS))
        chunks = zip(spans, self._entries(rows, slotting, _CHUNK_ROWS), strict=True)
        return [self._factor_rows(rows[span], margins[span], entries) for span, entries in chunks]

    def model(self, learnt: tuple[Machine, float] | None) -> LinearVoter:
        effects = self.effects
        codes = np.zeros(0, np.int64)
        vectors = np.zeros((0, 0))
        if learnt:
            machine, size = learnt
            codes = machine.slotting.features.ids
            table = machine.table[machine.slotting.features.slots]
            effects[codes] += size * table[:, BIAS - EXTRAS]
            vectors = table[:, :_FACTORS] * math.sqrt(size * self._scale.unit)
        return LinearVoter.of(self._starts, self._scale.votes(self._base), effects * self._scale.unit, codes, vectors)


@lean
def _read_codes(dense: Array, rows: Array, columns: Array, starts: Array, codes: Array) -> None:
    for at in range(len(rows)):
        for place in range(len(columns)):
            codes[place, at] = code_at(dense, rows[at], columns[place], starts) - starts[columns[place]]


@lean
def _read_slots(
    dense: Array, rows: Array, columns: Array, starts: Array, slot_of: Array, indptr: Array, slots: Array
) -> None:
    count = 0
    for at in range(len(rows)):
        for column in columns:
            slot = slot_of[code_at(dense, rows[at], column, starts)]
            slots[count] = slot
            count += slot >= 0
        indptr[at + 1] = count
