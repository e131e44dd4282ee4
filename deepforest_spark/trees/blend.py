"""A layer's output: a weighted sum of its members' terms, through the link.

The terms are log-probabilities for a classifier, logarithms under the log link, and otherwise the members' predictions.
Boosted and linear members vote in those units already: they have margins.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fregata_py.core.rows import Array, Arrays

SMOOTHING = 0.05
"""The prior's share in a forest's prediction before its logarithm is taken, since that prediction may be 0."""
_STORED = "weights", "bias", "prior"
LARGEST_LOG = 300.0


def predicted(margins: Array, is_log: bool) -> Array:
    """Probabilities, or a column of targets."""
    if margins.shape[1] > 1:
        return softmax(margins, axis=1)
    return np.exp(np.clip(margins, -LARGEST_LOG, LARGEST_LOG)) if is_log else margins


@dataclass(frozen=True)
class Blend:
    weights: Array
    """One for each member."""
    bias: Array
    prior: Array
    """The classes' shares, or the best constant target."""
    is_log: bool = False

    def terms(self, means: Array, has_margins: bool) -> Array:
        """What a member's weight multiplies."""
        if has_margins or (len(self.prior) == 1 and not self.is_log):
            return means
        return np.log((1 - SMOOTHING) * np.maximum(means, 0) + SMOOTHING * self.prior)

    def of(self, means: Sequence[Array], has_margins: Sequence[bool]) -> Array:
        terms = map(self.terms, means, has_margins)
        margins = self.bias + sum(weight * each for weight, each in zip(self.weights, terms, strict=True))
        return predicted(margins, self.is_log)

    def arrays(self, prefix: str = "") -> Arrays:
        return {prefix + name: getattr(self, name) for name in _STORED}

    @staticmethod
    def checked(arrays: Arrays, prefix: str, members: int, outputs: int, is_log: bool) -> Blend | None:
        if prefix + "weights" not in arrays:
            return None
        weights, bias, prior = found = [np.asarray(arrays[prefix + name], np.float64) for name in _STORED]
        is_shaped = [each.shape for each in found] == [(members,), (outputs,), (outputs,)]
        if not (is_shaped and np.isfinite(np.concatenate(found)).all()) or (
            (outputs > 1 or is_log) and prior.min() <= 0
        ):
            raise ValueError("a layer's weights do not fit its members")
        return Blend(weights, bias, prior, is_log)


def plain_mean(means: Sequence[Array], has_margins: Sequence[bool], is_log: bool) -> Array:
    """Of the members' predictions alike, as in the papers."""
    pairs = zip(means, has_margins, strict=True)
    total = np.asarray(sum(predicted(each, is_log) if flag else each for each, flag in pairs))
    if total.shape[1] == 1:
        return total / len(means)
    return total / np.maximum(total.sum(axis=1, keepdims=True), 1e-300)
