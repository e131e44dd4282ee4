"""What every forest's estimator and model share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from deepforest_spark.blocks.plan import check_width
from deepforest_spark.cascade.settings import RANGES, CascadeSettings
from deepforest_spark.spark.explaining import Explaining
from deepforest_spark.trees.contributions import Naming, method_of
from deepforest_spark.trees.stack import LayerStack
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import KINDS
from fregata_py.core.rows import Arrays
from fregata_py.ml.classifier import ClassifierModel
from fregata_py.ml.estimator import SparkEstimator
from fregata_py.ml.exporting import ExportableModel
from fregata_py.ml.model import names_of
from fregata_py.ml.params import LearnerParams, Option, PredictorParams, between
from fregata_py.ml.transform import Compute
from fregata_py.spark.progress import Progress
from fregata_py.spark.source import Source
from fregata_py.spark.training import TrainingData

FLAGGED_LEVELS = 100
"""Of a category, for the trees that cannot split on one."""


def setting(name: str, kind: type, text: str) -> Option:
    """The param for one of `CascadeSettings`, with its default and its range."""
    return Option(kind, getattr(CascadeSettings, name), text, between(*RANGES[name]) if name in RANGES else None)


class BlockParams(LearnerParams):
    """Of the forests that train on RSP blocks."""

    maxDepth = setting("max_depth", int, "The most splits from a root to a leaf.")
    minInstancesToSplit = setting(
        "min_instances_to_split", int, "A node with fewer rows is a leaf. Unset, it follows the rows and their noise."
    )
    numBlocks = setting("num_blocks", int, "RSP blocks. Unset, they follow the rows and maxBlockMemory.")
    maxBlockMemory = setting("max_block_memory", int, "A training task's memory beyond its interpreter's, in MB.")
    maxModelSize = setting("max_model_size", int, "The most that the trees may take, in MB.")


class ForestParams(PredictorParams):
    """Of the forests that predict."""

    contributionsCol = Option(
        str, None, "The output column of each prediction's parts, by column. Unset leaves it out."
    )
    _for_tables = "categoricalCols", "monotone"


class ForestEstimator(SparkEstimator):
    def _load(self, source: Source, progress: Progress, scheduled: Any) -> TrainingData:
        if source.keys:
            raise InputError(
                f"Column {source.names.features!r} holds {KINDS[source.keys]}, but a forest needs positions. "
                "If its items are values, cast it to array<double>. Otherwise hash them, or use a linear model."
            )
        data = super()._load(source, progress, scheduled)
        if not data.width:
            raise InputError(f"Column {source.names.features!r} has no features. Check what builds it.")
        check_width(data.width)
        return data


class ForestModel(ExportableModel, ForestParams):
    _takes_missing = True

    def _wants_exact(self) -> bool:
        return self.hasParam("exactContributions") and self.getExactContributions()

    @property
    def contributionsMethod(self) -> str:
        """How `contributionsCol` is found: 'TreeSHAP', 'TreeSHAP, scaled to the prediction' or 'Saabas'."""
        return method_of(self._scorer, self._wants_exact())

    def _scored(
        self, dataset: DataFrame, task: Callable[[Any], Compute], outputs: dict[str, T.StructField], row_cost: int
    ) -> DataFrame:
        if not (name := self.getContributionsCol()):
            return super()._scored(dataset, task, outputs, row_cost)
        part = T.DoubleType() if self._scorer.targets.outputs <= 2 else T.ArrayType(T.DoubleType())
        outputs = outputs | {"contributionsCol": T.StructField(name, T.MapType(T.StringType(), part))}
        naming = Naming.of(self._scorer, self._encoder, self._feature_names, self.getFeaturesCol())
        if offset := names_of(self).offset:
            naming = naming.with_offset(offset)
        is_exact = self._wants_exact()
        method_of(self._scorer, is_exact)

        def splitting(features: Any) -> Compute:
            return Explaining(task(features), self._broadcast(dataset), naming, self._layout(features), is_exact)

        return super()._scored(dataset, splitting, outputs, row_cost * (naming.always + 2))

    def toLocal(self) -> Any:
        """A fitted scikit-learn estimator of `deepforest_spark.local` that predicts the same, with no Spark."""
        from deepforest_spark import local

        kind = local.ForestClassifier if isinstance(self, ClassifierModel) else local.ForestRegressor
        estimator = kind(**self._local_params())
        if offset := names_of(self).offset:
            estimator.offset_column_ = offset
            estimator.needs_offset_ = True
        return local.with_extras(self._as_local(estimator), self.getFeaturesCol(), getattr(self, "_intervals", None))

    def _local_params(self) -> dict[str, Any]:
        return {}

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> NoReturn:
        """Always refused: only linear models have a twin in MLlib."""
        raise InputError(
            "MLlib's trees have no rule for missing values and no layers, so they cannot hold this model. "
            "Use transform, or toLocal()."
        )

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        return self._scorer.stored()

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        stack, outputs = LayerStack.checked(facts, arrays), self.numClasses if isinstance(self, ClassifierModel) else 1
        if not stack.layers or stack.targets.outputs != outputs:
            raise ValueError("the layers do not match the classes")
        self._maybe_scorer, self._width = stack, stack.bins.width
