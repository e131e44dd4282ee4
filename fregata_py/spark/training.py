"""The training rows as a learner sees them: counted once, and then scanned as often as it needs."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark.sql import DataFrame, SparkSession

from fregata_py.arrow.batches import ExampleReader
from fregata_py.arrow.labels import LabelCounts
from fregata_py.columns.choice import ChosenFeatures, Style
from fregata_py.columns.encoder import Encoder
from fregata_py.core.errors import RowsChangedError
from fregata_py.core.rows import Array
from fregata_py.spark import caching, encoding, handover, jvm, records, reduce, session, stash
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.progress import Progress, labelled
from fregata_py.spark.records import Mapper, Merger, Reader, RowCheck, ScanResult
from fregata_py.spark.source import FirstRows, FrameSource, Shards, Source
from fregata_py.spark.spool import Spool, SpoolFolder

if TYPE_CHECKING:
    from fregata_py.spark.scheduled import ScheduledTasks

Result = TypeVar("Result")
DRIVER_MERGE_BYTES = 16 << 20
"""The driver fetches and merges so many in about the time that Spark takes to start another stage."""
FrameOf = Callable[[Mapper], DataFrame]
Rescan = Callable[[Reader, Merger | None, float, int, float], ScanResult]
"""As `TrainingData.scan`, on values that an earlier mapper made."""


class Route(Enum):
    """How the partitions' values reach their merger. By the first two, that is on the driver."""

    FILES, FETCH, SHUFFLE = range(3)


@dataclass(frozen=True)
class TrainingData:
    source: Source
    first_rows: FirstRows
    row_check: RowCheck
    progress: Progress
    scheduled: ScheduledTasks | None = None
    """Set if the estimator has a scheduler."""
    classes: Array | None = None
    """The model's, or None for a regressor."""
    table: ChosenFeatures | None = None
    """Set for a table's raw columns."""
    sent_encoder: Broadcast[Encoder] | None = None
    spool: Spool | None = None
    """The source's rows as the count read them, until the fit's end."""

    @staticmethod
    def counted(
        source: Source, progress: Progress, numeric: bool, scheduled: ScheduledTasks | None, style: Style, spools: bool
    ) -> TrainingData:
        """The first jobs of every fit. `numeric` labels are quantities, not classes. `spools` asks for a spool."""
        if isinstance(source, FrameSource) and source.names.columns:
            folder = SpoolFolder.of(source.spark, progress.held) if spools and not scheduled else None
            label_counts, table, spool = encoding.counted(source, style, numeric, progress, folder)
            check = RowCheck(label_counts, source.names, numeric)
            return TrainingData(source, source.peek(), check, progress, scheduled, spool=spool).encoded(table)
        with progress.step("read the first rows", scans=0):
            first_rows = source.peek()
        with progress.step("count the labels"):
            label_counts = source.label_counts(numeric)
        if label_counts.width > first_rows.width:
            first_rows = replace(first_rows, width=label_counts.width, even=False)
        return TrainingData(source, first_rows, RowCheck(label_counts, source.names, numeric), progress, scheduled)

    def encoded(self, table: ChosenFeatures) -> TrainingData:
        """The broadcast outlives the fit, since standard errors can be asked for later."""
        first_rows, sent = replace(self.first_rows, width=table.encoder.width), table.encoder.for_workers()
        return replace(self, first_rows=first_rows, table=table, sent_encoder=Broadcast(self.spark, sent))

    @property
    def spark(self) -> SparkSession:
        return self.source.spark

    @property
    def slots(self) -> int | None:
        """How many tasks a stage should have to fill the cluster, where that is known."""
        return self.scheduled.slots if self.scheduled else session.slots(self.spark)

    @property
    def is_limited(self) -> bool:
        """Whether a scheduler limits how long a task may take, so that large partitions must be cut up."""
        return bool(self.scheduled and self.scheduled.is_limited)

    @property
    def label_counts(self) -> LabelCounts:
        return self.row_check.expected

    @property
    def width(self) -> int:
        """0 where features go by id or token."""
        return self.first_rows.width

    def reader(self, missing: bool = False) -> ExampleReader:
        """What turns a mapper's batches into `Examples`. With `missing`, NaN is let through."""
        layout = replace(self.source.layout(self.first_rows), missing=missing, encoder=self.sent_encoder)
        return ExampleReader(layout, self.classes, self.label_counts.weight_unit)

    def scan(
        self,
        mapper: Mapper,
        merger: Merger | None = None,
        most_bytes: float = 0,
        tasks: int = 1,
        sent: float = math.inf,
    ) -> ScanResult:
        """Map every partition and, with a merger, merge each shard in one of `tasks` tasks.

        `most_bytes` bounds the result, so that one too large for a single job is fetched in turns. `sent` bounds the
        bytes that all partitions give to be summed. A merger that is light enough for the driver should come with it.
        """
        return self._scan(self._records, partial(self.row_check.mapping, mapper), merger, most_bytes, tasks, sent)

    def route(self, sent: float) -> Route:
        """Of a scan whose partitions give so many bytes to be summed."""
        if sent < math.inf and session.shared_folder(self.spark):
            return Route.FILES
        return Route.FETCH if sent <= min(DRIVER_MERGE_BYTES, session.result_limit(self.spark) / 2) else Route.SHUFFLE

    @property
    def can_stash(self) -> bool:
        """Whether workers may write files, and are given tasks where Spark has cached their input."""
        return not (self.scheduled or session.is_connect(self.spark)) and session.may_write_files(self.spark)

    def rereading(self, mapper: Mapper) -> Rescan:
        """What scans the mapper's values, and makes them anew each time."""
        return lambda reader, *rest: self.scan(partial(records.chained, mapper, reader), *rest)

    @contextmanager
    def _cached(self, mapper: Mapper) -> Iterator[Rescan]:
        """As `rereading`, but Spark caches the values for the block, unless that is refused."""
        with self._run(self._records, partial(self.row_check.mapping, mapper)) as values, caching.kept(values) as kept:

            def scan(reader: Reader, *rest: Any) -> ScanResult:
                return self._scan(partial(reduce.map_frame, values), partial(records.reread, reader), *rest)

            yield scan if kept else self.rereading(mapper)

    @contextmanager
    def _stashed(self, mapper: Mapper) -> Iterator[Rescan]:
        """As `_cached`, but the values are on the executors' disks. A scan may raise `OutOfReachError`."""
        tag = uuid.uuid4().hex
        try:
            with self._cached(partial(stash.stashing, tag, mapper)) as scan:
                yield lambda reader, *rest: scan(partial(stash.redeeming, reader), *rest)
        finally:  # What this misses ends with its lease, and its failure must not hide the fit's result or error.
            with suppress(Exception), labelled(self.spark, "release the rows"):
                reduce.on_each_slot(self.spark, jvm.live_slots(self.spark), partial(stash.release, tag))

    @contextmanager
    def kept(self, mapper: Mapper) -> Iterator[Rescan]:
        """As `rereading`, but the values are stashed. Once a task cannot reach its own, Spark's cache holds them."""
        with ExitStack() as stack:
            current = stack.enter_context(self._stashed(mapper) if self.can_stash else self._cached(mapper))

            def scan(*args: Any) -> ScanResult:
                nonlocal current
                with suppress(stash.OutOfReachError):
                    return current(*args)
                stack.close()
                current = stack.enter_context(self._cached(mapper))
                return current(*args)

            yield scan

    def _run(self, frame_of: FrameOf, mapper: Mapper) -> AbstractContextManager[DataFrame]:
        """A mapper's records. A scheduler may compute them now, on its executors, and cache them for the block."""
        if not self.scheduled:
            return nullcontext(frame_of(mapper))
        return self.scheduled.placed(lambda guard: frame_of(guard(partial(records.or_mistake, mapper))))

    def _records(self, mapper: Mapper) -> DataFrame:
        if self.spool and self.spool.folder.is_open:
            return self.spool.map(self.spark, mapper)
        return self.source.map(mapper, self.first_rows)

    def _scan(
        self, frame_of: FrameOf, mapper: Mapper, merger: Merger | None, most_bytes: float, tasks: int, sent: float
    ) -> ScanResult:
        route, merger = self.route(sent), merger and partial(self.row_check.merging, merger)
        with ExitStack() as stack:
            if route is Route.FILES:
                folder = stack.enter_context(handover.scratch_folder(str(session.shared_folder(self.spark))))
                mapper, most_bytes, sent = partial(handover.leaving, folder, mapper), 0, 0
            results = stack.enter_context(self._run(frame_of, mapper))
            if merger and route is not Route.SHUFFLE:
                threads = min(tasks, session.slots(self.spark) or 1)
                return self.row_check.confirmed(reduce.merged_here(results, merger, most_bytes + sent, threads))
            results = reduce.merged(results, merger, tasks) if merger else results
            return self.row_check.confirmed(reduce.fetch(results, most_bytes))

    def shuffled(self, count: int, seed: int) -> TrainingData:
        return replace(self, source=self.source.shuffled(count, seed), spool=None)

    def coalesced(self, count: int) -> TrainingData:
        return replace(self, source=self.source.coalesced(count), spool=self.spool and self.spool.coalesced(count))

    def shards(self) -> Shards:
        """The partitions, for a swarm. Any shuffle is run now, so that no round's deadline has to cover it."""
        shards = self.source.shards(self.first_rows)
        jvm.run_earlier_stages(shards.rdd)
        return shards


def on_steady_rows(dataset: Any, fit: Callable[[Any], Result]) -> Result:
    """Fit a DataFrame or an RDD. If its rows turn out to change between reads, start again on a cached copy."""
    with suppress(RowsChangedError):
        return fit(dataset)
    own = dataset.select("*") if hasattr(dataset, "mapInArrow") else dataset.map(lambda row: row)
    with caching.kept(own) as cached:
        if not cached:
            raise RowsChangedError
        return fit(own)
