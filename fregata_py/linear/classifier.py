"""The estimator and the model behind both logistic and softmax regression."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, SparseMatrix, Vector

from fregata_py.arrow import labels
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays
from fregata_py.fitting.trainer import Problem
from fregata_py.fitting.units import Units
from fregata_py.linear import bounds, mllib
from fregata_py.linear.estimator import LinearEstimator
from fregata_py.linear.model import DENSE_WEIGHTS, LinearModel
from fregata_py.linear.params import LogisticParams
from fregata_py.ml.classifier import ClassifierModel
from fregata_py.ml.params import Option
from fregata_py.ml.persistence import Stage
from fregata_py.optim.losses import prior_margins
from fregata_py.optim.scorers import ClassScorer
from fregata_py.optim.state import State
from fregata_py.spark.training import TrainingData


class LinearClassifierModel(LinearModel, ClassifierModel, LogisticParams):
    _scorer_class = ClassScorer

    @property
    def coefficientMatrix(self) -> Matrix:
        """A row of weights for each class, or one row for a two-class logistic model."""
        self._check_positions()
        ids, weights = self._state.ids[1:], self._state.weights[1:]
        rows = weights.shape[1]
        # Under L1, MLlib gives the form that takes fewer bytes.
        is_thin = (self.getRegParam() or 0) * self.getElasticNetParam() and 12 * np.count_nonzero(
            weights
        ) + 4 * rows + 8 < 8 * rows * self._width
        if is_thin or rows * self._width > DENSE_WEIGHTS:
            owners, at = np.nonzero(weights.T)
            starts = np.searchsorted(owners, np.arange(rows + 1))
            return SparseMatrix(rows, self._width, starts, ids[at], weights[at, owners], 1)  # type: ignore[arg-type]
        return DenseMatrix(rows, self._width, self._state.dense(self._width).ravel(), isTransposed=True)

    @property
    def interceptVector(self) -> Vector:
        """An intercept for each row of `coefficientMatrix`."""
        return DenseVector(self._state.weights[0].copy())

    def toLocal(self) -> Any:
        """A fitted estimator of `fregata_py.local` that predicts the same, with no Spark."""
        from fregata_py import local

        kind = local.SoftmaxRegression if self._state.outputs > 1 else local.LogisticRegression
        return self._local_twin(kind, bounds=bounds.plain(self))

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> Any:
        """MLlib's `LogisticRegressionModel` with these weights. With `path`, which Connect needs, it is saved there."""
        return mllib.classifier(self, path)

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(facts, arrays)
        if max(self._state.outputs, 2) != self.numClasses:
            raise ValueError("the weights do not match the classes")


class ClassEstimator(LinearEstimator):
    """What the logistic models and the factorization machine share."""

    def _outputs(self, classes: int) -> int:
        """The columns of weights: one for a logistic model."""
        return classes

    def _problem(self, data: TrainingData, model: Any) -> Problem:
        initial, settings, outputs = self._given("initialModel"), self._settings(), self._outputs(model.numClasses)
        prior = prior_margins(data.label_counts.shares, outputs) if initial is None else np.zeros(outputs)
        blank = State.blank(prior if settings.fit_intercept and not settings.published else np.zeros_like(prior))
        if (start := blank if initial is None else initial._state).outputs != outputs:
            raise InputError("initialModel is of the other family, binomial or multinomial. Use its estimator.")
        goal = replace(self._goal(), bounds=bounds.of(self, model._width * (not model._keys), outputs))
        return Problem(self._recipe(goal, settings, data, outputs), Units(), start, blank)


class LinearClassifier(ClassEstimator, LogisticParams):
    initialModel = Option(
        object,
        None,
        "A fitted model to go on from, with its classes. Its weights are the prior of the new fit.",
        (lambda value: isinstance(value, LinearClassifierModel), "a fitted LogisticRegression or SoftmaxRegression"),
    )

    @classmethod
    def _nested_classes(cls) -> Sequence[type[Stage]]:
        return LinearClassifierModel.__subclasses__()

    def _classes_of(self, data: TrainingData) -> Array:
        if (initial := self.getInitialModel()) is None:
            return super()._classes_of(data)
        labels.positions(data.label_counts.classes, initial._classes, data.source.names)
        return initial._classes
