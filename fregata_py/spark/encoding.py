"""Fitting a table's encoder, in the scan that counts its labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from fregata_py.arrow.batches import joined
from fregata_py.arrow.labels import LabelCounter, LabelCounts, add_label_counts
from fregata_py.columns import choice
from fregata_py.columns.choice import ChosenFeatures, Style
from fregata_py.columns.levels import COUNTS_SCHEMA, CountingTask, TableCounts, TermCounts, last_count
from fregata_py.core.errors import InputError
from fregata_py.spark import caching, reduce, session
from fregata_py.spark.progress import Progress
from fregata_py.spark.source import FrameSource
from fregata_py.spark.spool import Spool, SpoolFolder, SpoolWriter
from fregata_py.spark.table import TableColumns

_LEVEL_BYTES = 100
_FEW_TASKS = 16  # The driver adds up the counts of so many. Those of more are added on an executor.

Counted = tuple[LabelCounts, TableCounts, list[str | None]]
"""The last has the path of each task's spool."""


def counted(
    source: FrameSource, style: Style, numeric: bool, progress: Progress, folder: SpoolFolder | None
) -> tuple[LabelCounts, ChosenFeatures, Spool | None]:
    assert isinstance(source.features, TableColumns)
    slots = session.slots(source.spark)
    with progress.step("count the labels and levels"):
        task, is_few = CountingTask(source.features.design, source.names), slots and 2 * slots <= _FEW_TASKS
        tasks, add = _FEW_TASKS if is_few else max(256, 2 * (slots or 0)), partial(_add, task)
        count = partial(_count, task, numeric, folder.writer() if folder else None)
        parts = source.coalesced(tasks).map(count, source.peek())
        label_counts, counts, paths = add(iter(reduce.fetch(parts if is_few else reduce.merged(parts, add, 1))))
    source.check(label_counts)
    if crowded := {at for at, term in enumerate(counts.terms) if not term.is_whole}:
        with progress.step("count the levels of the largest columns", shuffles=1):
            _count_in_spark(source, task, counts, {at: style.counted(counts.terms[at].role) for at in crowded})
    for term in counts.terms:
        task.check(term)
    found = choice.chosen(task.design, counts, style, label_counts.weights.sum())
    if not found.encoder.width:
        raise InputError("featuresCols give no feature: they are empty, or no level recurs. Add other columns.")
    return label_counts, found, folder.holding(paths) if folder else None


def _count(
    task: CountingTask, numeric: bool, writer: SpoolWriter | None, index: int, batches: Iterable[pa.RecordBatch]
) -> list[tuple[int, Counted]]:
    counter, batches = LabelCounter(task.names, numeric), joined(batches)
    counts = task.count(map(counter.add, writer.passing(batches) if writer else batches))
    return [(0, (counter.label_counts(), counts, [writer.path] if writer else []))]


def _add(task: CountingTask, parts: Iterator[Counted]) -> Counted:
    label_counts, counts, paths = [], TableCounts([], {}), []
    for more_labels, more, more_paths in parts:
        paths += more_paths
        label_counts.append(more_labels)
        counts += more
    return add_label_counts(label_counts, task.names), counts, paths


def _count_in_spark(source: FrameSource, task: CountingTask, counts: TableCounts, limits: dict[int, int]) -> None:
    """Spark's aggregate spills to disk, so it is exact at any size. Only the features that are kept leave it."""
    by_batch = source.flat(source.peek()).mapInArrow(partial(task.by_batch, set(limits)), COUNTS_SCHEMA)
    sums = (F.sum(name).alias(name) for name in ("rows", "total"))
    features = caching.reusable(by_batch.groupBy("term", "id", "place", "name").agg(*sums))
    histogram = np.array(features.groupBy("term", "rows").count().collect(), float).reshape(-1, 3)
    kept = F.lit(False)
    for at, most in limits.items():
        _, rows, many = histogram[histogram[:, 0] == at].T
        last, room = last_count(rows, many, most)
        counts.terms[at].is_whole = not last
        # Ids are even over 63 bits, so a bound on them keeps about so many of those that tie.
        bound = int(room / max(many[rows == last].sum(), 1) * 2**63)
        kept |= (F.col("term") == at) & ((F.col("rows") > last) | ((F.col("rows") == last) & (F.col("id") < bound)))
    found = reduce.map_frame(features.where(kept), lambda _, batches: [(0, list(batches))])
    parts: dict[int, list[TermCounts]] = {at: [] for at in limits}
    for batch in (batch for each in reduce.fetch(found, _LEVEL_BYTES * sum(limits.values())) for batch in each):
        arrays: Any = [batch[name].to_numpy() for name in ("id", "rows", "total", "place")]
        whole, terms = TermCounts(0, 0, *arrays, batch["name"].cast(pa.large_string())), batch["term"].to_numpy()  # type: ignore[call-arg]
        for at in limits:
            parts[at].append(whole.take(np.flatnonzero(terms == at)))
    for at, term in ((at, counts.terms[at]) for at in limits):
        counts.terms[at] = TermCounts.summed([TermCounts(term.owner, term.role), *parts[at]], np.inf)
        counts.terms[at].is_whole = term.is_whole
