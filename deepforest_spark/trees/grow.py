"""Growing one tree, depth first, straight into the flat form."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deepforest_spark.trees import splits
from deepforest_spark.trees.bins import MISSING
from deepforest_spark.trees.flat import MAX_WIDTH, WHOLE_VOTE, Forest
from fregata_py.core.jit import inlined, kernel
from fregata_py.core.rows import Array

_BY_ROW_BYTES = 1 << 19  # A node whose rows fit the processor's cache reads them by row, and a larger one by column.


@dataclass(frozen=True)
class SplitRule:
    candidates: int
    """Features tried at each node."""
    search: bool
    """Whether each gets its best threshold, or a random one."""
    depth: int = 120
    min_split: int = 2
    most_bytes: int = 1 << 33
    sample: int = 512
    """A node with more rows chooses its split on a run of this many."""
    first_vector: int = MAX_WIDTH
    """The features from here on are class vectors. A split on one must agree with it: see `_agrees`."""
    usual: tuple[float, float] = (-np.inf, np.inf)
    """A node with a target outside this range is split however few rows it has, so that it misleads no others."""


class BinnedRows:
    """Binned rows in random order, stored both ways round. With one output, targets are numbers below 2**44."""

    def __init__(self, bins: Array, targets: Array, outputs: int) -> None:
        self.bins, self.targets, self.outputs = bins, targets.astype(np.float64), outputs
        self._columns = np.empty(bins.shape[::-1], np.uint8)
        for start in range(0, len(bins), 256):  # In strips, which stay in the cache.
            self._columns[:, start : start + 256] = bins[start : start + 256].T

    def grow(self, weights: Array, rule: SplitRule, seed: int, gains: Array) -> Forest:
        """A tree on the rows of positive weight. Each split adds its fall in impurity to its feature's `gains`."""
        rows = np.flatnonzero(weights).astype(np.uint32)
        words = max(min(rule.most_bytes // 8, 1 << 30), 1 + self.outputs)
        nodes = np.empty((min(2 * len(rows) + 1, words), 2), np.int32)
        entries = np.empty(min(len(rows) + 1, words), np.int64)
        sizes = _grow(
            *(self.bins.reshape(-1), self._columns.reshape(-1), self.targets, weights, rows, self.outputs),
            *(rule.candidates, rule.search, rule.depth, rule.min_split, words, rule.sample),
            *(rule.first_vector, *rule.usual),
            *(np.uint64(seed), nodes, entries, gains),
        )
        return Forest(np.array([sizes]), nodes[: sizes[0]].copy(), entries[: sizes[1]].copy())


@inlined
def _draw(state: np.uint64, below: int) -> tuple[np.uint64, int]:
    """A linear congruential generator's next state, and a number from its high bits."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64((state >> np.uint64(32)) * np.uint64(below) >> np.uint64(32))  # type: ignore[return-value]


@inlined
def _tally(
    rows: Array, first: int, count: int, targets: Array, row_weights: Array, regression: bool,
    slot_of: Array, classes: Array, slots: Array, amounts: Array, weights: Array, totals: Array,
) -> tuple[int, float, float]:  # fmt: skip
    """Lay a run of rows out for `splits`, with slots only for the classes that occur.

    Returns the number of slots, the weight, and the score of a perfect split, which is 0 if none is needed.
    """
    kinds, weight, perfect, origin = int(regression), 0.0, 0.0, targets[rows[first]]
    classes[0], totals[0] = 0, 0
    for i in range(count):
        row = rows[np.uint64(first + i)]
        amount = weights[i] = row_weights[row]
        weight += amount
        if regression:
            slot, amount = 0, amount * (targets[row] - origin)
            perfect += amount * (targets[row] - origin)
        else:
            label = np.uint64(targets[row])
            if slot_of[label] < 0:
                slot_of[label], classes[kinds], totals[kinds] = kinds, label, 0
                kinds += 1
            slot = slot_of[label]
        slots[i], amounts[i] = slot, amount
        totals[np.uint64(slot)] += amount
    for k in range(kinds):
        slot_of[classes[k]] = -1
    return kinds, weight, perfect if regression else weight * (kinds > 1)


@inlined
def _agrees(
    own: int, threshold: int, values: Array, slots: Array, amounts: Array, count: int, classes: Array, left_share: float
) -> bool:
    """Whether the side with the higher votes for class `own` has no less of that class, or the higher labels.

    Leaving a row out of a leaf moves the leaf's vote against the row's label. Only a split that disagrees with the
    votes can use that, and new rows do not have it.
    """
    left = total = 0.0
    for i in range(count):
        amount = amounts[i] * (classes[slots[i]] == own)
        left += amount * (values[i] <= threshold)
        total += amount
    return left <= left_share * total


@inlined
def _partition(rows: Array, start: int, stop: int, column: Array, base: int, step: int, test: int, spare: Array) -> int:
    """Move the left rows to the front, keeping their order. Returns where the right rows start."""
    lefts, rights = np.uint64(start), np.uint64(0)
    for i in range(np.uint64(start), np.uint64(stop)):
        row = rows[i]
        goes_right = column[np.uint64(base + row * step)] + (test >> 8 & 1) & 255 > test & 255
        rows[lefts] = spare[rights] = row
        lefts += np.uint64(not goes_right)
        rights += np.uint64(goes_right)
    for i in range(rights):
        rows[lefts + i] = spare[i]
    return np.int64(lefts)  # type: ignore[return-value]


@kernel
def _grow(
    by_row: Array, by_column: Array, targets: Array, row_weights: Array, rows: Array, outputs: int,
    candidates: int, search: bool, most_depth: int, min_split: int, words: int, sample: int,
    first_vector: int, least_usual: float, most_usual: float,
    state: np.uint64, nodes: Array, entries: Array, gains: Array,
) -> tuple[int, int]:  # fmt: skip
    """Returns the numbers of nodes and entries, whose sum is at most `words`.

    The budget is released in step with the rows that are done, so the last branches get their share.
    """
    size, height, width, regression = len(rows), len(targets), len(gains), outputs == 1
    values, slots, spare = np.empty(size, np.uint8), np.empty(size, np.uint16), np.empty(size, np.uint32)
    amounts, weights, places = np.empty(size), np.empty(size), np.empty(size, np.uint64)
    slot_of, classes = np.full(outputs, -1), np.zeros(outputs, np.int64)
    totals, left, histogram = np.zeros(outputs), np.zeros(outputs), np.zeros(256 * (outputs + 1))
    heads, occupied = np.zeros(256, np.uint32), np.zeros(4, np.int64)
    features = np.arange(width)  # Those that are constant in a node come first, and stay first below it.
    stack = np.zeros((min(most_depth, size) + 2, 5), np.int64)
    stack[0, 2] = size
    pending, node_count, entry_count, promised = 1, 1, 0, min(outputs, size)

    while pending:
        pending -= 1
        node, start, stop = stack[pending, 0], stack[pending, 1], stack[pending, 2]
        depth, constants = stack[pending, 3], stack[pending, 4]
        whole = stop - start
        promised -= min(outputs, whole)
        allowed = words * (0.125 + 0.875 * stop / size)
        may_split = whole >= min_split
        for i in range(start, start if may_split or most_usual == np.inf else stop):
            may_split |= not least_usual <= targets[rows[i]] <= most_usual
        may_split &= depth < most_depth
        may_split &= node_count + entry_count + promised + 2 + min(2 * outputs, whole) <= allowed
        near = whole * width <= _BY_ROW_BYTES
        column, step, across = (by_row, width, 1) if near else (by_column, 1, height)

        count, test = min(whole, sample) if may_split else whole, -1
        while True:  # A second time, on all rows, if a sample shows no split.
            state, first = _draw(state, whole - count + 1)
            first += start
            kinds, weight, perfect = _tally(
                rows, first, count, targets, row_weights, regression, slot_of, classes, slots, amounts, weights, totals
            )
            best, untried, tried = -1.0, width if may_split and perfect > 0 else 0, 0
            if untried:
                for i in range(count):
                    places[i] = rows[np.uint64(first + i)] * step
            while untried > constants and (tried < candidates or test < 0) and best < perfect * (1 - 1e-12):
                lowest = 0 if tried < candidates else constants
                state, at = _draw(state, untried - lowest)
                at += lowest
                tried += 1
                if at < constants:
                    continue
                feature = features[at]
                base, low, high = np.uint64(feature * across), np.uint8(MISSING), np.uint8(0)
                for i in range(count):
                    values[i] = column[base + places[i]]
                    low, high = min(low, values[i]), max(high, values[i])
                if low == high and count == whole:
                    features[at], features[constants] = features[constants], feature
                    constants += 1
                    continue
                untried -= 1
                features[at], features[untried] = features[untried], feature
                if low == high:
                    continue

                missing, shift = high == MISSING, 0
                if missing:
                    state, shift = _draw(state, 2)
                if shift:
                    low, high = np.uint8(0), np.uint8(0)
                    for i in range(count):
                        values[i] += 1
                        high = max(high, values[i])
                span = np.int64(high) - np.int64(low)
                if not search or span == 1:
                    state, threshold = _draw(state, span)
                    threshold += low
                    score, left_weight = splits.score_at(
                        threshold, values, slots, amounts, weights, count, totals, kinds, weight, left
                    )
                elif span * kinds < 3 * count:
                    score, left_weight, threshold = splits.best_by_histogram(
                        low, high, values, slots, amounts, weights, count, totals, kinds, weight, left, histogram
                    )
                else:
                    score, left_weight, threshold = splits.best_by_chains(
                        values, slots, amounts, weights, count, totals, kinds, weight, left, heads, spare, occupied
                    )
                if score > best:
                    own = (feature - first_vector) % outputs
                    if feature >= first_vector and not _agrees(
                        own, threshold, values, slots, amounts, count, classes, left_weight / weight
                    ):
                        continue
                    if not missing and 2 * left_weight > weight:  # A missing value follows the heavier side.
                        shift, threshold = 1, threshold + 1
                    best, test = score, feature << 9 | shift << 8 | threshold
            if test >= 0 or count == whole:
                break
            count = whole

        if test >= 0:
            for k in range(kinds):
                best -= totals[k] ** 2 / weight
            gains[test >> 9] += max(best, 0) * whole / count
            middle = _partition(rows, start, stop, column, (test >> 9) * across, step, test, spare)
            nodes[node, 0], nodes[node, 1] = test, node_count
            for child, begin, end in (node_count + 1, middle, stop), (node_count, start, middle):
                stack[pending, 0], stack[pending, 1], stack[pending, 2] = child, begin, end
                stack[pending, 3], stack[pending, 4] = depth + 1, constants
                pending += 1
                promised += min(outputs, end - begin)
            node_count += 2
        elif kinds == 1 and not regression:
            nodes[node, 0], nodes[node, 1] = 0, ~classes[0]
        else:
            nodes[node, 0], nodes[node, 1] = kinds, ~entry_count
            for k in range(kinds):
                mean = totals[k] / weight
                amount = targets[rows[start]] + mean if regression else WHOLE_VOTE * mean
                entries[entry_count + k] = np.int64(np.rint(amount)) << 16 | classes[k]
            entry_count += kinds
    return node_count, entry_count
