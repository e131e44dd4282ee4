"""What a regressor minimises: squared error, a deviance under the log link, or the pinball loss of a quantile.

The deviances are the linear models' own (`fregata_py.optim.glm`).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Examples
from fregata_py.optim.glm import Glm

NAMES = "squaredError", "poisson", "gamma", "tweedie", "absolute", "quantile"
_POWERS = {"poisson": 1.0, "gamma": 2.0}
_TWEEDIE_POWER = 1.5
_LARGEST_LOG_OFFSET = 100.0  # Its exponential, squared, is still far from overflowing.
_LEAST_MEAN = 1e-12  # Under the log link, where every label is 0.


@dataclass(frozen=True)
class Loss:
    power: float = 0.0
    """The variance is the mean to this power. From 1 up, the link is the logarithm."""
    quantile: float | None = None
    """Set for the pinball loss."""

    @staticmethod
    def named(name: str, quantile: float | None, variance_power: float | None) -> Loss:
        key = str(name).lower().replace("_", "")
        if key not in map(str.lower, NAMES):
            raise InputError(f"loss is {name!r}, but must be one of {', '.join(map(repr, NAMES))}.")
        if (quantile is not None) != (key == "quantile"):
            raise InputError(f"loss is {name!r} and quantile is {quantile}. Set quantile if, and only if, loss is too.")
        if variance_power is not None and key != "tweedie":
            raise InputError(f"The variance power is set, but loss is {name!r}. Unset it, or set loss to 'tweedie'.")
        if quantile is not None:
            if not (isinstance(quantile, Real) and 0 < quantile < 1):
                raise InputError(f"quantile is {quantile!r}, but must be between 0 and 1.")
            return Loss(quantile=float(quantile))
        if variance_power is not None and not (isinstance(variance_power, Real) and 1 <= variance_power <= 2):
            raise InputError(f"The variance power is {variance_power!r}, but must be from 1 to 2.")
        if key == "tweedie":
            return Loss(float(variance_power or _TWEEDIE_POWER))
        return Loss(quantile=0.5) if key == "absolute" else Loss(_POWERS.get(key, 0.0))

    @staticmethod
    def checked(facts: list[float | None]) -> Loss:
        """From a stored power and quantile."""
        power, quantile = facts
        if quantile is not None and power == 0 and 0 < quantile < 1:
            return Loss(quantile=float(quantile))
        if quantile is None and power is not None and (power == 0 or 1 <= power <= 2):
            return Loss(float(power))
        raise ValueError("the loss is not a forest's")

    @property
    def is_log(self) -> bool:
        return self.power > 0

    @property
    def is_squared(self) -> bool:
        return self == Loss()

    @property
    def family(self) -> Glm:
        return Glm(self.power, 0.0 if self.is_log else 1.0)

    @property
    def metric(self) -> str:
        """What a layer's score is called."""
        if self.is_squared:
            return "RMSE"
        return "deviance" if self.is_log else "pinball loss"

    def of(self, labels: Array, predictions: Array) -> Array:
        """Each row's squared error, deviance or pinball loss."""
        if self.quantile is not None:
            return (labels - predictions) * self.residuals(labels, predictions)
        if self.is_log:
            predictions = np.maximum(predictions, _LEAST_MEAN)
        return 2 * self.family.loss(labels, predictions)

    def residuals(self, labels: Array, predictions: Array) -> Array:
        """The label less the prediction, or for a quantile the negative gradient of its loss."""
        if self.quantile is None:
            return labels - predictions
        return np.where(labels > predictions, self.quantile, self.quantile - 1) * (labels != predictions)

    def best_constant(self, labels: Array, weights: Array) -> float:
        if self.quantile is not None:
            return float(leaf_quantiles(labels, weights, np.zeros(len(labels), np.int64), 1, self.quantile)[0])
        mean = float(np.average(labels, weights=weights))
        return max(mean, _LEAST_MEAN) if self.is_log else mean

    def without_offsets(self, examples: Examples) -> Examples:
        """Rows with no offsets that have the same loss.

        Under the log link, with the exposure e = exp(offset), the label is divided by e and the weight is multiplied
        by e^(2 - power). Otherwise the offset is taken from the label.
        """
        if examples.targets.ndim == 1:
            return examples
        labels, offsets = examples.targets.T
        if not self.is_log:
            return replace(examples, targets=labels - offsets)
        exposures = _exposures(offsets)
        return replace(examples, targets=labels / exposures, weights=examples.weights * exposures ** (2 - self.power))

    def with_offsets(self, values: Array, offsets: Array) -> Array:
        """Labels or predictions, back in the user's terms."""
        return values * _exposures(offsets) if self.is_log else values + offsets

    def given_weights(self, weights: Array, offsets: Array) -> Array:
        """The weights as they were before `without_offsets`."""
        return weights / _exposures(offsets) ** (2 - self.power) if self.is_log else weights


def _exposures(offsets: Array) -> Array:
    if len(far := offsets[np.abs(offsets) > _LARGEST_LOG_OFFSET]):
        raise InputError(
            f"An offset is {far[0]:g}, but must be within ±{_LARGEST_LOG_OFFSET:g}. Give the logarithm of the exposure."
        )
    return np.exp(offsets)


def leaf_quantiles(values: Array, weights: Array, leaves: Array, count: int, quantile: float) -> Array:
    """For each of `count` leaves, the least of its values at which its weight reaches the share `quantile`.

    An empty leaf gets 0.
    """
    found = np.zeros(count)
    wanted = quantile * np.bincount(leaves, weights, count)
    _walk_up(np.argsort(values), values, weights, leaves, wanted, found)
    return found


@lean
def _walk_up(order: Array, values: Array, weights: Array, leaves: Array, wanted: Array, found: Array) -> None:
    for row in order:
        leaf = leaves[row]
        if wanted[leaf] > 0:
            found[leaf] = values[row]
            wanted[leaf] -= weights[row]
