"""What every classifier shares: classes, thresholds, output columns and evaluation."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseVector, VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from fregata_py.arrow import labels
from fregata_py.arrow.labels import ColumnNames, LabelCounts
from fregata_py.core.errors import InputError
from fregata_py.core.metrics import add_class_metrics, choose
from fregata_py.core.rows import Array
from fregata_py.ml.evaluation import Evaluation
from fregata_py.ml.model import FittedModel
from fregata_py.ml.params import Option, PredictorParams
from fregata_py.ml.persistence import Description
from fregata_py.ml.scoring import ClassifyTask
from fregata_py.spark.broadcast import Broadcast

_CUTS = "threshold", "thresholds"


class ClassifierParams(PredictorParams):
    rawPredictionCol = Option(str, "rawPrediction", "The output column of raw scores. Empty leaves it out.")
    probabilityCol = Option(str, "probability", "The output column of class probabilities. Empty leaves it out.")
    thresholds = Option(
        list,
        None,
        "One for each class. The class with the largest probability / threshold is predicted.",
        (lambda values: all(0 <= v < np.inf for v in values) and values.count(0) <= 1, "positive, with at most one 0"),
    )

    def _checked_thresholds(self, classes: int) -> Array | None:
        thresholds = self._value("thresholds")
        if thresholds is not None and len(thresholds) != classes:
            raise InputError(f"thresholds has {len(thresholds)} values for {classes} classes. Give one for each.")
        return None if thresholds is None else np.array(thresholds)


def infer_classes(label_counts: LabelCounts, names: ColumnNames, warn: bool = True) -> Array:
    classes = label_counts.classes
    if len(classes) < 2:
        raise InputError(
            f"Column {names.label!r} has only the label {labels.listed(classes)}. Train on two classes or more."
        )
    if warn and not labels.are_text(classes) and (classes[0] != 0 or classes[-1] != len(classes) - 1):
        warnings.warn(
            f"Column {names.label!r} has the labels {labels.listed(classes)}. Predictions use them, but Spark's "
            f"evaluators read probabilities by position and expect 0 to {len(classes) - 1}: use model.evaluate, or "
            "renumber the labels with StringIndexer.",
            stacklevel=2,
        )
    return classes


class ClassifierModel(FittedModel, ClassifierParams):
    _classes: Array = np.zeros(0)

    @property
    def classes(self) -> list[Any]:
        """The labels, ascending: the order of `probability` and `rawPrediction`."""
        return self._classes.tolist()

    @property
    def numClasses(self) -> int:
        """The number of classes."""
        return len(self._classes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, numClasses={self.numClasses}, numFeatures={self.numFeatures}"

    def predict(self, value: Any) -> Any:
        """The label for one vector, or for one record of `featuresCols`, without Spark."""
        probabilities = self._scorer.scores(self._one_row(value))[1]
        return self._classes[choose(probabilities, self._checked_thresholds(self.numClasses))].item()

    def predictRaw(self, value: Any) -> DenseVector:
        """The raw scores for one vector."""
        return DenseVector(self._scorer.scores(self._one_row(value))[0][0])

    def predictProbability(self, value: Any) -> DenseVector:
        """The class probabilities for one vector."""
        return DenseVector(self._scorer.scores(self._one_row(value))[1][0])

    def _evaluator(self, dataset: DataFrame) -> Callable[[], Any]:
        """It follows this model's thresholds, for as long as the model lives."""
        fitted, live, found = self.copy(), weakref.ref(self), {}

        def evaluation() -> Any:
            model = live() or fitted
            cuts = {name: model._paramMap.get(model.getParam(name)) for name in _CUTS if model.hasParam(name)}
            if repr(cuts) not in found:
                found[repr(cuts)] = fitted.copy().setParams(**cuts).evaluate(dataset)
            return found[repr(cuts)]

        return evaluation

    def _described(self) -> Description:
        found = super()._described()
        found.ours["facts"]["classes"] = self.classes
        return found

    def _adopt(self, found: Description) -> None:
        saved = found.ours["facts"]["classes"]
        classes = self._classes = np.array(saved, object if all(isinstance(each, str) for each in saved) else float)
        if classes.ndim != 1 or len(classes) < 2 or not (classes[1:] > classes[:-1]).all():
            raise ValueError("the classes are not two or more ascending labels")
        super()._adopt(found)

    def _as_local(self, estimator: Any) -> Any:
        from fregata_py.serving.estimators import with_classes

        thresholds = self._checked_thresholds(self.numClasses)
        return with_classes(super()._as_local(estimator), self._classes.copy(), thresholds)

    def _task(self, dataset: DataFrame, features: Any) -> ClassifyTask:
        self._check_params()
        return self._classify(self._broadcast(dataset), features)

    def _classify(self, scorer: Broadcast[Any], features: Any) -> ClassifyTask:
        return ClassifyTask(scorer, self._layout(features), self._classes, self._checked_thresholds(self.numClasses))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        label_type = T.StringType() if labels.are_text(self._classes) else T.DoubleType()
        sized = {"ml_attr": {"num_attrs": self.numClasses}}
        nominal = {"ml_attr": {"type": "nominal", "num_vals": self.numClasses}}
        kinds: dict[str, tuple[T.DataType, dict[str, Any]]] = {
            "rawPredictionCol": (VectorUDT(), sized),
            "probabilityCol": (VectorUDT(), sized),
            "predictionCol": (label_type, nominal if self.classes == list(range(self.numClasses)) else {}),
        }
        fields = {
            param: T.StructField(self._value(param), kind, True, metadata)
            for param, (kind, metadata) in kinds.items()
            if self._value(param)
        }
        return self._scored(dataset, lambda features: self._task(dataset, features).columns, fields, self.numClasses)

    def evaluate(self, dataset: DataFrame) -> Evaluation:
        """Score labelled rows in one scan: `accuracy`, `areaUnderROC`, `logLoss` and more."""
        features = self._features(dataset)
        counts = self._measure(dataset, features, self._task(dataset, features).measure, add_class_metrics)
        return Evaluation(self, counts, self._transform(self._unscored(dataset)))
