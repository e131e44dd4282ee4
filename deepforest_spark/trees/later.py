"""What trees predict for a time after their training rows.

Left to itself, a tree would give every later row the level of the last few days, however odd they were. So later times
have a value of their own, and a sample of the recent training rows takes that value in place of its own time. The
sample reaches as far back as is safe, by trial forecasts within the training range.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fregata_py.core.rows import Array, Csr

_MOVED_SHARE = 1 / 16  # Of rows that are spread evenly over time, so many take the later value.
_PERIODS = 64  # Of the training range.
_REACHES = 2, 4, 8, 16, 32  # How many periods back the sample may go. The longest is half of the range.
_HORIZON = 8  # The periods that a trial forecast is for.
_TOLERATED_ERROR = 2  # As a multiple of the least. There are few trials, and a long reach is the safer mistake.
_MOST_CLASSES = 32  # More are merged.


class LaterTime(NamedTuple):
    feature: int
    value: float
    """That the encoder gives to every later time."""
    start: float
    end: float
    """From `start` to `end`, a row's chance of being moved rises from 0. Past `end` it is certain."""
    last_chance: float

    def chances(self, times: Array) -> Array:
        """For each time, the chance that its row takes `value` instead. It is negative before `start`."""
        return np.where(times > self.end, 1.0, self.last_chance * (times - self.start) / (self.end - self.start))


def later_times(values: Mapping[int, float], rows: Csr, targets: Array, outputs: int) -> list[LaterTime]:
    """From a sample of the training rows. `values` has each time's feature, and its value for later times."""
    found = []
    for feature, value in values.items():
        entries, owners = _stored_times(rows, feature)
        times = rows.values[entries].astype(np.float64)
        if len(times) and (length := np.ptp(times)):
            periods = np.minimum((times - times.min()) / length * _PERIODS, _PERIODS - 1).astype(np.int64)
            reach = _best_reach(periods, targets[owners], outputs) / _PERIODS
            found.append(LaterTime(feature, value, times.max() - reach * length, times.max(), 2 * _MOVED_SHARE / reach))
    return found


def _stored_times(rows: Csr, feature: int) -> tuple[Array, Array]:
    """The entries that hold a time of this feature, and the row of each. A missing time is left out."""
    entries = np.flatnonzero(rows.indices == feature)
    entries = entries[~np.isnan(rows.values[entries])]
    return entries, np.searchsorted(rows.indptr, entries, "right") - 1


def _best_reach(periods: Array, targets: Array, outputs: int) -> int:
    """Each period of the second half forecasts the mean label of the next few, from the rows before it.

    Gives the longest reach that does nearly as well as any.
    """
    counts = np.bincount(periods, minlength=_PERIODS)
    sums = np.zeros((_PERIODS, min(outputs, _MOST_CLASSES)))
    if outputs == 1:
        sums[:, 0] = np.bincount(periods, targets - targets.mean(), _PERIODS)
    else:
        np.add.at(sums, (periods, targets.astype(np.int64) % _MOST_CLASSES), 1)

    def error(reach: int) -> float:
        total = 0.0
        ramp = np.arange(reach) + 0.5
        for now in range(_PERIODS // 2, _PERIODS):
            past = np.s_[now - reach : now]
            coming = np.s_[now : now + _HORIZON]
            if rows := counts[coming].sum():
                seen = ramp @ counts[past]
                forecast = ramp @ sums[past] / seen if seen else sums[:now].sum(axis=0) / counts[:now].sum()
                total += rows * np.square(sums[coming].sum(axis=0) / rows - forecast).sum()
        return total

    errors = {reach: error(reach) for reach in _REACHES}
    return max(reach for reach in _REACHES if errors[reach] <= _TOLERATED_ERROR * min(errors.values()))


def moved(rows: Csr, draws: Array, times: Sequence[LaterTime]) -> Csr:
    """The rows as trees train on them. Each has a draw from 0 to 1, so its times move together."""
    values = rows.values.copy()
    for time in times:
        entries, owners = _stored_times(rows, time.feature)
        values[entries[draws[owners] < time.chances(values[entries])]] = time.value
    return Csr(rows.indptr, rows.indices, values)
