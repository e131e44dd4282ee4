"""The deep forest's estimators and models. Saved models name this module."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseVector, Vector

from deepforest_spark.base import MOST_ITEMS, BlockParams, ForestEstimator, ForestModel, ForestParams
from deepforest_spark.blocks import jobs
from deepforest_spark.blocks.plan import BlockPlan, check_width, count_blocks, count_tasks, growing_bytes
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.boosting import booster
from deepforest_spark.cascade.backup import Backup, CachedSteps
from deepforest_spark.cascade.trainer import Cascade, CascadeLimits, Layer
from deepforest_spark.plotting import ClassesPlot, ResidualsPlot, plot_of
from deepforest_spark.trees import spec
from deepforest_spark.trees.cells import CellLayout
from fregata_py.columns.choice import Style
from fregata_py.core.errors import InputError, RowsChangedError
from fregata_py.core.rows import Array, Arrays
from fregata_py.ml.classifier import ClassifierModel, ClassifierParams
from fregata_py.ml.estimator import Schedulable, Trained
from fregata_py.ml.params import Option, between
from fregata_py.ml.regressor import RegressorModel
from fregata_py.ml.summary import Summary, summarize
from fregata_py.reports import plots
from fregata_py.reports.display import SHOWN, Leading
from fregata_py.spark.columns import Features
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


class CascadeParams(BlockParams, ForestParams):
    groupCol = Option(str, None, "A column of ids, such as the customer's. Rows that share one are held out together.")
    validationIndicatorCol = Option(
        str, None, "A boolean column. Its true rows judge the fit, and are never trained on."
    )
    numRandomForests = Option(int, 1, "A layer's forests that search for the best threshold.", between(0, 64))
    numExtraForests = Option(int, 2, "A layer's forests that take the best of some random thresholds.", between(0, 64))
    numCompletelyRandomForests = Option(int, 1, "A layer's forests that split wholly at random.", between(0, 64))
    numBoosters = Option(int, 1, "A layer's boosted members. Each has a model for every fold.", between(0, 64))
    selectMembers = Option(bool, True, "Whether members are weighed by their held-out loss, and dropped if idle.")
    shareRows = Option(bool, True, "Whether a forest's tree learns from the rows of every block, or only of one.")
    numTrees = Option(
        int,
        64,
        "Trees in a forest. Without shareRows, it is rounded up to a multiple of numBlocks.",
        between(2, 10_000),
    )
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
        """Each original feature's share of the splits' gains, directly or through class vectors."""
        return DenseVector(self._importances.copy())

    @property
    def importanceTable(self) -> Any:
        """A pandas frame of `feature` and `importance`, from the most important down, for those that have any."""
        import pandas as pd

        top = np.argsort(-self._importances, kind="stable")[: np.count_nonzero(self._importances)]
        return pd.DataFrame({"feature": self._names_at(top), "importance": self._importances[top]})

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

    _numbers_rows = True

    def _style(self) -> Style:
        return Style(MOST_ITEMS, flagged=0)

    def _check_params(self) -> None:
        super()._check_params()
        if not self._forests() and not self.getNumBoosters():
            raise InputError("A layer has no forests and no boosters. Set numRandomForests to 1 or more.")

    def _forests(self) -> tuple[str, ...]:
        return (
            (spec.RANDOM,) * self.getNumRandomForests()
            + (spec.EXTRA,) * self.getNumExtraForests()
            + (spec.COMPLETELY_RANDOM,) * self.getNumCompletelyRandomForests()
        )

    def _kinds(self, boosters: int, outputs: int) -> tuple[str, ...]:
        kinds = self._forests() + (spec.BOOSTED,) * boosters * (outputs <= booster.MOST_CLASSES)
        if not kinds:
            raise InputError(
                f"Boosting takes up to {booster.MOST_CLASSES} classes, and there are {outputs:,}. "
                "Set numRandomForests to 1 or more."
            )
        return kinds

    def _count_blocks(self, data: TrainingData, rows: int, layout: CellLayout, stored: float, outputs: int) -> int:
        kinds, threads = self._kinds(self.getNumBoosters(), outputs), jobs.threads(data)
        layout = layout._replace(vectors=len(kinds) * outputs)
        row_bytes = growing_bytes(layout.dense, stored, outputs, threads)
        row_bytes += 16 * outputs * threads * (spec.BOOSTED in kinds)
        check_width(layout.width)
        memory = self.getMaxBlockMemory() << 20
        return count_blocks(rows, data.width, row_bytes, memory, self.getNumBlocks())

    def _design(
        self, data: TrainingData, outputs: int, chosen: dict[str, Any]
    ) -> tuple[spec.LayerSpec, BlockPlan, CascadeLimits]:
        """`chosen` has the params that a backup can decide."""
        kinds, blocks, threads = self._kinds(chosen["numBoosters"], outputs), chosen["block count"], jobs.threads(data)
        apart, folds = 1 if chosen["shareRows"] else blocks, self.getNumFolds()
        each = math.ceil(self.getNumTrees() / apart)
        if asked := self.getNumSubForests():
            plan = BlockPlan(blocks, min(asked, each), min(asked, each), threads)
        else:
            runs = max(math.ceil(each / folds), folds * (spec.BOOSTED in kinds))
            tasks = data.scheduled.slots if data.scheduled else count_tasks(data.spark, data.label_counts.rows)
            plan = BlockPlan.of(blocks, len(kinds), runs, tasks, threads)
        shape = kinds, each * apart, apart, folds, self.getGamma(), self.getMaxDepth()
        stopping = self.getMaxLayers(), self.getPatience(), self.getTol()
        sizes = self.getMaxModelSize() << 20, self.getMaxBlockMemory() << 20, self.getMinInstancesToSplit()
        return (
            spec.LayerSpec(*shape, outputs, self.getSeed()),
            plan,
            CascadeLimits(*stopping, *sizes, chosen["selectMembers"]),
        )

    def _check_judges(self, surveyed: SurveyResult, classes: Array | None) -> None:
        indicator, few = self.getValidationIndicatorCol(), surveyed.folding.few
        if indicator and not (surveyed.flagged and surveyed.training):
            missing = "training" if surveyed.flagged else "validation"
            raise InputError(
                f"Column {indicator!r} leaves no {missing} row of positive weight. It must be true for some rows and "
                "false for others."
            )
        if classes is not None and surveyed.class_rows is not None:
            self._check_flagged_classes(classes, *surveyed.class_rows)
        if self.getGroupCol() and few is not None and len(few) < self.getNumFolds():
            raise InputError(
                f"The training rows have {len(few)} distinct values of {self.getGroupCol()!r}, and each of the "
                f"{self.getNumFolds()} folds needs one. Lower numFolds, which must be 2 or more, or use smaller groups."
            )

    def _check_flagged_classes(self, classes: Array, training: Array, flagged: Array) -> None:
        """Judges that lack a class reward predicting that it never occurs. The counts are of each class's rows."""
        indicator, rows = self.getValidationIndicatorCol(), training + flagged
        if len(untrained := classes[(rows > 0) & (training == 0)].tolist()):
            raise InputError(
                f"Column {indicator!r} leaves no training row of class {untrained[0]!r:.80}. Make it false for some "
                "rows of every class."
            )
        # Rows flagged at random would lack one of the classes that pass this bound in under 1 fit in 20.
        present = np.count_nonzero(rows)
        is_expected = rows > 0 if present == 2 else rows * (flagged.sum() / rows.sum()) >= math.log(20 * present)
        if len(unjudged := classes[is_expected & (flagged == 0)].tolist()):
            raise InputError(
                f"Column {indicator!r} flags no row of class {unjudged[0]!r:.80}, so that class's probabilities would "
                "be far too low. Flag some rows of every class, or unset validationIndicatorCol."
            )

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

    def _train(self, data: TrainingData, model: _CascadeModel) -> Trained:
        outputs, features = 1 if data.classes is None else len(data.classes), getattr(data.source, "features", None)
        # Rows that are mostly full, and too wide to fit, are refused before their features are read.
        is_full = data.first_rows.even and not data.table
        self._count_blocks(data, data.label_counts.rows, CellLayout.of_numbers(data.width * is_full), 0, outputs)
        categories = (
            data.table.categories if data.table else features.categories if isinstance(features, Features) else {}
        )
        categories = {at: levels for at, levels in categories.items() if 0 <= at < data.width}
        # Wild labels get a scale of their own only where there is a forest to predict them.
        surveyed = jobs.survey(
            data, data.width, self.getMaxBlockMemory() << 20, self.getSeed(), categories, not self._forests()
        )
        self._check_judges(surveyed, data.classes)
        params = self._identity() | {
            "block count": self._count_blocks(data, surveyed.rows, surveyed.bins.layout, surveyed.stored, outputs)
        }
        with self._step_keeper(data, params, surveyed) as steps:
            layer, plan, limits = self._design(data, outputs, steps.params if isinstance(steps, Backup) else params)
            cascade = Cascade(data, layer, plan, limits, steps)
            try:
                stack, model._importances = cascade.train(surveyed)
            except RowsChangedError:
                steps.finish()
                raise
            steps.finish()
        shape = {"numBlocks": plan.blocks, "numSubForests": plan.subforests, "layers": cascade.history}
        folds_by = [self.getGroupCol()] if self.getGroupCol() else model._names_at(np.array(cascade.inferred, np.int64))
        summary = summarize(CascadeSummary, data, **shape, resumedLayers=cascade.resumed, foldsBy=folds_by)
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


class DeepForestRegressor(_DeepForest):
    """A cascade of forests and boosted trees, each layer fed the predictions of the one before. It stops by itself.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("2 * id + 1 AS label", "array(double(id)) AS features")
    >>> round(DeepForestRegressor(numTrees=8, maxLayers=1).fit(rows).predict([100.0]), -1)
    200.0
    """

    _model_class = DeepForestRegressionModel
