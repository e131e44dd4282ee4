"""A model's metrics on a DataFrame, under MLlib's names."""

from __future__ import annotations

import numpy as np
from pyspark.sql import DataFrame

from fregata_py.core.errors import InputError
from fregata_py.core.metrics import ClassMetrics, ResidualSums, area_under, roc_curve
from fregata_py.core.rows import Array


def _ratio(top: Array, bottom: Array) -> list[float]:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0).tolist()


class Evaluation:
    """What `model.evaluate(df)` gives. Rows count by `weightCol`, where the DataFrame has that column."""

    def __init__(self, counts: ClassMetrics, classes: Array, predictions: DataFrame) -> None:
        self._counts, self._classes, self._predictions = counts, classes, predictions
        self._actual, self._chosen, self._right = counts.actual, counts.predicted, counts.correct

    def __repr__(self) -> str:
        return f"Evaluation(numInstances={self.numInstances}, accuracy={self.accuracy:.4f}, logLoss={self.logLoss:.4f})"

    @property
    def predictions(self) -> DataFrame:
        """The evaluated rows, with the model's output columns."""
        return self._predictions

    @property
    def labels(self) -> list[float]:
        """The classes, in the order of every list by label."""
        return self._classes.tolist()

    @property
    def numInstances(self) -> int:
        """The number of rows."""
        return self._counts.rows

    @property
    def accuracy(self) -> float:
        """The share of rows predicted rightly."""
        return float(self._right.sum() / self._actual.sum())

    @property
    def logLoss(self) -> float:
        """The mean of -ln(the true class's probability)."""
        return float(self._counts.log_loss / self._actual.sum())

    @property
    def areaUnderROC(self) -> float:
        """The AUC, with the larger label as positive. NaN if the rows have only one class."""
        return area_under(*self._curve())

    @property
    def roc(self) -> DataFrame:
        """About 1,000 points of the ROC curve, as columns FPR and TPR."""
        points = np.column_stack(self._curve())
        at = np.unique(np.linspace(0, len(points) - 1, 1000).astype(int))
        return self._predictions.sparkSession.createDataFrame(points[at].tolist(), "FPR double, TPR double")

    def _curve(self) -> tuple[Array, Array]:
        if len(self._classes) != 2:
            raise InputError(f"A ROC curve needs two classes, not {len(self._classes)}. Use accuracy or logLoss.")
        return roc_curve(self._counts)

    @property
    def precisionByLabel(self) -> list[float]:
        """For each class, the share of its predictions that are right."""
        return _ratio(self._right, self._chosen)

    @property
    def recallByLabel(self) -> list[float]:
        """For each class, the share of its rows that are found."""
        return _ratio(self._right, self._actual)

    truePositiveRateByLabel = recallByLabel

    @property
    def falsePositiveRateByLabel(self) -> list[float]:
        """For each class, the share of the other classes' rows that are given it."""
        return _ratio(self._chosen - self._right, self._actual.sum() - self._actual)

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        """For each class, the F-measure."""
        return _ratio((1 + beta**2) * self._right, beta**2 * self._actual + self._chosen)

    @property
    def weightedPrecision(self) -> float:
        """Precision, averaged over the classes by their weight."""
        return float(np.average(self.precisionByLabel, weights=self._actual))

    weightedRecall = weightedTruePositiveRate = accuracy

    @property
    def weightedFalsePositiveRate(self) -> float:
        """The false positive rate, averaged over the classes by their weight."""
        return float(np.average(self.falsePositiveRateByLabel, weights=self._actual))

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        """The F-measure, averaged over the classes by their weight."""
        return float(np.average(self.fMeasureByLabel(beta), weights=self._actual))


class RegressionEvaluation:
    """What a regressor's `evaluate(df)` gives. Rows count by `weightCol`, where the DataFrame has that column."""

    def __init__(self, residuals: ResidualSums, predictions: DataFrame) -> None:
        self._sums, self._predictions = residuals, predictions

    def __repr__(self) -> str:
        return f"RegressionEvaluation(numInstances={self.numInstances}, RMSE={self.rootMeanSquaredError:.6g})"

    @property
    def predictions(self) -> DataFrame:
        """The evaluated rows, with the model's prediction."""
        return self._predictions

    @property
    def numInstances(self) -> int:
        """The number of rows."""
        return self._sums.rows

    @property
    def meanSquaredError(self) -> float:
        """The mean of (prediction - label) squared."""
        return self._sums.squared / self._sums.weight

    @property
    def rootMeanSquaredError(self) -> float:
        """The RMSE, in the label's units."""
        return float(self.meanSquaredError**0.5)

    @property
    def meanAbsoluteError(self) -> float:
        """The mean distance from prediction to label."""
        return self._sums.absolute / self._sums.weight

    @property
    def r2(self) -> float:
        """The share of the labels' variance that is explained. NaN if they do not vary."""
        spread = self._sums.labels.squares
        return 1 - self._sums.squared / spread if spread else float("nan")
