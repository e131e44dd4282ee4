"""Exactly the best n rows of a frame, with no machine that sees them all."""

from __future__ import annotations

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fregata_py.spark import caching, session

_FEW = 100_000  # One task may rank this many.


def best(shortlists: DataFrame, size: int) -> DataFrame:
    """By `rank`, then `person`. A person who has several rows counts once, by the best."""
    if slots := session.slots(shortlists.sparkSession):  # Here nothing would merge Spark's 200 small partitions.
        shortlists = shortlists.repartition(max(slots, min(size // (10 * _FEW), 200)), "person")
    top = shortlists.groupBy("person").agg(
        F.max("rank").alias("rank"), F.max("score").alias("score"), F.min("id").alias("id")
    )
    people, order = caching.reusable(top), F.struct("rank", "person")
    last = _last(people, size, order)
    if last is not None:
        people = people.where(
            order >= F.struct(*(F.lit(last[name]).cast("long").alias(name) for name in ("rank", "person")))
        )
    return people.orderBy(F.desc("rank"), F.desc("person"))


def _last(rows: DataFrame, size: int, order: Column) -> dict[str, int] | None:
    """The key of the last row to take, or None for all. Histograms narrow it down, 16 bits of the key at a time."""
    for name, shift in ((name, shift) for name in ("rank", "person") for shift in (48, 32, 16, 0)):
        if size <= _FEW:
            break
        bucket = F.shiftright(name, shift)
        for value, count in sorted(map(tuple, rows.groupBy(bucket).count().collect()), reverse=True):
            if size <= count:
                rows = rows.where(bucket == value)
                break
            size -= count
        else:
            return None
    last = rows.select("rank", "person").orderBy(F.desc("rank"), F.desc("person")).limit(size).agg(F.min(order)).first()
    return last[0].asDict() if last and last[0] else None
