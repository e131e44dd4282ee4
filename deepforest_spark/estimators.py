"""The deep forest's estimators and models. Saved models name this module."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.sql import DataFrame

from deepforest_spark.cascade.plan import Plan, count_blocks
from deepforest_spark.cascade.prepare import Training
from deepforest_spark.cascade.trainer import Cascade, Limits
from deepforest_spark.model import ForestModel
from deepforest_spark.params import CascadeParams, CascadeSummary
from deepforest_spark.trees import recipe
from fregata_py._csr import Array, Arrays
from fregata_py._errors import InputError, RowsChangedError
from fregata_py.engine.classifier import ClassifierModel, ClassifierParams, infer_classes
from fregata_py.engine.journal import Journal
from fregata_py.engine.model import names_of
from fregata_py.engine.persistence import Stage
from fregata_py.engine.regressor import RegressorModel
from fregata_py.engine.scheduling import Schedulable
from fregata_py.engine.source import FrameSource, on_steady_rows
from nodesel.shards import Dealer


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


class _DeepForest(Stage, CascadeParams, Schedulable, Estimator):
    _model_class: type[_CascadeModel]

    def _kinds(self) -> tuple[str, ...]:
        kinds = (
            (recipe.RANDOM,) * self.getNumRandomForests()
            + (recipe.EXTRA,) * self.getNumExtraForests()
            + (recipe.COMPLETELY_RANDOM,) * self.getNumCompletelyRandomForests()
        )
        if not kinds:
            raise InputError("A layer has no forests. Set numRandomForests to 1 or more.")
        return kinds

    def _design(self, data: Training, outputs: int) -> tuple[recipe.Recipe, Plan, Limits]:
        kinds, rows, memory = self._kinds(), data.census.rows, self.getMaxBlockMemory() << 20
        blocks = count_blocks(
            rows, data.width, len(kinds) * outputs, outputs, data.threads, memory, self.getNumBlocks()
        )
        each, folds = math.ceil(self.getNumTrees() / blocks), self.getNumFolds()
        if asked := self.getNumSubForests():
            plan = Plan(blocks, min(asked, each), min(asked, each), data.threads)
        else:
            plan = Plan.of(rows, blocks, len(kinds), math.ceil(each / folds), data.slots, data.threads)
        shape = kinds, each * blocks, blocks, folds, self.getGamma(), self.getMaxDepth()
        stopping = self.getMaxLayers(), self.getPatience(), self.getTol()
        limits = Limits(*stopping, self.getMaxModelSize() << 20, memory, self.getMinInstancesToSplit())
        return recipe.Recipe(*shape, outputs, self.getSeed()), plan, limits

    def _fit(self, dataset: DataFrame) -> Any:
        self._check_params()
        self._kinds()
        spark = FrameSource(dataset, names_of(self)).spark
        with self._dealing(spark) as dealer, Journal(spark, type(self).__name__, 6) as journal:
            return on_steady_rows(dataset, partial(self._fit_on, journal, dealer))

    def _fit_on(self, journal: Journal, dealer: Dealer | None, dataset: DataFrame) -> Any:
        source, model = FrameSource(dataset, names_of(self)), self._copyValues(self._model_class())
        model._resetUid(self.uid)
        data = Training(source, journal, self.getSeed(), isinstance(model, RegressorModel), dealer)
        classes = None
        counts: dict[float, int] = {}
        if isinstance(model, ClassifierModel):
            classes = model._classes = infer_classes(data.census, source.names)
            counts = dict(zip(model.classes, data.census.counts.tolist(), strict=True))
            model._cuts(len(classes))
        design, plan, limits = self._design(data, len(counts) or 1)
        findings = data.survey(classes, data.width, limits.task_bytes)
        with data.keeper(self.getCheckpointDir(), self._identity() | {"block count": plan.blocks}, findings) as keeper:
            cascade = Cascade(data, design, plan, limits, keeper)
            try:
                model._maybe_scorer, model._importances = cascade.train(findings)
            except RowsChangedError:
                keeper.finish()
                raise
            keeper.finish()
        model._width, model._feature_names = data.width, source.feature_names(data.width)
        cost = data.census.rows, counts, journal.seconds, journal.steps
        shape = plan.blocks, plan.subforests, cascade.history, cascade.resumed
        model._report(CascadeSummary(*cost, *shape, runs=dealer.runs if dealer else []), dataset)
        return model


class DeepForestClassifier(_DeepForest, ClassifierParams):
    """A cascade of forests, each layer fed the class vectors of the one before. It stops by itself.

    Features need no scaling, and NaN is a missing value. `explainParams()` lists the params.
    """

    _model_class = DeepForestClassificationModel


class DeepForestRegressor(_DeepForest):
    """A cascade of regression forests, each layer fed the predictions of the one before. It stops by itself."""

    _model_class = DeepForestRegressionModel
