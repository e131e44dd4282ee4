"""What every fitted model shares: its width, its summary, and how it reaches the workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pyspark.ml import Model
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructField

from fregata_py.arrow import batches, python_rows
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import declared, records
from fregata_py.columns.encoder import Encoder
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import IDS, KINDS, TOKENS, keyed_rows
from fregata_py.core.rows import Array, Csr
from fregata_py.engine.partitions import Mapper, Merger
from fregata_py.export import record
from fregata_py.ml.params import LearnerParams
from fregata_py.ml.persistence import Description, Stage
from fregata_py.ml.scoring import checked_columns, checked_sums
from fregata_py.ml.summary import Summary
from fregata_py.ml.transform import Compute, with_outputs
from fregata_py.reports import display
from fregata_py.reports.display import Leading
from fregata_py.spark import columns, reduce
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.columns import Features
from fregata_py.spark.progress import labelled
from fregata_py.spark.table import TableColumns

_OUTPUTS = (
    "rawPredictionCol", "probabilityCol", "predictionCol", "linkPredictionCol", "contributionsCol",
    "predictionIntervalCol",
)  # fmt: skip
# By scorer or encoder, so that a model's copies share what was sent.
_broadcasts: WeakKeyDictionary[Any, tuple[SparkSession, Broadcast[Any]]] = WeakKeyDictionary()


def _sent(spark: SparkSession, value: Any, trimmed: Callable[[Any], Any]) -> Broadcast[Any]:
    if value not in _broadcasts or _broadcasts[value][0] is not spark:
        _broadcasts[value] = spark, Broadcast(spark, trimmed(value), lasting=True)
    return _broadcasts[value][1]


def names_of(stage: LearnerParams) -> ColumnNames:
    own_columns = stage._table_columns()
    names = ColumnNames(
        features="featuresCols" if own_columns else stage.getFeaturesCol(),
        label=stage.getLabelCol(),
        weight=stage.getWeightCol() or "",
        offset=(stage._value("offsetCol") or "") if stage.hasParam("offsetCol") else "",
        columns=own_columns,
        categorical=stage._listed("categoricalCols"),
        crosses=stage._listed("crosses"),
        curves=stage._listed("curveCols"),
        texts=stage._listed("textCols"),
        monotone=dict(stage._listed("monotone")),
        curves_on_all=stage._has_curves_on_all(),
    )
    if not stage.hasParam("groupCol"):
        return stage._as_learnt(names)
    return replace(names, group=stage._value("groupCol") or "", validation=stage._value("validationIndicatorCol") or "")


def encoder_of(model: FittedModel) -> Encoder | None:
    return model._encoder


def upgrade(model: Any, encoder: Encoder | None, classes: list[str] | None) -> None:
    """For a model that a command saved in format 1, which kept its encoding and its classes' names apart from it."""
    if (encoder and encoder.width != model._width) or (classes and len(classes) != len(model._classes)):
        raise InputError("The model's description of its input is damaged. Train the model again.")
    model._encoder = encoder
    if classes:
        model._classes = np.array(classes, object)


class FittedModel(Stage, LearnerParams, Model):
    """A subclass gives `_stored` and `_restore`, which save its scorer and width and read them back."""

    _summary_class: type[Summary] = Summary
    _takes_missing = False
    _takes_keys = False
    _keys = ""
    """As `Features.keys`, of the training rows."""
    _feature_names: Sequence[str] = ()
    """One for each position, where the training column's metadata had them."""
    _encoder: Encoder | None = None
    """Set if it was trained on a table's own columns."""
    _leading: Leading | None = None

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
    def featureNames(self) -> list[str]:
        """A name for each feature, such as `carrier=UA`. Empty for ids and tokens, and for vectors that name none."""
        return self._encoder.names.to_pylist() if self._encoder else list(self._feature_names)

    def _names_at(self, ids: Array) -> list[str]:
        """Of some features. One that has no name goes by its position or id."""
        if self._encoder:
            return self._encoder.names.take(ids).to_pylist()
        return [self._feature_names[at] if self._feature_names else f"{self.getFeaturesCol()}[{at}]" for at in ids]

    def _find_leading(self, summary: Any) -> Leading | None:
        """The features that matter most, where the model can tell."""
        return None

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        facts = {"features": self._width} | (self._summary._facts() if self._summary else {})
        return display.html(type(self).__name__, facts, self._leading)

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
        self._leading = summary._leading = self._find_leading(summary)
        if hasattr(dataset, "mapInArrow") and hasattr(self, "evaluate"):
            summary._evaluate, summary._dataset = self._evaluator(dataset), dataset
        self._summary = summary

    def _evaluator(self, dataset: DataFrame) -> Callable[[], Any]:
        return cache(partial(self.copy().evaluate, dataset))

    def _as_local(self, estimator: Any) -> Any:
        """One of the scikit-learn estimators, filled with this model."""
        from fregata_py.serving.estimators import with_scorer  # scikit-learn is slow to import.

        return with_scorer(estimator, self._scorer, self._width, self._keys, self._feature_names, self._encoder)

    def _described(self) -> Description:
        found = super()._described()
        found.ours["facts"]["summary"], found.ours["featureNames"] = self._summary._to_json(), self._feature_names
        if self._encoder is None:
            return found
        found.ours["encoder"], arrays = self._encoder.stored()
        return found._replace(arrays=found.arrays | arrays)

    def _adopt(self, found: Description) -> None:
        arrays = dict(found.arrays)
        self._encoder = Encoder.taken_from(found.ours["encoder"], arrays) if "encoder" in found.ours else None
        super()._adopt(found._replace(arrays=arrays))
        if self._encoder and (self._keys or self._encoder.width != self._width):
            raise ValueError("the encoder does not match the width")
        self._summary = self._summary_class._from_json(found.ours["facts"]["summary"])
        self._feature_names = list(map(str, found.ours.get("featureNames", [])))  # Format 1 has none.
        if len(self._feature_names) not in (0, self._width):
            raise ValueError("the names do not match the width")
        self._leading = self._summary._leading = self._find_leading(self._summary)

    def _check_order(self, names: Sequence[str], column: str) -> None:
        """A feature may be renamed, but one that has moved would be given another's weight."""
        known = set(map(str.lower, self._feature_names))
        for at, (name, trained) in enumerate(zip(names, self._feature_names, strict=False)):
            if name.lower() != trained.lower() and name.lower() in known:
                raise InputError(
                    f"Column {column!r} has {name!r:.80} as feature {at}, where the model was trained on "
                    f"{trained!r:.80}. Build the rows with the same fitted feature pipeline."
                )

    def _features(self, dataset: DataFrame) -> Features | TableColumns:
        names, design = names_of(self), self._encoder and self._encoder.design
        trained = {design.columns[each[0]].name for each in design.inputs if len(each) == 1} if design else set()
        if not declared.are_the_same(names.columns, trained):
            raise InputError(
                f"featuresCols is {list(names.columns)!s:.100}, but the model was trained on "
                f"{sorted(trained) or 'featuresCol'!s:.100}. Set it back, and give the columns their names in training."
            )
        return TableColumns.like(dataset, design) if design else Features(dataset, names.features)

    def _layout(self, features: Features | TableColumns | None = None) -> RowLayout:
        """A width that the schema declares is checked now, before any job runs."""
        layout = RowLayout(names_of(self), self._width, missing=self._takes_missing)
        if isinstance(features, TableColumns):
            return replace(layout, encoder=_sent(features.spark, self._encoder, Encoder.for_workers))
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
        return _sent(dataset.sparkSession, self._scorer, lambda same: same)

    def _scored(
        self, dataset: DataFrame, task: Callable[[Any], Compute], outputs: dict[str, StructField], row_cost: int
    ) -> DataFrame:
        """What `transform` gives. `task` takes the features' columns, and gives what the workers run."""
        self._check_params()
        features = self._features(dataset)
        inputs = self._inputs(dataset, features)
        compute = partial(checked_columns, task(features), self._input_names(features))
        return with_outputs(dataset, inputs, compute, outputs, row_cost)

    def _input_names(self, features: Features | TableColumns) -> dict[str, str]:
        """The user's name for each of `_inputs` that may hold strings."""
        names = names_of(self)
        if self._encoder:
            found = {f"cells{at}": column.name for at, column in enumerate(self._encoder.design.columns)}
        else:
            found = dict.fromkeys(features.inputs, names.features)
        return found | {"label": names.label}

    def _unscored(self, dataset: DataFrame) -> DataFrame:
        """Without any output columns that it already has."""
        return dataset.drop(*self._output_names().values())

    def _output_names(self) -> dict[str, str]:
        """By the params that set them."""
        return {param: name for param in _OUTPUTS if self.hasParam(param) and (name := self._value(param))}

    def _inputs(
        self, dataset: DataFrame, features: Features | TableColumns, labelled: bool = False
    ) -> dict[str, Column]:
        """The columns that a worker reads to apply the model, or to measure it."""
        names = names_of(self)
        chosen = dict(features.packed_inputs if isinstance(features, TableColumns) else features.inputs)
        if names.offset:
            chosen["offset"] = columns.number(dataset, names.offset, "offsetCol")
        if labelled:
            chosen["label"] = columns.label(
                dataset, names.label, hasattr(self, "classes"), getattr(self, "classes", None)
            )
            if names.weight and columns.lookup(dataset, names.weight):
                chosen["weight"] = columns.number(dataset, names.weight, "weightCol")
        return chosen

    def _measure(self, dataset: DataFrame, features: Features | TableColumns, mapper: Mapper, merger: Merger) -> Any:
        """Sum something that has a `weight` over labelled rows, in one scan."""
        chosen = self._inputs(dataset, features, labelled=True)
        with labelled(dataset.sparkSession, f"{type(self).__name__}: evaluate"):
            checking = partial(checked_sums, mapper, self._input_names(features))
            parts = reduce.map_frame(columns.select(dataset, chosen), checking)
            totals = reduce.fetch(reduce.merged(parts, merger, 1), 16 << 20)
        if not totals or not totals[0].weight:
            raise InputError("There are no rows to evaluate, or all have weight 0. Check the input.")
        return totals[0]

    def _one_row(self, value: Any) -> Csr:
        if self._encoder:
            row = record.rows_of(self._encoder, [value])
            return self._encoder.rows(records.as_batch(self._encoder.design, [value])) if row is None else row
        if self._keys:
            return keyed_rows([value], self._keys)
        return batches.read_rows(python_rows.vector_batch([python_rows.vector(value)]), self._layout())
