"""What a scikit-learn linear estimator does with a table's own columns: its params for them, and its explanations."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import declared, frames, records
from fregata_py.columns.choice import MOST_LEVELS, ChosenFeatures, Style
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Csr, ones
from fregata_py.reports import contributions, effect_plots, effects
from fregata_py.reports.effects import Support
from fregata_py.reports.plots import Path
from fregata_py.serving.estimators import LocalEstimator

if TYPE_CHECKING:
    import pandas as pd

MOST_EXPLAINED = 10_000
"""Features of a matrix, each of which gets a column of contributions."""
_SPARK_PARAMS = re.compile(r"\b(featuresCols|categoricalCols|curveCols|textCols|regParam|maxFeatures)\b")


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
class TableEstimator(LocalEstimator):
    features_cols: Sequence[str] | None = None
    categorical_cols: Sequence[str] | None = None
    curve_cols: Sequence[str] | None = None
    text_cols: Sequence[str] | None = None
    crosses: Sequence[Sequence[str]] | None = None
    monotone: Mapping[str, int] | None = None
    max_levels: int = MOST_LEVELS

    _support = Support()
    _feature_means = ones(0)
    """Of each feature, where it was fitted on a matrix."""
    _curves_by_default = False

    def _is_table(self, x: Any) -> bool:
        """A frame of plain numbers is a matrix, unless a param names its columns."""
        named = self.features_cols, self.categorical_cols, self.curve_cols, self.text_cols, self.crosses, self.monotone
        has_names = records.is_frame(x) and all(isinstance(name, str) for name in records.frame_names(x))
        if not any(each is not None for each in named):
            return has_names and (self._curves_by_default or not frames.is_plain(x))
        if not has_names:
            raise InputError("The params name columns, so X must be a pandas DataFrame whose columns have names.")
        return True

    def _column_names(self, frame: Any) -> ColumnNames:
        lists = {name: _names(getattr(self, name), name) for name in ("categorical_cols", "curve_cols", "text_cols")}
        own = records.frame_names(frame) if self.features_cols is None else _names(self.features_cols, "features_cols")
        crosses = [_names(each, "each of crosses") for each in self.crosses or ()]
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
            curves_on_all=self._curves_by_default and self.curve_cols is None,
        )
        if not names.columns:
            raise InputError("There are no columns to learn from. Give X some, and list them in features_cols.")
        return names

    def _fitted_table(self, frame: Any, weights: Array) -> tuple[ChosenFeatures, Csr]:
        if not (isinstance(self.max_levels, Integral) and self.max_levels > 0):
            raise InputError(f"max_levels is {self.max_levels!r}, but must be a whole number of 1 or more.")
        return frames.fitted(frame, self._column_names(frame), Style(int(self.max_levels)), weights)

    def _check_label_is_apart(self, x: Any, y: Any) -> None:
        name = getattr(y, "name", None)
        is_column = hasattr(x, "iloc") and isinstance(name, str) and name in x.columns
        if is_column and name in self._column_names(x).columns and x[name].equals(y):
            raise InputError(f"Column {name!r} is y, so it cannot be a feature too. Drop it, or set features_cols.")

    def _offsets(self, x: Any, offset: Any) -> Array | None:
        if offset is not None:
            raise InputError(f"{type(self).__name__} has no offset. Use GeneralizedLinearRegression.")
        return None

    def contributions(self, X: Any, offset: Any = None) -> list[dict[str, Any]]:
        """For each row, what the Spark model's `contributionsCol` holds: its score's parts, by column."""
        state = self._scorer.state
        if self._encoder:
            splitter = contributions.splitter(self._encoder, state)
        elif self._keys or self.n_features_in_ > MOST_EXPLAINED:
            raise InputError(f"Contributions need named columns, or a matrix of at most {MOST_EXPLAINED:,} features.")
        else:
            width = self.n_features_in_
            names = list(self._names or getattr(self, "feature_names_in_", [f"x{at}" for at in range(width)]))
            means = self._feature_means if len(self._feature_means) else np.zeros(width)
            splitter = contributions.ScoreSplitter(names, np.arange(width), means, state)
        names, parts = splitter.names, self._apply(X, lambda rows: splitter.parts(rows, {})[1])
        if (offsets := self._offsets(X, offset)) is not None:
            names, parts = contributions.with_offsets(names, parts, {self.offset_column_ or "(offset)": offsets})
        by_row = parts[:, :, 0] if state.outputs == 1 else parts
        return [dict(zip(names, row, strict=True)) for row in by_row.tolist()]

    def effects(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        columns: Sequence[str] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each column's levels or curve, as the Spark model's `effects`. With rows, it adds `actual` and `expected`."""

        def sums() -> Array:
            found = self._examples(X, y, sample_weight, None, self._offsets(X, offset))
            labels, offsets = (found.targets, None) if found.targets.ndim == 1 else found.targets.T
            return effects.sums_by_position(scorer, self.n_features_in_, found.rows, labels, found.weights, offsets)

        if (X is None) != (y is None):
            raise InputError("Actual and expected rates need both X and y. Give both, or neither.")
        scorer, classes = self._scorer, getattr(self, "classes_", None)
        with in_local_words():
            return effects.table(
                self._encoder, scorer, self._support, classes, level, columns, None if X is None else sums
            )

    def plot(self, path: Path = None, **rows: Any) -> Any:
        """A matplotlib figure of `effects`, which takes the keywords."""
        return effect_plots.draw(type(self).__name__, self.effects(**rows), path)


def _names(given: Any, param: str) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{param} is {given!r:.80}, but must be a list of column names.")
    return list(given)
