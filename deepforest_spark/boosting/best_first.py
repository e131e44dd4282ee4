"""Growing one tree from histograms, always splitting the leaf that gains most."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from deepforest_spark.boosting.histograms import (
    BUCKETS,
    UNBOUNDED,
    best_cut,
    bounded_step,
    deal_levels,
    halves,
    order_levels,
    score,
    tally,
)
from deepforest_spark.trees.cells import MISSING
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array

_ROWS_A_LEVEL = 4
_LEAF = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "node", "depth", "first", "second", "feature", "cut", "shift")]
    + [(name, np.float64) for name in ("squares", "gain", "low", "high")]
)
"""A leaf's run of the rows, its place, its lanes' sums, its best split, and the bounds on its step."""


class TreeRule(NamedTuple):
    """Hessians are in the lanes' units."""

    leaves: int
    depth: int
    ridge: float
    least_hessian: float
    """Of a leaf."""
    level_prior: float
    """What is added to a level's Hessian, to order the levels."""
    balance: float = 0.0
    """The least share of a node's Hessian that a side may have."""
    largest: float = 0.0
    """A node with no more Hessian than this is not split."""
    salt: int = 0
    """If set, the labels choose which category is split, but its levels are dealt to the sides by this."""


class Sample(NamedTuple):
    """The rows and the features that one tree sees."""

    codes: Array
    """uint16, by row and feature."""
    lanes: Array
    starts: Array
    """Feature f has the histogram's bins from `starts[f]` to `starts[f + 1]`. A number's last is for gaps."""
    features: Array
    """Each one's number in the tree."""
    levels: Array
    lowest: Array
    """The bin that is a number's code 0."""
    agreeing: Array
    """For a class vector, its class, and otherwise -1."""
    targets: Array
    """Needed only where there are class vectors."""
    directions: Array
    """For each feature: 1 if the steps may only rise with it, -1 if they may only fall, and otherwise 0."""


class Workspace(NamedTuple):
    leaves: Array
    histograms: Array
    """By leaf, lane and bin."""
    idle: Array
    """By leaf and feature: whether a category's levels were no more than noise, when last looked at."""
    rows: Array
    spare: Array
    places: Array
    """For each code of one feature, its bucket, and then whether it goes right."""
    buckets: Array

    @staticmethod
    def of(sample: Sample, leaves: int, pool: Array) -> Workspace:
        (rows, lanes), bins = sample.lanes.shape, int(sample.starts[-1])
        return Workspace(
            np.zeros(leaves, _LEAF),
            pool[: leaves * lanes * bins].reshape(leaves, lanes, bins),
            np.zeros((leaves, len(sample.levels)), bool),
            np.arange(rows, dtype=np.uint32),
            np.empty(rows, np.uint32),
            np.zeros(np.diff(sample.starts).max()),
            np.zeros((lanes, BUCKETS + 1), np.int64),
        )


@lean
def _find_split(sample: Sample, rule: TreeRule, work: Workspace, number: int) -> None:
    leaf, own, idle = work.leaves[number], work.histograms[number], work.idle[number]
    hessian = halves(leaf.first)[1]
    least = max(rule.least_hessian, rule.balance * hessian, 1.0)
    if leaf.depth >= rule.depth or hessian < 2 * least or hessian <= rule.largest:
        return
    before, is_forced = score(leaf.first, leaf.second, rule.ridge), rule.balance > 0
    if leaf.low > -np.inf or leaf.high < np.inf:
        before = bounded_step(leaf.first, rule.ridge, leaf.low, leaf.high)[1]
    noise = leaf.squares / hessian
    for f in range(len(sample.levels)):
        if is_forced and sample.directions[f]:  # Regions learn apart, so nothing could keep them in order.
            continue
        # Levels that showed nothing above are not looked at again where they have only a few rows each.
        if (
            idle[f]
            and not is_forced
            and leaf.stop - leaf.start < _ROWS_A_LEVEL * (sample.starts[f + 1] - sample.starts[f])
        ):
            continue
        bins, begin, end, real = own, sample.starts[f], sample.starts[f + 1], 1.0
        if sample.levels[f]:
            real = order_levels(
                own, begin, end, leaf.first, leaf.second, rule.level_prior, noise, work.places, work.buckets
            )
            bins, begin, end, idle[f] = work.buckets, 0, BUCKETS + 1, not real
        worth = -1.0
        if sample.levels[f] and rule.salt:  # It is worth what a cut by the labels would gain.
            after = best_cut(bins, begin, end, leaf.first, leaf.second, 1.0, rule.ridge, UNBOUNDED)[0]
            worth = max(after - before, 0.0) * real
            deal_levels(
                own, sample.starts[f], sample.starts[f + 1], rule.salt * leaf.node + rule.salt, work.places, bins
            )
        if real or worth >= 0:
            bounds = float(sample.directions[f]), leaf.low, leaf.high
            after, cut, shift = best_cut(bins, begin, end, leaf.first, leaf.second, least, rule.ridge, bounds)
            gain = (worth if worth >= 0 else max(after - before - 1e-9 * abs(before), 0.0) * real) + 1e-9 * is_forced
            if after > -np.inf and gain > leaf.gain:
                leaf.gain, leaf.feature, leaf.cut, leaf.shift = gain, f, cut, shift


@lean
def _partition(sample: Sample, rule: TreeRule, work: Workspace, number: int) -> int:
    """Move a leaf's left rows to the front, by its best split. Returns where the right rows start."""
    leaf, right, rows, spare = work.leaves[number], work.places, work.rows, work.spare
    begin, end = sample.starts[leaf.feature], sample.starts[leaf.feature + 1]
    if sample.levels[leaf.feature]:
        own = work.histograms[number]
        if rule.salt:
            deal_levels(own, begin, end, rule.salt * leaf.node + rule.salt, right, work.buckets)
        else:
            order_levels(own, begin, end, leaf.first, leaf.second, rule.level_prior, 0.0, right, work.buckets)
        for code in range(end - begin):
            right[code] = right[code] > leaf.cut
    else:
        for code in range(end - begin):
            right[code] = code > leaf.cut
        right[end - begin - 1] = 1 - leaf.shift
    lefts, rights, column = np.uint64(leaf.start), np.uint64(0), sample.codes[:, leaf.feature]
    for i in range(np.uint64(leaf.start), np.uint64(leaf.stop)):
        row = rows[lefts] = spare[rights] = rows[i]
        side = np.uint64(right[column[row]] > 0)
        lefts, rights = lefts + (side ^ np.uint64(1)), rights + side
    for i in range(rights):
        rows[lefts + i] = spare[i]
    return np.int64(lefts)  # type: ignore[return-value]


@lean
def _agrees(targets: Array, own: int, rows: Array, middle: int) -> bool:
    """As in a forest: the side with the higher votes for a class must have no less of it. `own` is -2 for numbers."""
    left = total = 0.0
    for i in range(len(rows)):
        total += targets[rows[i]] if own == -2 else 1.0 * (targets[rows[i]] == own)
        left = total if i < middle else left
    return left * len(rows) <= total * middle


@lean
def _write_map(right: Array, size: int, column: int, maps: Array, at: int) -> int:
    """A bit for each code, but for the last that go as code 0 does. Returns its end, or `at` if it has no room."""
    while size > 1 and right[size - 1] == right[0]:
        size -= 1
    if at + 2 + (size + 31 >> 5) > len(maps):
        return at
    maps[at], maps[at + 1] = column, size << 2
    for code in range(size):
        word = at + 2 + (code >> 5)
        maps[word] = (maps[word] if code & 31 else 0) | np.int64(right[code]) << (code & 31)
    return at + 2 + (size + 31 >> 5)


@lean
def _take_smaller(sample: Sample, work: Workspace, larger: int, smaller: int) -> None:
    """Tally one child. The other has its parent's sums, and keeps what is left of them."""
    rest, leaf = work.leaves[larger], work.leaves[smaller]
    rows = work.rows[leaf.start : leaf.stop]
    leaf.first, leaf.second, leaf.squares = tally(
        sample.codes, sample.lanes, sample.starts, rows, work.histograms[smaller]
    )
    rest.first, rest.second, rest.squares = (
        rest.first - leaf.first,
        rest.second - leaf.second,
        rest.squares - leaf.squares,
    )
    for lane in range(work.histograms.shape[1]):
        whole, part = work.histograms[larger, lane], work.histograms[smaller, lane]
        for at in range(len(whole)):
            whole[at] -= part[at]
    for f in range(work.idle.shape[1]):
        work.idle[smaller, f] = work.idle[larger, f]


@lean
def _pass_bounds_down(work: Workspace, larger: int, smaller: int, direction: int, ridge: float) -> None:
    """Two new leaves get their parent's bounds. A split on a monotone feature adds one, midway between their steps."""
    one = work.leaves[larger]
    other = work.leaves[smaller]
    other.low = one.low
    other.high = one.high
    if direction:
        middle = bounded_step(one.first, ridge, one.low, one.high)[0] / 2
        middle += bounded_step(other.first, ridge, one.low, one.high)[0] / 2
        if (one.node < other.node) == (direction > 0):
            one.high = other.low = middle
        else:
            other.high = one.low = middle


@lean
def grow(
    sample: Sample, rule: TreeRule, regression: bool, work: Workspace, nodes: Array, maps: Array, gains: Array
) -> tuple[int, int]:
    """Fills the nodes, of which a leaf has only its number. Returns how many nodes and words of maps there are.

    `gains` gets each split's gain at its feature.
    """
    leaves, root, count, words = work.leaves, work.leaves[0], 1, work.leaves[0].start
    root.stop = len(work.rows)
    root.low = -np.inf
    root.high = np.inf
    root.first, root.second, root.squares = tally(
        sample.codes, sample.lanes, sample.starts, work.rows, work.histograms[0]
    )
    _find_split(sample, rule, work, root.node)
    while count < len(leaves):
        best = count - 1
        for other in range(count):
            best = other if leaves[other].gain > leaves[best].gain else best
        leaf, new = leaves[best], leaves[count]
        if leaf.gain <= 0:
            break
        f, gain, middle, leaf.gain = leaf.feature, leaf.gain, _partition(sample, rule, work, best), 0.0
        own, rows = -2 if regression else sample.agreeing[f], work.rows[leaf.start : leaf.stop]
        if sample.agreeing[f] >= 0 and not _agrees(sample.targets, own, rows, middle - leaf.start):
            continue
        test = sample.features[f] << 9 | leaf.shift << 8 | min(sample.lowest[f] + leaf.cut + leaf.shift, MISSING)
        if sample.levels[f]:
            column, at = sample.features[f] << 1 | (sample.levels[f] > 256), words
            test, words = ~(at << 9), _write_map(work.places, sample.starts[f + 1] - sample.starts[f], column, maps, at)
            if words == at:
                continue
        nodes[leaf.node, 0], nodes[leaf.node, 1] = test, 2 * count - 1
        gains[sample.features[f]] += gain
        new.depth = leaf.depth = leaf.depth + 1
        if leaf.stop - middle < middle - leaf.start:
            new.start, new.stop, new.node, leaf.stop, leaf.node = middle, leaf.stop, 2 * count, middle, 2 * count - 1
        else:
            new.start, new.stop, new.node, leaf.start, leaf.node = leaf.start, middle, 2 * count - 1, middle, 2 * count
        count += 1
        if count < len(leaves):
            _take_smaller(sample, work, best, count - 1)
            _pass_bounds_down(work, best, count - 1, sample.directions[f], rule.ridge)
            _find_split(sample, rule, work, best)
            _find_split(sample, rule, work, count - 1)
    for number in range(count):
        nodes[leaves[number].node, 0], nodes[leaves[number].node, 1] = 1, ~number
    return 2 * count - 1, words
