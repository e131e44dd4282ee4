"""A generalized linear model's deviance, dispersion, AIC and residuals, under MLlib's names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fregata_py.arrow import batches, labels
from fregata_py.arrow.batches import RowLayout
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.optim import counts
from fregata_py.optim.glm import Glm
from fregata_py.optim.scorers import GlmScorer
from fregata_py.spark.broadcast import Broadcast

RESIDUALS = "deviance", "pearson", "working", "response"


class GlmSums(NamedTuple):
    rows: float
    weight: float
    deviance: float
    pearson: float
    likelihood: float
    """What the AIC needs beyond the deviance. It differs by family."""


def add_sums(parts: Iterable[GlmSums]) -> GlmSums:
    return GlmSums(*sum(map(np.array, parts), np.zeros(len(GlmSums._fields))).tolist())


@dataclass(frozen=True)
class GlmTask:
    """What a worker runs to apply the model."""

    scorer: Broadcast[GlmScorer]
    layout: RowLayout

    def _scores(self, batch: pa.RecordBatch) -> tuple[Array, Array]:
        rows, offsets = batches.read_rows(batch, self.layout), labels.offsets(batch, self.layout.names)
        margins, means = self.scorer.get().scores(rows, offsets)
        return margins[:, 0], means[:, 0]

    def _labels(self, batch: pa.RecordBatch) -> tuple[Array, Array]:
        found, weights = labels.read(batch, self.layout.names)
        self.scorer.get().glm.check(found[weights > 0], f"Column {self.layout.names.label!r}")
        return found, weights

    def columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return dict(zip(("linkPredictionCol", "predictionCol"), map(pa.array, self._scores(batch)), strict=True))

    def residuals(self, kind: str, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        (margins, means), (found, weights), glm = self._scores(batch), self._labels(batch), self.scorer.get().glm
        residuals = found - means
        with np.errstate(all="ignore"):
            if kind == "deviance":
                residuals = np.sign(residuals) * np.sqrt(np.maximum(2 * weights * glm.loss(found, means), 0))
            elif kind != "response":
                residuals /= glm.slope(margins) if kind == "working" else np.sqrt(glm.variance(means) / weights)
        return {"residuals": pa.array(residuals)}

    def measure(self, index: int, partition: Iterable[pa.RecordBatch]) -> list[tuple[int, GlmSums]]:
        return [(0, add_sums(map(self._measure, batches.sliced(partition))))]

    def _measure(self, batch: pa.RecordBatch) -> GlmSums:
        (found, weights), means, glm = self._labels(batch), self._scores(batch)[1], self.scorer.get().glm
        found, means, weights = (each[weights > 0] for each in (found, means, weights))
        with np.errstate(all="ignore"):
            deviance, pearson = 2 * glm.loss(found, means), (found - means) ** 2 / glm.variance(means)
            likelihood = _likelihood(glm, found, means, weights).sum()
        return GlmSums(len(found), weights.sum(), weights @ deviance, weights @ pearson, likelihood)


def _likelihood(glm: Glm, found: Array, means: Array, weights: Array) -> Array:
    """As in MLlib, a binomial's weight is its number of trials, and counts are made whole."""
    from scipy.special import gammaln, xlog1py, xlogy

    if glm.power is None:
        trials, hits = np.floor(weights + 0.5), np.floor(found * weights + 0.5)
        ways = gammaln(trials + 1) - gammaln(hits + 1) - gammaln(trials - hits + 1)
        return ways + xlogy(hits, means) + xlog1py(trials - hits, -means)
    if glm.overdispersion:
        return weights * counts.log_likelihoods(found, means, glm.overdispersion)
    if glm.power == 1:
        return weights * (xlogy(np.floor(found), means) - means - gammaln(np.floor(found) + 1))
    return weights * np.log(found) if glm.power else np.log(weights)


class GlmEvaluation:
    """What `GeneralizedLinearRegressionModel.evaluate(df)` gives. Rows of weight 0 do not count."""

    def __init__(
        self, model: Any, glm: Glm, sums: GlmSums, frames: Callable[[str], Any], null_deviance: Callable[[], float]
    ) -> None:
        """`frames` gives the residuals of a kind, or for "", the predictions."""
        self._glm, self._sums, self._frames, self._find_null_deviance = glm, sums, frames, null_deviance
        self._features, self._has_intercept = model._free_features, model.getFitIntercept()
        self._params, self._leading = {p.name: v for p, v in model.extractParamMap().items()}, model._leading

    def __repr__(self) -> str:
        return f"GlmEvaluation(numInstances={self.numInstances}, deviance={self.deviance:.6g})"

    @property
    def predictionCol(self) -> str:
        """The column of predictions in `predictions`."""
        return self._params["predictionCol"]

    def plot(self, path: Any = None) -> Any:
        """A matplotlib figure of actual against expected, a sample's residuals, and the leading features."""
        from fregata_py.ml import evaluation  # Workers import this module, and need neither.
        from fregata_py.reports import plots

        title = f"GeneralizedLinearRegressionModel: deviance {self.deviance:.6g} on {self.numInstances:,} rows"
        panels = evaluation.residual_panels(self.predictions, self._params, self.numInstances)
        return plots.draw(title, panels, self._leading, path)

    @property
    def predictions(self) -> Any:
        """The evaluated rows, with the model's output columns."""
        return self._frames("")

    def residuals(self, residualsType: str = "deviance") -> Any:
        """A DataFrame of one column: the 'deviance', 'pearson', 'working' or 'response' residuals."""
        if residualsType.lower() not in RESIDUALS:
            raise InputError(f"residualsType is {residualsType!r}, but must be one of {', '.join(RESIDUALS)}.")
        return self._frames(residualsType.lower())

    @property
    def numInstances(self) -> int:
        """The number of rows."""
        return int(self._sums.rows)

    @property
    def rank(self) -> int:
        """The coefficients and any intercept, less one for each column of levels that the intercept repeats."""
        return self._features + self._has_intercept

    @property
    def degreesOfFreedom(self) -> int:
        """The rows, less the rank."""
        return self.numInstances - self.rank

    residualDegreeOfFreedom = degreesOfFreedom

    @property
    def residualDegreeOfFreedomNull(self) -> int:
        """The rows, less any intercept."""
        return self.numInstances - self._has_intercept

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood by which the model falls short of fitting every row."""
        return self._sums.deviance

    @cached_property
    def _null_deviance(self) -> float:
        return self._find_null_deviance()

    @property
    def nullDeviance(self) -> float:
        """That of a model with no features. It takes a small fit."""
        return self._null_deviance

    @property
    def dispersion(self) -> float:
        """Pearson's chi-squared for each degree of freedom, but 1 where the family fixes the variance, as Poisson's."""
        return self._sums.pearson / (self.degreesOfFreedom or math.nan) if self._glm.dispersed else 1.0

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Tweedie has one only for the variance powers 0, 1 and 2."""
        sums, power = self._sums, self._glm.power
        if power in (None, 1):
            if self._params["family"].lower() == "quasipoisson":
                raise InputError("The quasi-Poisson family has no likelihood, and so no AIC. Compare deviances.")
            fits_overdispersion = self._glm.overdispersion > 0 and "overdispersion" not in self._params
            return 2 * (self.rank + int(fits_overdispersion)) - 2 * sums.likelihood
        if power not in (0, 2):
            raise InputError(f"The Tweedie family has no AIC for the variance power {power:g}. Compare deviances.")
        if sums.deviance <= 0:
            return -math.inf
        if power == 0:
            twice = sums.rows * (math.log(2 * math.pi * sums.deviance / sums.rows) + 1) - sums.likelihood
        else:
            shape = sums.weight / sums.deviance
            each = shape * math.log(shape) - shape - math.lgamma(shape) - 0.5
            twice = 2 * (sums.likelihood - sums.weight * each)
        return twice + 2 * (self.rank + 1)
