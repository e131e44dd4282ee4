"""An event log, with many rows for each person, as a table that has one."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow.labels import ColumnNames
from fregata_py.audience.people import Ids
from fregata_py.columns import terms
from fregata_py.columns.design import Design
from fregata_py.core.errors import InputError
from fregata_py.spark import columns, table

ROWS = "(rows)"
KEY = "(person)"
_QUANTITY, _SHARE, _LEVELS, _LISTS, _SENTENCES, _RECENCY = _WAYS = (
    "quantity", "share", "levels", "lists", "sentences", "recency",
)  # fmt: skip
_END_SHARE = 0.99  # A log ends on the day by which so many people were last seen, so a wild date does not move it.
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class EventLog:
    ways: dict[str, str]
    """How each of the log's columns is summed. Saved models hold these words."""
    ends: dict[str, float] = field(default_factory=dict)
    """For each time's column among the people's, the day on which the training log ended."""

    @staticmethod
    def of(design: Design) -> EventLog:
        ways = {}
        for column in design.columns:
            if column.kind in (terms.MAP, terms.VECTOR):
                raise InputError(
                    f"Column {column.name!r} holds maps or vectors, which cannot be summed by person. Take it out, or "
                    "set sumRows=False."
                )
            if column.kind in (terms.TEXT, terms.CODE) or column.is_level or column.levels:
                ways[column.name] = _LEVELS
            else:
                by_kind = {terms.NUMBER: _QUANTITY, terms.BOOLEAN: _SHARE, terms.TOKEN_LIST: _LISTS}
                ways[column.name] = (by_kind | {terms.PROSE: _SENTENCES}).get(column.kind, _RECENCY)
        return EventLog(ways)

    @staticmethod
    def checked(facts: dict[str, Any]) -> EventLog:
        """From `to_json`'s."""
        if not all(isinstance(name, str) and way in _WAYS for name, way in facts["ways"]):
            raise ValueError("the log's columns are unknown")
        return EventLog(dict(facts["ways"]), {name: float(day) for name, day in facts["ends"]})

    def to_json(self) -> dict[str, Any]:
        return {"ways": list(self.ways.items()), "ends": list(self.ends.items())}

    def _outputs(self, name: str) -> list[str]:
        """The last stands for the column in a cross."""
        return {
            _QUANTITY: [f"sum({name})", f"avg({name})"],
            _SHARE: [f"avg({name})"],
            _RECENCY: [f"days since {name}"],
        }.get(self.ways[name], [name])

    @property
    def _summed_names(self) -> list[str]:
        return [ROWS, *(each for name in self.ways for each in self._outputs(name))]

    def names(self, given: ColumnNames) -> ColumnNames:
        """Those of the table of people, for the user's names of the log's columns."""
        monotone = {
            each: -sign if self.ways[name] == _RECENCY else sign
            for name, sign in given.monotone.items()
            for each in self._outputs(name)
        }
        return replace(
            given,
            columns=self._summed_names,
            categorical=(),
            curves=(),
            texts=[name for name, way in self.ways.items() if way in (_LEVELS, _LISTS, _SENTENCES)],
            crosses=[[self._outputs(name)[-1] for name in cross] for cross in given.crosses],
            monotone=monotone,
        )

    def is_summed(self, frame: DataFrame) -> bool:
        return set(self._summed_names) <= set(frame.columns)

    def people(self, log: DataFrame, ids: Ids, largest: list[str]) -> DataFrame:
        """A row for each person, with `KEY`, the id, the sums, and the greatest value of each of `largest`."""
        if self.is_summed(log):
            return log
        if log.isStreaming:
            raise InputError("This model sums each person's rows, so it cannot score a stream. Fit with sumRows=False.")
        people = self._sums(log, ids, largest)
        if not self._times:
            return people
        # A later log ends later. A few people's rows are no sign that it ends earlier.
        own = {
            name: cells
            for name, (cells, _) in zip(people.columns, columns.find_all(people, people.columns, ""), strict=True)
        }
        ends = (F.greatest(F.col("`(ends)`")[at], F.lit(self.ends.get(name))) for at, name in enumerate(self._times))
        ages = {name: end - own[name] for name, end in zip(self._times, ends, strict=True)}
        return columns.select(people.crossJoin(F.broadcast(self._ends_of(people))), own | ages)

    def with_ends(self, log: DataFrame, ids: Ids) -> EventLog:
        """It takes a job, if the log has times."""
        days = self._ends_of(self._sums(log, ids, [])).collect()[0][0] if self._times else []
        return replace(self, ends={name: day for name, day in zip(self._times, days, strict=True) if day is not None})

    @property
    def _times(self) -> list[str]:
        return [self._outputs(name)[0] for name, way in self.ways.items() if way == _RECENCY]

    def _sums(self, log: DataFrame, ids: Ids, largest: list[str]) -> DataFrame:
        """A time is still the person's last, in days since 1970."""
        sums = {ids.name: F.min(ids.column), ROWS: F.count(F.lit(1))}
        sums |= {name: F.max(found[0]) for name in largest if name and (found := columns.lookup(log, name))}
        for name, (cells, own) in zip(self.ways, columns.find_all(log, list(self.ways), ""), strict=True):
            sums |= zip(self._outputs(name), _aggregates(self.ways[name], cells, own.dataType), strict=True)
        return log.groupBy(key_of(ids).alias(KEY)).agg(*sums.values()).toDF(KEY, *sums)

    def _ends_of(self, people: DataFrame) -> DataFrame:
        days = (F.percentile(F.ceil(cells), _END_SHARE) for cells, _ in columns.find_all(people, self._times, ""))
        return people.agg(F.array(*days).alias("(ends)"))


def key_of(ids: Ids) -> Column:
    return ids.as_text() if ids.is_text else ids.as_number()


def _aggregates(way: str, cells: Column, kind: T.DataType) -> list[Column]:
    if way == _LEVELS:
        return [F.collect_list(F.coalesce(table.spelt(cells, kind), F.lit(terms.MISSING)))]
    if way == _LISTS:
        return [F.flatten(F.collect_list(cells))]
    if way == _SENTENCES:
        return [F.concat_ws(" ", F.sort_array(F.collect_list(cells)))]
    if way == _RECENCY:
        return [F.max(cells).cast("timestamp").cast("double") / _SECONDS_A_DAY]
    numbers = F.when(~F.isnan(cells.cast("double")), cells.cast("double"))
    return [F.sum(numbers), F.avg(numbers)] if way == _QUANTITY else [F.avg(numbers)]
