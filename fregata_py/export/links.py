"""From a margin to a prediction, in any language. No step overflows or underflows, which PostgreSQL would refuse."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np

from fregata_py.export.language import Calculator, Value
from fregata_py.optim.glm import EDGE, Glm

_LARGEST = float(np.finfo(float).max)
_LARGEST_EXPONENT = 700.0
_TINY = 1e-300
_LARGEST_DEVIATE = 9.0  # Beyond so many deviations, the normal distribution's tail is under `EDGE`.
_TAIL_DEGREE = 20  # Of the polynomial in `_normal_distribution`, whose error is then under 1e-13.


def bounded_exp(language: Calculator, margin: Value) -> Value:
    return language.exp(language.clip(margin, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


def logistic(language: Calculator, margin: Value) -> Value:
    return 1 / (1 + bounded_exp(language, 0 - margin))


def mean(language: Calculator, glm: Glm, margin: Value) -> Value:
    """As `Glm.mean`."""
    if glm.power is None:
        return language.clip(_chance(language, str(glm.link), margin), EDGE, 1 - EDGE)
    link = float(glm.link)
    highest = glm.ceiling if glm.ceiling is not None and link < 0 else _LARGEST
    lowest = EDGE if glm.power else -highest
    if link == 1:
        return language.clip(margin, lowest, highest) if glm.power else margin
    if link == 0:
        return language.clip(
            language.exp(language.clip(margin, -_LARGEST_EXPONENT, math.log(highest))), lowest, highest
        )
    exponent = 1 / link

    def of_positive(value: Value) -> Value:
        least = _TINY ** min(1 / abs(exponent), 1)
        return language.power(language.clip(value, least, 1 / least), exponent)

    def of_any_sign(value: Value) -> Value:
        """A negative number has only whole powers."""
        if_negative = (-1) ** exponent * of_positive(0 - value) if exponent.is_integer() else lowest
        return language.choose(language.is_negative(value), if_negative, of_positive(value))

    found = language.let(margin, of_any_sign) if glm.ceiling is None else of_positive(margin)
    return language.clip(found, lowest, highest)


def _chance(language: Calculator, link: str, margin: Value) -> Value:
    if link == "logit":
        return logistic(language, margin)
    if link == "cloglog":
        return 1 - bounded_exp(language, 0 - bounded_exp(language, margin))
    deviate = language.clip(margin, -_LARGEST_DEVIATE, _LARGEST_DEVIATE)
    return language.let(deviate, partial(_normal_distribution, language))


def _normal_distribution(language: Calculator, deviate: Value) -> Value:
    """Spark SQL and DuckDB have no error function.

    The tail beyond z ≥ 0 is exp(-z² / 2) times a smooth function of u = (4 - z) / (4 + z), which a polynomial follows.
    """
    is_negative = language.is_negative(deviate)
    distance = language.clip(language.choose(is_negative, 0 - deviate, deviate), 1e-100, _LARGEST_DEVIATE)
    shrunk = (4 - distance) / (4 + distance)
    *others, highest = _tail_coefficients()
    polynomial: Value = highest
    for coefficient in reversed(others):
        polynomial = polynomial * shrunk + coefficient
    tail = polynomial * language.exp(distance * distance / -2)
    return language.choose(is_negative, tail, 1 - tail)


@cache
def _tail_coefficients() -> list[float]:
    """From the constant up."""
    from scipy import special

    def scaled_tail(shrunk: Any) -> Any:
        return special.erfcx(4 * (1 - shrunk) / (1 + shrunk) / math.sqrt(2)) / 2

    return np.polynomial.chebyshev.cheb2poly(
        np.polynomial.chebyshev.chebinterpolate(scaled_tail, _TAIL_DEGREE)
    ).tolist()
