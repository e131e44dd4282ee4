"""The mean and spread of labels that are numbers, summed in parts without losing digits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fregata_py.core.rows import Array


def rounded(value: float) -> float:
    """To the digits of a float32, but at any size."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(float(np.float32(fraction)), exponent)


@dataclass(frozen=True)
class Moments:
    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0
    """The weighted sum of squared distances from the mean."""

    @staticmethod
    def of(values: Array, weights: Array) -> Moments:
        weight, origin = float(weights.sum()), float(values[0]) if len(values) else 0.0
        mean = origin + float((weights * (values - origin)).sum() / (weight or 1))
        return Moments(weight, mean, float((weights * (values - mean) ** 2).sum()))

    def __add__(self, other: Moments) -> Moments:
        share, gap = other.weight / (self.weight + other.weight or 1), other.mean - self.mean
        squares = self.squares + other.squares + self.weight * share * gap**2
        return Moments(self.weight + other.weight, self.mean + share * gap, squares)

    @property
    def deviation(self) -> float:
        """Rounded, so that the order of summing leaves no trace."""
        return rounded(math.sqrt(self.squares / (self.weight or 1)))
