"""Labels and weights: checking them, and counting them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.core import utf8
from fregata_py.core.errors import InputError, RowsChangedError
from fregata_py.core.hashing import hashed
from fregata_py.core.moments import Moments, rounded
from fregata_py.core.rows import LARGEST_LABEL, MAX_CLASSES, Array

LARGEST_WEIGHT = 1e100  # Weights are squared, and multiplied by labels.
_COUNTED_ROWS = 1 << 16
_RUN = 256  # The order of the rows is judged by the class counts in runs of this many.


@dataclass(frozen=True)
class ColumnNames:
    """The user's column names, for messages."""

    features: str
    label: str = ""
    weight: str = ""
    offset: str = ""
    columns: Sequence[str] = ()
    """A table's raw columns, which take the place of `features`."""
    categorical: Sequence[str] = ()
    crosses: Sequence[Sequence[str]] = ()
    group: str = ""
    validation: str = ""
    curves: Sequence[str] = ()
    texts: Sequence[str] = ()
    """With `curves`, some of `columns`."""
    monotone: Mapping[str, int] = field(default_factory=dict)
    curves_on_all: bool = False
    """Whether each of `columns` that is a number gets a curve."""


def read(batch: pa.RecordBatch, names: ColumnNames) -> tuple[Array, Array]:
    """A batch's labels and weights, all finite. A label that is text comes as its `_codes`."""
    column = batch["label"]
    if not _is_text(column):
        return _finite(column, names.label), weights(batch, names)
    if column.null_count:
        raise InputError(f"Column {names.label!r} has the value null. Drop those rows, or fill the value in.")
    return _codes(column), weights(batch, names)


def _is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _codes(texts: pa.Array) -> Array:
    """A whole number for each text, which a double holds exactly."""
    return (hashed(texts) >> 11).astype(np.float64)


def weights(batch: pa.RecordBatch, names: ColumnNames) -> Array:
    if batch.schema.get_field_index("weight") < 0:
        return np.ones(len(batch))
    found = _finite(batch["weight"], names.weight)
    if (found < 0).any():
        raise InputError(f"Column {names.weight!r} has the weight {found.min():g}. Weights must be 0 or more.")
    if len(found) and found.max() and not 1 / LARGEST_WEIGHT <= found.max() <= LARGEST_WEIGHT:
        raise InputError(
            f"Column {names.weight!r} has the weight {found.max():g}, and the limits are {1 / LARGEST_WEIGHT:g} and "
            f"{LARGEST_WEIGHT:g}. Scale the weights, or drop those rows."
        )
    return found


def targets(batch: pa.RecordBatch, classes: Array, names: ColumnNames) -> tuple[Array, Array]:
    """Each row's position among the classes, and its weight."""
    found, row_weights = read(batch, names)
    return positions(batch["label"] if _is_text(batch["label"]) else found, classes, names), row_weights


def offsets(batch: pa.RecordBatch, names: ColumnNames) -> Array:
    return _finite(batch["offset"], names.offset) if "offset" in batch.schema.names else np.zeros(len(batch))


def _finite(column: pa.Array, name: str) -> Array:
    values = column.to_numpy(zero_copy_only=False)
    if not np.isfinite(values).all():
        bad = values[~np.isfinite(values)][0]
        what = "null" if column.null_count else "NaN" if np.isnan(bad) else bad
        raise InputError(f"Column {name!r} has the value {what}. Drop those rows, or fill the value in.")
    return values


def are_text(classes: Array) -> bool:
    return classes.dtype.kind == "O"


def positions(found: Array | pa.Array, classes: Array, names: ColumnNames) -> Array:
    is_text = isinstance(found, pa.Array) or are_text(found)
    if is_text != are_text(classes):
        at, unknown = np.zeros(0, np.int64), np.asarray(found[:1])
    elif is_text:
        found = found if isinstance(found, pa.Array) else pa.array(found, pa.string())
        at = pc.index_in(found, pa.array(classes, found.type)).fill_null(-1).to_numpy().astype(np.int64)
        unknown = np.asarray(found.take(np.flatnonzero(at < 0)[:1]))
    else:
        at = np.minimum(np.searchsorted(classes, found), len(classes) - 1)
        unknown = found[classes[at] != found]
    if len(unknown):
        raise InputError(
            f"Column {names.label!r} has the label {listed(unknown[:1])}, which is not among the model's classes "
            f"({listed(classes)}). Use the labels of training."
        )
    return at


def class_positions(found: Array, classes: Array) -> Array:
    """Of labels as `read` gives them, in a fit. Its classes came from the same rows, unless those have changed."""
    known = _codes(pa.array(classes, pa.string())) if are_text(classes) else classes
    order = np.argsort(known)
    at = order.take(np.searchsorted(known[order], found), mode="clip")
    if (known[at] != found).any():
        raise RowsChangedError
    return at


def listed(classes: Iterable[float | str]) -> str:
    texts = [f"{label!r:.60}" if isinstance(label, str) else f"{label:.16g}" for label in classes]
    return ", ".join(texts if len(texts) <= 12 else [*texts[:10], "...", texts[-1]])


@dataclass(frozen=True)
class LabelCounts:
    """What a scan of the labels shows. Labels that are numbers count as one class."""

    classes: Array = field(default_factory=lambda: np.zeros(0))
    """Ascending: doubles, or Python's strings."""
    counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """For each class: its rows."""
    weights: Array = field(default_factory=lambda: np.zeros(0))
    squared_weights: Array = field(default_factory=lambda: np.zeros(0))
    run_squares: Array = field(default_factory=lambda: np.zeros(0))
    """For each class, summed over the runs: its squared count by the run's length."""
    runs: int = 0
    moments: Moments = Moments()
    """Of labels that are numbers."""
    run_means: Moments = Moments()
    """Of each run's mean label, weighing its length."""
    within_runs: float = 0.0
    """The labels' summed squared distances from their run's mean."""
    width: int = 0
    """The largest value of a `width` column, where the scan had one."""

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def shares(self) -> Array:
        """Each class's share of the weight. Rounded, so that the order of summing leaves no trace."""
        return (self.weights / self.weights.sum()).astype(np.float32).astype(np.float64)

    @property
    def weight_unit(self) -> float:
        """The mean weight, by weight: dividing by it brings the rows that matter to about 1."""
        return rounded(self.squared_weights.sum() / self.weights.sum())

    @property
    def is_ordered(self) -> bool:
        """Whether the labels vary along the rows by clearly more than chance: a chi-squared test on the runs."""
        freedom, between = (self.runs - 1) * max(len(self.classes) - 1, 1), self.run_means.squares
        if freedom < 1:
            return False
        explained = between / (between + self.within_runs) if between else (self.run_squares / self.counts).sum() - 1
        statistic = self.rows * explained
        return bool(statistic / freedom > 1.25 + 5 * np.sqrt(2 / freedom))


class LabelCounter:
    """Counts the labels of one partition, a batch at a time."""

    def __init__(self, names: ColumnNames, numeric: bool) -> None:
        self._names, self._numeric = names, numeric
        self._total = LabelCounts()
        self._held: list[Array] = []  # Spark's batches are too short to be worth a count each.
        self._held_rows = self._width = 0
        self._texts: dict[float, str] = {}

    def add(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Gives the batch back."""
        self._held.append(np.array(read(batch, self._names)))
        self._held_rows += len(batch)
        if _is_text(batch["label"]):
            distinct = batch["label"].unique()
            utf8.check(distinct, self._names.label)
            self._texts.update(zip(_codes(distinct).tolist(), distinct.to_pylist(), strict=True))
        if batch.schema.get_field_index("width") >= 0:
            self._width = int(batch["width"].to_numpy().max(initial=self._width))
        if self._held_rows >= _COUNTED_ROWS:
            self._count_held()
        return batch

    def label_counts(self) -> LabelCounts:
        if self._held_rows:
            self._count_held()
        return replace(self._total, width=self._width)

    def _count_held(self) -> None:
        parts = np.array_split(np.hstack(self._held), max(1, self._held_rows // _COUNTED_ROWS), axis=1)
        self._total = add_label_counts([self._total, *(self._count(*part) for part in parts)], self._names)
        self._held, self._held_rows = [], 0

    def _count(self, found: Array, weights: Array) -> LabelCounts:
        codes = found * (not self._numeric) + 0.0  # Adding 0 turns -0 into 0.
        classes = np.unique([codes.min(), codes.max()])
        if not ((codes == classes[0]) | (codes == classes[-1])).all():
            classes = np.unique(codes)
        at = (codes == classes[-1]) * 1 if len(classes) == 2 else np.searchsorted(classes, codes)
        odd = classes[(classes != np.round(classes)) | (np.abs(classes) >= 2**53)]
        if len(odd):
            raise InputError(
                f"Column {self._names.label!r} has the label {odd[0]:g}, but classes must be whole numbers below "
                "2**53. Round or bin the labels, or fit a regression (in a command, --regression)."
            )
        runs = np.arange(len(at)) // _RUN
        if len(classes) <= _RUN:
            sizes = np.bincount(runs * len(classes) + at)
            cells = np.arange(len(sizes))
        else:
            cells, sizes = np.unique((runs * len(classes) + at).astype(np.int32), return_counts=True)
        run_squares = np.bincount(cells % len(classes), sizes**2 / np.bincount(runs)[cells // len(classes)])
        sums = np.bincount(at), np.bincount(at, weights), np.bincount(at, weights**2), run_squares
        classes = np.array([self._texts[code] for code in classes.tolist()], object) if self._texts else classes
        part = LabelCounts(classes, *sums, runs=-(-len(at) // _RUN))
        return _with_moments(part, found, weights, runs, self._names) if self._numeric else part


def _with_moments(
    label_counts: LabelCounts, found: Array, weights: Array, runs: Array, names: ColumnNames
) -> LabelCounts:
    if np.abs(found).max(initial=0) > LARGEST_LABEL:
        raise InputError(
            f"Column {names.label!r} has the value {found[np.abs(found).argmax()]:g}, and the limit is "
            f"±{LARGEST_LABEL:g}. Drop those rows, or scale the labels."
        )
    lengths = np.bincount(runs)
    means = np.bincount(runs, found) / lengths
    within = float(((found - means[runs]) ** 2).sum())
    return replace(
        label_counts, moments=Moments.of(found, weights), run_means=Moments.of(means, lengths), within_runs=within
    )


def add_label_counts(parts: Iterable[LabelCounts], names: ColumnNames) -> LabelCounts:
    parts = [LabelCounts(), *parts]
    classes, at = np.unique(np.concatenate([part.classes for part in parts]), return_inverse=True)
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"Column {names.label!r} has over {MAX_CLASSES:,} distinct labels, which is the limit. "
            "Check that it is the right column, or merge rare classes."
        )

    def by_class(arrays: Iterable[Array]) -> Array:
        return np.bincount(at, np.concatenate(list(arrays)), len(classes))

    return LabelCounts(
        classes,
        counts=by_class(part.counts for part in parts).astype(np.int64),
        weights=by_class(part.weights for part in parts),
        squared_weights=by_class(part.squared_weights for part in parts),
        run_squares=by_class(part.run_squares for part in parts),
        runs=sum(part.runs for part in parts),
        moments=sum((part.moments for part in parts), Moments()),
        run_means=sum((part.run_means for part in parts), Moments()),
        within_runs=sum(part.within_runs for part in parts),
        width=max(part.width for part in parts),
    )
