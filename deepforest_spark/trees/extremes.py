"""The far ends of the features and of a regressor's labels, over all rows. A sample would miss them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fregata_py.core.hashing import mixed
from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array, Csr

_MOST_VALUES, _MOST_KEPT = 1 << 18, 256
_SAMPLED_LABELS, _END_LABELS = 4096, 400
_WILD_SHARE = 0.05
_GAP_A_LABEL = 10
_LONE_GAP = 100  # A wild label that is so many times as far from the median as any other is taken for a mistake.


class Tails:
    """Each feature's largest and smallest stored values: up to 256 of each, and fewer where there are many features."""

    def __init__(self, width: int) -> None:
        self._heaps = np.full((width, 2, int(np.clip(_MOST_VALUES // width, 1, _MOST_KEPT))), -np.inf)
        self._bars = np.full((width, 2), -np.inf)  # The heaps' least values, where the cache can hold them.

    def add(self, rows: Csr) -> None:
        _offer(rows.indices, np.require(rows.values, np.float64, ["C", "W"]), self._bars, self._heaps)

    def merge(self, other: Tails) -> None:
        both = np.sort(np.concatenate([self._heaps, other._heaps], axis=2), axis=2)
        self._heaps = both[:, :, self._heaps.shape[2] :].copy()  # A sorted run is a heap.
        self._bars = self._heaps[:, :, 0].copy()

    def of(self, feature: int) -> Array:
        values = (self._heaps[feature] * [[1], [-1]]).ravel()
        return values[np.isfinite(values)]


@inlined
def _replace_least(heap: Array, value: float) -> None:
    at = 0
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[at], at = heap[child], child
    heap[at] = value


@lean
def _offer(features: Array, values: Array, bars: Array, heaps: Array) -> None:
    for entry in range(len(values)):
        feature = np.uint64(features[entry])
        for side in range(2):
            value = -values[entry] if side else values[entry]
            if value > bars[feature, side]:
                _replace_least(heaps[feature, side], value)
                bars[feature, side] = heaps[feature, side, 0]


@dataclass(frozen=True)
class LabelSketch:
    """The labels of the rows with the lowest hashes, and the lowest and highest of all. Order leaves no trace."""

    hashes: Array
    sample: Array
    ends: Array
    """Ascending."""
    count: int
    """Of all the labels."""

    @staticmethod
    def of(labels: Array, row_hashes: Array) -> LabelSketch:
        labels = labels.astype(np.float64)
        return LabelSketch.merged(
            [LabelSketch(mixed(row_hashes + labels.view(np.uint64)), labels, labels, len(labels))]
        )

    @staticmethod
    def merged(parts: Iterable[LabelSketch]) -> LabelSketch:
        parts = list(parts)
        hashes, sample, ends = map(np.concatenate, zip(*((p.hashes, p.sample, p.ends) for p in parts), strict=True))
        at, ends = np.unique(hashes, return_index=True)[1][:_SAMPLED_LABELS], np.sort(ends)
        ends = np.delete(ends, np.s_[_END_LABELS:-_END_LABELS])
        return LabelSketch(hashes[at], sample[at], ends, sum(part.count for part in parts))

    @property
    def _centre(self) -> float:
        return float(np.sort(self.sample)[(len(self.sample) - 1) // 2])

    def trusted_range(self) -> tuple[float, float]:
        """The range without lone labels: wild ones that are each 100 times as far from the median as the next.

        One label cannot show a rate, so its size says nothing of the mean. Any two of a size count in full.
        """
        (low, high), centre = self.usual_range(), self._centre
        labels = self.ends[np.argsort(-np.abs(self.ends - centre), kind="stable")]
        distances = np.abs(labels - centre)
        is_lone = ((labels < low) | (labels > high))[:-1] & (distances[:-1] > _LONE_GAP * distances[1:])
        others = labels[np.append(is_lone, False).argmin() :]
        return float(others.min()), float(others.max())

    def usual_range(self) -> tuple[float, float]:
        """The range without wild labels.

        The k labels farthest from the median, up to a twentieth of all, are wild if they are 10 k times as far as the
        next. An ordinary heavy tail has no such gap.
        """
        centre = self._centre
        inner = self.sample[:0]
        if self.count > len(self.ends):
            inner = self.sample[(self.sample > self.ends[_END_LABELS - 1]) & (self.sample < self.ends[_END_LABELS])]
        labels = np.concatenate([self.ends, inner])
        # A label at an end stands for itself, and a sampled one for its share of the others.
        sizes = np.append(np.ones(len(self.ends)), np.full(len(inner), self.count / len(self.sample)))
        order = np.argsort(-np.abs(labels - centre), kind="stable")
        distances = np.abs(labels[order] - centre)
        counts = np.cumsum(sizes[order])[:-1]
        are_apart = (distances[:-1] > _GAP_A_LABEL * counts * distances[1:]) & (counts <= _WILD_SHARE * self.count)
        # The rest must have a scale of their own, which labels that differ only by rounding do not.
        have_scale = distances[1:] > 1e-12 * np.maximum(abs(centre), np.minimum(distances[:-1], 1))
        usual = labels[order[np.flatnonzero(are_apart & have_scale).max(initial=-1) + 1 :]]
        return float(usual.min()), float(usual.max())
