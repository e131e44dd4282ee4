"""What every linear estimator does in a fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from fregata_py._errors import InputError
from fregata_py.engine import session
from fregata_py.engine.journal import Journal
from fregata_py.engine.labels import Census, Names
from fregata_py.engine.model import names_of
from fregata_py.engine.persistence import Stage
from fregata_py.engine.receipts import Receipts
from fregata_py.engine.scheduling import Schedulable
from fregata_py.engine.source import FrameSource, Glimpse, Source, on_steady_rows
from fregata_py.gsa.learners import Settings
from fregata_py.gsa.schedule import Outcome, Schedule
from fregata_py.gsa.state import State
from fregata_py.gsa.units import Units
from fregata_py.linear import scheduled, trainer
from fregata_py.linear.model import LinearModel
from fregata_py.linear.params import LinearParams, LinearSummary
from fregata_py.linear.tasks import Task
from nodesel import Run
from nodesel.shards import Dealer


@dataclass(frozen=True)
class Setup:
    """What is known before training starts, however it is then run."""

    model: LinearModel
    glimpse: Glimpse
    receipts: Receipts
    task: Task
    start: State
    """In the task's units."""

    def finished(self, outcome: Outcome, parts: int, journal: Journal, dataset: Any, runs: list[Run]) -> Any:
        units, census = self.task.units, self.receipts.expected
        state, losses = units.outward(outcome.state), [loss * units.scale**2 for loss in outcome.losses]
        if not np.isfinite(state.weights).all():
            raise InputError("Training diverged to weights that are not finite. Scale the features to a usual range.")
        counts = dict(zip(census.classes.tolist(), census.counts.tolist(), strict=True))
        cost = census.rows, {} if self.task.classes is None else counts, journal.seconds, journal.steps
        self.model._take(state)
        self.model._report(LinearSummary(*cost, parts, losses, runs=runs, numPruned=outcome.pruned), dataset)
        return self.model


class LinearEstimator(Stage, LinearParams, Schedulable, Estimator):
    _model_class: type[LinearModel]
    _numeric = False
    _swarms = True

    def _source(self, dataset: Any) -> Source:
        return FrameSource(dataset, names_of(self))

    def _begin(self, model: Any, census: Census, names: Names) -> tuple[Units, Settings, State]:
        """Give the model what it needs of the labels. The state is the one to start from, in the user's units."""
        raise NotImplementedError

    def _fit(self, dataset: DataFrame) -> Any:
        spark = self._source(dataset).spark
        with self._dealing(spark) as dealer, Journal(spark, type(self).__name__, 3) as journal:

            def fit(rows: Any) -> Any:
                source = self._source(rows)
                return self._train(source, self._set_up(source, journal), journal, dealer, rows)

            return on_steady_rows(dataset, fit)

    def _train(self, source: Source, setup: Setup, journal: Journal, dealer: Dealer | None, dataset: Any) -> Any:
        census, glimpse, task, models = setup.receipts.expected, setup.glimpse, setup.task, self.getNumPartitions()
        if dealer:
            models = models or scheduled.count_shards(census.rows, glimpse, dealer)
            passes = Schedule(trainer.most_passes(census, self.getMaxIter(), task.settings.published), self.getTol())
            shards = source.shuffled(models, self.getSeed())
            outcome = scheduled.train(shards, glimpse, setup.receipts, task, setup.start, passes, journal, dealer)
        else:
            slots, fresh = session.slots(source.spark), self.getInitialModel() is None
            plan = trainer.make_plan(census, slots, models, self.getMaxIter(), task.settings.published, fresh)
            training = trainer.Trainer(source, glimpse, setup.receipts, task, journal)
            outcome = training.train(setup.start, plan, self.getTol())
            models = models or training.models or 1
        return setup.finished(outcome, models, journal, dataset, dealer.runs if dealer else [])

    def _set_up(self, source: Source, journal: Journal) -> Setup:
        self._check_params()
        self._settings()
        glimpse, receipts = source.survey(journal, self._numeric)
        census = receipts.expected
        model = self._copyValues(self._model_class())
        model._resetUid(self.uid)
        model._width, model._keys = glimpse.width, source.keys
        model._feature_names = source.feature_names(glimpse.width)
        if (initial := self.getInitialModel()) is not None:
            self._go_on_from(initial, model, source)
        units, settings, start = self._begin(model, census, source.names)
        task = Task(
            source.layout(glimpse), None if self._numeric else model._classes, census.weight_unit, settings, units
        )
        return Setup(model, glimpse, receipts, task, units.inward(start))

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
