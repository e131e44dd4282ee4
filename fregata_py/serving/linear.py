"""What the scikit-learn linear estimators share: their checks, `fit` and `partial_fit`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from fregata_py.columns.choice import ChosenFeatures
from fregata_py.columns.layout import layout_of
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import KINDS
from fregata_py.core.intervals import Intervals
from fregata_py.core.rows import Array, Arrays, Examples
from fregata_py.export import sql
from fregata_py.factorization.training import MOST_FACTORS, FactorOptions
from fregata_py.fitting import fit, stream, tables, units
from fregata_py.fitting.trainer import Problem
from fregata_py.fitting.whole import Fitted
from fregata_py.gsa.learners import Settings
from fregata_py.optim.families import Classes, Family
from fregata_py.optim.glm import Glm
from fregata_py.optim.goal import Goal, checked_bounds
from fregata_py.optim.gram import MOST_WIDTH
from fregata_py.optim.layout import FeatureLayout
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.scorers import GlmScorer, NumberScorer
from fregata_py.optim.state import State
from fregata_py.reports.effects import Support
from fregata_py.serving.learners import in_local_words, served_by
from fregata_py.serving.tables import MOST_EXPLAINED, TableEstimator

_DENSE_WEIGHTS = 1 << 25
_RANGES: dict[str, tuple[Any, int, float, bool]] = {
    "max_iter": (Integral, 0, math.inf, True),
    "max_features": (Integral, 1, math.inf, True),
    "factor_size": (Integral, 1, MOST_FACTORS, False),
    "interval_level": (Real, 0, 1, True),
    "tol": (Real, 0, math.inf, True),
    "reg_param": (Real, 0, math.inf, True),
    "elastic_net_param": (Real, 0, 1, False),
}
"""Each number's type, its least and greatest value, and whether it may be None."""


@dataclass(kw_only=True, eq=False, repr=False)
class LocalLinear(TableEstimator):
    fit_intercept: bool = True

    _scorer_class: ClassVar[Any] = NumberScorer

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Learn afresh, on to the optimum. X is a matrix, or a pandas frame of raw columns."""
        return self._fit(X, y, sample_weight, None)

    def _fit(self, x: Any, y: Any, weights: Any, offset: Any, groups: Any = None) -> Any:
        settings = self._settings()
        self._forget()
        with in_local_words():
            table, examples = self._training_rows(x, y, weights, offset, groups)
            scaled, settings, start = self._begin(settings, None, examples)
            goal = self._whole_goal(examples, scaled, start.outputs)
            if table:
                goal = tables.checked_goal(goal, table.encoder.design, start.outputs, settings.budget)
        recipe = fit.Recipe.of(goal, settings, "gsa", self._most_steps(), self.n_features_in_, resumes=False)
        layout = layout_of(table, goal.family.rises) if table else FeatureLayout()
        whole = stream.whole_fit(examples, Problem(recipe, scaled, scaled.inward(start), scaled.inward(start)))
        level = self._param("interval_level", None)
        whole = replace(whole, table=table, factors=self._factor_options(), wants_intervals=bool(level))
        fitted = whole.fitted(recipe.goal and replace(recipe.goal, layout=layout))
        self._keep(fitted, table, scaled, float(examples.weights.sum()))
        return self

    def _whole_goal(self, examples: Examples, scaled: units.Units, outputs: int) -> Goal:
        goal, width = replace(self._goal(), is_shaped=self._factor_options() is not None), self.n_features_in_
        if (bounds := self._param("bounds", None)) is not None:
            if not isinstance(bounds, tuple | list) or len(bounds) != 4:
                raise InputError("bounds must have four items: lower and upper on coef_, and then on intercept_.")
            given = {f"bounds[{at}]": each for at, each in enumerate(bounds)}
            goal = replace(goal, bounds=checked_bounds(given, width, outputs, goal.fit_intercept))
        if isinstance(goal.family, Classes):
            return goal
        return fit.in_units(goal, scaled, stream.label_moments(examples), width <= MOST_WIDTH)

    def _keep(self, fitted: Fitted, table: ChosenFeatures | None, scaled: units.Units, weight: float) -> None:
        outcome, width = fitted.outcome, self.n_features_in_
        self._fitted = self._new_scorer(fitted.state, outcome)
        self._intervals = fitted.intervals
        self.n_iter_ = len(outcome.losses) + len(fitted.factor_losses[1:])
        self.converged_, self.prior_ = bool(outcome.converged), outcome.prior
        if not isinstance(self._family(), Classes | Glm):
            self.scale_ = outcome.scale * scaled.scale if outcome.scale else 1.0
        if table:
            self._encoder = tables.final_encoder(table.encoder, outcome)
            self._support = Support.of(outcome, width, weight, scaled.scale).without_rows()
        elif outcome.means is not None and width <= MOST_EXPLAINED:
            self._feature_means = np.bincount(outcome.state.ids[1:], outcome.means[1:], width)

    def _most_steps(self) -> int | None:
        return self.max_iter

    def _factor_options(self) -> FactorOptions | None:
        return None

    def _family(self) -> Family:
        raise NotImplementedError

    def _new_scorer(self, state: State, outcome: Outcome) -> Any:
        return self._scorer_class(state)

    def _goal(self) -> Goal:
        family = self._family()
        return Goal(
            family,
            fit_intercept=bool(self.fit_intercept),
            strength=self._param("reg_param", None),
            l1_share=float(self._param("elastic_net_param", 0)),
            standardize=bool(self._param("standardization", True)),
            tolerance=self._param("tol", None),
            fits_overdispersion=isinstance(family, Glm) and family.overdispersion > 0 and self.overdispersion is None,
        )

    def _learn_more(self, x: Any, y: Any, weights: Any, classes: Any) -> Any:
        settings = self._settings()
        if self._param("bounds", None) is not None or not self._goal().suits_gsa:
            raise InputError("partial_fit learns by GSA alone, so it has no L1, bounds or Huber loss. Use fit.")
        design = self._encoder.design if self._encoder else None
        is_shaped = design and any(each.is_curve or each.direction for each in design.columns)
        if is_shaped or self._param("interval_level", None) or (not self.__sklearn_is_fitted__() and self._is_table(x)):
            raise InputError("partial_fit cannot begin a table's levels, or keep up curves or intervals. Use fit.")
        examples = self._examples(x, y, weights, classes)
        if "_stream" not in vars(self) or self._param("_stream_params", None) != self.get_params():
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
        self._support = replace(self._support, deviations=None)
        return self

    @property
    def _scorer(self) -> Any:
        scorer = super()._scorer
        return scorer.get() if isinstance(scorer, _Lazy) else scorer

    def _check_numbers(self) -> None:
        for name, rule in _RANGES.items():
            self._check_number(name, *rule)

    def _settings(self) -> Settings:
        self._check_numbers()
        if self.solver not in ("gsa", "gsa-paper"):
            raise InputError(f"solver is {self.solver!r}, but must be 'gsa' or 'gsa-paper'.")
        published = self.solver == "gsa-paper"
        if published and (self.reg_param or self.max_features):
            raise InputError("solver='gsa-paper' has no penalty and no max_features. Use solver='gsa'.")
        rule = published, bool(self.fit_intercept), float(self.reg_param or 0), bool(self.standardization)
        return Settings(*rule, self._seed(), budget=self.max_features or 0)

    def _checked_weights(self, weights: Any, like: Any) -> Array:
        if weights is not None and self._param("solver", "") == "gsa-paper":
            raise InputError("solver='gsa-paper' has no weights. Use solver='gsa'.")
        return super()._checked_weights(weights, like)

    def _begin(self, settings: Settings, earlier: State | None, first: Examples) -> tuple[units.Units, Settings, State]:
        raise NotImplementedError

    def to_sql(self, dialect: str = "spark", probability_of: Any = None) -> str:
        """As the Spark model's `toSQL`: one expression over the raw columns."""
        return sql.expression(served_by(self), dialect, probability_of)

    def _onnx_scores(self) -> Any:
        from fregata_py.export.onnx_model import linear_scores

        return linear_scores

    def _coefficients(self) -> Any:
        state, width = self._scorer.state, self.n_features_in_
        if self._keys:
            raise AttributeError(f"There is no coef_ for {KINDS[self._keys]}. See the Spark model's featureWeights.")
        if state.outputs * width <= _DENSE_WEIGHTS:
            return state.dense(width)
        starts, ids = np.arange(state.outputs + 1) * (len(state.ids) - 1), np.tile(state.ids[1:], state.outputs)
        return sparse.csr_matrix((state.weights[1:].T.ravel(), ids, starts), (state.outputs, width))

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = self._scorer.state.arrays() | (self._support.arrays() if self._encoder else {})
        return {}, arrays | (self._intervals.arrays() if self._intervals else {})

    def _restored(self, facts: dict[str, Any], arrays: Arrays) -> Any:
        self._support = Support.taken_from(arrays, self._encoder)
        self._intervals = Intervals.taken_from(arrays)
        state = State.checked(arrays)
        return GlmScorer(state, Glm.checked(facts["glm"])) if "glm" in facts else self._scorer_class(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(vars(type(self)()))  # Params that are newer than the pickle get their defaults.
        super().__setstate__(state)
        if state["formatVersion"] == 1:  # It stored the defaults as numbers.
            tol = self._param("tol", None)
            self.set_params(
                reg_param=self._param("reg_param", 0) or None, tol=None if tol == fit.PASS_TOLERANCE else tol
            )


def with_extras(estimator: LocalLinear, support: Support, intervals: Intervals | None) -> Any:
    """The estimator, with a Spark model's."""
    estimator._support, estimator._intervals = support.without_rows(), intervals
    return estimator


class _Lazy:
    """A stream's model, worked out when it is first needed, so that `partial_fit` costs only its own rows."""

    def __init__(self, source: stream.Stream, kind: Any) -> None:
        self._source, self._kind, self._scorer = source, kind, None

    def get(self) -> Any:
        self._scorer = self._scorer or self._kind(self._source.state())
        return self._scorer
