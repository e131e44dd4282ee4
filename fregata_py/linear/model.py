"""What every linear model shares: its weights, and how they are stored and handed on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.ml.linalg import DenseVector, SparseVector, Vector
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from fregata_py.core.errors import InputError
from fregata_py.core.hashing import KINDS
from fregata_py.core.rows import Array, Arrays
from fregata_py.linear import coefficients, effects, jvm_scoring
from fregata_py.linear.explaining import contributing
from fregata_py.linear.params import FitParams
from fregata_py.linear.summary import LinearSummary
from fregata_py.ml.exporting import ExportableModel
from fregata_py.ml.model import names_of
from fregata_py.ml.transform import Compute
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State
from fregata_py.reports import effect_plots
from fregata_py.reports.display import Leading
from fregata_py.reports.effects import Support
from fregata_py.reports.plots import Path

if TYPE_CHECKING:
    import pandas as pd

DENSE_WEIGHTS = 1 << 22  # Larger coefficient vectors and matrices are given sparse.


class LinearModel(ExportableModel, FitParams):
    _takes_keys = True
    _scorer_class: Any
    _summary_class: type[LinearSummary] = LinearSummary
    _fit_summary_class: type[LinearSummary] = LinearSummary
    """What `_trained` makes, which a subclass may then add to."""
    _scale = 1.0
    _in_jvm = True
    """Whether MLlib's model can score for it."""
    _repeated = 0
    """How many of the features use no degree of freedom: one of each column's levels, and a time's periods."""
    _support = Support()

    @property
    def _state(self) -> State:
        return self._scorer.state

    @property
    def coefficients(self) -> Vector:
        """The weights, in the units of the features. A multinomial model has `coefficientMatrix` instead."""
        state = self._single("coefficientMatrix")
        self._check_positions()
        sparse = SparseVector(self._width, [], [])
        sparse.indices, sparse.values = state.ids[1:].astype(np.int32), state.weights[1:, 0].copy()
        return sparse if self._width > DENSE_WEIGHTS else DenseVector(sparse.toArray())

    @property
    def intercept(self) -> float:
        """The intercept. A multinomial model has `interceptVector` instead."""
        return float(self._single("interceptVector").weights[0, 0])

    @property
    def featureIds(self) -> Array:
        """The features that have weights, ascending: positions, ids, or the `xxhash64` of tokens."""
        return self._state.ids[1:].copy()

    @property
    def featureWeights(self) -> Array:
        """A row for each of `featureIds`, with a column for each class of a multinomial model and otherwise one."""
        return self._state.weights[1:].copy()

    @property
    def coefficientTable(self) -> pd.DataFrame:
        """A pandas frame of the coefficients by name, with `standardError`, `tValue` and `pValue` where they exist.

        Where those would mislead they are NaN, and `withheld` says why.
        The intercept comes first. A multinomial model has a row for each feature and class.
        """
        return coefficients.table(self)

    def effects(
        self, dataset: DataFrame | None = None, *, columns: Sequence[str] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A pandas frame of each column's levels or curve: `effect`, `relativity`, their intervals, and `exposure`.

        With labelled rows it takes one scan, and adds their `actual` and `expected` rates.
        """
        return effects.table(self, dataset, columns, level)

    def plot(self, path: Path = None, *, dataset: DataFrame | None = None, columns: Sequence[str] | None = None) -> Any:
        """A matplotlib figure of `effects`, with actual against expected: on `dataset`, or else the training rows."""
        rows = self.summary._dataset if dataset is None else dataset
        title = type(self).__name__ + (" on its training rows" if rows is not dataset else "")
        return effect_plots.draw(title, self.effects(rows, columns=columns), path)

    @property
    def _free_features(self) -> int:
        return self._width - self._repeated

    def _single(self, instead: str) -> State:
        if self._state.outputs > 1:
            raise InputError(f"A multinomial model has weights for each class. Use {instead}.")
        return self._state

    def _check_positions(self) -> None:
        if self._keys:
            raise InputError(f"A Spark vector cannot hold {KINDS[self._keys]}. Use featureIds and featureWeights.")

    def _restored_scorer(self, state: State, facts: dict[str, Any]) -> Any:
        return self._scorer_class(state)

    def _fitted_scorer(self, state: State, outcome: Outcome) -> Any:
        return self._scorer_class(state)

    def _set_scorer(self, scorer: Any) -> None:
        super()._set_scorer(scorer)
        if self._keys:
            self._width = len(scorer.state.ids) - 1

    def _scored(
        self, dataset: DataFrame, task: Callable[[Any], Compute], outputs: dict[str, T.StructField], row_cost: int
    ) -> DataFrame:
        self._check_params()
        if self._in_jvm and not (self._encoder or self._state.interactions or self._wants_intervals()):
            scored = jvm_scoring.scored(self, dataset, self._features(dataset), outputs)  # type: ignore[arg-type]
            if scored is not None:
                return scored
        if not (self._encoder and (name := self.getContributionsCol())):
            return super()._scored(dataset, task, outputs, row_cost)
        part = T.DoubleType() if self._state.outputs == 1 else T.ArrayType(T.DoubleType())
        outputs = outputs | {"contributionsCol": T.StructField(name, T.MapType(T.StringType(), part))}

        def splitting(features: Any) -> Compute:
            return partial(contributing, task(features), self._broadcast(dataset), self._layout(features))

        return super()._scored(dataset, splitting, outputs, row_cost * (len(self._encoder.design.inputs) + 2))

    def _find_leading(self, summary: Any) -> Leading | None:
        return coefficients.leading(self, summary._effects)

    def _local_params(self) -> dict[str, Any]:
        given = {"max_iter": self._given("maxIter"), "tol": self._given("tol"), "reg_param": self._given("regParam")}
        return self._table_params() | given | {"fit_intercept": self.getFitIntercept()}

    def _table_params(self) -> dict[str, Any]:
        names = names_of(self)
        found = {
            "features_cols": names.columns,
            "categorical_cols": names.categorical,
            "curve_cols": names.curves,
            "text_cols": names.texts,
            "crosses": names.crosses,
            "monotone": names.monotone,
        }
        found |= {"interval_level": self.getIntervalLevel()} if self._wants_intervals() else {}
        return {name: value for name, value in found.items() if value} | {"max_levels": self.getMaxLevels()}

    def _local_twin(self, kind: Any, **more: Any) -> Any:
        local = kind(
            solver="gsa-paper" if self.getSolver().lower() == "gsa-paper" else "gsa",
            elastic_net_param=self.getElasticNetParam(),
            standardization=self.getStandardization(),
            max_features=self.getMaxFeatures(),
            random_state=self.getSeed(),
            **self._local_params() | more,
        )
        return self._filled(local)

    def _filled(self, local: Any) -> Any:
        from fregata_py.serving.linear import with_extras  # scikit-learn is slow to import.

        summary = self._summary
        local.n_iter_, local.converged_, local.prior_ = summary.passes, summary.converged, summary.prior
        return with_extras(self._as_local(local), self._support, getattr(self, "_intervals", None))

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = self._state.arrays() | (self._support.arrays() if self._encoder else {})
        return {"numFeatures": self._width, "keys": self._keys, "repeated": self._repeated}, arrays

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        arrays = dict(arrays)
        self._support = Support.taken_from(arrays, self._encoder)
        state = State.checked(arrays)
        self._width, self._keys, ids = int(facts["numFeatures"]), facts.get("keys", ""), state.ids[1:]
        self._repeated = int(facts.get("repeated", 0))
        if self._keys not in KINDS or not (self._keys or ((ids >= 0) & (ids < self._width)).all()):
            raise ValueError("the weights do not match the width")
        self._set_scorer(self._restored_scorer(state, facts))
