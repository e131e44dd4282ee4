"""The estimator and the model behind both logistic and softmax regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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
from fregata_py.engine.scheduling import Schedulable
from fregata_py.engine.source import FrameSource, Glimpse, Source
from fregata_py.gsa.losses import prior_margins
from fregata_py.gsa.schedule import Outcome, Schedule
from fregata_py.gsa.scorers import ClassScorer
from fregata_py.gsa.state import State
from fregata_py.linear import scheduled, trainer
from fregata_py.linear.params import LinearSummary, LogisticParams
from fregata_py.linear.tasks import Task
from nodesel import Run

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


@dataclass(frozen=True)
class Setup:
    """What is known before training starts, however it is then run."""

    model: LinearClassifierModel
    glimpse: Glimpse
    census: labels.Census
    task: Task
    start: State

    def finished(self, outcome: Outcome, parts: int, journal: Journal, dataset: Any, runs: list[Run]) -> Any:
        if not np.isfinite(outcome.state.weights).all():
            raise InputError("Training diverged to weights that are not finite. Scale the features to a usual range.")
        counts = dict(zip(self.census.classes.tolist(), self.census.counts.tolist(), strict=True))
        cost = self.census.rows, counts, journal.seconds, journal.steps
        self.model._maybe_scorer = ClassScorer(outcome.state)
        self.model._report(LinearSummary(*cost, parts, outcome.losses, runs=runs), dataset)
        return self.model


class LinearClassifier(Stage, LogisticParams, Schedulable, Estimator):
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
        source = self._source(dataset)
        with self._dealing(source.spark) as dealer, Journal(source.spark, type(self).__name__, 3) as journal:
            setup = self._set_up(source, journal)
            census, glimpse, task, models = setup.census, setup.glimpse, setup.task, self.getNumPartitions()
            if dealer:
                models = models or scheduled.count_shards(census.rows, glimpse, dealer)
                passes = Schedule(
                    trainer.most_passes(census, self.getMaxIter(), task.settings.published), self.getTol()
                )
                shards = source.shuffled(models, self.getSeed())
                outcome = scheduled.train(shards, glimpse, task, setup.start, passes, journal, dealer)
            else:
                plan = trainer.make_plan(
                    census, session.slots(source.spark), models, self.getMaxIter(), task.settings.published
                )
                models, arranged = plan.models, trainer.arranged(source, census, plan, self.getSeed())
                outcome = trainer.train(arranged, glimpse, task, setup.start, plan, self.getTol(), journal)
        return setup.finished(outcome, models, journal, dataset, dealer.runs if dealer else [])

    def _set_up(self, source: Source, journal: Journal) -> Setup:
        self._check_params()
        settings = self._settings()
        with journal.step("read the first rows", scans=0):
            glimpse = source.peek()
        with journal.step("count the labels"):
            census = source.census()
        model = self._copyValues(self._model_class())
        model._resetUid(self.uid)
        start = self._start(model, source, glimpse.width, census)
        self._cuts(model.numClasses)
        return Setup(
            model, glimpse, census, Task(source.layout(glimpse), model._classes, census.weight_unit, settings), start
        )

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
