"""What the scikit-learn estimators share: checked rows, predictions from a scorer, and a versioned pickle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, validation

from fregata_py.columns import frames, records
from fregata_py.columns.encoder import Encoder
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import keyed_rows
from fregata_py.core.intervals import Intervals
from fregata_py.core.metrics import choose
from fregata_py.core.rows import Array, Arrays, Csr, from_plain, offsets, to_plain
from fregata_py.export import record

FORMAT_VERSION = 5
_FINITE = "ensure_all_finite" if hasattr(validation, "validate_data") else "force_all_finite"  # Renamed in 1.6.
_DENSE_VALUES = 1 << 22  # Converted at a time.


def as_rows(x: Any) -> Csr:
    """From a checked array or CSR matrix."""
    if sparse.issparse(x):
        x = x.astype(np.float64)
        x.check_format()
        x.sum_duplicates()
        x.eliminate_zeros()
        return Csr(x.indptr.astype(np.int64), x.indices.astype(np.int64), x.data)
    present = x != 0
    return Csr(offsets(present.sum(axis=1)), np.flatnonzero(present) % x.shape[1], x[present].astype(np.float64))


def _by_name(x: Any, names: Sequence[str]) -> Any:
    """A frame's values in the order of the names, in any case, as in Spark. Other rows go by position."""
    columns = list(getattr(x, "column_names", getattr(x, "columns", ())))
    if not any(isinstance(column, str) for column in columns):
        return x
    chosen = records.matched(names, columns, ", or pass an array to go by position")
    frame = x.select(chosen) if hasattr(x, "column_names") else x[chosen]
    return check_array(frame, dtype=np.float64, **{_FINITE: False})


class LocalEstimator(BaseEstimator):
    """Pickles hold these attributes by name: never rename them."""

    _fitted: Any
    _takes_missing = False
    _keys = ""
    _names: Sequence[str] = ()
    """Of the features, where the Spark model's vectors had them."""
    _thresholds: Array | None = None
    _encoder: Encoder | None = None
    """Where the Spark model was trained on a table's own columns."""
    _intervals: Intervals | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def _scorer(self) -> Any:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own check costs as much as scoring a record.
            validation.check_is_fitted(self)
        return self._fitted

    def with_time_zone(self, zone: str) -> Any:
        """A copy that reads times with no zone in this one, such as 'UTC' or 'Asia/Tokyo'."""
        other = object.__new__(type(self))
        other.__dict__.update(vars(self), _encoder=self._encoder and self._encoder.with_time_zone(zone))
        return other

    def _checked(self, x: Any, *more: Any, reset: bool, **options: Any) -> Any:
        data = (_by_name(x, self._names) if self._names else x), *more
        validate = getattr(validation, "validate_data", None)  # From scikit-learn 1.6.
        if self._takes_missing:
            options[_FINITE] = "allow-nan"
        options |= {"reset": reset, "accept_sparse": "csr", "dtype": [np.float64, np.float32]}
        return validate(self, *data, **options) if validate else self._validate_data(*data, **options)

    def _apply(self, x: Any, score: Callable[[Csr], Array]) -> Array:
        if self._encoder:
            if (rows := record.rows_of(self._encoder, x)) is not None:
                return score(rows)
            pieces = frames.pieces(self._encoder.design, x)
            none = Csr(np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0))
            return np.concatenate([*map(score, map(self._encoder.rows, pieces))] or [score(none)])
        if self._keys:
            return score(keyed_rows(x, self._keys))
        if not self._is_plain(x):
            x = self._checked(x, reset=False)
        step = x.shape[0] if sparse.issparse(x) else 1 + _DENSE_VALUES // x.shape[1]
        return np.concatenate([score(as_rows(x[at : at + step])) for at in range(0, x.shape[0], step)])

    def _is_plain(self, x: Any) -> bool:
        """Whether scikit-learn's checks, which cost more than scoring a row, would pass it as it is."""
        shaped = type(x) is np.ndarray and x.dtype == np.float64 and x.shape[1:] == (self.n_features_in_,)
        return shaped and len(x) > 0 and "feature_names_in_" not in vars(self) and bool(np.isfinite(x).all())

    def _means(self, x: Any) -> Array:
        scorer = self._scorer
        return self._apply(x, lambda rows: scorer.scores(rows)[1])

    def _more_tags(self) -> dict[str, Any]:
        return {"allow_nan": self._takes_missing}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._takes_missing
        return tags

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        raise NotImplementedError

    def _restored(self, facts: dict[str, Any], arrays: Arrays) -> Any:
        """The scorer. It must check whatever a kernel will rely on."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """Only Python's own types, so that a pickle names no internal class and opens under any NumPy."""
        facts, arrays = self._stored() if self.__sklearn_is_fitted__() else (None, {})
        left_out = "_fitted", "_stream", "_stream_params", "_encoder", "_support", "_intervals"
        kept = {name: value for name, value in vars(self).items() if name not in left_out}
        design, more = self._encoder.stored() if self._encoder else (None, {})
        return {
            "formatVersion": FORMAT_VERSION,
            "attributes": {name: value for name, value in kept.items() if not isinstance(value, np.ndarray)},
            "lists": {name: (a.tolist(), a.dtype.str) for name, a in kept.items() if isinstance(a, np.ndarray)},
            "facts": facts,
            "encoder": design,
            "arrays": to_plain(arrays | more),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["formatVersion"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"This {type(self).__name__} has format version {state['formatVersion']}, but this release reads "
                f"up to version {FORMAT_VERSION}. Upgrade fregata-py."
            )
        self.__dict__.update(state["attributes"], **{name: np.array(*each) for name, each in state["lists"].items()})
        if arrays := from_plain(state["arrays"]):
            if design := state.get("encoder"):  # From version 3.
                self._encoder = Encoder.taken_from(design, arrays)
            self._fitted = self._restored(state["facts"], arrays)


class LocalClassifier(ClassifierMixin, LocalEstimator):
    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        return self._means(X)

    def predict(self, X: Any) -> Array:
        """Each row's label, under any thresholds that the Spark model had."""
        chosen = choose(self._means(X), self._thresholds)
        return self.classes_[chosen]


class LocalRegressor(RegressorMixin, LocalEstimator):
    def predict(self, X: Any) -> Array:
        """Each row's prediction."""
        return self._means(X)[:, 0]


def with_scorer(
    estimator: LocalEstimator, scorer: Any, width: int, keys: str, names: Sequence[str], encoder: Encoder | None
) -> Any:
    """The estimator, as if it had been fitted to give this scorer."""
    estimator._fitted, estimator.n_features_in_, estimator._keys, estimator._names = scorer, width, keys, names
    estimator._encoder = encoder
    return estimator


def with_classes(estimator: LocalClassifier, classes: Array, thresholds: Array | None) -> Any:
    estimator.classes_, estimator._thresholds = classes, thresholds
    return estimator
