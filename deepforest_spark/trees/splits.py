"""Scoring the thresholds of one feature on one node's rows.

A row adds its `amount` to its `slot`. For a classifier those are its weight and its class; for a regressor, its
weighted target and 0. A side's score is its squared slot totals over its weight, and the two sides' sum rises just as
Gini impurity or squared error falls. Thresholds are returned with the left side's weight.
"""

from __future__ import annotations

import numpy as np

from fregata_py.core.jit import inlined
from fregata_py.core.rows import Array
from fregata_py.core.simd import lowest_bit


@inlined
def score_at(
    threshold: int, values: Array, slots: Array, amounts: Array, weights: Array, count: int,
    totals: Array, kinds: int, weight: float, left: Array,
) -> tuple[float, float]:  # fmt: skip
    for k in range(kinds):
        left[k] = 0
    left_weight = 0.0
    for i in range(count):
        goes = np.float64(values[i] <= threshold)
        left[slots[i]] += goes * amounts[i]
        left_weight += goes * weights[i]
    left_squares = right_squares = 0.0
    for k in range(kinds):
        left_squares += left[k] ** 2
        right_squares += (totals[k] - left[k]) ** 2
    return _score(left_squares, right_squares, left_weight, weight), left_weight


@inlined
def _score(left_squares: float, right_squares: float, left_weight: float, weight: float) -> float:
    right_weight = max(weight - left_weight, 1e-9 * weight)  # Rounding can leave nothing of a very light side.
    return (left_squares * right_weight + right_squares * left_weight) / (left_weight * right_weight)


@inlined
def best_by_histogram(
    low: int, high: int, values: Array, slots: Array, amounts: Array, weights: Array, count: int,
    totals: Array, kinds: int, weight: float, left: Array, histogram: Array,
) -> tuple[float, float, int]:  # fmt: skip
    """For many rows in few bins. `histogram` is all zeros before and after."""
    stride = np.uint64(kinds + 1)
    for i in range(count):
        at = np.uint64(values[i]) * stride
        histogram[at] += weights[i]
        histogram[at + np.uint64(1) + slots[i]] += amounts[i]
    for k in range(kinds):
        left[k] = 0
    best, best_weight, threshold = -1.0, 0.0, low
    left_weight, score, previous = 0.0, -1.0, low
    for value in range(low, high + 1):
        at = np.uint64(value) * stride
        if histogram[at] == 0:
            continue
        if score > best:
            best, best_weight, threshold = score, left_weight, (previous + value - 1) >> 1
        left_weight += histogram[at]
        histogram[at], previous = 0, value
        left_squares = right_squares = 0.0
        for k in range(kinds):
            at += np.uint64(1)
            left[k] += histogram[at]
            histogram[at] = 0
            left_squares += left[k] ** 2
            right_squares += (totals[k] - left[k]) ** 2
        score = _score(left_squares, right_squares, left_weight, weight)
    return best, best_weight, threshold


@inlined
def best_by_chains(
    values: Array, slots: Array, amounts: Array, weights: Array, count: int,
    totals: Array, kinds: int, weight: float, left: Array, heads: Array, links: Array, occupied: Array,
) -> tuple[float, float, int]:  # fmt: skip
    """For few rows: chain each bin's rows, and move them left one by one. `heads` is all zeros before and after."""
    for i in range(count):
        value = values[i]
        links[i], heads[value] = heads[value], i + 1
        occupied[value >> 6] |= 1 << (value & 63)
    left_squares = right_squares = left_weight = 0.0
    for k in range(kinds):
        left[k] = 0
        right_squares += totals[k] ** 2
    best, best_weight, threshold, score, previous = -1.0, 0.0, 0, -1.0, 0
    for word in range(4):
        bits, occupied[word] = occupied[word], 0
        while bits:
            value = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            if score > best:
                best, best_weight, threshold = score, left_weight, (previous + value - 1) >> 1
            link, heads[np.uint64(value)], previous = heads[np.uint64(value)], 0, value
            while link:
                i = np.uint64(link - 1)  # type: ignore[assignment]
                slot, amount, link = slots[i], amounts[i], links[i]
                left_squares += amount * (2 * left[slot] + amount)
                right_squares -= amount * (2 * (totals[slot] - left[slot]) - amount)
                left[slot] += amount
                left_weight += weights[i]
            score = _score(left_squares, right_squares, left_weight, weight)
    return best, best_weight, threshold
