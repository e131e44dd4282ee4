"""A population as training data, whose label is whether a row is a seed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fregata_py.arrow.labels import ColumnNames
from fregata_py.audience.tasks import SeedLabeller
from fregata_py.spark.records import Mapper
from fregata_py.spark.source import FirstRows, FrameSource, Shards

_SHARES = 1 << 20


class SeededSource(FrameSource):
    """Rows are labelled on the workers, so the population is never joined or shuffled for it."""

    def __init__(
        self, frame: DataFrame, names: ColumnNames, key: Column, labeller: SeedLabeller, share: float, seed: int
    ) -> None:
        """About `share` of the people are `held`, with all their rows."""
        held = F.pmod(F.xxhash64(key, F.lit(str(seed))), F.lit(_SHARES)) < round(share * _SHARES)
        super().__init__(frame, names, carried={"person": key, "held": held})
        self.labeller = labeller

    def map(self, mapper: Mapper, first_rows: FirstRows | None) -> DataFrame:
        return super().map(partial(self.labeller.before, mapper), first_rows)

    def shards(self, first_rows: FirstRows) -> Shards:
        rows, labeller = super().shards(first_rows), self.labeller
        read = rows.to_batches
        return replace(rows, to_batches=lambda items: labeller.labelled(read(items)))
