"""Random decision trees: a structure that ignores the labels, and leaves that are counted in integers.

Integer sums do not depend on their order, and the sample is chosen by the rows' hashes, so neither do the trees.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.extremes import LabelSketch
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from deepforest_spark.trees.spec import blind_rule
from deepforest_spark.trees.stack import LayerStack, Members
from deepforest_spark.trees.targets import Targets
from deepforest_spark.trees.weights import WeightCap, WeightSketch, feature_hashes
from fregata_py.core.jit import kernel
from fregata_py.core.rows import Array, Csr, Examples, offsets

_LIMB = 21  # A regressor's 42-bit targets are summed in two halves, which leaves 41 bits for the weights.
_WHOLE = 1 << 30
_TABLE_BYTES = 8 << 20
_MOST_HELD = 256
_LARGEST_WEIGHT = 1 << 32  # Of a row, towards a split. Sums of such whole numbers are exact.
_TIER_BITS = 8  # A wild label is summed with those of about its size, so it keeps `_LIMB` less so many bits.
FEWEST_ROWS, MOST_ROWS = 256, 50_000
"""Of the sample, where there are so many."""
_SAMPLE_BYTES, _BYTES_A_VALUE = 1 << 23, 6


@dataclass(frozen=True)
class RowSample:
    """The distinct rows with the lowest hashes, how often each occurs, and sketches of all labels and weights."""

    hashes: Array
    rows: Csr
    counts: Array
    """For each row: its number of copies, and the sum of their weights as whole numbers."""
    labels: LabelSketch
    weights: WeightSketch

    @property
    def copies(self) -> Array:
        """How many rows each stands for. Weights count rows if all are whole numbers."""
        divisor = self.weights.divisor
        return np.maximum(self.counts[:, 1] // divisor, self.counts[:, 0]) if divisor else self.counts[:, 0]

    @staticmethod
    def of(batches: Iterable[Examples], width: int, seed: int, weight_unit: float = 1.0) -> RowSample | None:
        def whole(batch: Examples) -> RowSample:
            hashes = feature_hashes(batch.rows, seed)
            given = np.rint(np.minimum(batch.weights * weight_unit, _LARGEST_WEIGHT))
            counts = np.column_stack([np.ones(len(batch)), given]).astype(np.int64)
            return RowSample(
                hashes, batch.rows, counts, LabelSketch.of(batch.targets, hashes), WeightSketch.of(batch, weight_unit)
            )

        return RowSample.merged(width, map(whole, filter(len, batches)))

    @staticmethod
    def merged(width: int, parts: Iterable[RowSample | None]) -> RowSample | None:
        held: list[RowSample] = []
        bar, rows, size = np.iinfo(np.uint64).max, 0, 0
        for part in filter(None, parts):
            at = np.flatnonzero(part.hashes <= np.uint64(bar))
            held.append(replace(part, hashes=part.hashes[at], rows=part.rows.take(at), counts=part.counts[at]))
            rows, size = rows + len(at), size + _sizes(held[-1].rows, width).sum()
            if (rows > 1.5 * FEWEST_ROWS and size > 1.5 * _SAMPLE_BYTES) or len(held) > _MOST_HELD:
                held = [_lowest(held, width)]
                rows, size = len(held[0].hashes), _sizes(held[0].rows, width).sum()
                bar = held[0].hashes[-1] if rows >= FEWEST_ROWS and size >= _SAMPLE_BYTES else bar
        return _lowest(held, width) if held else None


def _sizes(rows: Csr, width: int) -> Array:
    """What each row takes of the sample's budget."""
    return np.maximum(np.minimum(_BYTES_A_VALUE * np.diff(rows.indptr), width), _SAMPLE_BYTES // MOST_ROWS + 1)


def _lowest(parts: list[RowSample], width: int) -> RowSample:
    """Up to and with the row that fills the budget, so that merging in any order gives the same."""
    hashes, at, owners = np.unique(np.concatenate([p.hashes for p in parts]), return_index=True, return_inverse=True)
    rows = Csr.concat([part.rows for part in parts])
    size = max(int(np.searchsorted(np.cumsum(_sizes(rows, width)[at]), _SAMPLE_BYTES)) + 1, FEWEST_ROWS)
    counts = np.zeros((len(hashes), 2), np.int64)
    np.add.at(counts, owners, np.concatenate([part.counts for part in parts]))
    labels = LabelSketch.merged(part.labels for part in parts)
    weights = WeightSketch.merged(part.weights for part in parts)
    return RowSample(hashes[:size], rows.take(at[:size]), counts[:size], labels, weights)


def _tiers(targets: Targets, labels: LabelSketch) -> Array:
    """Ascending units, in one of which each wild label's distance from the usual range fits a limb."""
    if targets.knots is None:
        return np.zeros(0)
    excess = np.abs(targets.apart(targets.encode(np.append(labels.ends, labels.sample)))[1])
    exponents = np.frexp(excess[excess > 0])[1]
    return np.ldexp(1.0, np.unique(-(-exponents // _TIER_BITS)) * _TIER_BITS - _LIMB)


@dataclass(frozen=True)
class TreeShapes:
    """Trees whose leaves vote with their own numbers."""

    bins: Bins
    targets: Targets
    trees: Forest
    cap: WeightCap
    tiers: Array
    """As `_tiers` gives them."""

    @staticmethod
    def grown(sample: RowSample, width: int, classes: int, count: int, rule: SplitRule, seed: int) -> TreeShapes:
        """`classes` is 0 for a regressor. Each distinct row is its own target, so only a lack of rows ends a branch."""
        bins, seeds = Bins.of(sample.rows, width, categories={}), np.random.default_rng(seed % 2**64)
        # Copies count towards a split, as far as the table has room for them.
        cells, layout = bins.apply(sample.rows), bins.layout
        size = cells.dense.nbytes + cells.entries.nbytes + 100 * cells.height
        most = min(rule.min_split, max(2, _TABLE_BYTES // size))
        rows = np.repeat(np.arange(len(sample.rows)), np.minimum(sample.copies, most))
        table, weights = BinnedRows(cells.take(rows), layout, rows, 1), np.ones(len(rows))
        rule = blind_rule(table, rule)
        grown = [table.grow(weights, rule, int(seeds.integers(1 << 63)), np.zeros(layout.width)) for _ in range(count)]
        trees = Forest.concat(grown)
        trees.entries[:] = np.arange(len(trees.entries)) << 16
        targets = Targets(classes) if classes else Targets.of_numbers(sample.labels)
        return TreeShapes(bins, targets, trees, sample.weights.cap(), _tiers(targets, sample.labels))

    @property
    def _slots(self) -> int:
        return 3 + len(self.tiers) if self.targets.outputs == 1 else self.targets.outputs

    def blank(self) -> Array:
        """For each leaf, the weight of each class; or the weighted sums of `_terms`."""
        return np.zeros((len(self.trees.entries), self._slots), np.int64)

    def _terms(self, labels: Array) -> Array:
        """For each label: 1, the two halves of the nearest usual target, and in its tier how far it is beyond that."""
        usual, excess = self.targets.apart(self.targets.encode(labels))
        steps, terms = usual.astype(np.int64), np.zeros((len(labels), self._slots), np.int64)
        terms[:, :3] = np.column_stack([np.ones_like(steps), steps >> _LIMB, steps % (1 << _LIMB)])
        wild = np.flatnonzero(excess)
        tiers = np.searchsorted(self.tiers[:-1] * (1 << _LIMB), np.abs(excess[wild]))
        terms[wild, 3 + tiers] = np.rint(excess[wild] / self.tiers[tiers])
        return terms

    def _mean_targets(self, totals: Array) -> Array:
        """The target of each leaf's mean label."""
        means = totals[:, 1:] / np.maximum(totals[:, :1], 1)
        usual = means[:, 0] * (1 << _LIMB) + means[:, 1]
        if not len(self.tiers):
            return usual
        return self.targets.encode(self.targets.decode(usual) + (means[:, 2:] * self.tiers).sum(axis=1))

    def count(self, batches: Iterable[Examples], all_rows: int) -> tuple[Array, Array]:
        """The cells of `blank` that these rows fill, and their amounts. Weights must average at most 1."""
        totals, unit, step = (
            self.blank(),
            1 << max(40 - all_rows.bit_length(), 0),
            1 + _TABLE_BYTES // (1 + self.bins.layout.dense),
        )
        for part in (
            batch.slice(at, min(at + step, len(batch))) for batch in batches for at in range(0, len(batch), step)
        ):
            table, weights = (
                self.bins.apply(part.rows),
                np.maximum(np.rint(self.cap.applied(part).weights * unit), 1).astype(np.int64),
            )
            slots, amounts = part.targets.astype(np.int64), weights[:, None]
            if self.targets.outputs == 1:
                slots, amounts = np.zeros(len(part), np.int64), amounts * self._terms(part.targets)
            for tree in self.trees.trees():
                _add(tree.votes(table, 1).ravel(), slots, amounts, totals)
        cells = np.flatnonzero(totals)
        return cells, totals.ravel()[cells]

    def filled(self, counts: Iterable[tuple[Array, Array]]) -> LayerStack:
        totals = self.blank()
        for cells, amounts in counts:
            totals.ravel()[cells] += amounts
        if self.targets.outputs == 1:
            leaves, outputs, amounts = np.arange(len(totals)), np.zeros(1, int), self._mean_targets(totals)
        else:
            totals[~totals.any(axis=1)] = 1  # Only if the features changed between the two scans.
            leaves, outputs = np.nonzero(totals)
            amounts = _WHOLE * (totals[leaves, outputs] / totals.sum(axis=1)[leaves])
        starts, nodes = offsets(np.bincount(leaves, minlength=len(totals))), self.trees.nodes.copy()
        firsts = offsets(self.trees.sizes[:, 1])
        is_leaf = nodes[:, 1] < 0
        first = np.repeat(firsts[:-1], self.trees.sizes[:, 0])[is_leaf]
        leaf = first + ~nodes[is_leaf, 1]
        nodes[is_leaf] = np.column_stack([starts[leaf + 1] - starts[leaf], ~(starts[leaf] - starts[first])])
        sizes = np.column_stack([self.trees.sizes[:, 0], np.diff(starts[firsts]), self.trees.sizes[:, 2]])
        trees = replace(self.trees, sizes=sizes, nodes=nodes, entries=np.rint(amounts).astype(np.int64) << 16 | outputs)
        return LayerStack(self.bins, self.targets, [Members([trees], [0])])


@kernel
def _add(leaves: Array, slots: Array, amounts: Array, totals: Array) -> None:
    for row in range(len(leaves)):
        for k in range(amounts.shape[1]):
            totals[leaves[row], slots[row] + k] += amounts[row, k]
