"""The worker's side of the load, which is a fit's one reading of its input."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fregata_py.arrow import batches, labels
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.labels import ColumnNames, LabelCounter, LabelCounts
from fregata_py.columns import levels
from fregata_py.columns.design import Design
from fregata_py.columns.terms import Term
from fregata_py.core import narrowing
from fregata_py.core.errors import InputError
from fregata_py.core.rows import NO_GROUP, Array, Arrays
from fregata_py.engine import digests
from fregata_py.engine.blocks import CARRIED, InputBlock

BLOCKS, LEVELS = 0, 1
"""The shards of what a load gives: packed blocks, and a table's packed counts of its levels."""
SMALL = 2
"""It is added to those in a partition that is small enough to go to the driver at once."""
CHECKSUM, SUMMARY = -2, -3
"""The shards of a partition's checksum, and of its `LoadSummary`."""

_BLOCK_VALUES = 1 << 22  # More would save little on a block's dictionaries, and each copy of it would take more memory.
_LIST_BLOCK_VALUES = 1 << 20  # Where rows have lists or crosses, whose values take several copies to read.
_BYTES_A_VALUE = 8  # About, in Arrow.


class Checksum(int):
    """Of a partition's rows. Every scan of its blocks passes it on, so that the driver sees if they have changed."""


class LoadSummary(NamedTuple):
    """Of one partition."""

    label_counts: LabelCounts
    values: int
    """How many features its rows have in all. For a table this is an estimate."""
    block_bytes: int
    level_bytes: int
    is_small: bool


@dataclass(frozen=True)
class Loader:
    layout: RowLayout
    design: Design | None
    """For a table."""
    numeric: bool
    """Whether labels are quantities, and not classes."""
    small_bytes: float = 0
    """The most that a small partition gives."""
    tag: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Spark would take two fits' equal plans for one entry of its cache, which the first to end would drop."""

    def load(self, index: int, partition: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
        """A mapper. It holds its first values until it knows whether the partition is small."""
        reading = _PartitionLoad(self)
        values, held = reading.values(partition), []
        for pair in values:
            held.append(pair)
            if sum(reading.sizes) > self.small_bytes:
                break
        is_small = sum(reading.sizes) <= self.small_bytes
        for shard, value in chain(held, values):
            yield shard + SMALL * is_small, value
        block_bytes, level_bytes = reading.sizes
        yield CHECKSUM, Checksum(reading.checksum)
        yield SUMMARY, LoadSummary(reading.labels.label_counts(), reading.count, block_bytes, level_bytes, is_small)

    @property
    def block_values(self) -> int:
        return _BLOCK_VALUES if self.design and self.design.is_flat else _LIST_BLOCK_VALUES


class _PartitionLoad:
    """One partition's blocks, and the running sums over them."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._levels: levels.TableCounter | None = None
        self.labels = LabelCounter(loader.layout.names, loader.numeric)
        self.checksum = 0
        self.count = 0
        """As `LoadSummary.values`."""
        self.sizes = [0, 0]
        """The bytes so far in `BLOCKS`, and in `LEVELS`."""

    def values(self, partition: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, memoryview]]:
        most = self._loader.block_values
        if design := self._loader.design:
            partition = batches.joined(partition, most * _BYTES_A_VALUE // 2)
            partition = (piece for batch in partition for piece in design.pieces(batch, most))
        for batch in batches.sliced(partition, most=most):
            yield self._packed(BLOCKS, self._block(_with_plain_labels(batch)))
            if self._levels and self._levels.held_bytes > levels.MOST_HELD_BYTES:
                yield self._packed(LEVELS, self._levels.counts())
                self._levels = None
        if self._levels:
            yield self._packed(LEVELS, self._levels.counts())

    def _packed(self, shard: int, value: Any) -> tuple[int, memoryview]:
        data = narrowing.dumps(value)
        self.sizes[shard] += len(data)
        return shard, data

    def _block(self, batch: pa.RecordBatch) -> InputBlock:
        layout, design = self._loader.layout, self._loader.design
        columns = _columns(self.labels.add(batch), layout.names)
        features: Any
        if design:
            features = design.prepared(batch)
            hashes = np.zeros(len(batch), np.uint64)
            self.count += len(batch) * sum(each.is_curve for each in design.columns)  # A row has two knots of each.
            self._levels = self._levels or levels.TableCounter(design)
            self._levels.add(features, self._noting(design.terms(features), hashes), columns["weight"])
        else:
            features = batches.read_rows(batch, layout)
            hashes = digests.of_rows(features)
            self.count += int(features.indptr[-1])
        self.checksum += digests.checksum(hashes, (each for name, each in columns.items() if name != "place"))
        return InputBlock(features, columns)

    def _noting(self, terms: Iterable[tuple[int, Term]], hashes: Array) -> Iterator[tuple[int, Term]]:
        """Gives the terms back, and adds each to its rows' hashes and to the count of values."""
        for owner, term in terms:
            if entries := int(np.count_nonzero(term.values)):
                hashes += digests.of_term(term)
                self.count += entries if term.codes is None else len(term.codes)
            yield owner, term


def _with_plain_labels(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not pa.types.is_dictionary(batch["label"].type):
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return pa.RecordBatch.from_pydict(columns | {"label": batch["label"].dictionary_decode()})


def _columns(batch: pa.RecordBatch, names: ColumnNames) -> Arrays:
    """As a block has them."""
    given = batch.schema.names
    found = dict(zip(("label", "weight"), labels.read(batch, names), strict=True))
    if "offset" in given:
        found["offset"] = labels.offsets(batch, names)
    if "group" in given:
        found["group"] = batch["group"].fill_null(NO_GROUP).to_numpy().view(np.uint64)
    if "validation" in given and batch["validation"].null_count:
        raise InputError(
            f"Column {names.validation!r} has the value null. It must be true for a validation row, and false for a "
            "training row."
        )
    for name in CARRIED:
        if name in given:
            found[name] = batch[name].to_numpy(zero_copy_only=False)
    return {name: np.array(column) for name, column in found.items()}  # Arrow's own arrays cannot be written to.
