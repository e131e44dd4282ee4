"""What every linear estimator does in a fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.linear import trainer
from fregata_py.linear.model import LinearModel
from fregata_py.linear.params import LinearParams, LinearSummary
from fregata_py.linear.tasks import Problem
from fregata_py.ml.estimator import Schedulable, SparkEstimator, Trained
from fregata_py.ml.summary import summarize
from fregata_py.solver.schedule import Outcome
from fregata_py.solver.units import Units
from fregata_py.spark import session
from fregata_py.spark.progress import Progress
from fregata_py.spark.source import Source
from fregata_py.spark.training import TrainingData


class LinearEstimator(SparkEstimator, LinearParams, Schedulable):
    _model_class: type[LinearModel]
    _swarms = True
    """Whether `swarm.fit` takes it."""

    def _problem(self, data: TrainingData, model: Any) -> Problem:
        """The loss and its settings, and the weights to start from."""
        raise NotImplementedError

    def _check_params(self) -> None:
        super()._check_params()
        self._settings()

    def _start(self, source: Source, progress: Progress, scheduled: Any) -> tuple[TrainingData, Any]:
        data, model = super()._start(source, progress, scheduled)
        if (initial := self.getInitialModel()) is not None:
            self._go_on_from(initial, model, source)
        return data, model

    def _train(self, data: TrainingData, model: Any) -> Trained:
        problem, models, passes = self._problem(data, model), self.getNumPartitions(), self.getMaxIter()
        if data.scheduled:
            outcome, models = trainer.train_scheduled(data, problem, models, passes, self.getTol())
        else:
            slots, fresh, settings = session.slots(data.spark), self.getInitialModel() is None, problem.task.settings
            plan = trainer.make_plan(data.label_counts, slots, models, passes, settings.published, fresh)
            training = trainer.Trainer(data, problem.task)
            outcome = training.train(problem.start, plan, self.getTol())
            models = models or training.models or 1
        return self._trained(data, problem.task.units, outcome, numPartitions=models)

    def _trained(self, data: TrainingData, units: Units, outcome: Outcome, **facts: Any) -> Trained:
        """From the solver's units to the user's. `facts` are for the summary."""
        state, losses = units.outward(outcome.state), [loss * units.scale**2 for loss in outcome.losses]
        if not np.isfinite(state.weights).all():
            raise InputError("Training diverged to weights that are not finite. Scale the features to a usual range.")
        summary = summarize(LinearSummary, data, objectiveHistory=losses, numPruned=outcome.pruned, **facts)
        return Trained(self._model_class._scorer_class(state), summary)

    def _go_on_from(self, initial: LinearModel, model: LinearModel, source: Source) -> None:
        initial._check_keys(source.keys, source.open_width, source.names.features)
        if model._width != initial.numFeatures and not (source.open_width or source.keys):
            raise InputError(
                f"Column {source.names.features!r} has {model._width:,} features, but initialModel has "
                f"{initial.numFeatures:,}. Build the rows with the same feature pipeline."
            )
        initial._check_order(model._feature_names, source.names.features)
        model._feature_names = model._feature_names or initial._feature_names
        if initial._state.weights[0].any() and not self.getFitIntercept():
            raise InputError("initialModel has an intercept, but fitIntercept is False. Set it to True.")
        model._width, model._keys = max(model._width, initial.numFeatures), source.keys or initial._keys
