"""The linear learners' params, and their summary."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.ml.classifier import ClassifierParams
from fregata_py.ml.params import Option, PredictorParams, Self, between, one_of
from fregata_py.ml.summary import Summary
from fregata_py.solver.learners import Settings


@dataclass
class LinearSummary(Summary):
    """What a linear fit did. It also has the metrics of `evaluate`, on the training DataFrame, for one more scan."""

    numPartitions: int
    """How many models were averaged."""
    objectiveHistory: list[float]
    """For each pass, the mean loss of its rows, each measured before it was learnt from, plus any penalty."""
    numPruned: int = field(default=0, kw_only=True)
    """How many times the first pass dropped a feature to keep within `maxFeatures`."""

    @property
    def passes(self) -> int:
        """The passes that made the model. `scans` also counts those that chose this number."""
        return len(self.objectiveHistory)

    totalIterations = passes

    @property
    def progressiveLoss(self) -> float:
        """The first pass's loss. No row had been seen when it was measured, so it is a cautious test loss."""
        return self.objectiveHistory[0] if self.objectiveHistory else float("nan")


class LinearParams(PredictorParams):
    solver = Option(str, "gsa", "'gsa', or 'gsa-paper' for the rule as published.", one_of("gsa", "gsa-paper"))
    maxIter = Option(
        int, None, "The most passes. Unset: one from 50,000 rows up, and below that as many as help.", between(0)
    )
    tol = Option(
        float, 1e-3, "Stop when a pass lowers the loss by less than this share. 0 takes all of maxIter.", between(0)
    )
    regParam = Option(float, 0.0, "The L2 penalty, as MLlib defines it.", between(0))
    elasticNetParam = Option(float, 0.0, "Only 0 (L2) can be used with a penalty.", between(0, 1))
    standardization = Option(bool, True, "Whether regParam applies to the coefficients of standardized features.")
    fitIntercept = Option(bool, True, "Whether to fit an intercept.")
    numPartitions = Option(
        int, None, "How many models are averaged. Unset: what the slots and the rows justify.", between(1, 65_536)
    )
    maxFeatures = Option(int, None, "The most features to keep weights for. The least useful go.", between(1))
    aggregationDepth = Option(int, 2, "For MLlib code. Models are always merged in one reduce.", between(2))
    maxBlockSizeInMB = Option(float, 0.0, "For MLlib code. Rows are always read in bounded windows.", between(0))

    def _settings(self) -> Settings:
        published, penalty = self.getSolver().lower() == "gsa-paper", self.getRegParam()
        if penalty and self.getElasticNetParam():
            raise InputError(
                f"elasticNetParam is {self.getElasticNetParam()}, but there is no L1 penalty here. "
                "Set it to 0 for L2, or use MLlib's estimator for sparse coefficients."
            )
        budget = self.getMaxFeatures() or 0
        if published and (penalty or budget or self.getWeightCol()):
            raise InputError("solver='gsa-paper' has no penalty, no weights and no maxFeatures. Use solver='gsa'.")
        return Settings(
            published, self.getFitIntercept(), penalty, self.getStandardization(), self.getSeed(), budget=budget
        )


class LogisticParams(LinearParams, ClassifierParams):
    threshold = Option(float, 0.5, "With two classes, predict the larger label above this probability.", between(0, 1))

    def setThreshold(self: Self, value: float) -> Self:
        """Set `threshold`, and clear `thresholds`."""
        return self._set(threshold=value, thresholds=None)

    def setThresholds(self: Self, value: list[float]) -> Self:
        """Set `thresholds`, and clear `threshold`."""
        return self._set(thresholds=value, threshold=None)

    def getThreshold(self) -> float:
        """The value of `threshold`, or what two `thresholds` amount to."""
        both = self._value("thresholds")
        return both[1] / sum(both) if both and len(both) == 2 else self._value("threshold")

    def getThresholds(self) -> Any:
        """The value of `thresholds`, or what a `threshold` amounts to."""
        threshold = self._value("threshold")
        return self._value("thresholds") or ([1 - threshold, threshold] if self.isSet("threshold") else None)

    def _checked_thresholds(self, classes: int) -> Array | None:
        cuts, threshold = super()._checked_thresholds(classes), self._value("threshold")
        if classes > 2 and threshold != 0.5:
            raise InputError(f"threshold is for two classes, but there are {classes}. Use thresholds.")
        if self.isSet("threshold") and abs(self.getThreshold() - threshold) > 1e-5:
            raise InputError(f"threshold {threshold} and thresholds {self.getThresholds()} disagree. Set only one.")
        return np.array([1 - threshold, threshold]) if cuts is None and classes == 2 else cuts
