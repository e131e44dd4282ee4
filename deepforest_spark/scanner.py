"""Multi-grained scanning as a pipeline stage. Saved models name this module."""

from __future__ import annotations

import math
from dataclasses import astuple
from functools import partial
from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from deepforest_spark.cascade import jobs, scanning
from deepforest_spark.cascade.backup import Cache
from deepforest_spark.cascade.plan import Plan, count_blocks, readable
from deepforest_spark.cascade.prepare import Training
from deepforest_spark.params import ForestParams
from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.recipe import EXTRA, RANDOM, Recipe
from deepforest_spark.trees.windows import Grain, Scan
from fregata_py._csr import Arrays
from fregata_py._errors import InputError
from fregata_py.engine.classifier import infer_classes
from fregata_py.engine.columns import Features
from fregata_py.engine.journal import Journal
from fregata_py.engine.model import FittedModel, names_of
from fregata_py.engine.params import Option, Rule, between
from fregata_py.engine.persistence import Stage
from fregata_py.engine.source import FrameSource, on_steady_rows
from fregata_py.engine.summary import Summary
from fregata_py.engine.transform import with_outputs

MAX_OUTPUTS = 1 << 16
_KINDS = RANDOM, EXTRA
_CELLS = 25
_POSITIVE: Rule = (lambda values: len(values) > 0 and min(values) > 0, "one or more positive numbers")


class _ScannerParams(ForestParams):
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
        self._check_params()
        features, size = Features(dataset, self.getFeaturesCol()), self.outputSize
        field = T.StructField(self.getOutputCol(), VectorUDT(), True, {"ml_attr": {"num_attrs": size}})
        compute = partial(scanning.scanned, self._ship(dataset), self._layout(features))
        return with_outputs(dataset, features.flat(features.column), compute, {"outputCol": field}, size + self._width)

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        scan = self._scorer
        arrays = {"bins.starts": scan.bins.starts, "bins.edges": scan.bins.edges}
        for number, forest in enumerate(forest for kinds in scan.forests for folds in kinds for forest in folds):
            arrays |= forest.arrays(f"{number}.")
        facts = {"grains": list(map(astuple, scan.grains)), "outputs": scan.outputs, "folds": len(scan.forests[0][0])}
        return facts | {"summary": self._summary._to_json()}, arrays

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        bins, outputs, folds = (
            Bins.checked(arrays["bins.starts"], arrays["bins.edges"]),
            facts["outputs"],
            facts["folds"],
        )
        grains = [Grain.checked(each, facts["grains"][0][0], bins.width) for each in facts["grains"]]
        if not grains or min(outputs, folds) < 2 or _output_size(grains, outputs) > MAX_OUTPUTS:
            raise ValueError("the sizes are not a scanner's")
        each = len(_KINDS) * folds
        forests = [
            Forest.checked(arrays, grains[number // each].features.max() + 1, outputs, f"{number}.")
            for number in range(len(grains) * each)
        ]
        self._maybe_scorer = Scan(bins, grains, outputs, _runs(_runs(forests, folds), len(_KINDS)))
        self._width, self._summary = self._scorer.width, Summary._from_json(facts["summary"])


def _runs(items: list[Any], length: int) -> list[list[Any]]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def _output_size(grains: list[Grain], classes: int) -> int:
    return sum(grain.cell_count for grain in grains) * len(_KINDS) * classes


class MultiGrainedScanner(Stage, _ScannerParams, Estimator):
    """Turns sequences or images into the class vectors of their sliding windows, for a classifier after it.

    Every row, in training or later, is scanned only by trees that did not train on it.
    """

    def _design(self, data: Training, classes: int) -> scanning.ScanTask:
        grains, rows, memory = self._grains(data.width), data.census.rows, self.getMaxBlockMemory() << 20
        if (size := _output_size(grains, classes)) > MAX_OUTPUTS:
            raise InputError(
                f"Scanning would make {size:,} features, or {readable(8 * size * rows)} in all, and the limit is "
                f"{MAX_OUTPUTS:,}. Raise stride or poolSize."
            )
        blocks = count_blocks(rows, data.width, 0, classes, 0, memory, self.getNumBlocks())
        folds = self.getNumFolds()
        rounds = math.ceil(self.getNumTrees() / (folds * blocks))
        recipe = Recipe(
            _KINDS, rounds * folds * blocks, blocks, folds, None, self.getMaxDepth(), classes, self.getSeed()
        )
        plan = Plan.of(rows, blocks, len(grains), rounds, data.slots, data.threads)
        tree_bytes = (self.getMaxModelSize() << 20) // (len(grains) * len(_KINDS) * recipe.trees)
        return scanning.ScanTask(recipe, plan, grains, data.width, self.getMinInstancesToSplit(), tree_bytes, memory)

    def _fit(self, dataset: DataFrame) -> MultiGrainedScannerModel:
        self._check_params()
        with Journal(FrameSource(dataset, names_of(self)).spark, type(self).__name__, 5) as journal:
            return on_steady_rows(dataset, partial(self._fit_on, journal))

    def _fit_on(self, journal: Journal, dataset: DataFrame) -> MultiGrainedScannerModel:
        source, model = FrameSource(dataset, names_of(self)), self._copyValues(MultiGrainedScannerModel())
        model._resetUid(self.uid)
        with Cache() as cache:
            data = Training(source, journal, self.getSeed(), numeric=False)
            classes = infer_classes(data.census, source.names, warn=False)
            task = self._design(data, len(classes))
            findings = data.survey(classes, self.getChannels(), task.task_bytes)
            count = len(task.grains) * len(_KINDS) * task.recipe.folds
            with journal.step(f"{len(task.grains) * len(_KINDS) * task.recipe.trees:,} trees on windows", 1, 2):
                blocks = data.blocks(cache, findings, task.plan.blocks)
                found = jobs.tree_parts(jobs.on_blocks(blocks, task.plan, task.grow), self.getMaxModelSize() << 21)
        last_of_block = {part.block: part for part in found}
        findings.confirm(part.arrays()["fingerprint"][0] for part in last_of_block.values())
        grown = jobs.forests(found, count, data.width, len(classes))[0]
        forests = _runs(_runs([Forest.concat(list(each.values())) for each in grown], task.recipe.folds), len(_KINDS))
        model._maybe_scorer, model._width = Scan(findings.bins, task.grains, len(classes), forests), data.width
        model._feature_names = source.feature_names(data.width)
        counts = dict(zip(classes.tolist(), data.census.counts.tolist(), strict=True))
        model._summary = Summary(data.census.rows, counts, journal.seconds, journal.steps)
        return model
