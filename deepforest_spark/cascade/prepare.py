"""The start of every forest's fit: look at the rows, then cut them into blocks."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from deepforest_spark.cascade import jobs
from deepforest_spark.cascade.backup import Backup, Cache
from deepforest_spark.cascade.survey import Findings, Reader, Survey, sample_rate
from fregata_py._csr import Array
from fregata_py._errors import InputError
from fregata_py._keys import KINDS
from fregata_py.engine import session
from fregata_py.engine.journal import Journal
from fregata_py.engine.shipping import Shipped
from fregata_py.engine.source import FrameSource
from nodesel.shards import Dealer

_ROUNDS_A_LAYER = 4  # With a scheduler, so that there is something to select.


class Training:
    """The rows of one fit, with what is known of them so far."""

    def __init__(
        self, source: FrameSource, journal: Journal, seed: int, numeric: bool, dealer: Dealer | None = None
    ) -> None:
        self.spark, self.journal, self.seed, self._source = source.spark, journal, seed, source
        if source.keys:
            raise InputError(
                f"Column {source.names.features!r} holds {KINDS[source.keys]}, but a forest needs positions. "
                "If its items are values, cast it to array<double>. Otherwise hash them, or use a linear model."
            )
        self.glimpse, self.receipts = source.survey(journal, numeric)
        self.width, self.census = self.glimpse.width, self.receipts.expected
        if not self.width:
            raise InputError(f"Column {source.names.features!r} has no features. Check what builds it.")
        self.dealer = dealer
        self.slots = _ROUNDS_A_LAYER * dealer.width if dealer else session.slots(self.spark)
        self.threads = max(1, int(session.task_cpus(self.spark)))

    def survey(self, classes: Array | None, channels: int, most_bytes: int) -> Findings:
        layout = replace(self._source.layout(self.glimpse), missing=True)
        self.reader = Reader(layout, classes, self.census.weight_unit)
        rate = sample_rate(self.census.rows, self.width, most_bytes)
        survey = Survey(self.reader, channels, rate, self.seed)
        with self.journal.step("find the bins", reduces=1):
            (findings,), _ = self._source.scan(
                survey.scan, self.glimpse, self.receipts, 2048 * channels, survey.conclude
            )
            return findings

    def keeper(self, folder: str | None, params: dict[str, Any], findings: Findings) -> Cache:
        if not folder:
            return Cache()
        classes = None if self.reader.classes is None else self.reader.classes.tolist()
        data = {"row count": self.census.rows, "width": self.width, "list of classes": classes}
        return Backup(self.spark, folder, params, data | {"fingerprint": f"{findings.fingerprint:016x}"})

    def blocks(self, keeper: Cache, findings: Findings, count: int) -> DataFrame:
        shipped = keeper.enter_context(Shipped(self.spark, findings))
        return jobs.make_blocks(self._source.flat(self.glimpse), self.reader, shipped, count, self.seed)
