"""What the training rows show of a column of times: its range, its periods, and which calendar parts have repeated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fregata_py.columns.cells import DAY
from fregata_py.columns.histograms import Ticks
from fregata_py.core.rows import Array

HOUR = DAY // 24
WEEKDAY_OF_DAY_0 = 3  # 1970 began on a Thursday, and Monday is 0.
_MOST_PERIODS = 48
_ROWS_A_PERIOD = 8
_FEWEST_PERIODS = 8  # Where there are so many different times.
_REPEATED_SHARE = 1 / 4  # Of a part's levels. So many show how far the part repeats, and then all of them count.
_START_SHARE = 1 / 32  # Of the range, at its start, within which trees see one time.
_LATER_SHARE = 1 / 1024  # Of the range, from the last time to the value of later ones,
_LEAST_LATER = 0.01  # and at least so many days, which float32 can tell.


class CalendarPart(NamedTuple):
    levels: list[str]
    cycle: int
    """The least time after which a level comes round again, in hours."""
    unit: str
    """NumPy's name for the length of a level."""


CALENDAR_PARTS = {
    "month": CalendarPart(
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"], 365 * 24, "M"
    ),
    "weekday": CalendarPart(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], 7 * 24, "D"),
    "hour": CalendarPart([f"{hour:02}" for hour in range(24)], 24, "h"),
}


def calendar(micros: Array) -> dict[str, Array]:
    """Each time's level of each part."""
    days = micros // DAY
    months = days.view("datetime64[D]").astype("datetime64[M]").view(np.int64)
    return {"month": months % 12, "weekday": (days + WEEKDAY_OF_DAY_0) % 7, "hour": micros % DAY // HOUR}


@dataclass(frozen=True)
class TimeCounts:
    """A bounded summary that does not depend on the rows' order or partitions."""

    ticks: Ticks
    """Of microseconds since 1970."""
    hours: dict[str, Array]
    """For each calendar part, a row for each level: the first hour that has it, and minus the last."""

    @staticmethod
    def of(micros: Array, weights: Array) -> TimeCounts:
        distinct, hours = np.unique(micros // HOUR), {}
        for part, levels in calendar(distinct * HOUR).items():
            hours[part] = np.full((len(CALENDAR_PARTS[part].levels), 2), 1 << 40)
            np.minimum.at(hours[part], levels, np.column_stack([distinct, -distinct]))
        return TimeCounts(Ticks.of(micros, weights), hours)

    def __add__(self, other: TimeCounts) -> TimeCounts:
        hours = {part: np.minimum(own, other.hours[part]) for part, own in self.hours.items()}
        return TimeCounts(self.ticks + other.ticks, hours)

    def repeated(self, since: float | None = None) -> dict[str, list[int]]:
        """For each calendar part, the levels that count.

        One that has not come round again cannot be told from its period. `since` is the day on which an earlier
        model's rows began.
        """
        found = {}
        for name, part in CALENDAR_PARTS.items():
            first, last = self.hours[name][:, 0], -self.hours[name][:, 1]
            has_repeated = last - (first if since is None else np.minimum(first, 24 * since)) >= part.cycle
            found[name] = np.flatnonzero(
                first <= last if has_repeated.mean() >= _REPEATED_SHARE else has_repeated
            ).tolist()
        return found

    def periods(self, rows: float) -> tuple[list[float], Array, Array]:
        """Runs of about equally many ticks: their starts and then the last time, in days; their middles; their weights.

        They hold whole levels of the longest calendar part that counts. A period that straddled two months would
        measure their difference at the boundary alone, where a smooth season has none.
        """
        ticks = self.ticks
        count = int(min(np.clip(rows // _ROWS_A_PERIOD, _FEWEST_PERIODS, _MOST_PERIODS), len(ticks.firsts)))
        edges = ticks.firsts[np.arange(count) * len(ticks.firsts) // count]
        unit = next((CALENDAR_PARTS[name].unit for name, levels in self.repeated().items() if len(levels) > 1), "us")
        if unit == "D" and len(np.unique(ticks.firsts // DAY)) > count:
            unit = "W"  # Over a few days each, weekdays would be compared only with their neighbours.
        edges = edges.view("datetime64[us]").astype(f"datetime64[{unit}]").astype("datetime64[us]").view(np.int64)
        edges = np.unique(np.maximum(edges, ticks.firsts[0]))
        starts = np.searchsorted(ticks.firsts, edges)
        weights = np.add.reduceat(ticks.weights, starts)
        middles = np.add.reduceat((ticks.firsts / DAY + ticks.lasts / DAY) / 2 * ticks.weights, starts) / weights
        return (np.append(edges, ticks.lasts[-1]) / DAY).tolist(), middles, weights

    def range_for_trees(self) -> list[float]:
        """In days. It starts past any odd first days, and ends just after the last time."""
        ticks = self.ticks
        first = int(ticks.firsts[int(_START_SHARE * len(ticks.firsts))]) / DAY
        last = int(ticks.lasts[-1]) / DAY
        return [first, last + max(_LATER_SHARE * (last - first), _LEAST_LATER)]
