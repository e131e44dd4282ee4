"""What a linear fit reports: its steps, and the uncertainty of its coefficients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from fregata_py.core.metrics import ResidualSums
from fregata_py.core.rows import Array
from fregata_py.ml.evaluation import Evaluation, RegressionEvaluation
from fregata_py.ml.summary import Summary
from fregata_py.optim.outcome import ALIASED, CONSTANT, PENALISED, REASONS, SHOWN, Uncertainty


@dataclass
class Inference:
    """The arrays have a row for the intercept, and then one for each of `places`."""

    weights: Array
    uncertainty: Uncertainty | Callable[[], Uncertainty]
    places: Array
    width: int
    has_intercept: bool
    freedom: int | None
    """Of Student's t. None where the noise is known, so that the ratio is normal."""

    def listed(self, name: str) -> list[Any]:
        """One of `by_feature`, in MLlib's order. Under a set penalty, all the errors are given, as MLlib gives them."""
        values = self._found.errors if name == "standardError" else self.by_feature()[name]
        by_place = np.full((values.shape[1], self.width), self.absent(name), values.dtype)
        by_place[:, self.places] = values[1:].T
        return [*by_place.ravel().tolist(), *values[0].tolist() * self.has_intercept]

    @staticmethod
    def absent(name: str) -> Any:
        """What stands for a feature that no row has."""
        return REASONS[CONSTANT] if name == "withheld" else np.nan

    @property
    def _found(self) -> Uncertainty:
        if callable(self.uncertainty):
            self.uncertainty = self.uncertainty()
        return self.uncertainty

    def by_feature(self) -> dict[str, Array]:
        from scipy import special

        found = self._found
        errors = np.where(found.reasons == SHOWN, found.errors, np.nan)
        with np.errstate(all="ignore"):
            ratios = np.where(np.isin(found.reasons, (SHOWN, PENALISED)), self.weights / found.errors, np.nan)
        tails = special.ndtr(-np.abs(ratios)) if self.freedom is None else special.stdtr(self.freedom, -np.abs(ratios))
        reasons = np.array(list(REASONS.values()), object)[found.reasons]
        return {"standardError": errors, "tValue": ratios, "pValue": 2 * tails, "withheld": reasons}

    def known(self) -> Inference | None:
        """Itself, unless it has yet to read the training rows."""
        return None if callable(self.uncertainty) else self

    def to_json(self) -> dict[str, Any]:
        errors = np.nan_to_num(self._found.errors, nan=-1, posinf=-1)  # JSON has no NaN.
        arrays = {"weights": self.weights, "errors": errors, "reasons": self._found.reasons, "places": self.places}
        facts = {"width": self.width, "has_intercept": self.has_intercept, "freedom": self.freedom}
        return {name: array.tolist() for name, array in arrays.items()} | facts

    @staticmethod
    def from_json(values: dict[str, Any]) -> Inference:
        weights, errors = np.array(values["weights"], float), np.array(values["errors"], float)
        reasons = np.array(values.get("reasons", np.where(errors < 0, ALIASED, SHOWN)), int)  # From format 5.
        if reasons.shape != errors.shape or not np.isin(reasons, list(REASONS)).all():
            raise ValueError("the reasons do not match the errors")
        found = Uncertainty(np.where(errors < 0, np.nan, errors), reasons, np.full(errors.shape, np.nan))
        facts = values["width"], values["has_intercept"], values["freedom"]
        return Inference(weights, found, np.array(values["places"], int), *facts)


class LinearEvaluation(RegressionEvaluation):
    """What `LinearRegressionModel.evaluate(df)` gives."""

    def __init__(self, model: Any, residuals: ResidualSums, predictions: DataFrame) -> None:
        super().__init__(model, residuals, predictions)
        self._features, self._has_intercept = model._free_features, model.getFitIntercept()

    @property
    def r2(self) -> float:
        """The share of the labels' variance that is explained. With no intercept, of their squares, as in MLlib."""
        labels = self._sums.labels
        spread = labels.squares + (not self._has_intercept) * labels.weight * labels.mean**2
        return 1 - self._sums.squared / spread if spread else float("nan")

    @property
    def degreesOfFreedom(self) -> int:
        """The rows, less the coefficients and any intercept."""
        return self.numInstances - self._features - self._has_intercept

    @property
    def r2adj(self) -> float:
        """`r2`, adjusted for the number of features."""
        return 1 - (1 - self.r2) * (self.numInstances - self._has_intercept) / (self.degreesOfFreedom or float("nan"))


@dataclass
class LinearSummary(Summary):
    """What a linear fit did. It also has the metrics of `evaluate`, on the training DataFrame, for one more scan."""

    numPartitions: int
    """How many partitions the first pass had, and so how many models were averaged."""
    objectiveHistory: list[float]
    """The mean loss plus the penalty: during each pass of GSA, and then after each step of the finish."""
    numPruned: int = field(default=0, kw_only=True)
    """How many times the first pass dropped a feature to keep within `maxFeatures`."""
    converged: bool = field(default=False, kw_only=True)
    """Whether the finish passed its test of the optimum. False for GSA alone."""
    prior: float | None = field(default=None, kw_only=True)
    """The strength of the widest column's prior: 0 if the rows needed none, and None if none was sought."""
    priors: dict[str, float] = field(default_factory=dict, kw_only=True)
    """For each column that has a prior, the standard deviation that it gives a level's weight."""
    forgetting: dict[str, float] = field(default_factory=dict, kw_only=True)
    """After going on from a model: for each column, how far its weights had drifted, as the param measures it."""
    progressiveLoss: float | None = field(default=None, kw_only=True)
    """The first GSA pass's loss, each row measured before it was learnt from. None if there was no such pass."""
    heldOutLosses: list[float] = field(default_factory=list, kw_only=True)
    """With factors: the mean loss of the held-out rows under the additive fit, and then after each pass."""
    hasFactors: bool = field(default=False, kw_only=True)
    """Whether the model has any. They are kept only if they clearly lowered that loss."""
    _inference: Inference | None = field(default=None, kw_only=True, repr=False, compare=False)
    _effects: dict[str, Any] = field(default_factory=dict, kw_only=True, repr=False, compare=False)
    """As `coefficients.effects` gives them."""

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"passes": self.passes, "converged": self.converged, "prior": self.prior}

    @property
    def passes(self) -> int:
        """The passes and steps that made the model. `scans` counts the reads of the data."""
        return len(self.objectiveHistory)

    totalIterations = passes

    @property
    def coefficientStandardErrors(self) -> list[float]:
        """For the coefficients, class after class, and then any intercepts. NaN where it is `withheld`."""
        return self._inference.listed("standardError")  # type: ignore[union-attr]  # `__getattr__` explains a None.

    @property
    def tValues(self) -> list[float]:
        """Each estimate over its standard error."""
        return self._inference.listed("tValue")  # type: ignore[union-attr]

    @property
    def pValues(self) -> list[float]:
        """Two-sided: by Student's t where the noise is estimated, and otherwise by the normal distribution."""
        return self._inference.listed("pValue")  # type: ignore[union-attr]

    @property
    def withheld(self) -> list[str]:
        """For each coefficient and intercept, why its error or its test would mislead, or an empty string."""
        return self._inference.listed("withheld")  # type: ignore[union-attr]

    def __getattr__(self, name: str) -> Any:
        if name in ("coefficientStandardErrors", "tValues", "pValues", "withheld"):
            raise AttributeError(
                f"This fit has no {name}. They need a finish, with no L1, bounds, factors or initialModel, and at most "
                "4,200 weights. If the finish took no Newton step, read them before the model is saved."
            )
        return super().__getattr__(name)

    def _evaluation_class(self) -> type:
        return Evaluation if self.classCounts else LinearEvaluation

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_inference": self._inference and self._inference.known()}

    def _to_json(self) -> dict[str, Any]:
        values = super()._to_json()
        known = values.pop("_inference") and self.__getstate__()["_inference"]
        return values | {"inference": known and known.to_json()}

    @classmethod
    def _from_json(cls, values: dict[str, Any]) -> Any:
        values = {"progressiveLoss": next(iter(values["objectiveHistory"]), None)} | values  # Format 1 lacks these.
        known = values.pop("inference", None)
        return super()._from_json(values | {"_inference": known and Inference.from_json(known)})
