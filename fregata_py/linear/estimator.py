"""What every linear estimator does in a fit."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fregata_py.columns.choice import ChosenFeatures, Style
from fregata_py.columns.layout import layout_of
from fregata_py.core.errors import InputError
from fregata_py.fitting import tables
from fregata_py.fitting.fit import Recipe
from fregata_py.fitting.trainer import Problem
from fregata_py.fitting.units import Units
from fregata_py.fitting.whole import Fitted, WholeFit
from fregata_py.gsa.learners import Settings, check_size
from fregata_py.linear import coefficients
from fregata_py.linear.model import DENSE_WEIGHTS, LinearModel
from fregata_py.linear.params import PENALTY, FitParams
from fregata_py.linear.rows import planned
from fregata_py.linear.summary import Inference
from fregata_py.ml.estimator import Schedulable, SparkEstimator, Trained
from fregata_py.ml.summary import summarize
from fregata_py.optim.goal import Goal
from fregata_py.optim.layout import FeatureLayout
from fregata_py.optim.state import Earlier
from fregata_py.reports.effects import Support
from fregata_py.spark.progress import Progress
from fregata_py.spark.source import Source
from fregata_py.spark.training import TrainingData

if TYPE_CHECKING:
    from fregata_py.spark.scheduled import ScheduledTasks


class LinearEstimator(SparkEstimator, FitParams, Schedulable):
    _model_class: type[LinearModel]
    _fetches = True
    _is_plain = True
    """Whether a fit is `_start` and `_train` alone, as `swarm.fit` and `fitMultiple` assume."""

    def _problem(self, data: TrainingData, model: Any) -> Problem:
        """The loss and its settings, and the weights to start from."""
        raise NotImplementedError

    def _recipe(self, goal: Goal, settings: Settings, data: TrainingData, outputs: int = 1) -> Recipe:
        if data.table:
            goal = tables.checked_goal(goal, data.table.encoder.design, outputs, settings.budget)
        goal = replace(goal, is_shaped=goal.is_shaped or self._factor_options() is not None)
        resumes = self._given("initialModel") is not None
        return Recipe.of(goal, settings, self.getSolver().lower(), self._most_steps(), data.width, resumes)

    def _style(self, source: Source) -> Style:
        if (initial := self._given("initialModel")) is None:
            return Style(self.getMaxLevels())
        design = initial._encoder.design if initial._encoder else None
        since = {each.name: each.periods[0] for each in design.columns if each.periods} if design else {}
        return Style(self.getMaxLevels(), since=since, earlier=design)

    def _check_params(self) -> None:
        super()._check_params()
        self._settings()
        initial = self._given("initialModel")
        if initial is not None and (self._factor_options() or initial._state.interactions):
            raise InputError("A fit with factors cannot go on from a model, nor can one go on from it. Fit afresh.")
        if self.getForgetting() is not None and initial is None:
            raise InputError("forgetting is set, but there is no initialModel to forget. Set one, or leave it unset.")

    def _start(self, data: TrainingData) -> tuple[TrainingData, Any]:
        data, model = super()._start(data)
        if data.table:
            model._repeated = max(len(data.table.groups) - (not self.getFitIntercept()), 0)
            model._repeated += sum(each.is_curve for each in data.table.encoder.design.columns)
            model._repeated += sum(len(each) + 3 for each in data.table.middles.values())  # With the forecast's three.
        if (initial := self._given("initialModel")) is None:
            return data, model
        if initial._encoder or data.table:
            data = _with_encoder_of(initial, data)
            model._encoder, model._width = data.table and data.table.encoder, data.width
        self._go_on_from(initial, model, data.source)
        return data, model

    def _train(self, data: TrainingData, model: Any) -> Trained:
        return self._train_all(data, [(self, model)])[0]

    def _train_all(self, data: TrainingData, members: Sequence[tuple[LinearEstimator, Any]]) -> list[Trained]:
        """Estimators that differ only in their penalties, each with its model. Those with a finish share one pass."""
        problems = [estimator._problem(data, model) for estimator, model in members]
        if data.table and not problems[0].recipe.settings.budget:  # Every feature of a table occurs.
            check_size(data.width, problems[0].start.outputs)
        layout = layout_of(data.table, self._family().rises) if data.table else FeatureLayout()
        goals = {at: self._in_full(each, layout) for at, each in enumerate(problems) if each.recipe.goal}
        shared, trained = [at for at, goal in goals.items() if not goal.earlier], {}
        for group in filter(None, [shared, *([at] for at in range(len(members)) if at not in shared)]):
            problem = problems[group[0]]
            rows, plan = planned(data, problem, self.getNumPartitions())
            whole = WholeFit(
                rows, problem, plan, data.progress, data.table, self._factor_options(), self._wants_intervals()
            )
            trainer = whole.trainer()
            data.progress.expect(max(problem.recipe.passes, 1))
            for at, outcome in zip(group, trainer.train([goals[at] for at in group if at in goals]), strict=True):
                estimator, model = members[at]
                fitted = whole.completed(goals.get(at), outcome, trainer.survey)
                trained[at] = estimator._trained(data, model, problem.units, fitted, numPartitions=trainer.models)
        return [trained[at] for at in range(len(members))]

    def _in_full(self, problem: Problem, layout: FeatureLayout) -> Goal:
        """With the large parts that only the driver needs."""
        goal, initial, earlier = problem.recipe.goal, self._given("initialModel"), None
        assert goal
        if initial and goal.strength is None and not problem.recipe.settings.budget:
            earlier = Earlier(problem.start, self.getForgetting(), initial._scale / problem.units.scale)
        return replace(goal, layout=layout, earlier=earlier)

    def fitMultiple(self, dataset: Any, paramMaps: Sequence[dict[Any, Any]]) -> Iterator[tuple[int, Any]]:
        """A model for each map. Maps that differ only in `regParam` and `elasticNetParam` share their scans."""
        if not self._is_plain:
            return super().fitMultiple(dataset, paramMaps)
        copies = [self.copy(each) for each in paramMaps]
        others = [{p.name: v for p, v in each.extractParamMap().items() if p.name not in PENALTY} for each in copies]
        leaders, models = [others.index(each) for each in others], dict[int, Any]()
        locks = {leader: threading.Lock() for leader in leaders}

        def fitted(index: int) -> tuple[int, Any]:
            with locks[leaders[index]]:
                if index not in models:
                    group = [at for at, leader in enumerate(leaders) if leader == leaders[index]]
                    found = copies[index]._fitting(dataset, partial(_fit_together, [copies[at] for at in group]))
                    models.update(zip(group, found, strict=True))
                return index, models.pop(index)

        return map(fitted, range(len(copies)))  # Unlike a generator, it can be advanced by several threads at once.

    def _trained(self, data: TrainingData, model: Any, units: Units, fitted: Fitted, **facts: Any) -> Trained:
        """From the solver's units to the user's. `facts` are for the summary."""
        outcome = fitted.outcome
        state, loss_unit = units.outward(outcome.state), units.scale ** (1 if outcome.scale else 2)
        if callable(outcome.uncertainty):
            outcome = replace(outcome, uncertainty=cache(outcome.uncertainty))
        model._scale = outcome.scale * units.scale if outcome.scale else 1.0
        inference = None
        if (found := outcome.uncertainty) is not None:
            by_id, freedom = model._keys or model._width > DENSE_WEIGHTS, None
            places = np.arange(len(state.ids) - 1) if by_id else state.ids[1:]
            width, intercept = len(places) if by_id else model._width, self.getFitIntercept()
            if self._family().dispersed:
                freedom = outcome.freedom
            scaled = (lambda: found().scaled(units.scale)) if callable(found) else found.scaled(units.scale)
            inference = Inference(state.weights, scaled, places, width, intercept, freedom)
        summary = summarize(
            model._fit_summary_class,
            data,
            objectiveHistory=[float(loss * loss_unit) for loss in outcome.losses],
            numPruned=outcome.pruned,
            converged=bool(outcome.converged),
            prior=outcome.prior,
            priors={name: deviation * units.scale for name, deviation in outcome.priors.items()},
            forgetting=outcome.forgetting,
            progressiveLoss=outcome.progressive_loss and outcome.progressive_loss * units.scale**2,
            heldOutLosses=[loss * loss_unit for loss in fitted.factor_losses],
            hasFactors=fitted.state.interactions is not None,
            _inference=inference,
            _effects=coefficients.effects(state, outcome.deviations),
            **facts,
        )
        if data.table:
            model._encoder = tables.final_encoder(data.table.encoder, outcome)
            model._support = Support.of(outcome, data.width, data.label_counts.weights.sum(), units.scale)
        if fitted.intervals:
            model._intervals = fitted.intervals
        return Trained(model._fitted_scorer(fitted.state, outcome), summary)

    def _go_on_from(self, initial: LinearModel, model: LinearModel, source: Source) -> None:
        initial._check_keys(source.keys, source.open_width, source.names.features)
        if model._width != initial.numFeatures and not (source.open_width or source.keys or model._encoder):
            raise InputError(
                f"Column {source.names.features!r} has {model._width:,} features, but initialModel has "
                f"{initial.numFeatures:,}. Build the rows with the same feature pipeline."
            )
        initial._check_order(model._feature_names, source.names.features)
        model._feature_names = model._feature_names or initial._feature_names
        if initial._state.weights[0].any() and not self.getFitIntercept():
            raise InputError("initialModel has an intercept, but fitIntercept is False. Set it to True.")
        model._width, model._keys = max(model._width, initial.numFeatures), source.keys or initial._keys


def _with_encoder_of(initial: LinearModel, data: TrainingData) -> TrainingData:
    """The earlier model's features keep their positions, and new levels come after them."""
    designs = [each and each.design for each in (initial._encoder, data.table and data.table.encoder)]
    shapes = [each and (each.input_names, [column.unfitted() for column in each.columns]) for each in designs]
    if not (initial._encoder and data.table) or shapes[0] != shapes[1]:
        raise InputError(
            "initialModel was trained on other columns, or on columns of other types. "
            "Give featuresCols, categoricalCols, curveCols, textCols, monotone and crosses as it has them."
        )
    encoder = initial._encoder.extended(data.table.encoder)
    pairs = encoder.find(data.table.encoder.ids[data.table.pairs])
    return data.encoded(ChosenFeatures(encoder, [], {}, {}, pairs, {}))


def _fit_together(
    estimators: list[LinearEstimator], progress: Progress, scheduled: ScheduledTasks | None, dataset: Any
) -> list[Any]:
    first = estimators[0]
    data, shared = first._start(first._load(first._source(dataset), progress, scheduled))
    members = []
    for estimator in estimators:
        estimator._check_params()
        penalty = {name: estimator._given(name) for name in PENALTY if estimator.hasParam(name)}
        members.append((estimator, shared.copy().setParams(**penalty)))
    trained = first._train_all(data, members)
    return [estimator._finish(model, each, dataset) for (estimator, model), each in zip(members, trained, strict=True)]
