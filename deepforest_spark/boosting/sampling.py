"""A round's passes over the rows: drawing the sample that a tree is grown on, packing it, and summing the leaves."""

from __future__ import annotations

import numpy as np

from deepforest_spark.trees.cells import MISSING, ZERO
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array

_EVEN_SHARE = 0.3  # Of a sample, drawn by weight alone. The rest is drawn by the size of the gradient.


@lean
def draw(residuals: Array, weights: Array, size: float, state: np.uint64, rows: Array, factors: Array) -> int:
    """About `size` rows, with factors that make their sums unbiased. Returns how many. The weights average 1."""
    mass = 0.0
    for row in range(len(residuals)):
        mass += weights[row] * abs(residuals[row])
    even = size * _EVEN_SHARE / len(residuals)
    keen = size * (1 - _EVEN_SHARE) / max(mass, 1e-300)
    count = np.uint64(0)
    for row in range(len(residuals)):
        chance = weights[row] * (even + keen * abs(residuals[row]))
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        rows[count] = row
        factors[count] = chance
        count += np.uint64(np.int64(state >> np.uint64(32)) < chance * 2.0**32)
    for i in range(count):
        factors[i] = weights[rows[i]] / min(factors[i], 1.0)
    return np.int64(count)  # type: ignore[return-value]


@lean
def sketch(residuals: Array, curvatures: Array, rows: Array, factors: Array, directions: Array, found: Array) -> None:
    """`found` gets a row of the sampled rows' Hessians, and then one of their gradients along each direction."""
    if residuals.shape[1] == 1:
        for i in range(len(rows)):
            found[0, i] = factors[i] * curvatures[rows[i], 0]
            found[1, i] = factors[i] * residuals[rows[i], 0]
        return
    for i in range(len(rows)):
        own = residuals[rows[i]]
        hessian = 0.0
        for k in range(len(own)):
            hessian += curvatures[rows[i], k]
        found[0, i] = factors[i] * hessian
        for d in range(len(directions)):
            total = 0.0
            for k in range(len(own)):
                total += own[k] * directions[d, k]
            found[d + 1, i] = factors[i] * total


@lean
def pack(sketched: Array, hessian_scale: float, gradient_scale: float, lanes: Array) -> None:
    for i in range(len(lanes)):
        lanes[i, 0] = (np.int64(np.rint(sketched[1, i] * gradient_scale)) << 32) + np.int64(
            sketched[0, i] * hessian_scale + 1
        )
        if lanes.shape[1] > 1:
            high, low = np.rint(sketched[2, i] * gradient_scale), np.rint(sketched[3, i] * gradient_scale)
            lanes[i, 1] = (np.int64(high) << 32) + np.int64(low)


@lean
def screen(indptr: Array, entries: Array, rows: Array, sketched: Array, sums: Array) -> None:
    """For each sparse feature, the sums of `sketched` over the rows that store it."""
    for i in range(len(rows)):
        for entry in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
            for d in range(len(sketched)):
                sums[entries[entry] >> 8, d] += sketched[d, i]


@lean
def gather(
    dense: Array, indptr: Array, entries: Array, rows: Array, columns: Array, highs: Array, last: Array,
    beyond: Array, lowest: Array, place_of: Array, codes: Array,
) -> None:  # fmt: skip
    """The sample's codes: of some dense `columns`, and then of the sparse features that have a place.

    A code past a column's `last` becomes its `beyond`: a number's code for gaps, or a category's code 0.
    """
    for i in range(len(rows)):
        own, found = dense[rows[i]], codes[i]
        for f in range(len(columns)):
            at = np.uint64(columns[f])
            code = own[at] + (highs[f] * own[at + np.uint64(highs[f])] << 8)
            found[f] = code if code <= last[f] else beyond[f]
        if len(found) > len(columns):
            for f in range(len(columns), len(found)):
                found[f] = ZERO - lowest[f]
            for entry in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
                f, value = place_of[entries[entry] >> 8], entries[entry] & 255
                if f >= 0:
                    found[f] = last[f] if value == MISSING else value - lowest[f]


@lean
def leaf_sums(
    residuals: Array, curvatures: Array, weights: Array, leaves: Array, gradients: Array, hessians: Array, totals: Array
) -> None:
    """Each leaf's weighted residuals and curvatures, by output, and its weight."""
    for row in range(len(leaves)):
        leaf = leaves[row]
        weight = weights[row]
        totals[leaf] += weight
        if residuals.shape[1] == 1:
            gradients[leaf, 0] += weight * residuals[row, 0]
            hessians[leaf, 0] += weight * curvatures[row, 0]
            continue
        for k in range(residuals.shape[1]):
            gradients[leaf, k] += weight * residuals[row, k]
            hessians[leaf, k] += weight * curvatures[row, k]
