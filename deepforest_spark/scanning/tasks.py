"""What a worker runs for the scanner."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.block import Block
from deepforest_spark.blocks.parts import Part
from deepforest_spark.blocks.plan import GROWING_BYTES, BlockPlan
from deepforest_spark.scanning.windows import Grain, WindowForests, folds_of
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.grow import BinnedRows
from deepforest_spark.trees.spec import LayerSpec
from fregata_py.arrow import batches
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.vectors import dense_vectors
from fregata_py.core.threads import map_in_threads
from fregata_py.spark.broadcast import Broadcast

_MOST_WINDOWS = 300_000


@dataclass(frozen=True)
class ScanTask:
    spec: LayerSpec
    plan: BlockPlan
    grains: list[Grain]
    width: int
    min_split: int | None
    tree_bytes: int
    task_bytes: int

    def grow(self, task: int, stream: Iterable[Part]) -> Iterator[Part]:
        """A round draws a sample of windows, and grows a tree of each kind for each fold."""
        spec, (index, copy) = self.spec, divmod(task, self.plan.copies)
        block = Block.read(stream, CellLayout.of_numbers(self.width), spec.outputs)
        folds, rounds = folds_of(block.cells.dense, spec.folds), spec.trees // (spec.folds * spec.blocks)
        for turn in range(copy, len(self.grains) * rounds, self.plan.copies):
            random = np.random.default_rng([spec.seed % 2**64, index, turn])
            yield from self._round(block, folds, index, turn, turn // rounds, random)

    def _round(
        self, block: Block, folds: np.ndarray, index: int, turn: int, at: int, random: np.random.Generator
    ) -> Iterator[Part]:
        spec, grain = self.spec, self.grains[at]
        size = len(grain.features)
        most = min(_MOST_WINDOWS, self.task_bytes // 2 // (2 * size + 40 + GROWING_BYTES * self.plan.threads))
        windows, rows = grain.sample(block.cells.dense, max(most, 1), random)
        table, seeds = (
            BinnedRows(Cells.of(windows), CellLayout.of_numbers(size), block.targets[rows], spec.outputs),
            random.integers(0, 1 << 63, 2 * spec.folds),
        )
        fewest = self.min_split or max(2, int(len(rows) ** 0.5 / 32))  # A window says little of its row's label.

        def grow(number: int) -> Forest:
            kind, fold = divmod(number, spec.folds)
            seen = folds[rows] != fold
            weights = block.weights[rows] * (seen if seen.any() else 1)
            rule = spec.rule(kind, table, fewest, self.tree_bytes)
            return grain.in_place(table.grow(weights, rule, int(seeds[number]), np.zeros(size)))

        for number, tree in enumerate(map_in_threads(self.plan.threads, grow, range(len(seeds)))):
            yield from parts.of_trees(
                {turn: tree}, index, at * len(seeds) + number, turn, fingerprint=block.fingerprint
            )


def scanned(scan: Broadcast[WindowForests], layout: RowLayout, batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return {"outputCol": dense_vectors(scan.get().vectors(batches.read_rows(batch, layout)))}
