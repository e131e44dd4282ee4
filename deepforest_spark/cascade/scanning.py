"""What a worker runs for the scanner."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from deepforest_spark.cascade.blocks import Block
from deepforest_spark.cascade.parts import Part
from deepforest_spark.cascade.plan import GROWING_BYTES, Plan
from deepforest_spark.cascade.tasks import tree_parts
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.grow import Table
from deepforest_spark.trees.recipe import Recipe
from deepforest_spark.trees.windows import Grain, Scan, folds_of
from fregata_py.engine import batches
from fregata_py.engine.batches import Layout
from fregata_py.engine.outputs import dense_vectors
from fregata_py.engine.shipping import Shipped

_MOST_WINDOWS = 300_000


@dataclass(frozen=True)
class ScanTask:
    recipe: Recipe
    plan: Plan
    grains: list[Grain]
    width: int
    min_split: int | None
    tree_bytes: int
    task_bytes: int

    def grow(self, task: int, stream: Iterable[Part]) -> Iterator[Part]:
        """A round draws a sample of windows, and grows a tree of each kind for each fold."""
        recipe, (index, copy) = self.recipe, divmod(task, self.plan.copies)
        block = Block.read(stream, self.width, recipe.outputs)
        folds, rounds = folds_of(block.bins, recipe.folds), recipe.trees // (recipe.folds * recipe.blocks)
        for turn in range(copy, len(self.grains) * rounds, self.plan.copies):
            random = np.random.default_rng([recipe.seed % 2**64, index, turn])
            yield from self._round(block, folds, index, turn, turn // rounds, random)

    def _round(
        self, block: Block, folds: np.ndarray, index: int, turn: int, at: int, random: np.random.Generator
    ) -> Iterator[Part]:
        recipe, grain = self.recipe, self.grains[at]
        size = len(grain.features)
        most = min(_MOST_WINDOWS, self.task_bytes // 2 // (2 * size + 40 + GROWING_BYTES * self.plan.threads))
        windows, rows = grain.sample(block.bins, max(most, 1), random)
        table, seeds = (
            Table(windows, block.targets[rows], recipe.outputs),
            random.integers(0, 1 << 63, 2 * recipe.folds),
        )
        fewest = self.min_split or max(2, int(len(rows) ** 0.5 / 32))  # A window says little of its row's label.

        def grow(number: int) -> Forest:
            kind, fold = divmod(number, recipe.folds)
            seen = folds[rows] != fold
            weights = block.weights[rows] * (seen if seen.any() else 1)
            rule = recipe.rule(kind, size, fewest, self.tree_bytes)
            return grain.in_place(table.grow(weights, rule, int(seeds[number]), np.zeros(size)))

        with ThreadPoolExecutor(self.plan.threads) as pool:
            for number, tree in enumerate(pool.map(grow, range(len(seeds)))):
                yield from tree_parts(tree, index, at * len(seeds) + number, turn, fingerprint=block.fingerprint)


def scanned(scan: Shipped[Scan], layout: Layout, batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return {"outputCol": dense_vectors(scan.get().vectors(batches.read_rows(batch, layout)))}
