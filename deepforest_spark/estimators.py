"""The deep forest's estimators and models. Saved models name this module."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.sql import DataFrame

from deepforest_spark.base import BlockParams, ForestEstimator, ForestModel, ForestParams, setting
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.cascade.judging import intervals_of
from deepforest_spark.cascade.records import Layer
from deepforest_spark.cascade.settings import STYLE, CascadeProblem, CascadeSettings, Parallelism, directions_of
from deepforest_spark.cascade.trainer import Cascade
from deepforest_spark.plotting import ClassesPlot, ResidualsPlot, plot_of
from deepforest_spark.spark import jobs
from deepforest_spark.spark.backup import Backup, CachedSteps, has_plain_times
from deepforest_spark.spark.explaining import usual_predictions
from deepforest_spark.spark.runner import SparkRunner
from deepforest_spark.trees.cells import CellLayout
from deepforest_spark.trees.losses import Loss
from deepforest_spark.trees.stack import importance_table
from fregata_py.columns.choice import Style
from fregata_py.core.errors import InputError, RowsChangedError
from fregata_py.core.rows import Array, Arrays
from fregata_py.ml.classifier import ClassifierModel, ClassifierParams
from fregata_py.ml.estimator import Schedulable, Trained
from fregata_py.ml.intervals import IntervalModel, IntervalParams
from fregata_py.ml.params import MonotoneParams, Option, between
from fregata_py.ml.summary import Summary, summarize
from fregata_py.reports import plots
from fregata_py.reports.display import SHOWN, Leading
from fregata_py.spark.columns import Features
from fregata_py.spark.source import Source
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
    foldsBy: list[str] = field(default_factory=list)
    """What kept related rows in one fold: `groupCol`, or the features by which groups were inferred."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._held_out: ClassesPlot | ResidualsPlot | None = None

    def plot(self, path: plots.Path = None) -> Any:
        """A matplotlib figure like that of `evaluate`, of rows that were held out from the trees that score them."""
        if held_out := self.__dict__.get("_held_out"):  # A loaded model has none.
            return held_out.draw(self._leading, path)
        return self.__getattr__("plot")(path)

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"layers grown": len(self.layers), "blocks": self.numBlocks}

    @classmethod
    def _from_json(cls, values: dict[str, Any]) -> CascadeSummary:
        return super()._from_json(values | {"layers": [Layer.of(layer) for layer in values["layers"]]})


class CascadeParams(BlockParams, ForestParams, MonotoneParams):
    groupCol = Option(str, None, "A column of ids, such as the customer's. Rows that share one are held out together.")
    validationIndicatorCol = Option(
        str, None, "A boolean column. Its true rows judge the fit, and are never trained on."
    )
    numRandomForests = setting("num_random_forests", int, "A layer's forests that search for the best threshold.")
    numExtraForests = setting(
        "num_extra_forests", int, "A layer's forests that take the best of some random thresholds."
    )
    numCompletelyRandomForests = setting(
        "num_completely_random_forests", int, "A layer's forests that split wholly at random."
    )
    numBoosters = setting("num_boosters", int, "A layer's boosted members. Each has a model for every fold.")
    linearMember = setting("linear_member", bool, "Whether the first layer tries an additive model with factors.")
    selectMembers = setting(
        "select_members", bool, "Whether members are weighed by their held-out loss, and dropped if idle."
    )
    exactContributions = setting(
        "exact_contributions", bool, "Whether to fit one layer of boosted trees, and give Shapley values of its margin."
    )
    shareRows = setting(
        "share_rows", bool, "Whether a forest's tree learns from the rows of every block, or only of one."
    )
    numTrees = setting(
        "num_trees", int, "Trees in a forest. Without shareRows, it is rounded up to a multiple of numBlocks."
    )
    numFolds = setting("num_folds", int, "A tree leaves out one in this many rows, for their class vectors.")
    gamma = setting("gamma", float, "If set, a forest bootstraps n**gamma of a block's n rows up to n.")
    maxLayers = setting("max_layers", int, "The most layers.")
    tol = setting("tol", float, "A layer helps if it lowers the validation loss by this share.")
    patience = setting("patience", int, "Stop after this many layers in a row that do not help.")
    numSubForests = Option(
        int, None, "The tasks that share a forest on one block. Unset: what fills the slots.", between(1)
    )
    checkpointDir = Option(str, None, "A folder that Spark can write, for a backup that a failed fit resumes from.")

    def _identity(self) -> dict[str, Any]:
        """The params that shape the trees."""
        others = ("checkpointDir", "thresholds", "numSubForests", "intervalLevel")
        names = [option.name for option in self._options() if not option.name.endswith(("Col", "Cols", *others))]
        return {"estimator": type(self).__name__} | {name: self._value(name) for name in names}

    def _loss(self) -> Loss:
        return Loss()


class _LossParams(IntervalParams):
    loss = Option(str, "squaredError", "'squaredError', 'poisson', 'gamma', 'tweedie', 'absolute' or 'quantile'.")
    quantile = Option(float, None, "For the quantile loss: the share of labels that a prediction should not be below.")
    variancePower = Option(
        float, None, "For Tweedie's loss: from 1, which is Poisson's, to 2, the gamma's. Unset: 1.5."
    )
    offsetCol = Option(str, None, "The column that is added to the margin. Under a deviance it is a log exposure.")

    def _loss(self) -> Loss:
        return Loss.named(self.getLoss(), self.getQuantile(), self.getVariancePower())


def _in_snake_case(params: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("(?=[A-Z])", "_", name).lower(): value for name, value in params.items()}


def _settings_of(params: dict[str, Any]) -> CascadeSettings:
    given = _in_snake_case(params)
    return CascadeSettings(**{each.name: given[each.name] for each in fields(CascadeSettings)})


class _CascadeModel(ForestModel, CascadeParams):
    _summary_class = CascadeSummary
    _importances: Array = np.zeros(0)

    @property
    def numLayers(self) -> int:
        """The layers kept: those up to the best."""
        return len(self._scorer.layers)

    @property
    def featureImportances(self) -> Vector:
        """Each original feature's share of the splits' gains, directly or through class vectors."""
        return DenseVector(self._importances.copy())

    @property
    def importanceTable(self) -> Any:
        """A pandas frame of `feature` and `importance`, from the most important down, for those that have any."""
        return importance_table(self._importances, self._names_at)

    def _find_leading(self, summary: Any) -> Leading:
        top = np.argsort(-self._importances, kind="stable")[:SHOWN]
        return Leading("importance", self._names_at(top), self._importances[top].tolist())

    def toLocal(self) -> Any:
        estimator = super().toLocal()
        estimator.feature_importances_ = self._importances.copy()
        return estimator

    def _local_params(self) -> dict[str, Any]:
        names = "featuresCols", "categoricalCols", "textCols", "monotone", "loss", "quantile", "variancePower"
        params = _in_snake_case({name: self._value(name) for name in names if self.hasParam(name)})
        if getattr(self, "_intervals", None):
            params["interval_level"] = self.getIntervalLevel()
        return params | vars(_settings_of(self._identity())) | {"random_state": self.getSeed()}

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = super()._stored()
        return facts, arrays | {"importances": self._importances}

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(facts, arrays)
        self._importances = arrays["importances"].reshape(self._width)


class DeepForestClassificationModel(_CascadeModel, ClassifierModel):
    """The model that `DeepForestClassifier` fits."""


class DeepForestRegressionModel(_LossParams, _CascadeModel, IntervalModel):
    """The model that `DeepForestRegressor` fits."""

    def predict(self, value: Any, offset: float | None = None) -> float:
        """The prediction for one record or vector. Unless `offset` is given, it is the record's own, or 0."""
        return self._predicted_with_offset(value, offset)

    def _other_centres(self, dataset: DataFrame, features: Any) -> list[Callable[..., Array]]:
        if not self._scorer.targets.has_wild_means:
            return []
        return [partial(usual_predictions, self._broadcast(dataset), self._layout(features))]


class _DeepForest(ForestEstimator, CascadeParams, Schedulable):
    _expected_steps = 6

    _numbers_rows = True

    def _style(self, source: Source) -> Style:
        folder = self.getCheckpointDir()
        is_plain = bool(folder and self._table_columns() and has_plain_times(source.spark, folder))
        return STYLE._replace(plain_times=is_plain)

    def _check_params(self) -> None:
        super()._check_params()
        self._loss()
        if not (
            self.getNumRandomForests()
            or self.getNumExtraForests()
            or self.getNumCompletelyRandomForests()
            or self.getNumBoosters()
        ):
            raise InputError("A layer has no forests and no boosters. Set numRandomForests to 1 or more.")

    def _step_keeper(self, data: TrainingData, params: dict[str, Any], surveyed: SurveyResult) -> CachedSteps:
        if not (folder := self.getCheckpointDir()):
            return CachedSteps()
        rows = {
            "row count": data.label_counts.rows,
            "width": data.width,
            "list of classes": None if data.classes is None else data.classes.tolist(),
            "fingerprint": f"{surveyed.fingerprint:016x}",
        }
        unset = {name for name in params if not (self.hasParam(name) and self.isSet(name))}
        return Backup(data.spark, folder, params, rows, unset)

    def _surveyed(self, data: TrainingData, problem: CascadeProblem) -> SurveyResult:
        # Rows that are mostly full, and too wide to fit, are refused before their features are read.
        full_width = data.width if data.first_rows.even and not data.table else 0
        problem.count_blocks(data.label_counts.rows, CellLayout.of_numbers(full_width), 0, jobs.threads(data))
        features = getattr(data.source, "features", None)
        categories = (
            data.table.categories if data.table else features.categories if isinstance(features, Features) else {}
        )
        survey = replace(
            jobs.survey_of(data, data.width, self.getMaxBlockMemory() << 20, self.getSeed()),
            categories={at: levels for at, levels in categories.items() if 0 <= at < data.width},
            linear_labels=not problem.forests,  # Only a forest predicts labels that have a scale of their own.
            loss=problem.loss,
        )
        surveyed = survey.of(data.examples, data.progress)
        indicator = self.getValidationIndicatorCol()
        group = self.getGroupCol()
        problem.check_judges(
            surveyed, data.classes, f"Column {indicator!r}" if indicator else "", repr(group) if group else ""
        )
        return surveyed

    def _train(self, data: TrainingData, model: Any) -> Trained:
        params = self._identity()
        outputs = 1 if data.classes is None else len(data.classes)
        directions = directions_of(data.table and data.table.encoder, data.width)
        problem = CascadeProblem(_settings_of(params), outputs, self._loss(), directions, self.getSeed())
        surveyed = self._surveyed(data, problem)
        layout = surveyed.bins.layout
        parallelism = Parallelism(jobs.count_tasks(data), jobs.threads(data), self.getNumSubForests())
        params["block count"] = problem.count_blocks(surveyed.rows, layout, surveyed.stored, parallelism.threads)
        with self._step_keeper(data, params, surveyed) as steps:
            params = steps.params if isinstance(steps, Backup) else params
            plan = replace(problem, settings=_settings_of(params)).plan(layout, params["block count"], parallelism)
            cascade = Cascade(SparkRunner(data, steps), plan, surveyed)
            try:
                stack, model._importances = cascade.train()
            except RowsChangedError:
                steps.finish()
                raise
            steps.finish()
        if self.hasParam("predictionIntervalCol") and self.getPredictionIntervalCol():
            model._intervals = intervals_of(cascade.held_out, stack.targets)
        inferred = model._names_at(np.array(cascade.blocks.inferred, np.int64))
        summary = summarize(
            CascadeSummary,
            data,
            numBlocks=plan.blocks.blocks,
            numSubForests=plan.blocks.subforests,
            layers=cascade.history,
            resumedLayers=cascade.resumed,
            foldsBy=[self.getGroupCol()] if self.getGroupCol() else inferred,
        )
        if cascade.held_out and len(cascade.held_out.targets):
            summary._held_out = plot_of(type(model).__name__, cascade.held_out, stack.targets, data.classes)
        return Trained(stack, summary)


class DeepForestClassifier(_DeepForest, ClassifierParams):
    """A cascade of forests and boosted trees, each layer fed the class vectors of the one before. It stops by itself.

    Features need no scaling, and NaN is a missing value.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("id div 100 AS label", "array(id / 10) AS features")
    >>> DeepForestClassifier(numTrees=8, maxLayers=1).fit(rows).predict([15.0])
    1.0
    """

    _model_class = DeepForestClassificationModel


class DeepForestRegressor(_LossParams, _DeepForest):
    """A cascade of forests and boosted trees, each layer fed the predictions of the one before. It stops by itself.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("2 * id + 1 AS label", "array(double(id)) AS features")
    >>> round(DeepForestRegressor(numTrees=8, maxLayers=1).fit(rows).predict([100.0]), -1)
    200.0
    """

    _model_class = DeepForestRegressionModel
