"""What generalized linear models and factorization machines for numbers share: a family, a link and an offset."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fregata_py.core.rows import Arrays
from fregata_py.fitting import fit
from fregata_py.fitting.trainer import Problem
from fregata_py.fitting.units import Units
from fregata_py.linear.estimator import LinearEstimator
from fregata_py.linear.model import LinearModel
from fregata_py.linear.params import FitParams
from fregata_py.ml.intervals import IntervalModel, IntervalParams
from fregata_py.ml.model import names_of
from fregata_py.ml.params import Option, between, one_of
from fregata_py.optim.glm import LINKS, Glm
from fregata_py.optim.goal import Goal
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.scorers import GlmScorer
from fregata_py.optim.state import State
from fregata_py.spark.training import TrainingData


class LinkParams(FitParams, IntervalParams):
    family = Option(
        str,
        "gaussian",
        "'gaussian', 'binomial', 'poisson', 'quasipoisson', 'negativebinomial', 'gamma' or 'tweedie'.",
        one_of(*LINKS),
    )
    link = Option(str, None, "The link's name. Unset: the family's canonical one. Tweedie also takes linkPower.")
    variancePower = Option(float, 0.0, "Tweedie's variance is the mean to this power: 0, or 1 or more.")
    linkPower = Option(
        float,
        None,
        "Tweedie's link is the mean to this power, and 0 is the log. Unset: 1 - variancePower.",
        between(-99, 99),
    )
    overdispersion = Option(
        float, None, "The negative binomial's variance is the mean plus this times its square. Unset, it is fitted."
    )
    offsetCol = Option(str, None, "The column that is added to the linear predictor, such as a log exposure.")

    def _family(self) -> Glm:
        tweedie = self.getVariancePower(), self.getLinkPower()
        return Glm.named(self.getFamily(), self.getLink(), *tweedie, self.getOverdispersion())

    def _goal(self) -> Goal:
        fits_overdispersion = self._family().overdispersion > 0 and self.getOverdispersion() is None
        return replace(super()._goal(), fits_overdispersion=fits_overdispersion)


class LinkedModel(LinearModel, IntervalModel, LinkParams):
    _in_jvm = False

    @property
    def fittedOverdispersion(self) -> float:
        """The negative binomial's `overdispersion`, whether it was set or fitted. 0 for any other family."""
        return self._scorer.glm.overdispersion

    def predict(self, value: Any, offset: float | None = None) -> float:
        """The prediction for one record or vector. Unless `offset` is given, it is the record's own, or 0."""
        return self._predicted_with_offset(value, offset)

    def _fitted_scorer(self, state: State, outcome: Outcome) -> GlmScorer:
        return GlmScorer.fitted(state, self._family(), outcome)

    def _restored_scorer(self, state: State, facts: dict[str, Any]) -> GlmScorer:
        return GlmScorer(state, Glm.checked(facts["glm"]))

    def _linked_twin(self, kind: Any) -> Any:
        twin = kind(
            family=self.getFamily(),
            link=self.getLink(),
            variance_power=self.getVariancePower(),
            link_power=self.getLinkPower(),
            overdispersion=self.getOverdispersion(),
            **self._local_params(),
        )
        twin.offset_column_ = names_of(self).offset
        twin.needs_offset_ = bool(twin.offset_column_)
        return self._filled(twin)

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = super()._stored()
        return facts | {"glm": self._scorer.glm.facts()}, arrays

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(facts, arrays)
        self._single("a classifier")


class LinkedEstimator(LinearEstimator, LinkParams):
    def _check_params(self) -> None:
        super()._check_params()
        self._family()

    def _problem(self, data: TrainingData, model: Any) -> Problem:
        goal = fit.in_units(self._goal(), Units(), data.label_counts.moments, True)
        initial, blank = self._given("initialModel"), State.zero()
        return Problem(self._recipe(goal, self._settings(), data), Units(), initial._state if initial else blank, blank)
