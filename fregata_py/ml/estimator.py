"""What every estimator does in a fit. `docs/architecture.md` shows how to add one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pyspark.ml import Estimator
from pyspark.sql import DataFrame, SparkSession

from fregata_py.columns.choice import MOST_LEVELS, Style
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.ml.classifier import ClassifierModel, infer_classes
from fregata_py.ml.model import FittedModel, names_of
from fregata_py.ml.params import LearnerParams
from fregata_py.ml.persistence import Stage
from fregata_py.ml.regressor import RegressorModel
from fregata_py.ml.summary import Summary
from fregata_py.spark.progress import Progress
from fregata_py.spark.source import FrameSource, Source
from fregata_py.spark.training import LoadOptions, TrainingData, on_steady_rows

if TYPE_CHECKING:
    from fregata_py.spark.scheduled import ScheduledTasks
    from nodesel import Scheduler

Self = TypeVar("Self", bound="Schedulable")


class Trained(NamedTuple):
    scorer: Any
    """What the model sends to the workers, such as a `Scorer`."""
    summary: Summary


class SparkEstimator(Stage, LearnerParams, Estimator):
    """A subclass gives `_model_class` and `_train`."""

    _model_class: type[FittedModel]
    _expected_steps = 3
    """For the progress bar."""
    _fetches = False
    """Whether `_train` can use blocks that have come to the driver."""
    _numbers_rows = False
    """Whether its `Examples` need their `places`."""
    _scheduler: Scheduler | None = None

    def _train(self, data: TrainingData, model: Any) -> Trained:
        """Learn from the rows. `model` already has the params, the width and any classes."""
        raise NotImplementedError

    def _source(self, dataset: Any) -> Source:
        return FrameSource(dataset, names_of(self), text_labels=not self._is_numeric, numbered=self._numbers_rows)

    @property
    def _is_numeric(self) -> bool:
        return issubclass(self._model_class, RegressorModel)

    def _style(self, source: Source) -> Style:
        """How a table's columns become features."""
        return Style(MOST_LEVELS)

    def _classes_of(self, data: TrainingData) -> Array:
        return infer_classes(data.label_counts, data.source.names)

    def _fit(self, dataset: DataFrame) -> Any:
        return self._fitting(dataset, self._fit_once)

    def _fitting(self, dataset: Any, fit: Callable[[Progress, ScheduledTasks | None, Any], Any]) -> Any:
        self._check_params()
        if self._table_columns() and not self.getFeaturesCols() and "features" in getattr(dataset, "columns", ()):
            raise InputError(
                "The DataFrame has a column 'features', which curveCols or textCols alone would leave out. "
                "Set featuresCols to all the columns to learn from."
            )
        spark = getattr(dataset, "sparkSession", None) or self._source(dataset).spark
        scheduled = self._scheduled(spark)
        with Progress(spark, type(self).__name__, self._expected_steps) as bar:

            def attempt(rows: Any) -> Any:
                bar.held.close()  # The blocks of any earlier attempt.
                return fit(bar, scheduled, rows)

            return on_steady_rows(dataset, attempt)

    def _fit_once(self, progress: Progress, scheduled: ScheduledTasks | None, dataset: Any) -> Any:
        """It is called again, on a cached copy, if the rows change between scans."""
        data, model = self._start(self._load(self._source(dataset), progress, scheduled))
        return self._finish(model, self._train(data, model), dataset)

    def _load(self, source: Source, progress: Progress, scheduled: ScheduledTasks | None) -> TrainingData:
        partitions = self._value("numPartitions") if self.hasParam("numPartitions") else None
        missing = self._model_class._takes_missing
        options = LoadOptions(self._is_numeric, missing, self._style(source), self._fetches, partitions)
        return TrainingData.load(source, options, progress, scheduled)

    def _start(self, data: TrainingData) -> tuple[TrainingData, Any]:
        """Make a model that knows all but its scorer."""
        model, source = self._copyValues(self._model_class()), data.source
        model._resetUid(self.uid)
        model._width, model._keys, model._feature_names = data.width, source.keys, source.feature_names(data.width)
        model._encoder = data.table and data.table.encoder
        if self._is_numeric:
            return data, model
        classes = self._classes_of(data)
        if isinstance(model, ClassifierModel):
            model._classes = classes
            model._checked_thresholds(len(classes))
        return replace(data, classes=classes), model

    def _finish(self, model: FittedModel, trained: Trained, dataset: Any) -> Any:
        model._set_scorer(trained.scorer)
        model._set_summary(trained.summary, dataset)
        return model

    def _scheduled(self, spark: SparkSession) -> ScheduledTasks | None:
        if self._scheduler is None:
            return None
        from fregata_py.spark.scheduled import ScheduledTasks

        return ScheduledTasks(self._scheduler, spark)


class Schedulable:
    """For an estimator whose `_train` runs its tasks through `data.scheduled`, where that is set."""

    _scheduler: Scheduler | None

    def setScheduler(self: Self, scheduler: Scheduler | None) -> Self:
        """Train on the executors that a `nodesel.Scheduler` chooses. It is not a param, and is not saved with this."""
        from fregata_py.spark.scheduled import checked

        self._scheduler = None if scheduler is None else checked(scheduler)
        return self

    def getScheduler(self) -> Scheduler | None:
        """The scheduler, if one is set."""
        return self._scheduler
