"""Audience expansion: from some seed ids to the people who are most like them."""

from __future__ import annotations

from dataclasses import fields
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py._csr import Arrays
from fregata_py._errors import InputError, RowsChangedError
from fregata_py.audience import people, report, selection
from fregata_py.audience.people import Ids, Seeds
from fregata_py.audience.report import LookalikeSummary
from fregata_py.audience.source import SeededSource
from fregata_py.audience.tasks import Marking, Roll, Shortlist
from fregata_py.engine import columns, reduce
from fregata_py.engine.classifier import infer_classes
from fregata_py.engine.jobs import labelled
from fregata_py.engine.journal import Journal
from fregata_py.engine.labels import Names
from fregata_py.engine.model import names_of
from fregata_py.engine.params import Option, Self, between
from fregata_py.engine.shipping import Shipped
from fregata_py.engine.source import FrameSource, on_steady_rows
from fregata_py.linear.classifier import LinearClassifier, LinearClassifierModel
from fregata_py.linear.params import LogisticParams
from nodesel.shards import Dealer

__all__ = ["Lookalike", "LookalikeModel"]

_CHEAP_ROWS = 500_000  # Below this, the final model is fitted again on everyone.


class _LookalikeParams(LogisticParams):
    idCol = Option(str, "id", "The population's column of ids: whole numbers or strings.")
    seedIdCol = Option(str, None, "The seeds' column of ids. Unset: their only column, or the one named as idCol.")
    labelCol = Option(str, "label", "Used only when no seeds are given: rows with the larger label are the seeds.")
    scoreCol = Option(str, "score", "The column of scores that expand gives.")
    holdoutFraction = Option(float, 0.1, "The share of the people kept back, to measure AUC and lift.", between(0, 0.5))


class LookalikeModel(LinearClassifierModel, _LookalikeParams):
    """The model that `Lookalike` fits: a logistic model that knows its seeds."""

    _summary_class = LookalikeSummary
    _seeds: Seeds

    def expand(self, population: DataFrame, n: int) -> DataFrame:
        """The n non-seeds with the highest scores, best first, as `idCol` and `scoreCol`.

        The call scores the population. Each person comes once, and ties are settled by id, so the result does not
        depend on partitioning. A score is the probability of being a seed.
        """
        if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
            raise InputError(f"n is {n!r}, but must be a whole number of 1 or more.")
        if self.getScoreCol().lower() == self.getIdCol().lower():
            raise InputError(f"scoreCol and idCol are both {self.getIdCol()!r}. Set scoreCol to another name.")
        scorer, ids = self._ship(population), Ids(population, self.getIdCol(), "idCol")
        key, keys = self._seeds.against(ids)
        names = Names(self.getFeaturesCol())
        source = FrameSource(population, names, carried={"id": ids.column, "person": key})
        task = Shortlist(
            Marking(Shipped(source.spark, Roll(keys)), ids.name), scorer, self._layout(source.features), int(n)
        )
        schema = T.StructType().add("id", ids.kind).add("person", "long").add("score", "double").add("rank", "long")
        with labelled(source.spark, f"{type(self).__name__}: expand"):
            best = selection.best(source.flat(source.sizing(self._width)).mapInArrow(task, schema), int(n))
        return columns.select(best, {ids.name: F.col("id"), self.getScoreCol(): F.col("score")})

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = super()._stored()
        return facts, arrays | {"seeds.numbers": self._seeds.numbers, "seeds.texts": self._seeds.texts}

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        self._seeds = Seeds.checked(arrays)
        super()._restore(facts, {name: array for name, array in arrays.items() if not name.startswith("seeds.")})
        self._single("LogisticRegression")


class Lookalike(LinearClassifier, _LookalikeParams):
    """Logistic regression with the seeds as positives and the rest of the population as negatives.

    `Lookalike().fit(population, seeds).expand(population, n)` is the whole job. `explainParams()` lists the params.
    """

    _model_class = LookalikeModel
    _swarms = False
    _seed_frame: DataFrame | None = None

    def setSeeds(self: Self, seeds: DataFrame | None) -> Self:
        """Give the seeds ahead of `fit`, as a Pipeline needs. They are not a param, and are not saved with this."""
        if seeds is not None and not hasattr(seeds, "mapInArrow"):
            raise InputError(f"The seeds must be a Spark DataFrame of ids, not a {type(seeds).__name__}.")
        self._seed_frame = seeds  # type: ignore[attr-defined]
        return self

    def fit(self, dataset: DataFrame, params: Any = None, *, seeds: DataFrame | None = None) -> Any:
        """Fit on a population. The seeds may come second, in the place of `params`."""
        if hasattr(params, "mapInArrow"):
            params, seeds = None, params
        if isinstance(params, list | tuple | set) and not all(isinstance(each, dict) for each in params):
            self.setSeeds(params)  # type: ignore[arg-type]
        return super().fit(dataset, params) if seeds is None else self.copy().setSeeds(seeds).fit(dataset, params)

    def _outputs(self, classes: int) -> int:
        return 1

    def _fit(self, dataset: DataFrame) -> LookalikeModel:
        self._check_params()
        self._settings()
        spark = FrameSource(dataset, names_of(self), carried={"id": F.lit(0)}).spark
        with self._dealing(spark) as dealer, Journal(spark, type(self).__name__, 6) as journal:
            return on_steady_rows(dataset, partial(self._fit_on, journal, dealer))

    def _fit_on(self, journal: Journal, dealer: Dealer | None, dataset: DataFrame) -> LookalikeModel:
        ids = Ids(dataset, self.getIdCol(), "idCol")
        frame, seed_ids, classes = self._seed_rows(dataset, ids, journal)
        with journal.step("read the seeds", scans=0):
            seeds, seed_rows = people.collect(frame, seed_ids)
        key, keys = seeds.against(ids)
        with Shipped(dataset.sparkSession, Roll(keys)) as roll:
            marking, share = Marking(roll, ids.name), self.getHoldoutFraction()
            source = SeededSource(dataset, names_of(self), key, marking, share, self.getSeed())
            with journal.step("find the seeds"):
                rows, met = self._match(source, seed_ids, ids)
            model, found = self._learn(source, rows, journal, dealer)
        plain = {each.name: getattr(model.summary, each.name) for each in fields(model.summary)}
        plain |= {
            "seconds": journal.seconds,
            "classCounts": dict(zip(classes, plain["classCounts"].values(), strict=True)),
        }
        found |= {"seeds": len(met), "unknownSeeds": len(keys) - len(met), "duplicateSeeds": seed_rows - len(keys)}
        held = int((met & 1).sum()) * (found["heldOutAUC"] is not None)
        if self._seed_frame is None and len(met) < len(keys):  # They were read from the population itself.
            raise RowsChangedError
        model._seeds, model._classes = seeds, np.array(classes)
        summary = LookalikeSummary(**plain, **found, heldOutSeeds=held)
        model._report(summary, dataset if self._seed_frame is None else None)
        return model

    def _seed_rows(self, population: DataFrame, ids: Ids, journal: Journal) -> tuple[DataFrame, Ids, list[float]]:
        """The rows that name seeds, their ids, and the two labels."""
        if (frame := self._seed_frame) is not None:
            name = self.getSeedIdCol() or (frame.columns[0] if len(frame.columns) == 1 else ids.name)
            return frame, Ids(frame, name, "seedIdCol"), [0.0, 1.0]
        if not self.isSet("labelCol") and not columns.lookup(population, self.getLabelCol()):
            raise InputError("There are no seeds. Call fit(population, seeds), or mark them in labelCol.")
        source = FrameSource(population, names_of(self))
        with journal.step("count the labels"):
            classes = infer_classes(source.census(), source.names).tolist()
        if len(classes) > 2:
            raise InputError(f"Column {source.names.label!r} has {len(classes)} labels. Mark seeds 1 and the rest 0.")
        return population.where(columns.number(population, source.names.label, "labelCol") == classes[1]), ids, classes

    def _match(self, source: SeededSource, seeds: Ids, ids: Ids) -> tuple[Any, Any]:
        parts = reduce.fetch(source.coalesced(256).map(source.marking.match, None))
        rows = sum((counts for counts, _ in parts), np.zeros((2, 2), np.int64))
        if not rows.any():
            raise InputError("The population has no rows. Check the input.")
        if not rows[:, 1].any():
            raise InputError(
                f"None of the seeds in column {seeds.name!r} ({seeds.kind.simpleString()}) is in the population's "
                f"column {ids.name!r} ({ids.kind.simpleString()}). Check idCol, seedIdCol and the ids' spelling."
            )
        if not rows[:, 0].any():
            raise InputError(
                "Everyone in the population is a seed, so there is nobody to compare with. Add the others."
            )
        return rows, np.unique(np.concatenate([met for _, met in parts]))

    def _learn(self, source: SeededSource, rows: Any, journal: Journal, dealer: Dealer | None) -> tuple[Any, dict]:
        """`rows` counts them by whether they are held out and whether they are seeds. No count may be 0 to hold out."""
        holding, cheap = rows.all(), rows.sum() < _CHEAP_ROWS
        training = source.where(~F.col("held")) if holding else source
        setup = self._set_up(training, journal)
        if setup.receipts.expected.counts.tolist() != (rows[0] if holding else rows.sum(axis=0)).tolist():
            raise RowsChangedError
        model = self._train(training, setup, journal, dealer, None)
        measured = source.where(F.col("held")) if holding and not cheap else source
        with journal.step("measure the model"), Shipped(source.spark, model._scorer) as scorer:
            features, classify = report.candidates(model._state), model._classify(scorer, source.features)
            assessment = report.assess(measured, setup.glimpse, classify, features)
        auc, lift = report.quality(assessment.counts) if holding else (None, {})
        if holding and cheap:
            model = self._train(source, self._set_up(source, journal), journal, dealer, None)
        drivers = report.drivers(measured, model._state, features, assessment.sums)
        return model, {"heldOutAUC": auc, "heldOutLift": lift, "topFeatures": drivers}
