"""The linear learners' params."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyspark.ml.param import TypeConverters

from fregata_py.columns.choice import MOST_LEVELS
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.factorization.training import FactorOptions
from fregata_py.gsa.learners import Settings
from fregata_py.ml.classifier import ClassifierParams
from fregata_py.ml.params import CROSSES, MonotoneParams, Option, Self, between, lists_of_names, one_of
from fregata_py.optim.families import Classes, Family
from fregata_py.optim.goal import Goal

PENALTY = "regParam", "elasticNetParam"


class FitParams(MonotoneParams):
    """Those of every linear model."""

    tol = Option(
        float,
        None,
        "Stop when less than this share of the objective is left to gain. Unset: the usual test.",
        between(0),
    )
    regParam = Option(
        float, None, "MLlib's penalty, if it is set, even to 0. Unset, the rows choose a prior.", between(0)
    )
    fitIntercept = Option(bool, True, "Whether to fit an intercept.")
    numPartitions = Option(
        int, None, "How many models GSA averages. Unset: what the slots and the rows justify.", between(1, 65_536)
    )
    crosses = Option(lists_of_names, None, "Lists of columns whose combinations are features too.", CROSSES)
    curveCols = Option(
        TypeConverters.toListString, None, "Columns of numbers that each get a smooth curve. They join featuresCols."
    )
    maxLevels = Option(
        int, MOST_LEVELS, "The most levels of one of featuresCols to keep. The rarest go.", between(1, 100_000_000)
    )
    contributionsCol = Option(str, None, "The output column of each score's parts, by column. Unset leaves it out.")
    forgetting = Option(
        float,
        None,
        "How far initialModel's weights have drifted: a variance, as a share of their own. Unset, the rows tell.",
        between(0),
    )
    aggregationDepth = Option(int, 2, "For MLlib code. Results are always merged in one reduce.", between(2))

    def _family(self) -> Family:
        raise NotImplementedError

    def _given(self, name: str) -> Any:
        """What the user set, and not a default."""
        return self.getOrDefault(name) if self.hasParam(name) and self.isSet(name) else None

    def _goal(self) -> Goal:
        penalty = (
            self._given("regParam"),
            self._given("elasticNetParam") or 0.0,
            self._given("standardization") is not False,
        )
        return Goal(self._family(), self.getFitIntercept(), *penalty, tolerance=self._given("tol"))

    def _most_steps(self) -> int | None:
        """The user's cap on the additive fit's passes and steps."""
        return self._given("maxIter")

    def _factor_options(self) -> FactorOptions | None:
        return None

    def _wants_intervals(self) -> bool:
        return bool(self._given("predictionIntervalCol"))

    def _settings(self) -> Settings:
        goal, published = self._goal(), self.getSolver().lower() == "gsa-paper"
        penalty, budget = goal.strength or 0.0, self._given("maxFeatures") or 0
        if published and (penalty or budget or self.getWeightCol()):
            raise InputError("solver='gsa-paper' has no penalty, no weights and no maxFeatures. Use solver='gsa'.")
        return Settings(published, goal.fit_intercept, penalty, goal.standardize, self.getSeed(), budget=budget)


class LinearParams(FitParams):
    """Those of the models that GSA can fit."""

    solver = Option(str, "gsa", "'gsa', or 'gsa-paper' for the rule as published.", one_of("gsa", "gsa-paper"))
    maxIter = Option(
        int, None, "The most passes and steps. 1 is a pass of GSA alone. Unset: on to the optimum.", between(0)
    )
    elasticNetParam = Option(float, 0.0, "The share of regParam that is L1. The rest is L2.", between(0, 1))
    standardization = Option(bool, True, "Whether regParam applies to the coefficients of standardized features.")
    maxFeatures = Option(int, None, "The most features to keep weights for. The least useful go.", between(1))
    maxBlockSizeInMB = Option(float, 0.0, "For MLlib code. Rows are always read in bounded windows.", between(0))


class ThresholdParams(ClassifierParams, FitParams):
    threshold = Option(float, 0.5, "With two classes, predict the larger label above this probability.", between(0, 1))

    def _family(self) -> Family:
        return Classes()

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


class LogisticParams(LinearParams, ThresholdParams):
    pass
