"""A fitted cascade: bins, then layers of forests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.targets import Targets
from fregata_py._csr import Array, Arrays, Csr

_BATCH_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class Stack:
    bins: Bins
    targets: Targets
    layers: list[list[Forest]]
    """Forest f of a layer gives the next one the features from `width + f * outputs` on."""

    def scores(self, rows: Csr) -> tuple[Array, Array]:
        """Raw predictions, which are summed over the last layer's trees as in MLlib, and their mean."""
        trees, row_bytes = sum(map(len, self.layers[-1])), self.bins.width + self._spare + 32 * self.targets.outputs
        step = max(1, _BATCH_BYTES // row_bytes)
        sums = np.concatenate(
            [self._sums(rows.slice(at, min(at + step, len(rows)))) for at in range(0, len(rows), step)]
        )
        means = self.targets.decode(sums, trees)
        return means * trees, means

    @property
    def _spare(self) -> int:
        return len(self.layers[0]) * self.targets.outputs

    def _sums(self, rows: Csr) -> Array:
        table, outputs = self.bins.apply(rows, self._spare), self.targets.outputs
        for layer in self.layers[:-1]:
            vectors = [self.targets.class_vectors(forest.votes(table, outputs), len(forest)) for forest in layer]
            table[:, self.bins.width :] = np.hstack(vectors)
        return np.sum([forest.votes(table, outputs) for forest in self.layers[-1]], axis=0)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        kind = self.targets
        facts = {"layers": len(self.layers), "forests": len(self.layers[0])}
        arrays = {"bins.starts": self.bins.starts, "bins.edges": self.bins.edges}
        if kind.edges is not None:
            arrays["targets.edges"] = kind.edges
        for number, layer in enumerate(self.layers):
            for at, forest in enumerate(layer):
                arrays |= forest.arrays(f"{number}.{at}.")
        return facts | {"outputs": kind.outputs, "low": kind.low, "step": kind.step}, arrays

    @staticmethod
    def checked(facts: dict[str, Any], arrays: Arrays) -> Stack:
        """The reverse of `stored`. With no layers, it gives just the bins and the targets."""
        bins, outputs = Bins.checked(arrays["bins.starts"], arrays["bins.edges"]), int(facts["outputs"])
        edges = arrays["targets.edges"].ravel() if outputs == 1 else None
        if outputs < 1 or (facts["layers"] and facts["forests"] < 1):
            raise ValueError("a layer is empty")

        def forest(number: int, at: int) -> Forest:
            width = bins.width + (facts["forests"] * outputs if number else 0)
            return Forest.checked(arrays, width, outputs, f"{number}.{at}.")

        layers = [[forest(number, at) for at in range(facts["forests"])] for number in range(facts["layers"])]
        return Stack(bins, Targets(outputs, float(facts["low"]), float(facts["step"]), edges), layers)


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
