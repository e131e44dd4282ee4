"""A fitted cascade: bins, then layers of forests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array, Arrays, Csr

_BATCH_BYTES = 8 << 20
FLOOR = 0.5


@dataclass(frozen=True, eq=False)
class LayerStack:
    bins: Bins
    targets: Targets
    layers: list[list[Forest]]
    """Forest f of a layer gives the next one the features from `width + f * outputs` on."""
    floor: float = 0.0
    """A class to which the first layer gives p keeps at least `floor * p**2`, before the classes are made to sum to 1.

    Near copies among the training rows teach later layers to rule out whatever the first is not sure of. The floor
    keeps the first layer's ranking of such rows. Being squared, it takes next to nothing from a layer that is right.
    """

    def scores(self, rows: Csr) -> tuple[Array, Array]:
        """Raw predictions, which are summed over the last layer's trees as in MLlib, and their mean."""
        trees, row_bytes = sum(map(len, self.layers[-1])), self.bins.width + self._spare + 32 * self.targets.outputs
        step = max(1, _BATCH_BYTES // row_bytes)
        means = np.concatenate(
            [self._means(rows.slice(at, min(at + step, len(rows))), trees) for at in range(0, len(rows), step)]
        )
        return means * trees, means

    @property
    def _spare(self) -> int:
        return len(self.layers[0]) * self.targets.outputs

    def _means(self, rows: Csr, trees: int) -> Array:
        table, targets, first = self.bins.apply(rows, self._spare), self.targets, None
        for layer in self.layers[:-1]:
            votes = [forest.votes(table, targets.outputs) for forest in layer]
            first = np.sum(votes, axis=0) if first is None else first
            table[:, self.bins.width :] = np.hstack(list(map(targets.class_vectors, votes, map(len, layer))))
        if targets.knots is not None:
            each = (tree.votes(table, 1) for forest in self.layers[-1] for tree in forest.trees())
            return np.asarray(sum(targets.decode(votes, 1) for votes in each)) / trees
        means = targets.decode(np.sum([forest.votes(table, targets.outputs) for forest in self.layers[-1]], 0), trees)
        if first is None or not self.floor or targets.outputs == 1:
            return means
        means = np.maximum(means, self.floor * targets.decode(first, trees) ** 2)
        return means / means.sum(axis=1, keepdims=True)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        kind = self.targets
        facts = {"layers": len(self.layers), "forests": len(self.layers[0]), "floor": self.floor}
        arrays = {"bins.starts": self.bins.starts, "bins.edges": self.bins.edges}
        if kind.edges is not None:
            arrays["targets.edges"] = kind.edges
        if kind.knots is not None:
            arrays["targets.knots"] = kind.knots
        for number, layer in enumerate(self.layers):
            for at, forest in enumerate(layer):
                arrays |= forest.arrays(f"{number}.{at}.")
        return facts | {"outputs": kind.outputs, "low": kind.low, "step": kind.step}, arrays

    @staticmethod
    def checked(facts: dict[str, Any], arrays: Arrays) -> LayerStack:
        """The reverse of `stored`. With no layers, it gives just the bins and the targets."""
        bins, outputs = Bins.checked(arrays["bins.starts"], arrays["bins.edges"]), int(facts["outputs"])
        edges = arrays["targets.edges"].ravel() if outputs == 1 else None
        if outputs < 1 or (facts["layers"] and facts["forests"] < 1):
            raise ValueError("a layer is empty")
        knots, floor = arrays.get("targets.knots"), float(facts.get("floor", 0))  # Format 1 has neither.
        if not 0 <= floor <= 1 or not (knots is None or (outputs == 1 and knots.shape[0] == knots.ndim == 2)):
            raise ValueError("the floor or the labels' scale is not a forest's")

        def forest(number: int, at: int) -> Forest:
            width = bins.width + (facts["forests"] * outputs if number else 0)
            return Forest.checked(arrays, width, outputs, f"{number}.{at}.")

        layers = [[forest(number, at) for at in range(facts["forests"])] for number in range(facts["layers"])]
        return LayerStack(
            bins, Targets(outputs, float(facts["low"]), float(facts["step"]), edges, knots), layers, floor
        )


def importances(gains: list[Array], width: int, outputs: int) -> Array:
    """Shares of the original features, from each layer's gains by forest and feature.

    What a layer gains from a class vector is passed back to the features that its forest drew on.
    """
    earlier = np.zeros((0, width))
    for layer in gains:
        passed = layer[:, width:].reshape(len(layer), len(earlier), outputs).sum(axis=2)
        shares = layer[:, :width] + passed @ earlier
        earlier = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)
    total = earlier.sum(axis=0)
    return total / (total.sum() or 1)
