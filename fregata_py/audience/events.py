"""An event log, with many rows for each person, as a table that has one."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class EventLog:
    ways: dict[str, str]
    """How each of the log's columns is summed. Saved models hold these words."""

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
    def checked(pairs: list[list[str]]) -> EventLog:
        if not all(isinstance(name, str) and way in _WAYS for name, way in pairs):
            raise ValueError("the log's columns are unknown")
        return EventLog({name: way for name, way in pairs})  # noqa: C416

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
        sums = {ids.name: F.min(ids.column), ROWS: F.count(F.lit(1))}
        sums |= {name: F.max(found[0]) for name in largest if name and (found := columns.lookup(log, name))}
        for name, (cells, field) in zip(self.ways, columns.find_all(log, list(self.ways), ""), strict=True):
            sums |= zip(self._outputs(name), _sums(self.ways[name], cells, field.dataType), strict=True)
        people = log.groupBy(key_of(ids).alias(KEY)).agg(*sums.values()).toDF(KEY, *sums)
        times = [self._outputs(name)[0] for name, way in self.ways.items() if way == _RECENCY]
        return _before_the_latest(people, times) if times else people


def key_of(ids: Ids) -> Column:
    return ids.as_text() if ids.is_text else ids.as_number()


def _sums(way: str, cells: Column, kind: T.DataType) -> list[Column]:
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


def _before_the_latest(people: DataFrame, times: list[str]) -> DataFrame:
    """Each person's last time becomes the days from it to the last in the log, so that a later log means the same."""
    own = dict(zip(people.columns, (each for each, _ in columns.find_all(people, people.columns, "")), strict=True))
    latest = people.agg(F.array(*(F.max(own[name]) for name in times)).alias("(latest)"))
    ages = {name: F.col("`(latest)`")[at] - own[name] for at, name in enumerate(times)}
    return columns.select(people.crossJoin(F.broadcast(latest)), own | ages)
