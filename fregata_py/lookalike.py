"""Audience expansion: from some seed ids to the people who are most like them."""

from __future__ import annotations

from dataclasses import fields, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow.labels import ColumnNames, LabelCounts, add_label_counts
from fregata_py.audience import events, naming, people, report, selection, tasks
from fregata_py.audience.events import EventLog
from fregata_py.audience.people import Ids, Seeds
from fregata_py.audience.report import LookalikeSummary
from fregata_py.audience.source import PopulationSource
from fregata_py.audience.tasks import SeedIndex, ShortlistTask
from fregata_py.columns.terms import MAP, TIMES, VECTOR
from fregata_py.core.errors import InputError
from fregata_py.core.metrics import ClassMetrics
from fregata_py.core.rows import Array, Arrays
from fregata_py.factorization.training import MOST_FACTORS, FactorOptions
from fregata_py.linear.classifier import LinearClassifier, LinearClassifierModel
from fregata_py.linear.params import LogisticParams
from fregata_py.ml.classifier import infer_classes
from fregata_py.ml.evaluation import Evaluation
from fregata_py.ml.model import names_of
from fregata_py.ml.params import Option, Self, between
from fregata_py.ml.transform import check_free
from fregata_py.reports.display import SHOWN, Leading
from fregata_py.spark import columns
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.progress import Progress, labelled
from fregata_py.spark.source import FrameSource
from fregata_py.spark.training import TrainingData

__all__ = ["Lookalike", "LookalikeModel"]

if TYPE_CHECKING:
    from fregata_py.spark.scheduled import ScheduledTasks

_SEED_ROWS = 2  # A population is a log of events if its seeds have so many rows each, on average...
_OTHER_ROWS = 1.2  # ...and the others so many.
_CHEAP_ROWS = 500_000  # Below this, the final model is fitted again on everyone.


class _LookalikeParams(LogisticParams):
    idCol = Option(str, "id", "The population's column of ids: whole numbers or strings.")
    seedIdCol = Option(str, None, "The seeds' column of ids. Unset: their only column, or the one named as idCol.")
    labelCol = Option(str, "label", "Used only when no seeds are given: rows with the larger label are the seeds.")
    scoreCol = Option(str, "score", "The column of scores that expand gives.")
    holdoutFraction = Option(float, 0.1, "The share of the people kept back, to measure AUC and lift.", between(0, 0.5))
    factorSize = Option(
        int, 0, "Over 0, the model is a factorization machine with vectors of this length.", between(0, MOST_FACTORS)
    )
    sumRows = Option(
        bool, None, "Whether to sum each person's rows of featuresCols. Unset: if people have several rows each."
    )
    _log: EventLog | None = None
    """Set if the rows are summed."""

    def _factor_options(self) -> FactorOptions | None:
        return FactorOptions(self.getFactorSize(), self.getSeed()) if self.getFactorSize() else None

    def _as_learnt(self, names: ColumnNames) -> ColumnNames:
        return self._log.names(names) if self._log else names

    def _has_curves_on_all(self) -> bool:
        """Sums are skewed, so they get curves, unless a param rules those out."""
        is_free = self._goal().strength is None and not self.getMaxFeatures() and self.getSolver().lower() == "gsa"
        return is_free and bool(self._log or (self.getFactorSize() and self.getCurveCols() is None))

    def _people(self, dataset: DataFrame) -> DataFrame:
        if not self._log:
            return dataset
        return self._log.people(
            dataset, Ids(dataset, self.getIdCol(), "idCol"), [self.getLabelCol(), self.getWeightCol()]
        )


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
        population = self._people(population)
        scorer, ids = self._broadcast(population), Ids(population, self.getIdCol(), "idCol")
        key, keys = self._seeds.against(ids)
        names, carried = ColumnNames(names_of(self).features), {"id": ids.column, "person": key}
        source = FrameSource(population, names, carried=carried, features=self._features(population))
        task = ShortlistTask(
            Broadcast(source.spark, SeedIndex(keys)),
            ids.name,
            scorer,
            self._layout(source.features),
            int(n),
        )
        schema = T.StructType().add("id", ids.kind).add("person", "long").add("score", "double").add("rank", "long")
        with labelled(source.spark, f"{type(self).__name__}: expand"):
            best = selection.best(source.flat(source.sizing(self._width)).mapInArrow(task, schema), int(n))
        return columns.select(best, {ids.name: F.col("id"), self.getScoreCol(): F.col("score")})

    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Each row of a log gets its person's scores."""
        if not self._log or self._log.is_summed(dataset):
            return super()._transform(dataset)
        people = self._people(dataset)
        scored = super()._transform(people)
        check_free(dataset, {param: T.StructField(name, T.NullType()) for param, name in self._output_names().items()})
        outputs = scored.drop(*(name for name in people.columns if name != events.KEY))
        keys = events.key_of(Ids(dataset, self.getIdCol(), "idCol"))
        return dataset.withColumn(events.KEY, keys).join(outputs, events.KEY, "left").drop(events.KEY)

    def evaluate(self, dataset: DataFrame) -> Evaluation:
        """Score labelled rows in one scan. A log is first summed, so that each person counts once."""
        return super().evaluate(self._people(dataset))

    def effects(self, dataset: DataFrame | None = None, **options: Any) -> Any:
        """As a logistic model's. A log is first summed."""
        return super().effects(None if dataset is None else self._people(dataset), **options)

    def toLocal(self) -> Any:
        """A fitted estimator of `fregata_py.local`. For a log, it takes people whose rows are summed already."""
        if not self.getFactorSize():
            return super().toLocal()
        from fregata_py import local

        return self._filled(local.FMClassifier(factor_size=self.getFactorSize(), **self._table_params()))

    def _find_leading(self, summary: Any) -> Leading | None:
        top = getattr(summary, "topFeatures", [])[:SHOWN]  # The fit inside has a plain summary.
        names = [each.name or self._names_at(np.array([each.feature]))[0] for each in top]
        return Leading("part of the seeds' lead in log-odds", names, [each.contribution for each in top])

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = super()._stored()
        facts |= {"log": self._log.to_json()} if self._log else {}
        return facts, arrays | {"seeds.numbers": self._seeds.numbers, "seeds.texts": self._seeds.texts}

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        self._seeds = Seeds.checked(arrays)
        self._log = EventLog.checked(facts["log"]) if "log" in facts else None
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
        """It only checks the features. The labels come from the seeds, after the load."""
        return FrameSource(dataset, names_of(self), carried={"id": F.lit(0)})

    def _fit_once(self, progress: Progress, scheduled: ScheduledTasks | None, dataset: DataFrame) -> LookalikeModel:
        if self.getSumRows() and not self._log:
            return self._fit_summed(progress, scheduled, dataset)
        ids = Ids(dataset, self.getIdCol(), "idCol")
        source, data, classes, (seeds, seed_rows), seed_ids = self._loaded(dataset, ids, progress, scheduled)
        keys = seeds.against(ids)[1]
        data = data.mapped_with(tasks.labelled, SeedIndex(keys))
        with progress.step("find the seeds", scans=data.scans):
            matches = data.blocks_at_hand.scan(partial(tasks.match, source.names))
        training = add_label_counts((each.training for each in matches), source.names)
        held_out = add_label_counts((each.held for each in matches), source.names)
        data = replace(data, label_counts=add_label_counts([training, held_out], source.names))
        _check_matches(data.label_counts.classes, seed_ids, ids)
        met = np.unique(np.concatenate([each.met for each in matches]))
        if self._finds_a_log(dataset, ids, data, len(met)):
            progress.held.close()
            return self._fit_summed(progress, scheduled, dataset)
        can_hold_out = len(training.classes) == len(held_out.classes) == 2
        model, found, counts = self._learn(source, dataset, data, training if can_hold_out else None)
        plain = {each.name: getattr(model.summary, each.name) for each in fields(model.summary)}
        plain |= {
            "seconds": progress.seconds,
            "_inference": plain["_inference"] and plain["_inference"].known(),  # The seeds' index is gone.
            "classCounts": dict(zip(classes.tolist(), plain["classCounts"].values(), strict=True)),
        }
        found |= {"seeds": len(met), "unknownSeeds": len(keys) - len(met), "duplicateSeeds": seed_rows - len(keys)}
        held = int((met & 1).sum()) * (found["heldOutAUC"] is not None)
        model._seeds, model._classes = seeds, classes
        summary = report.with_curves(LookalikeSummary(**plain, **found, heldOutSeeds=held), counts)
        model._set_summary(summary, dataset if self._seed_frame is None else None)
        return model

    def _finds_a_log(self, dataset: DataFrame, ids: Ids, data: TrainingData, seeds: int) -> bool:
        """If the seeds alone recur, they were oversampled, and their number of rows would give them away."""
        design = data.source.design
        if self._log or self.getSumRows() is not None or not design:
            return False
        if (initial := self.getInitialModel()) is not None:
            return getattr(initial, "_log", None) is not None
        other_rows, seed_rows = data.label_counts.counts
        if seed_rows < _SEED_ROWS * seeds or any(each.kind in (MAP, VECTOR) for each in design.columns):
            return False
        with data.progress.step("count the people"):
            ((everyone,),) = dataset.agg(F.approx_count_distinct(events.key_of(ids), 0.01)).collect()
        return bool(other_rows >= _OTHER_ROWS * (everyone - seeds))

    def _fit_summed(self, progress: Progress, scheduled: ScheduledTasks | None, log: DataFrame) -> LookalikeModel:
        if not (design := FrameSource(log, names_of(self), carried={"id": F.lit(0)}).design):
            raise InputError("sumRows is set, but it is for a table's own columns. List them in featuresCols.")
        summing = self.copy()
        with progress.step("find the log's end", scans=int(any(each.kind in TIMES for each in design.columns))):
            summing._log = EventLog.of(design).with_ends(log, Ids(log, self.getIdCol(), "idCol"))
        return summing._fit_once(progress, scheduled, summing._people(log))

    def _start(self, data: TrainingData) -> tuple[TrainingData, Any]:
        data, model = super()._start(data)
        model._log = self._log
        return data, model

    def _loaded(
        self, dataset: DataFrame, ids: Ids, progress: Progress, scheduled: ScheduledTasks | None
    ) -> tuple[PopulationSource, TrainingData, Array, tuple[Seeds, int], Ids]:
        """The population and its blocks, the two labels, what `people.collect` gives, and the seeds' column."""
        holding_out = self.getHoldoutFraction(), self.getSeed()
        if (frame := self._seed_frame) is not None:
            name = self.getSeedIdCol() or (frame.columns[0] if len(frame.columns) == 1 else ids.name)
            seed_ids = Ids(frame, name, "seedIdCol")
            with progress.step("read the seeds", scans=0):
                listed = people.collect(frame, seed_ids)
            source = PopulationSource(dataset, names_of(self), ids, listed[0].against(ids)[0], *holding_out)
            return source, self._load(source, progress, scheduled), np.array([0.0, 1.0]), listed, seed_ids
        if not self.isSet("labelCol") and not columns.lookup(dataset, self.getLabelCol()):
            raise InputError("There are no seeds. Call fit(population, seeds), or mark them in labelCol.")
        source = PopulationSource(dataset, names_of(self), ids, None, *holding_out)
        data = self._load(source, progress, scheduled)
        classes = infer_classes(data.label_counts, source.names)
        if len(classes) > 2:
            raise InputError(f"Column {source.names.label!r} has {len(classes)} labels. Mark seeds 1 and the rest 0.")
        with progress.step("read the seeds", scans=data.scans):
            marked = data.blocks_at_hand.scan(partial(tasks.marked_seeds, classes, ids.is_text))
        return source, data, classes, people.gathered(marked, ids), ids

    def _learn(
        self, source: PopulationSource, frame: DataFrame, everyone: TrainingData, training: LabelCounts | None
    ) -> tuple[Any, dict, ClassMetrics]:
        """`training` counts the rows that are not held out. With none, nobody is."""
        is_cheap = everyone.label_counts.rows < _CHEAP_ROWS
        data = (
            replace(everyone.mapped(partial(tasks.weighing_only, False)), label_counts=training) if training else None
        )
        data, model = self._start(data or everyone)
        self._finish(model, self._train(data, model), None)
        measured = replace(data, on_executors=everyone.on_executors, on_driver=everyone.on_driver, scheduled=None)
        if training and not is_cheap:
            measured = measured.mapped(partial(tasks.weighing_only, True))
        with data.progress.step("measure the model", scans=data.scans):
            features = report.candidates(model._state)
            assessment = report.assess(measured.examples_at_hand, model._scorer, features)
        auc, lift = report.quality(assessment.counts) if training else (None, {})
        if training and is_cheap:
            data, model = self._start(everyone)
            self._finish(model, self._train(data, model), None)
        namer = model._names_at if model._encoder else partial(naming.names, source, frame)
        top_features = report.top_features(namer, model._state, features, assessment.sums)
        return model, {"heldOutAUC": auc, "heldOutLift": lift, "topFeatures": top_features}, assessment.counts


def _check_matches(labels: Array, seeds: Ids, ids: Ids) -> None:
    """`labels` are those that the population's rows were given."""
    if 1 not in labels:
        raise InputError(
            f"None of the seeds in column {seeds.name!r} ({seeds.kind.simpleString()}) is in the population's "
            f"column {ids.name!r} ({ids.kind.simpleString()}). Check idCol, seedIdCol and the ids' spelling."
        )
    if 0 not in labels:
        raise InputError("Everyone in the population is a seed, so there is nobody to compare with. Add the others.")
