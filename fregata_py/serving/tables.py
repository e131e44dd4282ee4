"""What a scikit-learn linear estimator does with a table's own columns: its params for them, and its explanations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from fregata_py.columns.choice import MOST_LEVELS, Style
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Examples, ones
from fregata_py.reports import contributions, effect_plots, effects
from fregata_py.reports.effects import Support
from fregata_py.reports.plots import Path
from fregata_py.serving.learners import LocalLearner, in_local_words

if TYPE_CHECKING:
    import pandas as pd

MOST_EXPLAINED = 10_000
"""Features of a matrix, each of which gets a column of contributions."""


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(LocalLearner):
    curve_cols: Sequence[str] | None = None
    crosses: Sequence[Sequence[str]] | None = None
    max_levels: int = MOST_LEVELS

    _support = Support()
    _feature_means = ones(0)
    """Of each feature, where it was fitted on a matrix."""

    def _style(self) -> Style:
        self._check_number("max_levels", Integral, 1, math.inf, False)
        return Style(int(self.max_levels))

    def _examples(self, x: Any, y: Any, weights: Any, classes: Any, offset: Any = None) -> Examples:
        return self._with_labels(*self._rows_and_labels(x, y), weights, classes, offset)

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
            names, parts = contributions.with_offsets(names, parts, {self._offset_column or "(offset)": offsets})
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
