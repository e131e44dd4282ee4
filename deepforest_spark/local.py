"""The deep forest as scikit-learn estimators. They need no Spark and no JVM, and a Spark model's `toLocal()` is one."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NoReturn

import joblib
import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from deepforest_spark.blocks.survey import Survey
from deepforest_spark.cascade.judging import HeldOut, intervals_of
from deepforest_spark.cascade.runner import LocalRunner
from deepforest_spark.cascade.settings import RANGES, STYLE, CascadeProblem, CascadeSettings, Parallelism, directions_of
from deepforest_spark.cascade.trainer import Cascade
from deepforest_spark.trees.contributions import Naming, explained, method_of
from deepforest_spark.trees.losses import Loss
from deepforest_spark.trees.stack import LayerStack, importance_table
from fregata_py.core.errors import InputError
from fregata_py.core.intervals import Intervals
from fregata_py.core.rows import Array, Arrays, Csr, Examples
from fregata_py.core.threads import one_blas_thread
from fregata_py.engine.blocks import ExampleReader
from fregata_py.engine.partitions import LocalPartitions
from fregata_py.serving.estimators import LocalClassifier, LocalRegressor
from fregata_py.serving.learners import IntervalRegressor, LocalLearner, in_local_words

__all__ = ["ForestClassifier", "ForestRegressor"]


@dataclass(kw_only=True, eq=False, repr=False)
class _LocalForest(LocalLearner, CascadeSettings):
    random_state: Any = 0
    n_jobs: int | None = None

    _takes_missing = True
    _column = "features"

    def _loss(self) -> Loss:
        return Loss()

    def _style(self) -> Any:
        return STYLE

    def _check_params(self) -> None:
        for name, (least, most) in RANGES.items():
            may_be_none = getattr(CascadeSettings, name) is None
            self._check_number(name, Integral if isinstance(least, int) else Real, least, most, may_be_none)
        if not (self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs)):
            raise InputError(f"n_jobs is {self.n_jobs!r}, but must be a whole number other than 0, or None.")

    def _threads(self) -> int:
        """Spark sets OMP_NUM_THREADS to a task's cores, and joblib to a worker's."""
        if self.n_jobs is None:
            given = os.environ.get("OMP_NUM_THREADS", "")
            return max(int(given), 1) if given.isdigit() else joblib.cpu_count()
        return self.n_jobs if self.n_jobs > 0 else max(joblib.cpu_count() + 1 + self.n_jobs, 1)

    def _fit(self, x: Any, y: Any, weights: Any, offset: Any, groups: Any, validation: Any) -> HeldOut | None:
        self._check_params()
        self._forget()
        with in_local_words(), one_blas_thread():
            loss = self._loss()
            table, examples = self._training_rows(x, y, weights, offset, groups, _checked_flags(validation, y))
            width = self.n_features_in_
            classes = getattr(self, "classes_", None)
            directions = directions_of(table and table.encoder, width)
            problem = CascadeProblem(self, 1 if classes is None else len(classes), loss, directions, self._seed())
            reader = ExampleReader(width, classes, float(examples.weights.mean()))
            examples = replace(examples, weights=examples.weights / reader.weight_unit, places=np.arange(len(examples)))
            survey = Survey(
                reader=reader,
                has_weights=weights is not None,
                channels=width,
                rows=len(examples),
                values=int(examples.rows.indptr[-1]),
                most_bytes=self.max_block_memory << 20,
                seed=problem.seed,
                categories=table.categories if table else {},
                linear_labels=not problem.forests,
                loss=loss,
                has_offsets=offset is not None,
                later_values=table.later_values if table else {},
            )
            cascade = self._cascade(problem, survey, examples)
            self._fitted, self.feature_importances_ = cascade.train()
        self._encoder = table and table.encoder
        self.layers_ = [layer._asdict() for layer in cascade.history]
        return cascade.held_out

    def _cascade(self, problem: CascadeProblem, survey: Survey, examples: Examples) -> Cascade:
        threads = self._threads()
        runner = LocalRunner(examples, survey.channels, threads)
        surveyed = survey.of(LocalPartitions.of([[examples]]), runner.progress)
        indicator = "" if examples.flags is None else "validation"
        problem.check_judges(surveyed, survey.reader.classes, indicator, "" if examples.groups is None else "groups")
        layout = surveyed.bins.layout
        blocks = problem.count_blocks(surveyed.rows, layout, surveyed.stored, 1)
        return Cascade(runner, problem.plan(layout, blocks, Parallelism(threads, 1)), surveyed)

    @property
    def contributions_method_(self) -> str:
        """As the Spark model's `contributionsMethod`."""
        return method_of(self._scorer, self.exact_contributions)

    @property
    def importance_table_(self) -> Any:
        """As the Spark model's `importanceTable`. It names the entries of `feature_importances_`."""
        names = self._encoder.names.to_pylist() if self._encoder else self._given_names()
        return importance_table(
            self.feature_importances_, lambda top: [names[at] if names else f"{self._column}[{at}]" for at in top]
        )

    def _given_names(self) -> list[str]:
        return list(self._names or getattr(self, "feature_names_in_", ()))

    def contributions(self, X: Any, offset: Any = None) -> list[dict[str, Any]]:
        """For each row, what the Spark model's `contributionsCol` holds."""
        stack = self._scorer
        method_of(stack, self.exact_contributions)
        naming = Naming.of(stack, self._encoder, self._given_names(), self._column)
        if (offsets := self._offsets(X, offset)) is not None:
            naming = naming.with_offset(self._offset_column or "(offset)")
        done = 0

        def split(rows: Csr) -> Array:
            nonlocal done
            own = None if offsets is None else offsets[done : done + len(rows)]
            done += len(rows)
            return np.fromiter(
                map(dict, explained(stack, naming, rows, self.exact_contributions, own).to_pylist()), object
            )

        return self._apply(X, split).tolist()

    def to_sql(self, dialect: str = "spark", probability_of: Any = None) -> NoReturn:
        """Always refused: only linear models have an expression."""
        raise InputError("A forest has too many trees for one SQL expression. Use toONNX().")

    def _onnx_scores(self) -> Any:
        from deepforest_spark.onnx_scores import forest_scores

        return forest_scores

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = self._scorer.stored()
        return facts, arrays | (self._intervals.arrays() if self._intervals else {})

    def _restored(self, facts: dict[str, Any], arrays: Arrays) -> LayerStack:
        self._intervals = Intervals.taken_from(arrays)
        return LayerStack.checked(facts, arrays)


def _checked_flags(validation: Any, like: Any) -> Array | None:
    if validation is None:
        return None
    flags = column_or_1d(validation)
    check_consistent_length(flags, like)
    if flags.dtype != bool:
        raise InputError("validation must be True or False for each row.")
    return flags


class ForestClassifier(LocalClassifier, _LocalForest):
    """A deep forest for classes. X is a matrix, in which NaN is a missing value, or a pandas frame of raw columns.

    The `toLocal()` of random decision trees is one too.

    Parameters
    ----------
    features_cols
        The columns of a pandas frame to learn from. None is all of them.
    random_state
        The seed of every random choice.
    n_jobs
        Threads, which do not change the model. None is OMP_NUM_THREADS, or else all the cores.
    the others
        As the params of `DeepForestClassifier`, whose names they have in snake case.

    Examples
    --------
    >>> ForestClassifier().fit([[x] for x in range(100)], ["low"] * 50 + ["high"] * 50).predict([[90]]).tolist()
    ['high']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, validation: Any = None) -> Any:
        """The rows of one of `groups` are held out together. Those that `validation` flags are never trained on."""
        self._fit(X, y, sample_weight, None, groups, validation)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class ForestRegressor(LocalRegressor, IntervalRegressor, _LocalForest):
    """A deep forest for numbers.

    Parameters
    ----------
    loss
        'squared_error', 'poisson', 'gamma', 'tweedie', 'absolute' or 'quantile'.
    quantile, variance_power
        For the quantile loss, and for Tweedie's.
    interval_level
        The share of new labels that `predict_interval` covers. If it is set in the fit, it can be changed after.
    the others
        As in `ForestClassifier`.

    Examples
    --------
    >>> ForestRegressor().fit([[x] for x in range(300)], range(1, 601, 2)).predict([[100]]).round(-1).tolist()
    [200.0]
    """

    loss: str = "squared_error"
    quantile: float | None = None
    variance_power: float | None = None

    def _loss(self) -> Loss:
        return Loss.named(self.loss, self.quantile, self.variance_power)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None, validation: Any = None
    ) -> Any:
        """`offset` is added to each row's margin. The others are as in `ForestClassifier.fit`."""
        self._check_number("interval_level", Real, 0, 1, True)
        held_out = self._fit(X, y, sample_weight, offset, groups, validation)
        self._intervals = intervals_of(held_out, self._scorer.targets) if self.interval_level else None
        return self

    def predict(self, X: Any, offset: Any = None) -> Array:
        """A model that was fitted with offsets needs them here too, or in a raw row's column."""
        return self._predictions(X, offset)

    def _predictions(self, x: Any, offset: Any) -> Array:
        return self._predicted_by(self._scorer, x, offset)

    def _centres(self, x: Any, offset: Any) -> list[Array]:
        stack = self._scorer
        stacks = [stack, stack.without_wild_labels] if stack.targets.has_wild_means else [stack]
        return [self._predicted_by(each, x, offset) for each in stacks]

    def _predicted_by(self, stack: LayerStack, x: Any, offset: Any) -> Array:
        predictions = self._apply(x, lambda rows: stack.scores(rows)[1])[:, 0]
        if (offsets := self._offsets(x, offset)) is None:
            return predictions
        return stack.targets.loss.with_offsets(predictions, offsets)


def with_extras(estimator: _LocalForest, column: str, intervals: Intervals | None) -> Any:
    """`column` is the Spark model's `featuresCol`, after which nameless features are called."""
    estimator._column = column
    estimator._intervals = intervals
    return estimator
