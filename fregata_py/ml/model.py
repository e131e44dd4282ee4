"""What every fitted model shares: its width, its summary, and how it reaches the workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.ml import Model
from pyspark.sql import Column, DataFrame, SparkSession

from fregata_py.arrow import batches, python_rows
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.labels import ColumnNames
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import IDS, KINDS, TOKENS, keyed_rows
from fregata_py.core.rows import Csr
from fregata_py.ml.params import LearnerParams
from fregata_py.ml.persistence import Description, Stage
from fregata_py.ml.summary import Summary
from fregata_py.spark import columns, reduce
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.columns import Features
from fregata_py.spark.progress import labelled
from fregata_py.spark.records import Mapper, Merger

# By scorer, so that a model's copies share what was sent.
_broadcasts: WeakKeyDictionary[Any, tuple[SparkSession, Broadcast[Any]]] = WeakKeyDictionary()


def names_of(stage: LearnerParams) -> ColumnNames:
    offset = stage.getOffsetCol() if stage.hasParam("offsetCol") else ""
    return ColumnNames(stage.getFeaturesCol(), stage.getLabelCol(), stage.getWeightCol() or "", offset or "")


class FittedModel(Stage, LearnerParams, Model):
    """A subclass gives `_stored` and `_restore`, which save its scorer and width and read them back."""

    _summary_class: type[Summary] = Summary
    _takes_missing = False
    _takes_keys = False
    _keys = ""
    """As `Features.keys`, of the training rows."""
    _feature_names: Sequence[str] = ()
    """One for each position, where the training column's metadata had them."""

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._maybe_scorer: Any = None
        self._width = 0
        self._summary: Any = None

    @property
    def _scorer(self) -> Any:
        """The part that goes to workers. It must not import pyspark."""
        if self._maybe_scorer is None:
            raise InputError(f"This {type(self).__name__} is empty. Get one from an estimator's fit, or from load.")
        return self._maybe_scorer

    @property
    def numFeatures(self) -> int:
        """The width of the training rows. With ids or tokens, the number that the model has weights for."""
        return self._width

    @property
    def hasSummary(self) -> bool:
        """Whether there is a `summary`: there is for every fitted or loaded model."""
        return self._summary is not None

    @property
    def summary(self) -> Any:
        """What the fit did and what it cost."""
        return self._summary

    def _set_scorer(self, scorer: Any) -> None:
        self._maybe_scorer = scorer

    def _set_summary(self, summary: Summary, dataset: Any) -> None:
        """The summary measures the training rows, if they are a DataFrame, when it is first asked to."""
        if hasattr(dataset, "mapInArrow") and hasattr(self, "evaluate"):
            summary._evaluate = self._evaluator(dataset)
        self._summary = summary

    def _evaluator(self, dataset: DataFrame) -> Callable[[], Any]:
        return cache(partial(self.copy().evaluate, dataset))

    def _as_local(self, estimator: Any) -> Any:
        """One of the scikit-learn estimators, filled with this model."""
        from fregata_py.serving.estimators import with_scorer  # scikit-learn is slow to import.

        return with_scorer(estimator, self._scorer, self._width, self._keys, self._feature_names)

    def _described(self) -> Description:
        found = super()._described()
        found.ours["facts"]["summary"], found.ours["featureNames"] = self._summary._to_json(), self._feature_names
        return found

    def _adopt(self, found: Description) -> None:
        super()._adopt(found)
        self._summary = self._summary_class._from_json(found.ours["facts"]["summary"])
        self._feature_names = list(map(str, found.ours.get("featureNames", [])))  # Format 1 has none.
        if len(self._feature_names) not in (0, self._width):
            raise ValueError("the names do not match the width")

    def _check_order(self, names: Sequence[str], column: str) -> None:
        """A feature may be renamed, but one that has moved would be given another's weight."""
        known = set(map(str.lower, self._feature_names))
        for at, (name, trained) in enumerate(zip(names, self._feature_names, strict=False)):
            if name.lower() != trained.lower() and name.lower() in known:
                raise InputError(
                    f"Column {column!r} has {name!r:.80} as feature {at}, where the model was trained on "
                    f"{trained!r:.80}. Build the rows with the same fitted feature pipeline."
                )

    def _layout(self, features: Features | None = None) -> RowLayout:
        """A width that the schema declares is checked now, before any job runs."""
        layout = RowLayout(names_of(self), self._width, missing=self._takes_missing)
        if features:
            self._check_keys(features.keys, features.open_width, layout.names.features)
            self._check_order(features.all_names(self._width), layout.names.features)
        if self._keys:
            return replace(layout, width=1 << 31, open_width=True)
        if features and features.open_width:
            return replace(layout, open_width=True)
        if features and features.declared_width not in (None, self._width):
            raise batches.wrong_width(features.declared_width or 0, layout)
        return layout

    def _check_keys(self, keys: str, open_width: bool, name: str) -> None:
        """A LIBSVM file comes as vectors or as ids, by its highest index alone, so either will do for the other."""
        if keys != self._keys and not (open_width and self._takes_keys and TOKENS not in (keys, self._keys)):
            mend = "If its items are values, cast it to array<double>" if keys == IDS else "Build it as in training"
            raise InputError(
                f"Column {name!r} holds {KINDS[keys]}, but the model was trained on {KINDS[self._keys]}. {mend}."
            )

    def _broadcast(self, dataset: DataFrame) -> Broadcast[Any]:
        spark, scorer = dataset.sparkSession, self._scorer
        if scorer not in _broadcasts or _broadcasts[scorer][0] is not spark:
            _broadcasts[scorer] = spark, Broadcast(spark, scorer, lasting=True)
        return _broadcasts[scorer][1]

    def _in_jvm(self, dataset: DataFrame, features: Features, outputs: dict[str, Any]) -> DataFrame | None:
        """What `transform` gives, for a model that can be applied with no Python worker."""
        return None

    def _inputs(self, dataset: DataFrame, features: Features, labelled: bool = False) -> dict[str, Column]:
        """The columns that a worker reads to apply the model, or to measure it."""
        names, chosen = names_of(self), features.flat(features.column)
        if names.offset:
            chosen["offset"] = columns.number(dataset, names.offset, "offsetCol")
        if labelled:
            chosen["label"] = columns.number(dataset, names.label, "labelCol")
            if names.weight and columns.lookup(dataset, names.weight):
                chosen["weight"] = columns.number(dataset, names.weight, "weightCol")
        return chosen

    def _measure(self, dataset: DataFrame, features: Features, mapper: Mapper, merger: Merger) -> Any:
        """Sum something that has a `weight` over labelled rows, in one scan."""
        chosen = self._inputs(dataset, features, labelled=True)
        with labelled(dataset.sparkSession, f"{type(self).__name__}: evaluate"):
            parts = reduce.map_frame(columns.select(dataset, chosen), mapper)
            totals = reduce.fetch(reduce.merged(parts, merger, 1), 16 << 20)
        if not totals or not totals[0].weight:
            raise InputError("There are no rows to evaluate, or all have weight 0. Check the input.")
        return totals[0]

    def _one_row(self, value: Any) -> Csr:
        if self._keys:
            return keyed_rows([value], self._keys)
        return batches.read_rows(python_rows.vector_batch([python_rows.vector(value)]), self._layout())
