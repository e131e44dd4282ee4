"""A fitted cascade: bins, then layers of forests, boosted members and a linear one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.blend import Blend, plain_mean
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.linear import LinearVoter
from deepforest_spark.trees.losses import Loss
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array, Arrays, Csr

_BATCH_BYTES = 8 << 20
FLOOR = 0.5


@dataclass(frozen=True)
class Members:
    """One layer."""

    forests: list[Forest | LinearVoter]
    folds: list[int]
    """For a boosted or linear member, how many models it is the sum of. For a forest, 0."""
    blend: Blend | None = None
    """None where they all weigh the same."""
    carry: float = 0.0
    """The share of the layer before's output in this one's."""

    @property
    def has_margins(self) -> list[bool]:
        return [count > 0 for count in self.folds]

    @property
    def voters(self) -> list[int]:
        return [count or len(forest) for forest, count in zip(self.forests, self.folds, strict=True)]

    @property
    def weights(self) -> Array:
        return np.full(len(self.folds), 1 / len(self.folds)) if self.blend is None else self.blend.weights

    def votes(self, cells: Cells, outputs: int) -> list[Array]:
        return [forest.votes(cells, outputs) for forest in self.forests]

    def vectors(self, votes: list[Array], targets: Targets) -> list[Array]:
        return list(map(targets.class_vectors, votes, self.voters, self.has_margins))

    def means(self, votes: list[Array], targets: Targets) -> list[Array]:
        return list(map(targets.means, votes, self.voters, self.has_margins))

    def output(self, means: list[Array], targets: Targets, before: Array | None = None) -> Array:
        """Probabilities, or a column of targets."""
        if self.blend is None:
            own = plain_mean(means, self.has_margins, targets.loss.is_log)
        else:
            own = self.blend.of(means, self.has_margins)
        return own if before is None or not self.carry else own + self.carry * (before - own)


@dataclass(frozen=True, eq=False)
class LayerStack:
    bins: Bins
    targets: Targets
    layers: list[Members]
    """Member m of a layer gives the next one the dense columns from `bins.layout.dense + m * outputs` on."""
    floor: float = 0.0
    """A class to which the first layer gives p keeps at least `floor * p**2`, before the classes are made to sum to 1.

    Near copies among the training rows teach later layers to rule out whatever the first is not sure of. The floor
    keeps the first layer's ranking of such rows. Being squared, it takes next to nothing from a layer that is right.
    """
    mean: Array | None = None
    """The mean prediction on held-out rows, from which contributions count. Formats 1 to 4 have none."""
    adds_wild_labels: bool = True

    @property
    def without_wild_labels(self) -> LayerStack:
        """It predicts within the usual labels' range. Most held-out rows do too, so an interval is also around that."""
        return replace(self, adds_wild_labels=False)

    @property
    def is_boosted_layer(self) -> bool:
        """Whether the link of its prediction is a sum of boosted trees."""
        first, *others = self.layers
        are_boosted = all(first.folds) and all(isinstance(each, Forest) for each in first.forests)
        return are_boosted and not others and (first.blend is not None or len(first.folds) == 1)

    def scores(self, rows: Csr, offsets: Array | float | None = None) -> tuple[Array, Array]:
        """Raw predictions, which are their mean times the last layer's number of trees as in MLlib, and that mean."""
        members = max(len(layer.folds) for layer in self.layers)
        row_bytes = 2 * self.bins.layout.dense + 24 * (1 + members) * self.targets.outputs
        means = np.concatenate([self.means(cells) for cells in self.batches(rows, row_bytes)])
        if offsets is not None:
            means = self.targets.loss.with_offsets(means, np.reshape(offsets, (-1, 1)))
        return means * max(sum(map(len, self.layers[-1].forests)), 1), means

    def batches(self, rows: Csr, row_bytes: int) -> Iterator[Cells]:
        step = max(1, _BATCH_BYTES // row_bytes)
        return (self.bins.apply(rows.slice(at, min(at + step, len(rows)))) for at in range(0, max(len(rows), 1), step))

    def means(self, cells: Cells) -> Array:
        targets, table, first, output = self.targets, cells, None, None
        for layer in self.layers:
            if targets.has_wild_means and layer is self.layers[-1]:
                return self._with_wild_labels(table)
            votes, first = layer.votes(table, targets.outputs), output if first is None else first
            output = layer.output(layer.means(votes, targets), targets, output)
            if layer is not self.layers[-1]:
                table = cells.with_vectors(layer.vectors(votes, targets))
        assert output is not None
        return targets.decode(output) if targets.outputs == 1 else self._floored(output, first)

    def _floored(self, chances: Array, first: Array | None) -> Array:
        if first is None or not self.floor:
            return chances
        chances = np.maximum(chances, self.floor * first**2)
        return chances / chances.sum(axis=1, keepdims=True)

    def _with_wild_labels(self, table: Cells) -> Array:
        """The members are blended within the usual range. What the forests' trees give beyond it is then added."""
        targets, last, means, beyond, trees = self.targets, self.layers[-1], [], np.zeros(1), 0
        for forest, folds in zip(last.forests, last.folds, strict=True):
            total = np.zeros((table.height, 1))
            for tree in forest.trees() if isinstance(forest, Forest) and not folds else []:
                usual, excess = targets.apart(tree.votes(table, 1))
                total, beyond, trees = total + usual, beyond + excess, trees + 1
            means.append(forest.votes(table, 1) / folds if folds else total / len(forest))
        within = targets.decode(np.clip(last.output(means, targets), *targets.usual))
        return within + beyond / max(trees, 1) if self.adds_wild_labels else within

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        kind, arrays = self.targets, self.bins.arrays()
        facts = {"layers": len(self.layers), "folds": [layer.folds for layer in self.layers], "floor": self.floor}
        facts["carries"] = [layer.carry for layer in self.layers]
        facts["loss"] = [kind.loss.power, kind.loss.quantile]
        if self.mean is not None:
            arrays["mean"] = self.mean
        if kind.edges is not None:
            arrays["targets.edges"] = kind.edges
        if kind.knots is not None:
            arrays["targets.knots"] = kind.knots
        for number, layer in enumerate(self.layers):
            if layer.blend is not None:
                arrays |= layer.blend.arrays(f"{number}.")
            for at, forest in enumerate(layer.forests):
                arrays |= forest.arrays(f"{number}.{at}.")
        return facts | {"outputs": kind.outputs, "low": kind.low, "step": kind.step}, arrays

    @staticmethod
    def checked(facts: dict[str, Any], arrays: Arrays) -> LayerStack:
        """The reverse of `stored`. With no layers, it gives just the bins and the targets."""
        bins, outputs = Bins.checked(arrays), int(facts["outputs"])
        edges = arrays["targets.edges"].ravel() if outputs == 1 else None
        knots, floor = arrays.get("targets.knots"), float(facts.get("floor", 0))  # Format 1 has neither.
        if not 0 <= floor <= 1 or not (knots is None or (outputs == 1 and knots.shape[0] == knots.ndim == 2)):
            raise ValueError("the floor or the labels' scale is not a forest's")
        loss = Loss.checked(facts.get("loss", [0, None]))  # Formats 1 to 4 have only squared error.
        if outputs > 1 and not loss.is_squared:
            raise ValueError("the loss is not a classifier's")
        mean = arrays.get("mean")
        if mean is not None and not (mean.shape == (outputs,) and np.isfinite(mean).all()):
            raise ValueError("the mean prediction does not fit the outputs")
        layers, layout = [], bins.layout
        for number in range(facts["layers"]):
            # Formats 1 to 3 have the same number of forests in every layer, and nothing else.
            folds = list(map(int, facts["folds"][number])) if "folds" in facts else [0] * min(facts["forests"], 256)
            if min(outputs, len(folds)) < 1 or not 0 <= min(folds) <= max(folds) < 256:
                raise ValueError("a layer is empty")
            forests = [_checked_member(arrays, layout, outputs, f"{number}.{at}.", n) for at, n in enumerate(folds)]
            carry = float(facts["carries"][number]) if "folds" in facts else 0.0
            if not 0 <= carry <= 1:
                raise ValueError("a layer's share of the one before is not a share")
            blend = Blend.checked(arrays, f"{number}.", len(folds), outputs, loss.is_log)
            layers.append(Members(forests, folds, blend, carry))
            layout = layout._replace(vectors=len(folds) * outputs)
        targets = Targets(outputs, float(facts["low"]), float(facts["step"]), edges, knots, loss)
        return LayerStack(bins, targets, layers, floor, mean)


def _checked_member(arrays: Arrays, layout: CellLayout, outputs: int, prefix: str, folds: int) -> Forest | LinearVoter:
    if folds and prefix + "effects" in arrays:
        return LinearVoter.checked(arrays, layout, prefix)
    return Forest.checked(arrays, layout, outputs, prefix)


def importances(stack: LayerStack, gains: list[Array]) -> Array:
    """Shares of the original features, from each layer's gains by member and feature.

    What a layer gains from a class vector is passed back to the features that its member drew on.
    """
    bins, outputs = stack.bins, stack.targets.outputs
    earlier, dense, total = np.zeros((0, len(bins.owners))), bins.layout.dense, np.zeros(len(bins.owners))
    for layer, found in zip(stack.layers, gains, strict=True):
        vectors = np.s_[dense : dense + len(earlier) * outputs]
        passed = found[:, vectors].reshape(len(found), len(earlier), outputs).sum(axis=2)
        shares = np.delete(found, vectors, axis=1) + passed @ earlier
        shares[~shares.any(axis=1)] = total  # Where a top has made the only split, its subtrees gain nothing.
        earlier, weights = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300), layer.weights + 1e-12
        total = layer.carry * total + (1 - layer.carry) * (weights / weights.sum()) @ earlier
    return np.bincount(bins.owners, total / (total.sum() or 1), bins.width)


def importance_table(shares: Array, names_at: Callable[[Array], list[str]]) -> Any:
    """A pandas frame, from the most important feature down, of those that have any share."""
    import pandas as pd

    top = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    return pd.DataFrame({"feature": names_at(top), "importance": shares[top]})
