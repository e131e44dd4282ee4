"""The deep forest's estimators and models. Saved models name this module."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseVector, Vector

from deepforest_spark.base import BlockParams, ForestEstimator, ForestModel
from deepforest_spark.blocks import jobs
from deepforest_spark.blocks.plan import BlockPlan, count_blocks
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.cascade.backup import Backup, CachedSteps
from deepforest_spark.cascade.trainer import Cascade, CascadeLimits, Layer
from deepforest_spark.trees import spec
from fregata_py.core.errors import InputError, RowsChangedError
from fregata_py.core.rows import Array, Arrays
from fregata_py.ml.classifier import ClassifierModel, ClassifierParams
from fregata_py.ml.display import SHOWN, Leading
from fregata_py.ml.estimator import Schedulable, Trained
from fregata_py.ml.params import Option, PredictorParams, between
from fregata_py.ml.regressor import RegressorModel
from fregata_py.ml.summary import Summary, summarize
from fregata_py.spark.training import TrainingData


@dataclass
class CascadeSummary(Summary):
    """What a deep forest's fit did. It also has the metrics of `evaluate`, on the training DataFrame."""

    numBlocks: int
    """How many RSP blocks the rows were cut into."""
    numSubForests: int
    """The tasks that shared one forest on one block."""
    layers: list[Layer]
    """Every layer that was grown, with those past the best."""
    resumedLayers: int
    """How many of them came from a backup."""

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"layers grown": len(self.layers), "blocks": self.numBlocks}

    @classmethod
    def _from_json(cls, values: dict[str, Any]) -> CascadeSummary:
        return super()._from_json(values | {"layers": [Layer(*layer) for layer in values["layers"]]})


class CascadeParams(BlockParams, PredictorParams):
    numRandomForests = Option(int, 1, "A layer's forests that search for the best threshold.", between(0, 64))
    numExtraForests = Option(int, 2, "A layer's forests that take the best of some random thresholds.", between(0, 64))
    numCompletelyRandomForests = Option(int, 1, "A layer's forests that split wholly at random.", between(0, 64))
    numTrees = Option(int, 64, "Trees in a forest, rounded up to a multiple of numBlocks.", between(2, 10_000))
    numFolds = Option(int, 4, "A tree leaves out one in this many rows, for their class vectors.", between(2, 255))
    gamma = Option(float, None, "If set, a forest bootstraps n**gamma of a block's n rows up to n.", between(0.1, 1))
    maxLayers = Option(int, 20, "The most layers.", between(1, 100))
    tol = Option(float, 0.002, "A layer helps if it lowers the validation loss by this share.", between(0, 1))
    patience = Option(int, 1, "Stop after this many layers in a row that do not help.", between(1))
    numSubForests = Option(
        int, None, "The tasks that share a forest on one block. Unset: what fills the slots.", between(1)
    )
    checkpointDir = Option(str, None, "A folder that Spark can write, for a backup that a failed fit resumes from.")

    def _identity(self) -> dict[str, Any]:
        """The params that shape the trees."""
        others = ("checkpointDir", "thresholds", "numSubForests")
        names = [option.name for option in self._options() if not option.name.endswith(("Col", "Cols", *others))]
        return {"estimator": type(self).__name__} | {name: self._value(name) for name in names}


class _CascadeModel(ForestModel, CascadeParams):
    _summary_class = CascadeSummary
    _importances: Array = np.zeros(0)

    @property
    def numLayers(self) -> int:
        """The layers kept: those up to the best."""
        return len(self._scorer.layers)

    @property
    def featureImportances(self) -> Vector:
        """Each original feature's share of the fall in impurity, directly or through class vectors."""
        return DenseVector(self._importances.copy())

    def _find_leading(self, summary: Any) -> Leading:
        top = np.argsort(-self._importances, kind="stable")[:SHOWN]
        return Leading("importance", self._names_at(top), self._importances[top].tolist())

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = super()._stored()
        return facts, arrays | {"importances": self._importances}

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(facts, arrays)
        self._importances = arrays["importances"].reshape(self._width)


class DeepForestClassificationModel(_CascadeModel, ClassifierModel):
    """The model that `DeepForestClassifier` fits."""


class DeepForestRegressionModel(_CascadeModel, RegressorModel):
    """The model that `DeepForestRegressor` fits."""


class _DeepForest(ForestEstimator, CascadeParams, Schedulable):
    _expected_steps = 6

    def _check_params(self) -> None:
        super()._check_params()
        self._kinds()

    def _kinds(self) -> tuple[str, ...]:
        kinds = (
            (spec.RANDOM,) * self.getNumRandomForests()
            + (spec.EXTRA,) * self.getNumExtraForests()
            + (spec.COMPLETELY_RANDOM,) * self.getNumCompletelyRandomForests()
        )
        if not kinds:
            raise InputError("A layer has no forests. Set numRandomForests to 1 or more.")
        return kinds

    def _design(self, data: TrainingData, outputs: int) -> tuple[spec.LayerSpec, BlockPlan, CascadeLimits]:
        kinds, rows, memory = self._kinds(), data.label_counts.rows, self.getMaxBlockMemory() << 20
        threads = jobs.threads(data)
        blocks = count_blocks(rows, data.width, len(kinds) * outputs, outputs, threads, memory, self.getNumBlocks())
        each, folds = math.ceil(self.getNumTrees() / blocks), self.getNumFolds()
        if asked := self.getNumSubForests():
            plan = BlockPlan(blocks, min(asked, each), min(asked, each), threads)
        else:
            plan = BlockPlan.of(rows, blocks, len(kinds), math.ceil(each / folds), jobs.slots(data), threads)
        shape = kinds, each * blocks, blocks, folds, self.getGamma(), self.getMaxDepth()
        stopping = self.getMaxLayers(), self.getPatience(), self.getTol()
        limits = CascadeLimits(*stopping, self.getMaxModelSize() << 20, memory, self.getMinInstancesToSplit())
        return spec.LayerSpec(*shape, outputs, self.getSeed()), plan, limits

    def _step_keeper(self, data: TrainingData, plan: BlockPlan, surveyed: SurveyResult) -> CachedSteps:
        if not (folder := self.getCheckpointDir()):
            return CachedSteps()
        rows = {
            "row count": data.label_counts.rows,
            "width": data.width,
            "list of classes": None if data.classes is None else data.classes.tolist(),
            "fingerprint": f"{surveyed.fingerprint:016x}",
        }
        return Backup(data.spark, folder, self._identity() | {"block count": plan.blocks}, rows)

    def _train(self, data: TrainingData, model: _CascadeModel) -> Trained:
        layer, plan, limits = self._design(data, 1 if data.classes is None else len(data.classes))
        surveyed = jobs.survey(data, data.width, limits.task_bytes, self.getSeed())
        with self._step_keeper(data, plan, surveyed) as steps:
            cascade = Cascade(data, layer, plan, limits, steps)
            try:
                stack, model._importances = cascade.train(surveyed)
            except RowsChangedError:
                steps.finish()
                raise
            steps.finish()
        shape = {"numBlocks": plan.blocks, "numSubForests": plan.subforests, "layers": cascade.history}
        return Trained(stack, summarize(CascadeSummary, data, **shape, resumedLayers=cascade.resumed))


class DeepForestClassifier(_DeepForest, ClassifierParams):
    """A cascade of forests, each layer fed the class vectors of the one before. It stops by itself.

    Features need no scaling, and NaN is a missing value.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("id div 100 AS label", "array(id / 10) AS features")
    >>> DeepForestClassifier(numTrees=8, maxLayers=1).fit(rows).predict([15.0])
    1.0
    """

    _model_class = DeepForestClassificationModel


class DeepForestRegressor(_DeepForest):
    """A cascade of regression forests, each layer fed the predictions of the one before. It stops by itself.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("2 * id + 1 AS label", "array(double(id)) AS features")
    >>> round(DeepForestRegressor(numTrees=8, maxLayers=1).fit(rows).predict([100.0]), -1)
    200.0
    """

    _model_class = DeepForestRegressionModel
