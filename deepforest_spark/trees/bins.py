"""Features as one byte each. A value's bin is the number of edges below it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from deepforest_spark.trees.extremes import Tails
from fregata_py.core.jit import kernel
from fregata_py.core.rows import Array, Csr, offsets

MISSING = 255
"""The bin of NaN. Numbers take 0 to 254."""

_AROUND_ZERO = np.array([-np.finfo(np.float32).tiny, 0], np.float64)
_FOR_TAILS = 0.4  # Of the bins. At 100,000 rows, each bin of a tail holds about four fifths of the next one's rows.


@dataclass(frozen=True)
class Bins:
    starts: Array
    """Feature f has the edges from `starts[f]` to `starts[f + 1]`, ascending."""
    edges: Array

    @staticmethod
    def of(sample: Csr, width: int, tails: Tails | None = None, rate: float = 1.0) -> Bins:
        """`tails` are those of all the rows, of which the sample is the share `rate`."""
        columns = sparse.csr_matrix((sample.values, sample.indices, sample.indptr), (len(sample), width)).tocsc()
        edges = [
            _edges(values, len(sample) - len(values), tails.of(feature) if tails else values[:0], rate)
            for feature, values in enumerate(np.split(columns.data, columns.indptr[1:-1]))
        ]
        return Bins(offsets(np.array([len(each) for each in edges])), np.concatenate(edges))

    @staticmethod
    def checked(starts: Array, edges: Array) -> Bins:
        if (starts.dtype, starts.ndim, edges.dtype, edges.ndim) == (np.int64, 1, np.float64, 1) and len(starts) > 1:
            counts = np.diff(starts)
            if starts[0] == 0 and starts[-1] == len(edges) and counts.min() >= 0 and counts.max() < MISSING:
                return Bins(starts, edges)
        raise ValueError("the bins do not fit their edges")

    @property
    def width(self) -> int:
        return len(self.starts) - 1

    def apply(self, rows: Csr, spare: int = 0) -> Array:
        """A row of bytes for each row, with `spare` more columns of zeros. The indices must be below the width."""
        result = np.zeros((len(rows), self.width + spare), np.uint8)
        values = np.require(rows.values, np.float64, ["C", "W"])
        _fill(rows.indptr, rows.indices, values, self.starts, self.edges, result)
        return result


def by_channel(rows: Csr, width: int, channels: int) -> Csr:
    """A row for each position of each row, so that a channel has the same bins wherever it occurs."""
    if channels == width:
        return rows
    positions = np.repeat(np.arange(len(rows)) * (width // channels), np.diff(rows.indptr)) + rows.indices // channels
    lengths = np.bincount(positions, minlength=len(rows) * width // channels)
    return Csr(offsets(lengths), rows.indices % channels, rows.values)


def _edges(stored: Array, zeros: int, ends: Array, rate: float) -> Array:
    """Midway between values, evenly in a blend of the quantile and its logit, so that bins narrow towards both ends.

    A very common value counts as one bin's share.
    """
    if not len(stored) + len(ends):
        return _AROUND_ZERO  # Rows outside the sample may still have this feature.
    counts: Array
    values, counts = np.unique(stored[~np.isnan(stored)].astype(np.float64), return_counts=True)
    if zeros:
        at = np.searchsorted(values, 0)
        values, counts = np.insert(values, at, 0), np.insert(counts, at, zeros)
    if len(ends):  # A sampled value stands for many rows, but one at an end only for itself.
        sampled, weights, values = values, counts / rate, np.union1d(values, ends)
        weights[(counts == 1) & np.isin(sampled, ends)] = 1
        counts = np.ones(len(values))
        counts[np.searchsorted(values, sampled)] = weights
    gaps = np.arange(len(values) - 1)
    if len(values) > MISSING:
        for _ in range(4):
            counts = np.minimum(counts, counts.sum() / MISSING)
        quantiles = (np.cumsum(counts) - counts / 2) / counts.sum()
        logits = np.log(quantiles / (1 - quantiles))
        places = (1 - _FOR_TAILS) * quantiles + _FOR_TAILS * (logits - logits[0]) / (logits[-1] - logits[0])
        gaps = np.flatnonzero(np.diff((places * MISSING).astype(int)))
    middles = values[gaps] / 2 + values[gaps + 1] / 2
    return np.where(middles < values[gaps + 1], middles, values[gaps])


@kernel
def _bin(edges: Array, first: int, count: int, value: float) -> int:
    if value != value:
        return MISSING
    at = first
    while count > 1:
        half = count >> 1
        at += half * (edges[np.uint64(at + half - 1)] < value)
        count -= half
    return at - first + (count == 1 and edges[np.uint64(at)] < value)


@kernel
def _fill(indptr: Array, indices: Array, values: Array, starts: Array, edges: Array, result: Array) -> None:
    zeros = np.zeros(len(starts) - 1, np.uint8)
    for feature in range(len(zeros)):
        zeros[feature] = _bin(edges, starts[feature], starts[feature + 1] - starts[feature], 0.0)
    for row in range(len(result)):
        for feature in range(len(zeros)):
            result[row, feature] = zeros[feature]
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            at = np.uint64(indices[entry])
            first = starts[at]
            result[row, at] = _bin(edges, first, starts[at + np.uint64(1)] - first, values[entry])
