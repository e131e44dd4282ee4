"""Multi-grained scanning as a pipeline stage. Saved models name this module."""

from __future__ import annotations

import math
from dataclasses import astuple
from functools import partial
from itertools import groupby
from typing import Any

from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from deepforest_spark.base import FLAGGED_LEVELS, BlockParams, ForestEstimator
from deepforest_spark.blocks.plan import BlockPlan, count_blocks, growing_bytes, readable
from deepforest_spark.scanning import tasks
from deepforest_spark.scanning.windows import Grain, WindowForests
from deepforest_spark.spark import jobs
from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.cells import CellLayout
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.spec import EXTRA, RANDOM, LayerSpec
from fregata_py.columns.choice import Style
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays
from fregata_py.ml.classifier import infer_classes
from fregata_py.ml.estimator import Trained
from fregata_py.ml.model import FittedModel
from fregata_py.ml.params import Option, Rule, between
from fregata_py.ml.summary import Summary, summarize
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.source import Source
from fregata_py.spark.training import TrainingData

MAX_OUTPUTS = 1 << 16
_KINDS = RANDOM, EXTRA
_CELLS = 25
_POSITIVE: Rule = (lambda values: len(values) > 0 and min(values) > 0, "one or more positive numbers")


class _ScannerParams(BlockParams):
    outputCol = Option(str, "scanned", "The output column of pooled class vectors.", (bool, "a name"))
    shape = Option(
        TypeConverters.toListInt,
        None,
        "A row's shape without its channels, such as [28, 28]. Unset: a sequence.",
        _POSITIVE,
    )
    channels = Option(int, 1, "The values at each position. They are next to each other in a row.", between(1))
    windowSizes = Option(
        TypeConverters.toListInt, None, "The windows' sides. Unset: 1/16, 1/8 and 1/4 of a row's size.", _POSITIVE
    )
    stride = Option(int, None, "The step between windows. Unset: a fifth of their side.", between(1))
    poolSize = Option(
        int, None, "Windows that are averaged, along each axis. Unset: what leaves at most 25 cells.", between(1)
    )
    numTrees = Option(int, 48, "Trees in a forest, rounded up to a multiple of folds and blocks.", between(2, 10_000))
    numFolds = Option(int, 3, "A row is scanned by the one tree in this many that left its fold out.", between(2, 255))

    def _grains(self, width: int) -> list[Grain]:
        channels = self.getChannels()
        shape = tuple(self.getShape() or [width // channels])
        if math.prod(shape) * channels != width:
            raise InputError(
                f"Column {self.getFeaturesCol()!r} has {width:,} features, but shape {list(shape)} with {channels} "
                f"channels has {math.prod(shape) * channels:,}. Set shape and channels to those of the rows."
            )
        sizes = [
            tuple(max(1, round(side * part ** (1 / len(shape)))) for side in shape) for part in (1 / 16, 1 / 8, 1 / 4)
        ]
        if asked := self.getWindowSizes():
            if max(asked) > min(shape):
                raise InputError(f"windowSizes has {max(asked)}, which does not fit in shape {list(shape)}. Lower it.")
            sizes = [(side,) * len(shape) for side in asked]
        grains, cells = [], int(_CELLS ** (1 / len(shape)) + 1e-9)
        for size in dict.fromkeys(sizes):
            stride = tuple(self.getStride() or math.ceil(side / 5) for side in size)
            places = [(whole - side) // by + 1 for whole, side, by in zip(shape, size, stride, strict=True)]
            pool = tuple(self.getPoolSize() or math.ceil(count / cells) for count in places)
            grains.append(Grain(shape, channels, size, stride, pool))
        return grains


class MultiGrainedScannerModel(FittedModel, _ScannerParams):
    """The model that `MultiGrainedScanner` fits."""

    _takes_missing = True

    @property
    def outputSize(self) -> int:
        """The width of the output."""
        return int(self._scorer.output_width)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        size = self.outputSize
        field = T.StructField(self.getOutputCol(), VectorUDT(), True, {"ml_attr": {"num_attrs": size}})

        def task(features: Any) -> Any:
            return partial(tasks.scanned, self._broadcast(dataset), self._layout(features))

        return self._scored(dataset, task, {"outputCol": field}, size + self._width)

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        scan = self._scorer
        arrays = scan.bins.arrays()
        for number, forest in enumerate(forest for kinds in scan.forests for folds in kinds for forest in folds):
            arrays |= forest.arrays(f"{number}.")
        facts = {"grains": list(map(astuple, scan.grains)), "outputs": scan.outputs, "folds": len(scan.forests[0][0])}
        return facts, arrays

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        bins, outputs, folds = Bins.checked(arrays), facts["outputs"], facts["folds"]
        grains = [Grain.checked(each, facts["grains"][0][0], bins.width) for each in facts["grains"]]
        if not grains or bins.kinds.any() or min(outputs, folds) < 2 or _output_size(grains, outputs) > MAX_OUTPUTS:
            raise ValueError("the sizes are not a scanner's")
        each = len(_KINDS) * folds
        forests = [
            Forest.checked(arrays, _window(grains[number // each]), outputs, f"{number}.")
            for number in range(len(grains) * each)
        ]
        self._maybe_scorer = WindowForests(bins, grains, outputs, _runs(_runs(forests, folds), len(_KINDS)))
        self._width = self._scorer.width


def _window(grain: Grain) -> CellLayout:
    return CellLayout.of_numbers(grain.features.max() + 1)


def _runs(items: list[Any], length: int) -> list[list[Any]]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def _output_size(grains: list[Grain], classes: int) -> int:
    return sum(grain.cell_count for grain in grains) * len(_KINDS) * classes


class MultiGrainedScanner(ForestEstimator, _ScannerParams):
    """Turns sequences or images into the class vectors of their sliding windows, for a classifier after it.

    Every row, in training or later, is scanned only by trees that did not train on it.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("id % 2 AS label", "array(id / 2, id % 2, 0d, 1d) AS features")
    >>> MultiGrainedScanner(windowSizes=[2], numTrees=3).fit(rows).outputSize  # 3 windows, 2 forests, 2 classes.
    12
    """

    _model_class = MultiGrainedScannerModel
    _expected_steps = 5
    _numbers_rows = True

    def _style(self, source: Source) -> Style:
        return Style(FLAGGED_LEVELS, FLAGGED_LEVELS)

    def _classes_of(self, data: TrainingData) -> Array:
        return infer_classes(data.label_counts, data.source.names, warn=False)

    def _design(self, data: TrainingData, classes: int) -> tasks.ScanTask:
        grains, rows, memory = self._grains(data.width), data.label_counts.rows, self.getMaxBlockMemory() << 20
        if (size := _output_size(grains, classes)) > MAX_OUTPUTS:
            raise InputError(
                f"Scanning would make {size:,} features, or {readable(8 * size * rows)} in all, and the limit is "
                f"{MAX_OUTPUTS:,}. Raise stride or poolSize."
            )
        blocks = count_blocks(rows, data.width, growing_bytes(data.width, 0, classes, 0), memory, self.getNumBlocks())
        folds = self.getNumFolds()
        rounds = math.ceil(self.getNumTrees() / (folds * blocks))
        spec = LayerSpec(
            _KINDS, rounds * folds * blocks, blocks, folds, None, self.getMaxDepth(), classes, self.getSeed()
        )
        plan = BlockPlan.of(blocks, len(grains), rounds, jobs.count_tasks(data), jobs.threads(data))
        tree_bytes = (self.getMaxModelSize() << 20) // (len(grains) * len(_KINDS) * spec.trees)
        return tasks.ScanTask(spec, plan, grains, data.width, self.getMinInstancesToSplit(), tree_bytes, memory)

    def _train(self, data: TrainingData, model: Any) -> Trained:
        assert data.classes is not None
        task, outputs = self._design(data, len(data.classes)), len(data.classes)
        surveyed = jobs.survey_of(data, self.getChannels(), task.task_bytes, self.getSeed()).of(
            data.examples, data.progress
        )
        purpose = f"{len(task.grains) * len(_KINDS) * task.spec.trees:,} trees on windows"
        with data.progress.step(purpose, 1, 2), Broadcast(data.spark, surveyed) as broadcast:
            blocks = jobs.make_blocks(data, surveyed, broadcast, data.width, task.plan.blocks, self.getSeed())
            found = jobs.tree_parts(jobs.on_blocks(blocks, task.plan, task.grow), self.getMaxModelSize() << 21)
        last_of_block = {part.block: part for part in found}
        surveyed.confirm(part.arrays()["fingerprint"][0] for part in last_of_block.values())
        layout, by_forest = CellLayout.of_numbers(data.width), groupby(found, lambda part: part.forest)
        grown = [
            Forest.concat([Forest.checked(part.arrays(), layout, outputs) for part in own]) for _, own in by_forest
        ]
        forests = _runs(_runs(grown, task.spec.folds), len(_KINDS))
        return Trained(WindowForests(surveyed.bins, task.grains, outputs, forests), summarize(Summary, data))
