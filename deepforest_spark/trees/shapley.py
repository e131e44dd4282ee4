"""Exact Shapley values of a sum of trees (TreeSHAP: Lundberg and others, 2020), in time linear in their size.

The players are the user's columns. A player that is absent from a coalition follows both sides of its splits, by the
shares of the training rows that took them. On the path to a leaf of value v, let z_j be the product of those shares
over player j's splits, and o_j be 1 if the row takes the path at all of them, or else 0. Then

    φ_i = Σ_leaves v ∫ (o_i - z_i) Π_{j≠i} f_j dt,    from t = 0 to 1, where f_j = z_j + (o_j - z_j) t.

The integrand is a polynomial, so Gauss's quadrature gives it exactly. Products of f go down the tree, and their sums
over leaves come back up. Where a player splits again, the lower split takes back what the upper one credited.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from deepforest_spark.trees.cells import Cells, find_entry
from deepforest_spark.trees.flat import Forest, feature_of, goes_right
from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array

_TILE = 32  # Rows that go through a tree together.


class Slots(NamedTuple):
    """Where each of the trees' features is credited, among a row's parts."""

    of_feature: Array
    """-1 for a sparse feature that has a slot only in the rows that store it."""
    always: int
    """Those follow the first so many. The last of the first is for the sparse features that a row lacks."""


@inlined
def slot_at(slots: Slots, feature: int, cells: Cells, row: int) -> int:
    slot = slots.of_feature[feature]
    if slot >= 0:
        return slot
    at = find_entry(cells.entries, cells.indptr[row], cells.indptr[row + 1], feature - cells.dense.shape[1])
    return slots.always - 1 if at < 0 else slots.always + at - cells.indptr[row]


class _Edges(NamedTuple):
    """For each node of a tree, the split that leads to it."""

    parents: Array
    features: Array
    earlier: Array
    """The nearest node above that the same player led to, or the root."""
    shares: Array
    """z of that player, from the root down to here."""
    players: Array
    """How many differ on the way here."""


def add_shapley_values(forest: Forest, cells: Cells, players: Array, slots: Slots, base: Array, parts: Array) -> None:
    """`players` has one for each feature. `base` gets the mean vote, and `parts` is by row, slot and output."""
    for tree in forest.trees():
        size = len(tree.nodes)
        parents, features, earlier, counts = np.zeros((4, size), np.int64)
        edges = _Edges(parents, features, earlier, np.ones(size), counts)
        chances = np.ones(size)
        _find_edges(tree.nodes, tree.maps, tree.side_shares(), players, edges, chances)
        values = tree.leaf_values(len(base))
        base += (chances[:, None] * values).sum(axis=0)
        points, weights = _quadrature(int(edges.players.max() + 1) // 2)
        products, sums = np.empty((2, size, len(points), _TILE))
        inside = np.ones((size + 1, _TILE))
        outputs = np.flatnonzero(values.any(axis=0))
        _explain(
            tree.nodes, tree.maps, values, outputs, edges, points, weights, cells, slots, inside, products, sums, parts
        )


@cache
def _quadrature(count: int) -> tuple[Array, Array]:
    """Points from 0 to 1 and their weights, which are exact up to the degree 2 count - 1."""
    points, weights = np.polynomial.legendre.leggauss(max(count, 1))
    return (points + 1) / 2, weights / 2


@lean
def _find_edges(nodes: Array, maps: Array, side_shares: Array, players: Array, edges: _Edges, chances: Array) -> None:
    """`chances` gets each node's share of all the training rows."""
    for node in range(len(nodes)):
        left = nodes[node, 1]
        if left < 0:
            continue
        feature = feature_of(np.int64(nodes[node, 0]), maps)
        earlier = node
        while earlier and players[edges.features[earlier]] != players[feature]:
            earlier = edges.parents[earlier]
        for child in range(left, left + 2):
            edges.parents[child] = node
            edges.features[child] = feature
            edges.earlier[child] = earlier
            edges.shares[child] = edges.shares[earlier] * side_shares[child]
            edges.players[child] = edges.players[node] + (earlier == 0)
            chances[child] = chances[node] * side_shares[child]


@lean
def _explain(
    nodes: Array,
    maps: Array,
    values: Array,
    outputs: Array,
    edges: _Edges,
    points: Array,
    weights: Array,
    cells: Cells,
    slots: Slots,
    inside: Array,
    products: Array,
    sums: Array,
    parts: Array,
) -> None:
    """The last axis of `inside`, `products` and `sums` is a tile's rows. `inside` holds each node's o, and then φ."""
    for first in range(0, len(parts), _TILE):
        count = min(_TILE, len(parts) - first)
        _pass_down(nodes, maps, edges, points, cells, first, count, inside, products)
        for output in outputs:
            for node in range(len(nodes) - 1, 0, -1):
                _pass_up(node, nodes[node, 1], values[node, output], edges, points, weights, inside, products, sums)
                for at in range(count):
                    slot = slot_at(slots, edges.features[node], cells, first + at)
                    parts[first + at, slot, output] += inside[len(nodes), at]


@inlined
def _pass_down(
    nodes: Array,
    maps: Array,
    edges: _Edges,
    points: Array,
    cells: Cells,
    first: int,
    count: int,
    inside: Array,
    products: Array,
) -> None:
    """Each node's o, and its product of f over the players so far."""
    dense = cells.dense.reshape(-1)
    width = cells.dense.shape[1]
    for point in range(len(points)):
        for at in range(_TILE):
            products[0, point, at] = 1
    for node in range(len(nodes)):
        left = nodes[node, 1]
        if left < 0:
            continue
        earlier = edges.earlier[left]
        for at in range(count):
            row = first + at
            side = goes_right(
                np.int64(nodes[node, 0]), maps, dense, row * width, width, cells.indptr, cells.entries, row
            )
            inside[left + 1, at] = inside[earlier, at] * side
            inside[left, at] = inside[earlier, at] - inside[left + 1, at]
        for child in range(left, left + 2):
            z = edges.shares[child]
            z_before = edges.shares[earlier]
            for point in range(len(points)):
                t = points[point]
                f_before = z_before + (1 - z_before) * t
                staying = (z + (1 - z) * t) / f_before
                leaving = z * (1 - t) / f_before
                gone = z / z_before
                for at in range(_TILE):
                    ratio = staying if inside[child, at] else leaving if inside[earlier, at] else gone
                    products[child, point, at] = products[node, point, at] * ratio


@inlined
def _pass_up(
    node: int,
    left: int,
    value: float,
    edges: _Edges,
    points: Array,
    weights: Array,
    inside: Array,
    products: Array,
    sums: Array,
) -> None:
    """The node's sum over its leaves of v Π f, and what its split adds to φ: (o - z) / f, less the same from above."""
    earlier = edges.earlier[node]
    z = edges.shares[node]
    z_before = edges.shares[earlier]
    credits = inside[len(inside) - 1]
    for at in range(_TILE):
        credits[at] = 0
    for point in range(len(points)):
        t = points[point]
        before = (1 - z_before) / (z_before + (1 - z_before) * t)
        staying = weights[point] * ((1 - z) / (z + (1 - z) * t) - before)
        leaving = weights[point] * (-1 / (1 - t) - before)
        if left < 0:
            for at in range(_TILE):
                sums[node, point, at] = value * products[node, point, at]
        else:
            for at in range(_TILE):
                sums[node, point, at] = sums[left, point, at] + sums[left + 1, point, at]
        for at in range(_TILE):
            credits[at] += sums[node, point, at] * (staying if inside[node, at] else leaving * inside[earlier, at])
