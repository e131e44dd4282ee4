"""What the scikit-learn estimators share in a fit: reading a matrix or a frame of raw columns, and checking it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import declared, frames, records
from fregata_py.columns.choice import ChosenFeatures, Style
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import keyed_rows, mixed
from fregata_py.core.rows import LARGEST_LABEL, LARGEST_VALUE, MAX_CLASSES, Array, Csr, Examples
from fregata_py.export.language import unused_name
from fregata_py.export.served import Served
from fregata_py.serving.estimators import LocalEstimator, as_rows

_SPARK_PARAMS = re.compile(
    r"\b(featuresCols|categoricalCols|curveCols|textCols|regParam|exactContributions|(max|num)[A-Z][A-Za-z]+)\b"
)
_FITTED = (
    "_fitted", "_stream", "_keys", "_names", "_encoder", "_thresholds", "_support", "_feature_means", "_intervals",
    "classes_", "feature_names_in_", "needs_offset_", "offset_column_",
)  # fmt: skip


@contextmanager
def in_local_words() -> Iterator[None]:
    """A message from code that Spark shares names the params as they are spelt here."""
    try:
        yield
    except InputError as error:
        text = _SPARK_PARAMS.sub(lambda name: re.sub("(?=[A-Z])", "_", name[0]).lower(), str(error))
        if text == str(error):
            raise
        raise InputError(text) from None


@dataclass(kw_only=True, eq=False, repr=False)
class LocalLearner(LocalEstimator):
    features_cols: Sequence[str] | None = None
    categorical_cols: Sequence[str] | None = None
    text_cols: Sequence[str] | None = None
    monotone: Mapping[str, int] | None = None

    _curves_by_default = False

    @property
    def _offset_column(self) -> str:
        """A Spark model's `offsetCol`."""
        return vars(self).get("offset_column_", "")

    def _style(self) -> Style:
        """How a frame's columns become features."""
        raise NotImplementedError

    def _param(self, name: str, default: Any) -> Any:
        """One that not every estimator has."""
        return vars(self).get(name, default)

    def _check_number(self, name: str, kind: Any, least: float, most: float, may_be_none: bool) -> None:
        value = self._param(name, least)
        is_valid = isinstance(value, kind) and least <= float(value) <= most and math.isfinite(value)
        if not (is_valid or (value is None and may_be_none)):
            span = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
            raise InputError(f"{name} is {value!r}, but must be a {'whole ' if kind is Integral else ''}number {span}.")

    def _seed(self) -> int:
        seed = self._param("random_state", 0)
        return int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(1 << 31))

    def _forget(self) -> None:
        """Whatever an earlier fit found."""
        for name in _FITTED:
            self.__dict__.pop(name, None)

    def _is_table(self, x: Any) -> bool:
        """A frame of plain numbers is a matrix, unless a param names its columns."""
        params = "features_cols", "categorical_cols", "curve_cols", "text_cols", "crosses", "monotone"
        has_names = records.is_frame(x) and all(isinstance(name, str) for name in records.frame_names(x))
        if all(self._param(name, None) is None for name in params):
            return has_names and (self._curves_by_default or not frames.is_plain(x))
        if not has_names:
            raise InputError("The params name columns, so X must be a pandas DataFrame whose columns have names.")
        return True

    def _column_names(self, frame: Any) -> ColumnNames:
        lists = {
            name: _names(self._param(name, None), name) for name in ("categorical_cols", "curve_cols", "text_cols")
        }
        own = records.frame_names(frame) if self.features_cols is None else _names(self.features_cols, "features_cols")
        crosses = [_names(each, "each of crosses") for each in self._param("crosses", None) or ()]
        if any(len(each) < 2 for each in crosses):
            raise InputError("crosses must be a list of lists of two or more columns.")
        if not declared.are_directions(self.monotone or {}):
            raise InputError(f"monotone is {self.monotone!r:.80}, but must be {declared.DIRECTIONS}.")
        names = ColumnNames(
            features="features_cols",
            columns=list(dict.fromkeys([*own, *lists["curve_cols"], *lists["text_cols"]])),
            categorical=lists["categorical_cols"],
            crosses=crosses,
            curves=lists["curve_cols"],
            texts=lists["text_cols"],
            monotone=self.monotone or {},
            curves_on_all=self._curves_by_default and self._param("curve_cols", None) is None,
        )
        if not names.columns:
            raise InputError("There are no columns to learn from. Give X some, and list them in features_cols.")
        return names

    def _check_label_is_apart(self, x: Any, y: Any) -> None:
        name = getattr(y, "name", None)
        is_column = hasattr(x, "iloc") and isinstance(name, str) and name in x.columns
        if is_column and name in self._column_names(x).columns and x[name].equals(y):
            raise InputError(f"Column {name!r} is y, so it cannot be a feature too. Drop it, or set features_cols.")

    def _training_rows(
        self, x: Any, y: Any, weights: Any, offset: Any, groups: Any, flags: Array | None = None
    ) -> tuple[ChosenFeatures | None, Examples]:
        self._check_label_is_apart(x, y)
        table = None
        if self._is_table(x):
            y = column_or_1d(y)
            table, rows = frames.fitted(x, self._column_names(x), self._style(), self._checked_weights(weights, x))
            self.n_features_in_ = table.encoder.width
        else:
            rows, y = self._rows_and_labels(x, y)
        if offset is not None:
            self.needs_offset_ = True
        return table, self._with_labels(rows, y, weights, None, offset, groups, flags)

    def _rows_and_labels(self, x: Any, y: Any) -> tuple[Csr, Array]:
        """By the fitted encoder, if there is one."""
        if self._encoder:
            return self._encoder.rows(records.as_batch(self._encoder.design, x)), column_or_1d(y)
        if self._keys:
            return keyed_rows(x, self._keys), column_or_1d(y)
        x, y = self._checked(x, y, reset=not self.__sklearn_is_fitted__())
        rows = as_rows(x)
        if (np.abs(rows.values) > LARGEST_VALUE).any():
            raise InputError(f"X has a value beyond ±{LARGEST_VALUE:.1e}, which is the limit. Scale that feature.")
        return rows, y

    def _checked_weights(self, weights: Any, like: Any) -> Array:
        if not len(like):
            raise InputError("There are no rows. Check the input.")
        weights = np.ones(len(like)) if weights is None else check_array(weights, ensure_2d=False, dtype=np.float64)
        check_consistent_length(range(len(like)), weights)
        if weights.ndim != 1 or weights.min() < 0 or not weights.any():
            raise InputError("sample_weight must be a number of 0 or more for each row, and not all weights zero.")
        return weights

    def _with_labels(
        self, rows: Csr, y: Array, weights: Any, classes: Any, offset: Any, groups: Any = None, flags: Any = None
    ) -> Examples:
        check_consistent_length(range(len(rows)), y, groups)
        weights = self._checked_weights(weights, y)
        targets = self._targets(y, classes)
        if offset is not None:
            targets = np.column_stack([targets, checked_offsets(offset, len(y))])
        examples = Examples(rows, targets, weights, None if groups is None else _group_keys(groups), flags)
        return examples if weights.all() else examples.take(np.flatnonzero(weights))

    def _targets(self, y: Array, classes: Any) -> Array:
        """A classifier's are positions in its classes, which are `classes` or else those of the first `y`."""
        if not isinstance(self, ClassifierMixin):
            y = y.astype(np.float64)
            if not (np.abs(y) <= LARGEST_LABEL).all():
                raise InputError(
                    f"y has NaN or a value beyond ±{LARGEST_LABEL:g}. Drop those rows, or scale the labels."
                )
            return y
        check_classification_targets(y)
        if not self.__sklearn_is_fitted__():
            self.classes_ = np.unique(y if classes is None else classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise InputError(f"classes is {classes!r:.80}, but the model has {self.classes_!r:.80}. Leave it out.")
        if not 2 <= len(self.classes_) <= MAX_CLASSES:
            raise InputError(
                f"y has {len(self.classes_):,} class(es), but needs 2 to {MAX_CLASSES:,}. Check the labels."
            )
        if (unknown := ~np.isin(y, self.classes_)).any():
            raise InputError(f"y has the label {y[unknown].tolist()[0]!r}, which is not among the model's classes.")
        return np.searchsorted(self.classes_, y)

    def to_onnx(self, missing: str = "", input_name: str = "features") -> Any:
        """As the Spark model's `toONNX`. A model of a matrix has one input, which is called `input_name`."""
        from fregata_py.export import onnx_model  # The onnx package is optional.

        return onnx_model.exported(served_by(self, input_name), self._onnx_scores(), missing)

    def _onnx_scores(self) -> Any:
        """As `onnx_model.Scores`."""
        raise NotImplementedError

    def _offsets(self, x: Any, offset: Any) -> Array | None:
        """Those for scoring: as they are given, or from a raw row's column."""
        if offset is None and self._encoder and self._offset_column:
            (offset,) = records.columns_of(x, [self._offset_column])
        if offset is None and vars(self).get("needs_offset_"):
            raise InputError("The model was fitted with an offset. Pass one for each row, or zeros for none.")
        if offset is None:
            return None
        if isinstance(self, ClassifierMixin):
            raise InputError(f"{type(self).__name__} has no offset. Use GeneralizedLinearRegression.")
        return checked_offsets(offset, 1 if isinstance(x, Mapping) else x.shape[0] if hasattr(x, "shape") else len(x))


@dataclass(kw_only=True, eq=False, repr=False)
class IntervalRegressor(LocalLearner):
    interval_level: float | None = None

    def predict_interval(self, X: Any, offset: Any = None) -> Array:
        """A row of the lower and the upper end for each. `interval_level` must have been set in the fit."""
        centres = self._centres(X, offset)
        if self._intervals is None or not self.interval_level:
            raise InputError("Intervals are measured in the fit. Set interval_level, such as to 0.9, and fit again.")
        return np.column_stack(self._intervals.at(self.interval_level).around_all(centres))

    def _centres(self, x: Any, offset: Any) -> list[Array]:
        """What a row's interval must be around."""
        return [self._predictions(x, offset)]

    def _predictions(self, x: Any, offset: Any) -> Array:
        raise NotImplementedError


def served_by(estimator: LocalLearner, features: str = "features") -> Served:
    """`features` names the column of vectors, for a model that takes those."""
    scorer = estimator._scorer  # It says so if there has been no fit.
    offset = estimator._offset_column
    if not offset and vars(estimator).get("needs_offset_"):  # It came as an array, so it needs a name of its own.
        design = estimator._encoder and estimator._encoder.design
        names = [column.name for column in design.columns] if design else getattr(estimator, "feature_names_in_", [])
        offset = unused_name("offset", [features, *names])
    return Served(
        scorer=scorer,
        encoder=estimator._encoder,
        width=estimator.n_features_in_,
        keys=estimator._keys,
        classes=estimator.classes_.tolist() if isinstance(estimator, ClassifierMixin) else [],
        thresholds=estimator._thresholds,
        offset=offset,
        features=features,
    )


def checked_offsets(offset: Any, count: int) -> Array:
    """One number stands for every row's."""
    if (
        count == 1
        and type(offset) is list
        and len(offset) == 1
        and type(offset[0]) is float
        and math.isfinite(offset[0])
    ):
        return np.array(offset)  # scikit-learn's checks cost more than scoring one record.
    offset = np.full(count, offset) if isinstance(offset, Real) else offset
    offset = column_or_1d(check_array(offset, ensure_2d=False, dtype=np.float64, input_name="offset"))
    check_consistent_length(offset, range(count))
    return offset


def _group_keys(groups: Any) -> Array:
    """A hash of each row's group. A gap, whose code is -1, becomes `NO_GROUP`."""
    import pandas as pd

    return mixed((pd.factorize(column_or_1d(groups))[0] + 1).astype(np.uint64))


def _names(given: Any, param: str) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{param} is {given!r:.80}, but must be a list of column names.")
    return list(given)
