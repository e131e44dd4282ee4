"""Audience expansion: from some seed ids to the people who are most like them."""

from __future__ import annotations

from dataclasses import fields
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow.labels import ColumnNames
from fregata_py.audience import naming, people, report, selection
from fregata_py.audience.people import Ids, Seeds
from fregata_py.audience.report import LookalikeSummary
from fregata_py.audience.source import SeededSource
from fregata_py.audience.tasks import SeedIndex, SeedLabeller, ShortlistTask
from fregata_py.core.errors import InputError, RowsChangedError
from fregata_py.core.metrics import ClassMetrics
from fregata_py.core.rows import Array, Arrays
from fregata_py.linear.classifier import LinearClassifier, LinearClassifierModel
from fregata_py.linear.params import LogisticParams
from fregata_py.ml.classifier import infer_classes
from fregata_py.ml.display import SHOWN, Leading
from fregata_py.ml.model import names_of
from fregata_py.ml.params import Option, Self, between
from fregata_py.spark import columns, reduce
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.progress import Progress, labelled
from fregata_py.spark.source import FrameSource

__all__ = ["Lookalike", "LookalikeModel"]

if TYPE_CHECKING:
    from fregata_py.spark.scheduled import ScheduledTasks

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
        scorer, ids = self._broadcast(population), Ids(population, self.getIdCol(), "idCol")
        key, keys = self._seeds.against(ids)
        names, carried = ColumnNames(names_of(self).features), {"id": ids.column, "person": key}
        source = FrameSource(population, names, carried=carried, features=self._features(population))
        task = ShortlistTask(
            SeedLabeller(Broadcast(source.spark, SeedIndex(keys)), ids.name),
            scorer,
            self._layout(source.features),
            int(n),
        )
        schema = T.StructType().add("id", ids.kind).add("person", "long").add("score", "double").add("rank", "long")
        with labelled(source.spark, f"{type(self).__name__}: expand"):
            best = selection.best(source.flat(source.sizing(self._width)).mapInArrow(task, schema), int(n))
        return columns.select(best, {ids.name: F.col("id"), self.getScoreCol(): F.col("score")})

    def _find_leading(self, summary: Any) -> Leading | None:
        top = getattr(summary, "topFeatures", [])[:SHOWN]  # The fit inside has a plain summary.
        names = [each.name or self._names_at(np.array([each.feature]))[0] for each in top]
        return Leading("part of the seeds' lead in log-odds", names, [each.contribution for each in top])

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = super()._stored()
        return facts, arrays | {"seeds.numbers": self._seeds.numbers, "seeds.texts": self._seeds.texts}

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        self._seeds = Seeds.checked(arrays)
        super()._restore(facts, {name: array for name, array in arrays.items() if not name.startswith("seeds.")})
        self._single("LogisticRegression")


class Lookalike(LinearClassifier, _LookalikeParams):
    """Logistic regression with the seeds as positives and the rest of the population as negatives.

    Examples
    --------
    >>> people = spark.range(300).selectExpr("id", "array(id / 10) AS features")
    >>> model = Lookalike().fit(people, people.where("id >= 250").select("id"))
    >>> [row.id for row in model.expand(people, 3).collect()]
    [249, 248, 247]
    """

    _model_class = LookalikeModel
    _expected_steps = 6
    _is_plain = False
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

    def _source(self, dataset: Any) -> FrameSource:
        """It only checks the features. The labels come from the seeds, through `SeededSource`."""
        return FrameSource(dataset, names_of(self), carried={"id": F.lit(0)})

    def _fit_once(self, progress: Progress, scheduled: ScheduledTasks | None, dataset: DataFrame) -> LookalikeModel:
        ids = Ids(dataset, self.getIdCol(), "idCol")
        frame, seed_ids, classes = self._seed_rows(dataset, ids, progress)
        with progress.step("read the seeds", scans=0):
            seeds, seed_rows = people.collect(frame, seed_ids)
        key, keys = seeds.against(ids)
        with Broadcast(dataset.sparkSession, SeedIndex(keys)) as index:
            labeller, share = SeedLabeller(index, ids.name), self.getHoldoutFraction()
            source = SeededSource(dataset, names_of(self), key, labeller, share, self.getSeed())
            with progress.step("find the seeds"):
                rows, met = self._match(source, seed_ids, ids)
            model, found, counts = self._learn(source, dataset, rows, progress, scheduled)
        plain = {each.name: getattr(model.summary, each.name) for each in fields(model.summary)}
        plain |= {
            "seconds": progress.seconds,
            "_inference": plain["_inference"] and plain["_inference"].known(),  # The seeds' index is gone.
            "classCounts": dict(zip(classes.tolist(), plain["classCounts"].values(), strict=True)),
        }
        found |= {"seeds": len(met), "unknownSeeds": len(keys) - len(met), "duplicateSeeds": seed_rows - len(keys)}
        held = int((met & 1).sum()) * (found["heldOutAUC"] is not None)
        if self._seed_frame is None and len(met) < len(keys):  # They were read from the population itself.
            raise RowsChangedError
        model._seeds, model._classes = seeds, classes
        summary = report.with_curves(LookalikeSummary(**plain, **found, heldOutSeeds=held), counts)
        model._set_summary(summary, dataset if self._seed_frame is None else None)
        return model

    def _seed_rows(self, population: DataFrame, ids: Ids, progress: Progress) -> tuple[DataFrame, Ids, Array]:
        """The rows that name seeds, their ids, and the two labels."""
        if (frame := self._seed_frame) is not None:
            name = self.getSeedIdCol() or (frame.columns[0] if len(frame.columns) == 1 else ids.name)
            return frame, Ids(frame, name, "seedIdCol"), np.array([0.0, 1.0])
        if not self.isSet("labelCol") and not columns.lookup(population, self.getLabelCol()):
            raise InputError("There are no seeds. Call fit(population, seeds), or mark them in labelCol.")
        source = FrameSource(population, names_of(self), text_labels=True)
        with progress.step("count the labels"):
            classes = infer_classes(source.label_counts(), source.names)
        if len(classes) > 2:
            raise InputError(f"Column {source.names.label!r} has {len(classes)} labels. Mark seeds 1 and the rest 0.")
        return population.where(columns.label(population, source.names.label, True) == classes.item(1)), ids, classes

    def _match(self, source: SeededSource, seeds: Ids, ids: Ids) -> tuple[Any, Any]:
        parts = reduce.fetch(source.coalesced(256).map(source.labeller.match, None))
        rows = sum((part.rows for part in parts), np.zeros((2, 2), np.int64))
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
        return rows, np.unique(np.concatenate([part.met for part in parts]))

    def _learn(
        self, source: SeededSource, frame: DataFrame, rows: Any, progress: Progress, scheduled: ScheduledTasks | None
    ) -> tuple[Any, dict, ClassMetrics]:
        """`rows` counts them by whether they are held out and whether they are seeds. No count may be 0 to hold out."""
        holding, cheap = rows.all(), rows.sum() < _CHEAP_ROWS
        training = source.where(~F.col("held")) if holding else source
        data, model = self._start(training, progress, scheduled)
        if data.label_counts.counts.tolist() != (rows[0] if holding else rows.sum(axis=0)).tolist():
            raise RowsChangedError
        self._finish(model, self._train(data, model), None)
        measured = source.where(F.col("held")) if holding and not cheap else source
        with progress.step("measure the model"), Broadcast(source.spark, model._scorer) as scorer:
            features, classify = report.candidates(model._state), model._classify(scorer, source.features)
            assessment = report.assess(measured, data.first_rows, classify, features)
        auc, lift = report.quality(assessment.counts) if holding else (None, {})
        if holding and cheap:
            earlier, (data, model) = model._encoder, self._start(source, progress, scheduled)
            self._finish(model, self._train(data, model), None)
            features = model._encoder.positions_of(earlier, features) if earlier else features
        namer = model._names_at if model._encoder else partial(naming.names, measured, frame)
        top_features = report.top_features(namer, model._state, features, assessment.sums)
        return model, {"heldOutAUC": auc, "heldOutLift": lift, "topFeatures": top_features}, assessment.counts
