"""The linear learners as scikit-learn estimators. They need no Spark and no JVM."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fregata_py.columns import records
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import KINDS, keyed_rows
from fregata_py.core.rows import LARGEST_LABEL, LARGEST_VALUE, MAX_CLASSES, Array, Arrays, Examples
from fregata_py.serving.estimators import LocalClassifier, LocalEstimator, LocalRegressor, as_rows
from fregata_py.solver import fit, stream, units
from fregata_py.solver.families import Classes, Family, Huber, Squares
from fregata_py.solver.glm import Glm
from fregata_py.solver.goal import Goal, checked_bounds
from fregata_py.solver.gram import MOST_WIDTH
from fregata_py.solver.learners import Settings
from fregata_py.solver.losses import prior_margins
from fregata_py.solver.scorers import ClassScorer, GlmScorer, NumberScorer
from fregata_py.solver.state import State

__all__ = ["GeneralizedLinearRegression", "LinearRegression", "LogisticRegression", "SoftmaxRegression"]

_DENSE_WEIGHTS = 1 << 25
_RANGES: dict[str, tuple[Any, int, float, bool]] = {
    "max_iter": (Integral, 0, math.inf, True),
    "max_features": (Integral, 1, math.inf, True),
    "tol": (Real, 0, math.inf, True),
    "reg_param": (Real, 0, math.inf, True),
    "elastic_net_param": (Real, 0, 1, False),
}
"""Each number's type, its least and greatest value, and whether it may be None."""


class _Linear(LocalEstimator):
    _scorer_class: Any
    _stream_params: dict[str, Any]
    max_iter: int | None
    tol: float | None
    reg_param: float | None
    fit_intercept: bool
    solver: str
    standardization: bool
    max_features: int | None
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Learn afresh, on to the optimum."""
        return self._fit(X, y, sample_weight, None)

    def _fit(self, x: Any, y: Any, weights: Any, offset: Any) -> Any:
        settings = self._settings()
        for name in "_fitted", "_stream", "_keys", "_names", "_encoder", "_thresholds", "classes_":
            self.__dict__.pop(name, None)
        examples = self._examples(x, y, weights, None, offset)
        scaled, settings, start = self._begin(settings, None, examples)
        goal, width = self._goal(), self.n_features_in_
        if (bounds := self._param("bounds", None)) is not None:
            if not isinstance(bounds, tuple | list) or len(bounds) != 4:
                raise InputError("bounds must have four items: lower and upper on coef_, and then on intercept_.")
            given = {f"bounds[{at}]": each for at, each in enumerate(bounds)}
            goal = replace(goal, bounds=checked_bounds(given, width, start.outputs, goal.fit_intercept))
        if not isinstance(goal.family, Classes):
            goal = fit.in_units(goal, scaled, stream.label_moments(examples), width <= MOST_WIDTH)
        recipe = fit.Recipe.of(goal, settings, "gsa", self.max_iter, width, resumes=False)
        outcome = stream.train(scaled.examples(examples), recipe, scaled.inward(start))
        self._fitted, self.n_iter_ = self._new_scorer(scaled.outward(outcome.state)), len(outcome.losses)
        self.converged_, self.prior_ = bool(outcome.converged), outcome.prior
        if not isinstance(goal.family, Classes | Glm):
            self.scale_ = outcome.scale * scaled.scale if outcome.scale else 1.0
        return self

    def _family(self) -> Family:
        raise NotImplementedError

    def _param(self, name: str, default: Any) -> Any:
        """One that not every estimator has."""
        return vars(self).get(name, default)

    def _new_scorer(self, state: State) -> Any:
        return self._scorer_class(state)

    def _goal(self) -> Goal:
        penalty = self.reg_param, float(self._param("elastic_net_param", 0)), bool(self._param("standardization", True))
        return Goal(self._family(), bool(self.fit_intercept), *penalty, tolerance=self.tol)

    def _learn_more(self, x: Any, y: Any, weights: Any, classes: Any) -> Any:
        settings = self._settings()
        if self._param("bounds", None) is not None or not self._goal().suits_gsa:
            raise InputError("partial_fit learns by GSA alone, so it has no L1, bounds or Huber loss. Use fit.")
        examples = self._examples(x, y, weights, classes)
        if "_stream" not in vars(self) or self._stream_params != self.get_params():
            earlier = self._scorer.state if self.__sklearn_is_fitted__() else None
            if earlier and earlier.weights[0].any() and not self.fit_intercept:
                raise InputError("The model has an intercept, but fit_intercept is False. Set it to True, or call fit.")
            self._stream, self._stream_params = (
                stream.Stream(partial(self._begin, settings, earlier)),
                self.get_params(),
            )
        self._stream.learn(examples)
        self._fitted, self.n_iter_ = _Lazy(self._stream, self._scorer_class), 1
        self.converged_, self.prior_ = False, None
        return self

    @property
    def _scorer(self) -> Any:
        scorer = super()._scorer
        return scorer.get() if isinstance(scorer, _Lazy) else scorer

    def _check_numbers(self) -> None:
        for name, (kind, least, most, optional) in _RANGES.items():
            value = self._param(name, least)
            is_valid = isinstance(value, kind) and least <= float(value) <= most and math.isfinite(value)
            if not (is_valid or (value is None and optional)):
                span = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
                raise InputError(f"{name} is {value!r}, but must be a {'whole ' * (kind is Integral)}number {span}.")

    def _settings(self) -> Settings:
        self._check_numbers()
        if self.solver not in ("gsa", "gsa-paper"):
            raise InputError(f"solver is {self.solver!r}, but must be 'gsa' or 'gsa-paper'.")
        published, seed = self.solver == "gsa-paper", self.random_state
        if published and (self.reg_param or self.max_features):
            raise InputError("solver='gsa-paper' has no penalty and no max_features. Use solver='gsa'.")
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(1 << 31))
        rule = published, bool(self.fit_intercept), float(self.reg_param or 0), bool(self.standardization)
        return Settings(*rule, seed, budget=self.max_features or 0)

    def _examples(self, x: Any, y: Any, weights: Any, classes: Any, offset: Any = None) -> Examples:
        if self._encoder:
            rows, y = self._encoder.rows(records.as_batch(self._encoder.design, x)), column_or_1d(y)
        elif self._keys:
            rows, y = keyed_rows(x, self._keys), column_or_1d(y)
        else:
            x, y = self._checked(x, y, reset=not self.__sklearn_is_fitted__())
            rows = as_rows(x)
        if weights is not None and self._param("solver", "") == "gsa-paper":
            raise InputError("solver='gsa-paper' has no weights. Use solver='gsa'.")
        weights = np.ones(len(y)) if weights is None else check_array(weights, ensure_2d=False, dtype=np.float64)
        check_consistent_length(rows.indptr[1:], y, weights)
        if weights.ndim != 1 or weights.min() < 0 or not weights.any():
            raise InputError("sample_weight must be a number of 0 or more for each row, and not all weights zero.")
        if np.abs(rows.values).max(initial=0) > LARGEST_VALUE:
            raise InputError(f"X has a value beyond ±{LARGEST_VALUE:.1e}, which is the limit. Scale that feature.")
        targets = self._targets(y, classes)
        examples = Examples(
            rows, targets if offset is None else np.column_stack([targets, _offsets(offset, y)]), weights
        )
        return examples if weights.all() else examples.take(np.flatnonzero(weights))

    def _targets(self, y: Array, classes: Any) -> Array:
        raise NotImplementedError

    def _begin(self, settings: Settings, earlier: State | None, first: Examples) -> tuple[units.Units, Settings, State]:
        raise NotImplementedError

    def _coefficients(self) -> Any:
        state, width = self._scorer.state, self.n_features_in_
        if self._keys:
            raise AttributeError(f"There is no coef_ for {KINDS[self._keys]}. See the Spark model's featureWeights.")
        if state.outputs * width <= _DENSE_WEIGHTS:
            return state.dense(width)
        starts, ids = np.arange(state.outputs + 1) * (len(state.ids) - 1), np.tile(state.ids[1:], state.outputs)
        return sparse.csr_matrix((state.weights[1:].T.ravel(), ids, starts), (state.outputs, width))

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        return {}, self._scorer.state.arrays()

    def _restored(self, facts: dict[str, Any], arrays: Arrays) -> Any:
        return self._scorer_class(State.checked(arrays))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(vars(type(self)()))  # Params that are newer than the pickle get their defaults.
        super().__setstate__(state)
        if state["formatVersion"] == 1:  # It stored the defaults as numbers.
            self.reg_param, self.tol = self.reg_param or None, None if self.tol == fit.PASS_TOLERANCE else self.tol


def _offsets(offset: Any, like: Any) -> Array:
    offset = column_or_1d(check_array(offset, ensure_2d=False, dtype=np.float64))
    check_consistent_length(offset, like)
    return offset


class _Lazy:
    """A stream's model, worked out when it is first needed, so that `partial_fit` costs only its own rows."""

    def __init__(self, source: stream.Stream, kind: Any) -> None:
        self._source, self._kind, self._scorer = source, kind, None

    def get(self) -> Any:
        self._scorer = self._scorer or self._kind(self._source.state())
        return self._scorer


class _Classifier(LocalClassifier, _Linear):
    _scorer_class = ClassScorer
    _multinomial = False

    def __init__(
        self,
        *,
        solver: str = "gsa",
        max_iter: int | None = None,
        tol: float | None = None,
        reg_param: float | None = None,
        elastic_net_param: float = 0.0,
        standardization: bool = True,
        fit_intercept: bool = True,
        max_features: int | None = None,
        random_state: Any = 0,
        bounds: Any = None,
    ) -> None:
        self.solver, self.max_iter, self.tol, self.reg_param = solver, max_iter, tol, reg_param
        self.elastic_net_param, self.standardization, self.bounds = elastic_net_param, standardization, bounds
        self.fit_intercept, self.max_features, self.random_state = fit_intercept, max_features, random_state

    def _family(self) -> Family:
        return Classes()

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Any:
        """Go on with one pass over these rows. The first call needs `classes`: every label that will occur."""
        if classes is None and not self.__sklearn_is_fitted__():
            raise InputError("classes must be passed on the first call to partial_fit.")
        return self._learn_more(X, y, sample_weight, classes)

    def _targets(self, y: Array, classes: Any) -> Array:
        check_classification_targets(y)
        if not self.__sklearn_is_fitted__():
            self.classes_ = np.unique(y if classes is None else classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise InputError(f"classes is {classes!r:.80}, but the model has {self.classes_!r:.80}. Leave it out.")
        if not 2 <= len(self.classes_) <= MAX_CLASSES:
            raise InputError(
                f"y has {len(self.classes_):,} class(es), but needs 2 to {MAX_CLASSES:,}. Check the labels."
            )
        if (unknown := ~np.isin(y, self.classes_)).any():
            raise InputError(f"y has the label {y[unknown].tolist()[0]!r}, which is not among the model's classes.")
        return np.searchsorted(self.classes_, y)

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


class LogisticRegression(_Classifier):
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

    Examples
    --------
    >>> LogisticRegression().fit([[x] for x in range(100)], ["low"] * 50 + ["high"] * 50).predict([[90]]).tolist()
    ['high']
    """


class SoftmaxRegression(_Classifier):
    """Multinomial logistic regression, with a row of weights for each class even when there are two.

    The parameters are those of `LogisticRegression`.

    Examples
    --------
    >>> SoftmaxRegression().fit([[x] for x in range(90)], [x // 30 for x in range(90)]).predict([[45]]).tolist()
    [1]
    """

    _multinomial = True


class _Regressor(LocalRegressor, _Linear):
    def _targets(self, y: Array, classes: Any) -> Array:
        y = y.astype(np.float64)
        if not (np.abs(y) <= LARGEST_LABEL).all():
            raise InputError(f"y has NaN or a value beyond ±{LARGEST_LABEL:g}. Drop those rows, or scale the labels.")
        return y

    @property
    def coef_(self) -> Any:
        """A weight for each feature. It is a sparse row if it is very large."""
        return self._coefficients()[0]

    @property
    def intercept_(self) -> float:
        """The intercept."""
        return float(self._scorer.state.weights[0, 0])


class LinearRegression(_Regressor):
    """Least squares, or Huber's loss.

    Parameters
    ----------
    solver, max_iter, tol, reg_param, elastic_net_param, standardization, fit_intercept, max_features, random_state
        As in `LogisticRegression`.
    loss
        'squared_error' or 'huber'.
    epsilon
        Huber's loss is linear past this many times the fitted `scale_`.

    Examples
    --------
    >>> LinearRegression().fit([[x] for x in range(100)], range(1, 201, 2)).coef_.round(1).tolist()
    [2.0]
    """

    _scorer_class = NumberScorer

    def __init__(
        self,
        *,
        solver: str = "gsa",
        max_iter: int | None = None,
        tol: float | None = None,
        reg_param: float | None = None,
        elastic_net_param: float = 0.0,
        standardization: bool = True,
        fit_intercept: bool = True,
        max_features: int | None = None,
        random_state: Any = 0,
        loss: str = "squared_error",
        epsilon: float = 1.35,
    ) -> None:
        self.solver, self.max_iter, self.tol, self.reg_param = solver, max_iter, tol, reg_param
        self.elastic_net_param, self.standardization = elastic_net_param, standardization
        self.fit_intercept, self.max_features, self.random_state = fit_intercept, max_features, random_state
        self.loss, self.epsilon = loss, epsilon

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


class GeneralizedLinearRegression(_Regressor):
    """A generalized linear model.

    Parameters
    ----------
    family
        'gaussian', 'binomial', 'poisson', 'gamma' or 'tweedie'.
    link
        The link's name. None is the family's canonical one.
    variance_power, link_power
        For Tweedie: the variance and the link, as powers of the mean. The link's power 0 is the log.
    max_iter, tol, reg_param, fit_intercept
        As in `LogisticRegression`.

    Examples
    --------
    >>> model = GeneralizedLinearRegression(family="poisson").fit([[x] for x in range(9)], [2**x for x in range(9)])
    >>> model.predict([[10]]).round().tolist()
    [1024.0]
    """

    def __init__(
        self,
        *,
        family: str = "gaussian",
        link: str | None = None,
        variance_power: float = 0.0,
        link_power: float | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        reg_param: float | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.family, self.link, self.variance_power, self.link_power = family, link, variance_power, link_power
        self.max_iter, self.tol, self.reg_param, self.fit_intercept = max_iter, tol, reg_param, fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Any:
        """`offset` is added to each row's linear predictor."""
        self._fit(X, y, sample_weight, offset)
        self.needs_offset_, self.offset_column_ = offset is not None, ""
        return self

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Each row's mean. A model that was fitted with offsets needs them here too, or in a raw row's column."""
        scorer = self._scorer
        if offset is None and self._encoder and self.needs_offset_:
            (offset,) = records.columns_of(X, [self.offset_column_])
        if offset is None and self.needs_offset_:
            raise InputError("The model was fitted with an offset. Pass one for each row, or zeros for none.")
        margins = self._apply(X, scorer.state.margins)[:, 0]
        return scorer.glm.mean(margins if offset is None else margins + _offsets(offset, margins))

    def _settings(self) -> Settings:
        self._check_numbers()
        return Settings()

    def _family(self) -> Glm:
        return Glm.named(self.family, self.link, self.variance_power, self.link_power)

    def _new_scorer(self, state: State) -> GlmScorer:
        return GlmScorer(state, self._family())

    def _begin(self, settings: Settings, earlier: State | None, first: Examples) -> tuple[units.Units, Settings, State]:
        return units.Units(), settings, State.zero()

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        return {"glm": self._scorer.glm.facts()}, super()._stored()[1]

    def _restored(self, facts: dict[str, Any], arrays: Arrays) -> Any:
        return GlmScorer(State.checked(arrays), Glm.checked(facts["glm"]))
