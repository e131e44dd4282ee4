"""The estimator and the model behind both logistic and softmax regression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, SparseMatrix, SparseVector, Vector
from pyspark.sql import DataFrame

from fregata_py._csr import Arrays
from fregata_py._errors import InputError
from fregata_py.engine import labels, session
from fregata_py.engine.classifier import ClassifierModel, checked_classes, infer_classes
from fregata_py.engine.journal import Journal
from fregata_py.engine.model import names_of
from fregata_py.engine.params import Option
from fregata_py.engine.persistence import Stage
from fregata_py.engine.source import FrameSource, Source
from fregata_py.gsa.losses import prior_margins
from fregata_py.gsa.scorers import ClassScorer
from fregata_py.gsa.state import State
from fregata_py.linear import trainer
from fregata_py.linear.params import LinearSummary, LogisticParams
from fregata_py.linear.tasks import Task

_DENSE_WEIGHTS = 1 << 22  # Larger coefficient vectors and matrices are given sparse.


class LinearClassifierModel(ClassifierModel, LogisticParams):
    @property
    def _state(self) -> State:
        return self._scorer.state

    @property
    def coefficients(self) -> Vector:
        """The weights of a two-class logistic model, in the units of the features."""
        state = self._binomial("coefficientMatrix")
        sparse = SparseVector(self._width, [], [])
        sparse.indices, sparse.values = state.ids[1:].astype(np.int32), state.weights[1:, 0].copy()
        return sparse if self._width > _DENSE_WEIGHTS else DenseVector(sparse.toArray())

    @property
    def intercept(self) -> float:
        """The intercept of a two-class logistic model."""
        return float(self._binomial("interceptVector").weights[0, 0])

    @property
    def coefficientMatrix(self) -> Matrix:
        """A row of weights for each class, or one row for a two-class logistic model."""
        ids, weights = self._state.ids[1:], self._state.weights[1:]
        rows = weights.shape[1]
        if rows * self._width > _DENSE_WEIGHTS:
            starts = np.arange(rows + 1) * len(ids)
            return SparseMatrix(rows, self._width, starts, np.tile(ids, rows), weights.T.flatten(), isTransposed=True)
        dense = np.zeros((rows, self._width))
        dense[:, ids] = weights.T
        return DenseMatrix(rows, self._width, dense.ravel(), isTransposed=True)

    @property
    def interceptVector(self) -> Vector:
        """An intercept for each row of `coefficientMatrix`."""
        return DenseVector(self._state.weights[0].copy())

    def _binomial(self, instead: str) -> State:
        if self._state.outputs > 1:
            raise InputError(f"A multinomial model has weights for each class. Use {instead}.")
        return self._state

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = self._state.arrays()
        return {"numFeatures": self._width, "classes": self.classes, "summary": self._summary._to_json()}, arrays

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        state = State.checked(arrays)
        self._width, self._classes = int(facts["numFeatures"]), checked_classes(facts["classes"])
        if max(state.outputs, 2) != self.numClasses or ((state.ids[1:] < 0) | (state.ids[1:] >= self._width)).any():
            raise ValueError("the weights do not match the classes and the width")
        self._maybe_scorer, self._summary = ClassScorer(state), LinearSummary._from_json(facts["summary"])


class LinearClassifier(Stage, LogisticParams, Estimator):
    initialModel = Option(
        object,
        None,
        "A fitted model to go on from, with its classes, weights and step state.",
        (lambda value: isinstance(value, LinearClassifierModel), "a fitted LogisticRegression or SoftmaxRegression"),
    )

    _model_class: type[LinearClassifierModel]

    @classmethod
    def _nested_classes(cls) -> Sequence[type[Stage]]:
        return LinearClassifierModel.__subclasses__()

    def _outputs(self, classes: int) -> int:
        """The columns of weights: one for a logistic model."""
        return classes

    def _source(self, dataset: Any) -> Source:
        return FrameSource(dataset, names_of(self))

    def _fit(self, dataset: DataFrame) -> Any:
        self._check_params()
        settings, source = self._settings(), self._source(dataset)
        with Journal(source.spark, type(self).__name__, 3) as journal:
            with journal.step("read the first rows", scans=0):
                glimpse = source.peek()
            with journal.step("count the labels"):
                census = source.census()
            model = self._copyValues(self._model_class())
            model._resetUid(self.uid)
            start = self._start(model, source, glimpse.width, census)
            self._cuts(model.numClasses)
            slots = session.slots(source.spark)
            plan = trainer.make_plan(census, slots, self.getNumPartitions(), self.getMaxIter(), settings.published)
            task = Task(source.layout(glimpse), model._classes, census.weight_unit, settings)
            arranged = trainer.arranged(source, census, plan, settings.seed)
            outcome = trainer.train(arranged, glimpse, task, start, plan, self.getTol(), journal)
        if not np.isfinite(outcome.state.weights).all():
            raise InputError("Training diverged to weights that are not finite. Scale the features to a usual range.")
        counts = dict(zip(census.classes.tolist(), census.counts.tolist(), strict=True))
        model._maybe_scorer = ClassScorer(outcome.state)
        summary = LinearSummary(census.rows, counts, journal.seconds, journal.steps, plan.models, outcome.losses)
        model._report(summary, dataset)
        return model

    def _start(self, model: LinearClassifierModel, source: Source, width: int, census: labels.Census) -> State:
        """Give the model its classes and width, and return the state that training starts from."""
        initial = self.getInitialModel()
        if initial is None:
            model._classes, model._width = infer_classes(census, source.names), width
            prior = prior_margins(census.shares, self._outputs(model.numClasses))
            use_prior = self.getFitIntercept() and not self._settings().published
            return State.blank(prior if use_prior else np.zeros_like(prior))
        state = initial._state
        labels.positions(census.classes, initial._classes, source.names)
        if width != initial.numFeatures and not source.open_width:
            raise InputError(
                f"Column {source.names.features!r} has {width:,} features, but initialModel has "
                f"{initial.numFeatures:,}. Build the rows with the same feature pipeline."
            )
        if state.outputs != self._outputs(initial.numClasses):
            raise InputError("initialModel is of the other family, binomial or multinomial. Use its estimator.")
        if state.weights[0].any() and not self.getFitIntercept():
            raise InputError("initialModel has an intercept, but fitIntercept is False. Set it to True.")
        model._classes, model._width = initial._classes, max(width, initial.numFeatures)
        return state
