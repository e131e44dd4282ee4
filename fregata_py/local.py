"""The linear learners as scikit-learn estimators. They need no Spark and no JVM."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays, Examples
from fregata_py.factorization.training import FactorOptions
from fregata_py.fitting import stream, units
from fregata_py.gsa.learners import Settings
from fregata_py.optim.families import Classes, Family, Huber, Squares
from fregata_py.optim.glm import Glm
from fregata_py.optim.losses import prior_margins
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.scorers import ClassScorer, GlmScorer
from fregata_py.optim.state import State
from fregata_py.serving.estimators import LocalClassifier, LocalRegressor
from fregata_py.serving.learners import IntervalRegressor
from fregata_py.serving.linear import LocalLinear

__all__ = [
    "FMClassifier",
    "FMRegressor",
    "GeneralizedLinearRegression",
    "LinearRegression",
    "LogisticRegression",
    "SoftmaxRegression",
]


@dataclass(kw_only=True, eq=False, repr=False)
class _Penalised(LocalLinear):
    max_iter: int | None = None
    tol: float | None = None
    reg_param: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class _ByGsa(_Penalised):
    solver: str = "gsa"
    elastic_net_param: float = 0.0
    standardization: bool = True
    max_features: int | None = None
    random_state: Any = 0


@dataclass(kw_only=True, eq=False, repr=False)
class _WithFactors(LocalLinear):
    factor_size: int = 8
    fit_linear: bool = True
    max_iter: int = 100
    random_state: Any = 0

    _curves_by_default = True

    def _settings(self) -> Settings:
        self._check_numbers()
        return Settings(fit_intercept=bool(self.fit_intercept), seed=self._seed())

    def _most_steps(self) -> int | None:
        return None if self.fit_linear else 0

    def _factor_options(self) -> FactorOptions:
        passes = _WithFactors.max_iter if self.max_iter is None else self.max_iter
        return FactorOptions(self.factor_size, self._seed(), passes, bool(self.fit_linear))

    @property
    def factors_(self) -> Array:
        """A row for each feature. It is 0 for one that has no vector, and for all if held-out rows gained nothing."""
        state = self._scorer.state
        own = state.factors(self.factor_size)[1:]
        matrix = np.zeros((self._coefficients().shape[1], own.shape[1]))
        matrix[state.ids[1:]] = own
        return matrix


class _Classifier(LocalClassifier, LocalLinear):
    _scorer_class = ClassScorer
    _multinomial = False

    def _family(self) -> Family:
        return Classes()

    def _begin(self, settings: Settings, earlier: State | None, first: Examples) -> tuple[units.Units, Settings, State]:
        count = len(self.classes_)
        shares = np.bincount(first.targets, first.weights / first.weights.mean(), count)
        prior = prior_margins(np.where(shares > 0, shares, 0.5), count if count > 2 or self._multinomial else 1)
        return (
            units.Units(),
            settings,
            earlier or State.blank(prior * (settings.fit_intercept and not settings.published)),
        )

    def decision_function(self, X: Any) -> Array:
        """The margins: one for each row with two classes, and otherwise a column for each class."""
        margins = self._apply(X, self._scorer.state.margins)
        return margins if margins.shape[1] > 2 else margins[:, -1] - margins[:, 0] * (margins.shape[1] - 1)

    @property
    def coef_(self) -> Any:
        """A row for each class, or one for a two-class logistic model. It is sparse if it is very large."""
        return self._coefficients()

    @property
    def intercept_(self) -> Array:
        """One for each row of `coef_`."""
        return self._scorer.state.weights[0].copy()


@dataclass(kw_only=True, eq=False, repr=False)
class _Logistic(_Classifier, _ByGsa):
    bounds: Any = None

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Any:
        """Go on with one pass over these rows. The first call needs `classes`: every label that will occur."""
        if classes is None and not self.__sklearn_is_fitted__():
            raise InputError("classes must be passed on the first call to partial_fit.")
        return self._learn_more(X, y, sample_weight, classes)


class LogisticRegression(_Logistic):
    """Logistic regression for two classes or many.

    Parameters
    ----------
    solver
        'gsa', or 'gsa-paper' for the rule as published.
    max_iter
        The most passes and steps. 1 is a pass of GSA alone. None goes on to the optimum.
    tol
        Stop when less than this share of the objective is left to gain. None is the usual test.
    reg_param
        The penalty, as MLlib defines it. With None, the rows choose a prior.
    elastic_net_param
        The share of the penalty that is L1. The rest is L2.
    standardization
        Whether the penalty applies to the coefficients of standardized features.
    fit_intercept
        Whether to fit an intercept.
    max_features
        The most features to keep weights for. None keeps all.
    random_state
        The seed of every random choice.
    bounds
        The lower and upper bounds on `coef_`, and then on `intercept_`: four items, each of that shape or None.
    features_cols
        The columns of a pandas frame to learn from. None is all of them.
    categorical_cols, curve_cols, text_cols, crosses, monotone, max_levels
        As the Spark estimators' params, whose names they have in snake case.

    Examples
    --------
    >>> LogisticRegression().fit([[x] for x in range(100)], ["low"] * 50 + ["high"] * 50).predict([[90]]).tolist()
    ['high']
    """


class SoftmaxRegression(_Logistic):
    """Multinomial logistic regression, with a row of weights for each class even when there are two.

    The parameters are those of `LogisticRegression`.

    Examples
    --------
    >>> SoftmaxRegression().fit([[x] for x in range(90)], [x // 30 for x in range(90)]).predict([[45]]).tolist()
    [1]
    """

    _multinomial = True


class FMClassifier(_Classifier, _WithFactors):
    """A factorization machine for two classes.

    Parameters
    ----------
    factor_size
        The length of each feature's vector.
    fit_linear
        Whether each feature has a weight of its own, beside its vector.
    max_iter
        The most passes of the factors. They stop sooner, when held-out rows gain no more.
    fit_intercept, random_state, features_cols, categorical_cols, text_cols, crosses, monotone, max_levels
        As in `LogisticRegression`.
    curve_cols
        The columns that get curves. None is all of a frame's numbers.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"a": list("wxyz") * 500, "b": list("vwxyz") * 400})
    >>> FMClassifier().fit(rows, rows["a"] == rows["b"]).predict({"a": "x", "b": "x"}).tolist()
    [True]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Any:
        """The rows of one of `groups`, such as a customer, are held out together."""
        return self._fit(X, y, sample_weight, None, groups)

    def _targets(self, y: Array, classes: Any) -> Array:
        targets = super()._targets(y, classes)
        if len(self.classes_) > 2:
            raise InputError("Only binary classification is supported. Wrap FMClassifier in OneVsRestClassifier.")
        return targets

    def _more_tags(self) -> dict[str, Any]:
        return {"binary_only": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class _Regressor(LocalRegressor, IntervalRegressor, LocalLinear):
    def _predictions(self, x: Any, offset: Any) -> Array:
        if offset is not None:
            raise InputError(f"{type(self).__name__} has no offset. Use GeneralizedLinearRegression.")
        return self.predict(x)

    @property
    def coef_(self) -> Any:
        """A weight for each feature. It is a sparse row if it is very large."""
        return self._coefficients()[0]

    @property
    def intercept_(self) -> float:
        """The intercept."""
        return float(self._scorer.state.weights[0, 0])


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(_Regressor, _ByGsa):
    """Least squares, or Huber's loss.

    Parameters
    ----------
    solver, max_iter, tol, reg_param, elastic_net_param, standardization, fit_intercept, max_features, random_state
        As in `LogisticRegression`.
    loss
        'squared_error' or 'huber'.
    epsilon
        Huber's loss is linear past this many times the fitted `scale_`.
    interval_level
        The share of new labels that `predict_interval` covers. If it is set in the fit, it can be changed after.
    features_cols, categorical_cols, curve_cols, text_cols, crosses, monotone, max_levels
        As in `LogisticRegression`.

    Examples
    --------
    >>> LinearRegression().fit([[x] for x in range(100)], range(1, 201, 2)).coef_.round(1).tolist()
    [2.0]
    """

    loss: str = "squared_error"
    epsilon: float = 1.35

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Go on with one pass over these rows."""
        return self._learn_more(X, y, sample_weight, None)

    def _family(self) -> Family:
        if self.loss not in ("squared_error", "huber"):
            raise InputError(f"loss is {self.loss!r}, but must be 'squared_error' or 'huber'.")
        if not (isinstance(self.epsilon, Real) and 1 < float(self.epsilon) < math.inf):
            raise InputError(f"epsilon is {self.epsilon!r}, but must be a number over 1.")
        return Huber(self.epsilon) if self.loss == "huber" else Squares()

    def _begin(self, settings: Settings, earlier: State | None, first: Examples) -> tuple[units.Units, Settings, State]:
        scaled, settings, blank = units.for_labels(stream.label_moments(first), settings)
        return scaled, settings, earlier or blank


@dataclass(kw_only=True, eq=False, repr=False)
class _Linked(_Regressor):
    family: str = "gaussian"
    link: str | None = None
    variance_power: float = 0.0
    link_power: float | None = None
    overdispersion: float | None = None

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Each row's mean. A model that was fitted with offsets needs them here too, or in a raw row's column."""
        return self._predictions(X, offset)

    def _predictions(self, x: Any, offset: Any) -> Array:
        scorer = self._scorer
        margins, offsets = self._apply(x, scorer.state.margins)[:, 0], self._offsets(x, offset)
        return scorer.glm.mean(margins if offsets is None else margins + offsets)

    @property
    def overdispersion_(self) -> float:
        """The negative binomial's, whether it was set or fitted. 0 for any other family."""
        return self._scorer.glm.overdispersion

    def _family(self) -> Glm:
        return Glm.named(self.family, self.link, self.variance_power, self.link_power, self.overdispersion)

    def _new_scorer(self, state: State, outcome: Outcome) -> GlmScorer:
        return GlmScorer.fitted(state, self._family(), outcome)

    def _begin(self, settings: Settings, earlier: State | None, first: Examples) -> tuple[units.Units, Settings, State]:
        return units.Units(), settings, State.zero()

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        return {"glm": self._scorer.glm.facts()}, super()._stored()[1]


@dataclass(kw_only=True, eq=False, repr=False)
class GeneralizedLinearRegression(_Linked, _Penalised):
    """A generalized linear model.

    Parameters
    ----------
    family
        'gaussian', 'binomial', 'poisson', 'quasipoisson', 'negativebinomial', 'gamma' or 'tweedie'.
    link
        The link's name. None is the family's canonical one.
    variance_power, link_power
        For Tweedie: the variance and the link, as powers of the mean. The link's power 0 is the log.
    overdispersion
        The negative binomial's variance is the mean plus this times its square. With None, it is fitted.
    max_iter, tol, reg_param, fit_intercept, interval_level
        As in `LinearRegression`.
    features_cols, categorical_cols, curve_cols, text_cols, crosses, monotone, max_levels
        As in `LogisticRegression`.

    Examples
    --------
    >>> model = GeneralizedLinearRegression(family="poisson").fit([[x] for x in range(9)], [2**x for x in range(9)])
    >>> model.predict([[10]]).round().tolist()
    [1024.0]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Any:
        """`offset` is added to each row's linear predictor."""
        return self._fit(X, y, sample_weight, offset)

    def _settings(self) -> Settings:
        self._check_numbers()
        return Settings()


@dataclass(kw_only=True, eq=False, repr=False)
class FMRegressor(_Linked, _WithFactors):
    """A factorization machine for any family.

    Parameters
    ----------
    family, link, variance_power, link_power, overdispersion, interval_level
        As in `GeneralizedLinearRegression`.
    factor_size, fit_linear, fit_intercept, max_iter, random_state
        As in `FMClassifier`.
    features_cols, categorical_cols, curve_cols, text_cols, crosses, monotone, max_levels
        The same.

    Examples
    --------
    >>> rows = [[x % 7 - 3.5, x % 11 - 5.5] for x in range(2000)]
    >>> FMRegressor().fit(rows, [a * b for a, b in rows]).predict([[2, -4]]).round().tolist()
    [-8.0]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None) -> Any:
        """`offset` is added to each row's score. The rows of one of `groups` are held out together."""
        return self._fit(X, y, sample_weight, offset, groups)
