"""Random decision trees on Spark. Saved models name this module."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from deepforest_spark.cascade.counting import Counting
from deepforest_spark.cascade.plan import readable
from deepforest_spark.cascade.prepare import Training
from deepforest_spark.cascade.survey import Reader
from deepforest_spark.model import ForestModel
from deepforest_spark.trees.grow import Rule
from deepforest_spark.trees.stack import Stack
from fregata_py._errors import InputError
from fregata_py.engine import shards
from fregata_py.engine.classifier import ClassifierModel, ClassifierParams, infer_classes
from fregata_py.engine.journal import Journal
from fregata_py.engine.labels import Census
from fregata_py.engine.model import names_of
from fregata_py.engine.params import Option, PredictorParams, between
from fregata_py.engine.persistence import Stage
from fregata_py.engine.regressor import RegressorModel
from fregata_py.engine.scheduling import Schedulable
from fregata_py.engine.shipping import Shipped
from fregata_py.engine.source import FrameSource, on_steady_rows
from fregata_py.engine.summary import Summary
from nodesel.shards import Dealer, Queue, prepare

MAX_WIDTH = 1 << 18
_SAMPLE_VALUES, _FEWEST_ROWS, _MOST_ROWS = 1 << 23, 256, 50_000


@dataclass
class RandomTreesSummary(Summary):
    """What a fit did. It also has the metrics of `evaluate`, on the training DataFrame."""

    numPartitions: int
    numLeaves: int
    """In all the trees."""


class _Params(PredictorParams):
    numTrees = Option(int, 50, "The number of trees.", between(1, 10_000))
    maxDepth = Option(int, 14, "The most splits from a root to a leaf.", between(0, 10_000))
    minInstancesToSplit = Option(int, 4, "A node with fewer rows of the sample is a leaf.", between(2))
    maxModelSize = Option(int, 256, "The most that the trees and their counts may take, in MB.", between(1, 1900))
    numPartitions = Option(
        int, None, "The tasks that count. It does not change the model. Unset: the slots.", between(1, 65_536)
    )


class _Model(ForestModel, _Params):
    _summary_class = RandomTreesSummary


class RandomDecisionTreesClassificationModel(_Model, ClassifierModel):
    """The model that `RandomDecisionTreesClassifier` fits."""


class RandomDecisionTreesRegressionModel(_Model, RegressorModel):
    """The model that `RandomDecisionTreesRegressor` fits."""


class _RandomDecisionTrees(Stage, _Params, Schedulable, Estimator):
    _model_class: type[_Model]

    def _fit(self, dataset: DataFrame) -> Any:
        self._check_params()
        spark = FrameSource(dataset, names_of(self)).spark
        with self._dealing(spark) as dealer, Journal(spark, type(self).__name__, 4) as journal:
            return on_steady_rows(dataset, partial(self._fit_on, journal, dealer))

    def _fit_on(self, journal: Journal, dealer: Dealer | None, dataset: DataFrame) -> Any:
        source, model = FrameSource(dataset, names_of(self)), self._copyValues(self._model_class())
        model._resetUid(self.uid)
        data, classes = Training(source, journal, self.getSeed(), isinstance(model, RegressorModel), dealer), None
        counts: dict[float, int] = {}
        if isinstance(model, ClassifierModel):
            classes = model._classes = infer_classes(data.census, source.names)
            counts = dict(zip(model.classes, data.census.counts.tolist(), strict=True))
            model._cuts(len(classes))
        layout = replace(source.layout(data.glimpse), missing=True)
        task = self._task(Reader(layout, classes, data.census.weight_unit), data.census.rows, len(counts))
        parts = self.getNumPartitions() or data.slots or 256
        # Either way reads every row, so the census's partitions need not be these scans'.
        shuffle = bool(self.getNumPartitions() or dealer) and parts > data.census.partitions
        rows = source.shuffled(parts, self.getSeed()) if shuffle else source.coalesced(parts)
        stack, parts = self._train(rows, data, task, int(shuffle))
        model._maybe_scorer, model._width = stack, data.width
        model._feature_names = source.feature_names(data.width)
        cost, leaves = (data.census.rows, counts, journal.seconds, journal.steps), stack.layers[0][0].nodes[:, 1] < 0
        model._report(RandomTreesSummary(*cost, parts, int(leaves.sum()), runs=dealer.runs if dealer else []), dataset)
        return model

    def _task(self, reader: Reader, rows: int, classes: int) -> Counting:
        width, trees = reader.layout.width, self.getNumTrees()
        if width > MAX_WIDTH:
            raise InputError(
                f"With {width:,} features, a sample of {_FEWEST_ROWS} rows needs {readable(2 * _FEWEST_ROWS * width)}, "
                f"and the limit is {MAX_WIDTH:,} features. Hash or select fewer, or use a linear model."
            )
        leaves = (self.getMaxModelSize() << 20) // (trees * 8 * (2 + max(classes, 3)))
        if leaves < 2:
            raise InputError(f"{trees:,} trees of {classes:,} classes do not fit maxModelSize. Raise it, or use fewer.")
        rule = Rule(1, False, self.getMaxDepth(), self.getMinInstancesToSplit(), 24 * leaves)
        sample = min(max(_SAMPLE_VALUES // width, _FEWEST_ROWS), _MOST_ROWS)
        return Counting(reader, rows, sample, trees, rule, self.getSeed())

    def _train(self, source: FrameSource, data: Training, task: Counting, shuffles: int) -> tuple[Stack, int]:
        """The trees, and the number of tasks that counted."""
        size, receipts = (
            min(self.getMaxModelSize() << 20, 16 * task.trees * min(task.rows, task.sample_rows)),
            data.receipts,
        )
        with data.journal.step("grow the trees on a sample", 1, shuffles, 1):
            (frame,), _ = source.scan(task.sample, data.glimpse, receipts, 2 * size + 2048 * data.width, task.grow)
        with data.journal.step("count the leaves", 1, shuffles, 1), Shipped(source.spark, frame) as shipped:
            count = partial(task.count, shipped)
            if not (dealer := data.dealer):
                most_bytes = frame.blank().nbytes + frame.trees.nbytes + 2048 * data.width
                (stack,), seen = source.scan(count, data.glimpse, receipts, most_bytes, partial(task.fill, shipped))
                return stack, seen.partitions
            rows = source.shards(data.glimpse)
            queue = Queue(prepare(rows.rdd))
            counted: list[Census] = []

            def counts() -> Iterator[Any]:
                while queue:
                    values, censuses = shards.values(dealer.deal(queue, rows.rdd, rows.work(count, receipts)))
                    counted.extend(censuses)
                    yield from values

            return frame.filled(counts()), receipts.confirmed(counted)[1].partitions


class RandomDecisionTreesClassifier(_RandomDecisionTrees, ClassifierParams):
    """Trees that split at random and count the classes in their leaves. The model does not depend on partitioning.

    Features need no scaling, and NaN is a missing value. `explainParams()` lists the params.
    """

    _model_class = RandomDecisionTreesClassificationModel


class RandomDecisionTreesRegressor(_RandomDecisionTrees):
    """Trees that split at random and average the labels in their leaves. The model does not depend on partitioning."""

    _model_class = RandomDecisionTreesRegressionModel
