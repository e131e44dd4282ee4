"""What the training rows show of a column of times: its range, its periods, and which calendar parts have repeated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fregata_py.columns.cells import DAY
from fregata_py.core.rows import Array

_HOUR = DAY // 24
_MOST_TICKS = 4096
_MOST_PERIODS = 48
_ROWS_A_PERIOD = 8
_FEWEST_PERIODS = 8  # Where there are so many different times.
_END_SHARE = 1 / 32  # Of the range, at each end, within which trees see one time.


class CalendarPart(NamedTuple):
    levels: list[str]
    cycle: int
    """The least time after which a level comes round again, in hours."""


CALENDAR_PARTS = {
    "month": CalendarPart(
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"], 365 * 24
    ),
    "weekday": CalendarPart(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], 7 * 24),
    "hour": CalendarPart([f"{hour:02}" for hour in range(24)], 24),
}


def calendar(micros: Array) -> dict[str, Array]:
    """Each time's level of each part."""
    days = micros // DAY
    months = days.view("datetime64[D]").astype("datetime64[M]").view(np.int64)
    return {"month": months % 12, "weekday": (days + 3) % 7, "hour": micros % DAY // _HOUR}


@dataclass(frozen=True)
class TimeCounts:
    """A bounded summary that does not depend on the rows' order or partitions. Times are microseconds since 1970.

    A tick is a time less its last `shift` bits, and the shift is the least that leaves few enough ticks.
    """

    shift: int
    firsts: Array
    """The earliest time in each tick, ascending."""
    lasts: Array
    weights: Array
    hours: dict[str, Array]
    """For each calendar part, a row for each level: the first hour that has it, and minus the last."""

    @staticmethod
    def of(micros: Array, weights: Array) -> TimeCounts:
        times, at = np.unique(micros, return_inverse=True)
        distinct, hours = np.unique(times // _HOUR), {}
        for part, levels in calendar(distinct * _HOUR).items():
            hours[part] = np.full((len(CALENDAR_PARTS[part].levels), 2), 1 << 40)
            np.minimum.at(hours[part], levels, np.column_stack([distinct, -distinct]))
        return TimeCounts(0, times, times, np.bincount(at, weights, len(times)), hours)._bounded()

    def __add__(self, other: TimeCounts) -> TimeCounts:
        order = np.argsort(np.append(self.firsts, other.firsts), kind="stable")
        ticks = (np.append(getattr(self, name), getattr(other, name))[order] for name in ("firsts", "lasts", "weights"))
        hours = {part: np.minimum(own, other.hours[part]) for part, own in self.hours.items()}
        return TimeCounts(max(self.shift, other.shift), *ticks, hours)._bounded()  # type: ignore[call-arg, arg-type]

    def _bounded(self) -> TimeCounts:
        if not len(self.firsts):
            return self
        shift = self.shift
        while np.count_nonzero(changes := np.diff(self.firsts >> shift)) >= _MOST_TICKS:
            shift += 1
        starts = np.append(0, 1 + np.flatnonzero(changes))
        lasts, weights = np.maximum.reduceat(self.lasts, starts), np.add.reduceat(self.weights, starts)
        return TimeCounts(shift, self.firsts[starts], lasts, weights, self.hours)

    def repeated(self) -> dict[str, list[int]]:
        """For each calendar part, the levels that have come round again. Any other cannot be told from its period."""
        spans = {part: -hours.sum(axis=1) for part, hours in self.hours.items()}
        return {part: np.flatnonzero(spans[part] >= each.cycle).tolist() for part, each in CALENDAR_PARTS.items()}

    def periods(self, rows: float) -> tuple[list[float], Array, Array]:
        """Runs of equally many ticks: their starts and then the last time, in days; their middles; their weights."""
        count = int(min(np.clip(rows // _ROWS_A_PERIOD, _FEWEST_PERIODS, _MOST_PERIODS), len(self.firsts)))
        starts = np.arange(count) * len(self.firsts) // count
        weights = np.add.reduceat(self.weights, starts)
        middles = np.add.reduceat((self.firsts / DAY + self.lasts / DAY) / 2 * self.weights, starts) / weights
        return (np.append(self.firsts[starts], self.lasts[-1]) / DAY).tolist(), middles, weights

    def inner_range(self) -> list[float]:
        """In days. A tree gives later rows the level of its last leaf, which must not be that of a few odd days."""
        margin = int(_END_SHARE * len(self.firsts))
        return [int(self.firsts[margin]) / DAY, int(self.lasts[-1 - margin]) / DAY]
