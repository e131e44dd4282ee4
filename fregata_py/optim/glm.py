"""The families and links of generalized linear models, under MLlib's names."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.moments import Moments
from fregata_py.core.rows import Array
from fregata_py.optim.families import Derivatives, Family

LINKS = {
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log", "identity", "sqrt"),
    "quasipoisson": ("log", "identity", "sqrt"),
    "negativebinomial": ("log", "identity", "sqrt"),
    "gamma": ("inverse", "identity", "log"),
    "tweedie": (),
}
"""For each family, with its default first. Tweedie's link is a power, which may go by its name."""
_VARIANCE_POWERS = {"gaussian": 0.0, "poisson": 1.0, "quasipoisson": 1.0, "negativebinomial": 1.0, "gamma": 2.0}
_LINK_POWERS = {"identity": 1.0, "log": 0.0, "inverse": -1.0, "sqrt": 0.5}
_HEADROOM = 2.0  # Under a link that has a pole, a prediction is at most this many times the largest label.
EDGE = 1e-16  # A prediction stays this far inside its family's range, as in MLlib.


def labels_and_offsets(targets: Array) -> tuple[Array, Array | float]:
    """Where there are offsets, they are the targets' second column."""
    return (targets[:, 0], targets[:, 1]) if targets.ndim == 2 else (targets, 0.0)


@dataclass(frozen=True)
class Glm(Family):
    power: float | None
    """The variance is the mean to this power. None is the binomial family."""
    link: float | str
    """A power of the mean, where 0 is the logarithm, or one of the binomial family's links."""
    dispersed: bool = True
    ceiling: float | None = field(default=None, compare=False)
    """Set once it is fitted, if its link is a power and no label is negative: see `mean`."""
    overdispersion: float = 0.0
    """Over 0 for the negative binomial, whose variance is the mean plus this times its square."""

    @staticmethod
    def named(
        family: str,
        link: str | None,
        variance_power: float,
        link_power: float | None,
        overdispersion: float | None = None,
    ) -> Glm:
        """With no `overdispersion`, a negative binomial has 1, from which a fit starts."""
        family = family.lower()
        if family not in LINKS:
            raise InputError(f"family is {family!r}, but must be one of {', '.join(LINKS)}.")
        if overdispersion is not None and not (family == "negativebinomial" and 0 < overdispersion < math.inf):
            raise InputError(f"overdispersion is {overdispersion}, but must be over 0, and is for 'negativebinomial'.")
        if family == "tweedie":
            if not (variance_power == 0 or 1 <= variance_power < math.inf):
                raise InputError(f"The variance power is {variance_power}, but must be 0, or 1 or more.")
            return Glm(float(variance_power), _tweedie_link(link, link_power, 1.0 - variance_power))
        name = (link or LINKS[family][0]).lower()
        if name not in LINKS[family]:
            raise InputError(f"The {family} family has no link {link!r}. Use one of {', '.join(LINKS[family])}.")
        power = _VARIANCE_POWERS.get(family)
        if family == "negativebinomial":
            return Glm(power, _LINK_POWERS[name], False, overdispersion=overdispersion or 1.0)
        return Glm(power, _LINK_POWERS.get(name, name), family not in ("binomial", "poisson"))

    @property
    def kind(self) -> tuple[Any, ...]:
        """Its family and link, without what a fit has found."""
        return self.power, self.link, self.dispersed, self.overdispersion > 0

    def facts(self) -> list[Any]:
        return [self.power, self.link, self.dispersed, self.ceiling, self.overdispersion]

    @staticmethod
    def checked(facts: list[Any]) -> Glm:
        """From stored `facts`."""
        power, link, dispersed, *more = facts
        ceiling, overdispersion = more or (None, 0)  # Formats before 5 have neither.
        link = link if link in LINKS["binomial"] else float(link)
        return Glm(power and float(power), link, bool(dispersed), ceiling and float(ceiling), float(overdispersion))

    def fitted_to(self, least_label: float, largest_label: float) -> Glm:
        if isinstance(self.link, str) or self.link in (0, 1) or least_label < 0:
            return self
        return replace(self, ceiling=_HEADROOM * largest_label)

    def at_least_as_high(self, earlier: Glm) -> Glm:
        """With a ceiling that also allows for an earlier model's labels."""
        return self if self.ceiling is None else replace(self, ceiling=max(self.ceiling, earlier.ceiling or 0))

    def margin_unit(self, labels: Moments) -> float:
        """A large change in the margin."""
        if isinstance(self.link, str) or self.link == 0:
            return 1.0
        mean = abs(labels.mean) or labels.deviation or 1.0
        return abs(self.link) * mean ** (self.link - 1) * (labels.deviation or mean)

    @property
    def separable(self) -> bool:  # type: ignore[override]
        return self.power is None or (1 <= self.power < 2 and float(self.link) <= 0)

    @property
    def rises(self) -> bool:  # type: ignore[override]
        return isinstance(self.link, str) or self.link >= 0

    @property
    def is_least_squares(self) -> bool:
        return self.power == 0 and self.link == 1

    def check(self, labels: Array, name: str) -> None:
        if self.power is None:
            bad, wanted = (labels < 0) | (labels > 1), "from 0 to 1"
        elif self.power:
            bad, wanted = (labels < 0, "0 or more") if self.power < 2 else (labels <= 0, "over 0")
        else:
            return
        if bad.any():
            raise InputError(
                f"{name} has the label {labels[bad][0]:g}, but this family needs labels {wanted}. "
                "Drop those rows, or choose another family or loss."
            )

    def margin(self, mean: Array) -> Array:
        """The link."""
        if not isinstance(self.link, str):
            return mean**self.link if self.link else np.log(mean)
        from scipy import special

        if self.link == "cloglog":
            return np.log(-np.log1p(-mean))
        return special.ndtri(mean) if self.link == "probit" else special.logit(mean)

    def _inverse(self, margins: Array) -> tuple[Array, Array, Array]:
        """The mean, its slope in the margin, and 1 less the mean, which keeps its digits for a binomial."""
        if not isinstance(self.link, str):
            mean = margins ** (1 / self.link) if self.link else np.exp(margins)
            slope = margins ** (1 / self.link - 1) / self.link if self.link else mean
            return mean, slope, 1 - mean
        if self.link == "cloglog":
            rate = np.exp(margins)
            return -np.expm1(-rate), np.exp(margins - rate), np.exp(-rate)
        from scipy import special  # It is slow to import, and most fits do not need it.

        if self.link == "probit":
            return special.ndtr(margins), np.exp(-(margins**2) / 2) / math.sqrt(2 * math.pi), special.ndtr(-margins)
        mean, rest = special.expit(margins), special.expit(-margins)
        return mean, mean * rest, rest

    def mean(self, margins: Array) -> Array:
        """The prediction. A power of the mean is never negative, so a margin below 0 counts as 0.

        Under a negative power that is a pole, and the mean stops at the ceiling on its way there.
        """
        largest = float(np.finfo(float).max)
        if self.ceiling is not None:
            margins = np.where(margins > 0, margins, 0.0)
            largest = self.ceiling if float(self.link) < 0 else largest
        with np.errstate(all="ignore"):
            mean = self._inverse(margins)[0]
        if self.power is None:
            return np.clip(mean, EDGE, 1 - EDGE)
        return np.fmin(np.fmax(mean, EDGE if self.power else -largest), largest)

    def slope(self, margins: Array) -> Array:
        """Of the mean, in the margin."""
        return self._inverse(margins)[1]

    def variance(self, mean: Array) -> Array:
        if self.overdispersion:
            return mean * (1 + self.overdispersion * mean)
        return mean * (1 - mean) if self.power is None else mean**self.power

    def loss(self, labels: Array, mean: Array, rest: Array | None = None) -> Array:
        p = self.power
        if p is None:
            return _log_ratio(labels, mean) + _log_ratio(1 - labels, 1 - mean if rest is None else rest)
        if p == 0:
            return (labels - mean) ** 2 / 2
        mean = np.where(mean > 0, mean, np.nan)
        if self.overdispersion:
            size = 1 / self.overdispersion
            return _log_ratio(labels, mean) - (labels + size) * np.log1p((labels - mean) / (mean + size))
        if p == 1:
            return _log_ratio(labels, mean) - labels + mean
        if p == 2:
            return labels / mean - 1 - np.log(labels / mean)
        return labels ** (2 - p) / ((1 - p) * (2 - p)) - labels * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)

    def derivatives(self, margins: Array, targets: Array, has_loss: bool = True) -> Derivatives:
        """The curvature is Fisher's information: its mean over the labels, which is never negative.

        The loss costs more than its derivatives, so it can be left empty.
        """
        labels, offsets = labels_and_offsets(targets)
        mean, slope, rest = self._inverse(margins[:, 0] + offsets)
        if self.power is None:
            mean, rest = np.maximum(mean, 1e-300), np.maximum(rest, 1e-300)
            residuals, variance = mean * (1 - labels) - rest * labels, mean * rest
        else:
            mean = np.maximum(mean, 1e-100) if self.link == 0 else mean
            residuals, variance = mean - labels, self.variance(mean)
        ratio = slope / variance
        loss = self.loss(labels, mean, rest) if has_loss else mean[:0]
        return Derivatives(loss, (residuals * ratio)[:, None], (slope * ratio)[:, None])

    def null_margin(self, mean: float) -> float:
        """That which predicts the labels' mean, or the nearest value that the link allows."""
        with np.errstate(all="ignore"):
            margins = self.margin(np.array([mean, self.inside(np.array(mean), mean)]))
        return float(margins[0] if np.isfinite(margins[0]) else margins[1])

    def inside(self, labels: Array, mean: float) -> Array:
        """Each label moved to where the link is finite, given the labels' mean."""
        if self.power is None:
            return np.clip((labels + mean) / 2, 1e-6, 1 - 1e-6)
        return (np.abs(labels) + (abs(mean) or 1e-6)) / 2


@dataclass(frozen=True)
class LinkedSquares(Family):
    """Least squares on the link of the labels. It finds possible margins, where a GLM's usual start has none."""

    glm: Glm
    mean: float

    def derivatives(self, margins: Array, targets: Array) -> Derivatives:
        labels, offsets = labels_and_offsets(targets)
        return super().derivatives(margins, self.glm.margin(self.glm.inside(labels, self.mean)) - offsets)


def _tweedie_link(name: str | None, power: float | None, canonical: float) -> float:
    if not name:
        return canonical if power is None else float(power)
    if name.lower() not in _LINK_POWERS:
        raise InputError(f"The tweedie family has no link {name!r}. Use one of {', '.join(_LINK_POWERS)}.")
    if power not in (None, _LINK_POWERS[name.lower()]):
        raise InputError(f"The link {name!r} and the link power {power:g} disagree. Set only one.")
    return _LINK_POWERS[name.lower()]


def _log_ratio(labels: Array, mean: Array) -> Array:
    return labels * np.log(np.where(labels > 0, labels / mean, 1))
