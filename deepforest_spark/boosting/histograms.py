"""Histograms of quantised gradients, and the best cut in one.

A row's statistics are one or two int64 lanes of two 32-bit halves each: a gradient above the Hessian, and then two more
gradients. So one addition updates a bin, and a node's histogram is exactly its parent's less its sibling's.
"""

from __future__ import annotations

import numpy as np

from fregata_py.core.hashing import mix
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array

_SIGNIFICANCE = 1.5  # How far a category's chi-square must be above that of noise, in standard deviations.
BUCKETS = 32  # A category's levels are ordered into this many, which needs no sort.

Bounds = tuple[float, float, float]
"""The direction of a monotone feature, or 0, and the least and the greatest step that a side may take."""
UNBOUNDED = 0.0, -np.inf, np.inf


@lean
def halves(word: int) -> tuple[float, float]:
    high = word + (1 << 31) >> 32
    return float(high), float(word - (high << 32))


@lean
def score(first: int, second: int, ridge: float) -> float:
    (a, hessian), (b, c) = halves(first), halves(second)
    return (a * a + b * b + c * c) / (hessian + ridge)


@lean
def bounded_step(word: int, ridge: float, low: float, high: float) -> tuple[float, float]:
    """For one gradient: the best step from `low` to `high`, and its score."""
    gradient, hessian = halves(word)
    step = min(max(gradient / (hessian + ridge), low), high)
    return step, step * (2 * gradient - step * (hessian + ridge))


@lean
def _bounded_score(left: int, right: int, ridge: float, bounds: Bounds) -> float:
    """Of two sides. It is below any other if their steps go against the direction."""
    direction, low, high = bounds
    left_step, left_score = bounded_step(left, ridge, low, high)
    right_step, right_score = bounded_step(right, ridge, low, high)
    return left_score + right_score if direction * (right_step - left_step) >= 0 else -np.inf


@lean
def tally(codes: Array, lanes: Array, starts: Array, rows: Array, histogram: Array) -> tuple[int, int, float]:
    """Fills the histogram. Returns the lanes' sums, and the sum of the squared gradients."""
    for lane in range(histogram.shape[0]):
        for at in range(histogram.shape[1]):
            histogram[lane, at] = 0
    first, second, squares, top, other = 0, 0, 0.0, histogram[0], histogram[-1]
    for row in rows:
        own, word, more = codes[row], lanes[row, 0], 0
        if lanes.shape[1] == 1:
            for f in range(len(own)):
                top[np.uint64(starts[f] + own[f])] += word
        else:
            more = lanes[row, 1]
            for f in range(len(own)):
                top[np.uint64(starts[f] + own[f])] += word
                other[np.uint64(starts[f] + own[f])] += more
            squares += halves(more)[0] ** 2 + halves(more)[1] ** 2
        first, second, squares = first + word, second + more, squares + halves(word)[0] ** 2
    return first, second, squares


@lean
def best_cut(
    bins: Array, start: int, stop: int, first: int, second: int, least: float, ridge: float, bounds: Bounds
) -> tuple[float, int, int]:
    """The best score of two sides, the last bin on the left, and whether the last bin of all goes there too."""
    best, cut, shift, both, whole = -np.inf, 0, 0, len(bins) - 1, halves(first)[1]
    is_bounded = bounds != UNBOUNDED
    top, other = bins[0, start : stop - 1], bins[both, start : stop - 1]
    for gaps_left in range(2 if bins[0, stop - 1] else 1):
        a, b, previous = gaps_left * bins[0, stop - 1], gaps_left * both * bins[both, stop - 1], -2
        for at in range(len(top)):
            if not top[at]:
                continue
            if previous >= 0:  # The cut goes midway through the empty bins.
                cut, previous = (previous + at - 1) >> 1, -2
            a, b = a + top[at], b + both * other[at]
            if halves(a)[1] >= least and whole - halves(a)[1] >= least:
                found = score(a, b, ridge) + score(first - a, second - b, ridge)
                if found > best and is_bounded:  # Bounds can only lower a score.
                    found = _bounded_score(a, first - a, ridge, bounds)
                if found > best:
                    best, cut, shift, previous = found, at, gaps_left, at
                    if not bins[0, stop - 1]:  # A gap that training did not meet follows the heavier side.
                        shift = 1 * (2 * halves(a)[1] > whole)
    return best, cut, shift


@lean
def _excess(first: int, second: int, usual: tuple[float, float, float]) -> tuple[float, float, float, float]:
    """A level's gradients beyond the node's usual, and its Hessian."""
    (a, hessian), (b, c) = halves(first), halves(second)
    return a - usual[0] * hessian, b - usual[1] * hessian, c - usual[2] * hessian, hessian


@lean
def deal_levels(bins: Array, start: int, stop: int, salt: int, places: Array, buckets: Array) -> None:
    """As `order_levels`, but by a hash of the codes, so that no level's place tells of its labels."""
    for at in range(stop - start):
        places[at] = mix(np.uint64(salt + at)) % np.uint64(BUCKETS)
    _sum_buckets(bins, start, stop, places, buckets)


@lean
def _sum_buckets(bins: Array, start: int, stop: int, places: Array, buckets: Array) -> None:
    for lane in range(len(bins)):
        own, sums = bins[lane, start:stop], buckets[lane]
        for at in range(len(sums)):
            sums[at] = 0
        for at in range(len(own)):
            sums[np.uint32(places[at])] += own[at]


@lean
def order_levels(
    bins: Array,
    start: int,
    stop: int,
    first: int,
    second: int,
    prior: float,
    noise: float,
    means: Array,
    buckets: Array,
) -> float:
    """Sums the levels into `buckets` by their shrunk mean gradient, and leaves each one's bucket in `means`.

    Levels that the node lacks get the middle one. Returns the share of the levels' chi-square that noise does not
    explain, and fills nothing if that is 0. `noise` is the variance of a gradient for each unit of Hessian.
    """
    (a, whole), (b, c), both = halves(first), halves(second), len(bins) - 1
    usual, x, y, z, most = (a / whole, b / whole, c / whole), 1.0, 0.0, 0.0, 0.0
    top, other = bins[0, start:stop], bins[both, start:stop]
    for at in range(both * len(top)):  # Several gradients are ordered along that of the level that stands out most.
        a, b, c, hessian = _excess(top[at], other[at], usual)
        if (a * a + b * b + c * c) / (hessian + prior) > most:
            most, x, y, z = (a * a + b * b + c * c) / (hessian + prior), a, b, c
    spread, freedom, farthest = 0.0, 0.0, 1e-30
    for at in range(len(top)):
        a, b, c, hessian = _excess(top[at], both * other[at], usual)
        shrink = 1 / (hessian + prior)
        means[at] = (x * a + y * b + z * c) * shrink
        spread, freedom = spread + (a * a + b * b + c * c) * shrink, freedom + hessian * shrink
        farthest = max(farthest, abs(means[at]))
    freedom = max(freedom - 2, 0.0) if len(top) <= BUCKETS else freedom  # A number's cut has about two, unpenalised.
    real = 1 - noise * (freedom + _SIGNIFICANCE * np.sqrt(2 * freedom)) / max(spread, 1e-30)
    if real <= 0:
        return 0.0
    scale = 1 / farthest
    for at in range(len(top)):
        place = means[at] * scale  # Buckets are narrower near the middle, where most levels are.
        means[at] = np.floor((BUCKETS - 1) / 2 * (1 + place * 3 / (1 + 2 * abs(place))) + 0.25)
    _sum_buckets(bins, start, stop, means, buckets)
    return real
