"""A model's metrics on a DataFrame, under MLlib's names."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from fregata_py.core import metrics
from fregata_py.core.errors import InputError
from fregata_py.core.metrics import ClassMetrics, ResidualSums, area_under, by_threshold, roc_curve
from fregata_py.core.rows import Array
from fregata_py.reports import plots
from fregata_py.spark import columns

_POINTS = 1002  # MLlib keeps every point of a curve of up to 1,000 scores.
_DRAWN_ROWS = 5000


def _ratio(top: Array, bottom: Array) -> list[float]:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0).tolist()


def residual_panels(scored: DataFrame, params: dict[str, Any], rows: int) -> list[plots.Panel]:
    has_weights = params.get("weightCol") and columns.lookup(scored, params["weightCol"])
    names = ["labelCol", "predictionCol", *["weightCol"] * bool(has_weights)]
    numbers = scored.select(*(columns.number(scored, params[name], name) for name in names))
    sample = np.array(numbers.sample(min(1.0, _DRAWN_ROWS / rows), 0).collect(), float).reshape(-1, len(names))
    sample = sample[sample[:, 2] > 0] if has_weights else np.column_stack([sample, np.ones(len(sample))])
    return plots.of_residuals(*sample.T)


class _Scored:
    def __init__(self, model: Any, predictions: DataFrame) -> None:
        self._params = {param.name: value for param, value in model.extractParamMap().items()}
        self._predictions, self._title, self._leading = predictions, type(model).__name__, model._leading
        self._rows_are = "rows"
        """What a plot's title calls them."""

    @property
    def predictions(self) -> DataFrame:
        """The evaluated rows, with the model's output columns."""
        return self._predictions

    @property
    def featuresCol(self) -> str:
        """The column of features in `predictions`."""
        return self._params["featuresCol"]

    @property
    def labelCol(self) -> str:
        """The column of labels in `predictions`."""
        return self._params["labelCol"]

    @property
    def predictionCol(self) -> str:
        """The column of predictions in `predictions`."""
        return self._params["predictionCol"]

    @property
    def weightCol(self) -> str | None:
        """The column of weights, if the model has one."""
        return self._params.get("weightCol")


class Evaluation(_Scored):
    """What `model.evaluate(df)` gives. Rows count by `weightCol`, where the DataFrame has that column."""

    def __init__(self, model: Any, counts: ClassMetrics, predictions: DataFrame) -> None:
        super().__init__(model, predictions)
        self._counts, self._classes = counts, model._classes
        self._actual, self._chosen, self._right = counts.actual, counts.predicted, counts.correct

    def __repr__(self) -> str:
        return f"Evaluation(numInstances={self.numInstances}, accuracy={self.accuracy:.4f}, logLoss={self.logLoss:.4f})"

    def plot(self, path: plots.Path = None) -> Any:
        """A matplotlib figure of ROC, precision-recall, calibration, gains and lift, or of each class."""
        title = f"{self._title} on {self.numInstances:,} {self._rows_are}"
        return plots.draw(title, plots.of_classes(self._counts, self.labels), self._leading, path)

    @property
    def probabilityCol(self) -> str:
        """The column of probabilities in `predictions`."""
        return self._params["probabilityCol"]

    scoreCol = probabilityCol

    @property
    def labels(self) -> list[Any]:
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
        return area_under(*roc_curve(self._binary()))

    @property
    def areaUnderPR(self) -> float:
        """The area under the precision-recall curve, as average precision. NaN if no row has the larger label."""
        return metrics.area_under_precision(self._binary())

    @property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov statistic: the largest gap between the two classes' distributions of scores."""
        return metrics.kolmogorov_smirnov(self._binary())

    @property
    def gains(self) -> DataFrame:
        """For the highest-scoring 1%, 2%... of the rows: columns share, gain (of the larger label's rows) and lift."""
        shares = np.arange(1, 101) / 100
        gains = np.interp(shares, *metrics.gains_curve(self._binary()))
        rows = np.column_stack([shares, gains, gains / shares]).tolist()
        return self._predictions.sparkSession.createDataFrame(rows, "share double, gain double, lift double")

    def lift(self, share: float = 0.1) -> float:
        """How many times its usual rate the larger label has, in this share of the rows with the highest scores."""
        if not 0 < share <= 1:
            raise InputError(f"share is {share!r}, but must be over 0 and at most 1.")
        return float(np.interp(share, *metrics.gains_curve(self._binary())) / share)

    @property
    def roc(self) -> DataFrame:
        """About 1,000 points of the ROC curve, as columns FPR and TPR."""
        return self._curve("FPR", "TPR", *(np.append(each, 1) for each in roc_curve(self._binary())))

    @property
    def pr(self) -> DataFrame:
        """About 1,000 points of the precision-recall curve, as columns recall and precision."""
        _, precision, recall = by_threshold(self._binary())
        return self._curve("recall", "precision", np.append(0, recall), np.append(precision[0], precision))

    @property
    def precisionByThreshold(self) -> DataFrame:
        """Columns threshold and precision. Past 4,096 scores, those that agree to 4 digits share a threshold."""
        return self._curve("threshold", "precision", *by_threshold(self._binary())[:2])

    @property
    def recallByThreshold(self) -> DataFrame:
        """Columns threshold and recall."""
        return self._curve("threshold", "recall", *by_threshold(self._binary())[::2])

    @property
    def fMeasureByThreshold(self) -> DataFrame:
        """Columns threshold and F-Measure."""
        thresholds, precision, recall = by_threshold(self._binary())
        return self._curve("threshold", "F-Measure", thresholds, _ratio(2 * precision * recall, precision + recall))

    def _curve(self, x_name: str, y_name: str, *values: Any) -> DataFrame:
        points = np.column_stack(values)
        at = np.unique(np.linspace(0, len(points) - 1, _POINTS).round().astype(int))
        schema = f"{x_name} double, `{y_name}` double"
        return self._predictions.sparkSession.createDataFrame(points[at].tolist(), schema)

    def _binary(self) -> ClassMetrics:
        if len(self._classes) != 2:
            raise InputError(f"This measure needs two classes, not {len(self._classes)}. Use accuracy or logLoss.")
        return self._counts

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


class RegressionEvaluation(_Scored):
    """What a regressor's `evaluate(df)` gives. Rows count by `weightCol`, where the DataFrame has that column."""

    def __init__(self, model: Any, residuals: ResidualSums, predictions: DataFrame) -> None:
        super().__init__(model, predictions)
        self._sums = residuals

    def __repr__(self) -> str:
        return f"RegressionEvaluation(numInstances={self.numInstances}, RMSE={self.rootMeanSquaredError:.6g})"

    def plot(self, path: plots.Path = None) -> Any:
        """A matplotlib figure of actual against expected, a sample's residuals, and the leading features."""
        title = f"{self._title}: RMSE {self.rootMeanSquaredError:,.6g} on {self.numInstances:,} {self._rows_are}"
        return plots.draw(
            title, residual_panels(self._predictions, self._params, self.numInstances), self._leading, path
        )

    @property
    def residuals(self) -> DataFrame:
        """Each label less its prediction, as the column `residuals`."""
        rows = self._predictions
        label, predicted = (columns.number(rows, self._params[name], name) for name in ("labelCol", "predictionCol"))
        return rows.select((label - predicted).alias("residuals"))

    @property
    def devianceResiduals(self) -> list[float]:
        """The least and the greatest residual, each times the root of its weight."""
        return [self._sums.lowest, self._sums.highest]

    @property
    def explainedVariance(self) -> float:
        """The predictions' mean squared distance from the labels' mean."""
        predictions = self._sums.predictions
        return predictions.squares / predictions.weight + (predictions.mean - self._sums.labels.mean) ** 2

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
