"""Blocks on the workers: binning rows before the shuffle, packing them after it, and reading a block back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.parts import Part
from deepforest_spark.blocks.survey import SurveyResult, as_trained_on, row_hashes
from deepforest_spark.trees.bins import by_channel
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.copies import cell_hashes
from fregata_py.arrow.labels import ColumnNames
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import mixed
from fregata_py.core.rows import Array, Examples
from fregata_py.engine.partitions import Shared

_PIECES_A_BATCH = 4096
_MARKS = "groups", "flags", "offsets"


def binned_schema(names: ColumnNames, found: SurveyResult) -> str:
    """RSP stratifies by the first columns."""
    flag = "flags boolean, " if names.validation else ""
    group = "groups long, " if names.group or found.folding.grid else ""
    offset = "offsets double, " if names.offset else ""
    return f"{flag}target double, hash long, weight double, {group}{offset}bins binary"


def bin_rows(width: int, surveyed: Shared, partition: Iterable[Examples]) -> Iterator[pa.RecordBatch]:
    """A row's bytes are its dense bins, and then its sparse entries."""
    found = surveyed.get()
    step = max(1, parts.PART_BYTES // max(found.bins.layout.dense * (width // found.bins.width), 1))
    for examples in partition:
        for start in range(0, len(examples), step):
            some = examples.slice(start, min(start + step, len(examples)))
            cells = found.bins.apply(by_channel(as_trained_on(some.rows, found.later_times), width, found.bins.width))
            rows = _as_bytes(np.arange(len(some) + 1) * (cells.dense.size // len(some)), cells.dense)
            if found.bins.layout.sparse:
                rows = pc.binary_join_element_wise(rows, _as_bytes(4 * cells.indptr, cells.entries), b"")
            yield from _with_numbers(rows, some, found.folding.keys(cells, some.groups), found)


def _with_numbers(
    bins: pa.Array, examples: Examples, keys: Array | None, found: SurveyResult
) -> Iterator[pa.RecordBatch]:
    """The rows in `binned_schema`. A counted row is given once for each of its pieces."""
    offsets = examples.targets[:, 1] if examples.targets.ndim == 2 else None
    examples = found.targets.loss.without_offsets(examples)
    pieces = found.counts.pieces(examples.weights) if found.counts else np.ones(len(examples), np.int64)
    hashes = row_hashes(examples).view(np.int64)
    columns = {
        "flags": examples.flags,
        "target": found.targets.encode(examples.targets),
        "hash": hashes,
        "weight": found.cap.applied(examples).weights / pieces,
        "groups": None if keys is None else keys.view(np.int64),
        "offsets": offsets,
        "bins": bins,
    }
    columns = {name: column for name, column in columns.items() if column is not None}
    yield pa.RecordBatch.from_pydict(columns)
    if found.counts:  # Only a row's first piece counts in the fingerprint.
        others = pa.RecordBatch.from_pydict(columns | {"hash": np.zeros_like(hashes)})
        rows, step = np.repeat(np.arange(len(pieces)), pieces - 1), max(len(pieces), _PIECES_A_BATCH)
        yield from (others.take(rows[start : start + step]) for start in range(0, len(rows), step))


def _as_bytes(starts: Array, data: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(starts.astype(np.int32)), pa.py_buffer(data.reshape(-1))]
    return pa.Array.from_buffers(pa.binary(), len(starts) - 1, buffers)


def _as_cells(rows: pa.Array, width: int) -> Cells:
    _, starts, data = rows.buffers()
    starts = np.frombuffer(starts, np.int32)[rows.offset : rows.offset + len(rows) + 1].astype(np.int64)
    data = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
    if len(data) == len(rows) * width:
        return Cells.of(data.reshape(len(rows), width))
    lengths = np.diff(starts) - width
    is_dense = np.repeat(np.tile([True, False], len(rows)), np.c_[np.full(len(rows), width), lengths].ravel())
    return Cells.of(data[is_dense].reshape(len(rows), width), lengths // 4, data[~is_dense].view(np.uint32))


def pack(width: int, block: int, batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
    """`width` is that of the dense bins."""
    done = 0
    for batch in filter(len, batches):
        targets, weights, hashes = (batch[name].to_numpy() for name in ("target", "weight", "hash"))
        arrays = {"targets": targets, "weights": weights, "hashes": hashes}
        for name in "copies", *_MARKS:
            if name in batch.schema.names:
                arrays[name] = batch[name].to_numpy(zero_copy_only=False)
        for part in parts.of_cells(block, _as_cells(batch["bins"].cast(pa.binary()), width), arrays):
            yield part._replace(start=done + part.start)
        done += len(batch)


def packed(width: int, surveyed: Shared, dense_width: int, partition: Iterable[Examples]) -> Iterator[Part]:
    """Some rows, binned, in parts that have no order yet."""
    return pack(dense_width, 0, bin_rows(width, surveyed, partition))


def dealt_in_memory(count: int, seed: int, task: int, stream: Iterable[Part]) -> Iterator[Part]:
    """Blocks from all the `packed` rows. Their order is random, and follows from their contents and the seed alone."""
    found = [part.arrays() for part in stream]
    cells = Cells.joined(found)
    names = [name for name in ("targets", "weights", "hashes", *_MARKS) if name in found[0]]
    arrays = {name: np.concatenate([each[name] for each in found]) for name in names}
    del found
    keys = of_bins = cell_hashes(cells, cells.dense.shape[1])
    for array in arrays.values():
        keys = mixed(keys + (array.astype(np.uint64) if array.dtype == bool else array.view(np.uint64)))
    order = np.random.default_rng(seed % 2**64).permutation(np.argsort(keys))
    if count > 1:
        _, owners, copies = np.unique(of_bins, return_inverse=True, return_counts=True)
        arrays["copies"] = copies[owners]
    for block in range(count):
        rows = order[block::count]
        yield from parts.of_cells(block, cells.take(rows), {name: array[rows] for name, array in arrays.items()})


@dataclass(frozen=True)
class Block:
    cells: Cells
    """The original features, with any class vectors."""
    targets: Array
    weights: Array
    fingerprint: Array
    """One int64: its rows' part of `SurveyResult.fingerprint`. It is 0 in a backup of format 1."""
    copies: Array | None = None
    """How often each row's bins occur in all the blocks. A single block needs none, and older backups have none."""
    groups: Array | None = None
    """What each row's fold goes by, where that is not its features."""
    flags: Array | None = None
    """Whether each row is one of the user's validation rows, if there are any."""
    offsets: Array | None = None
    """Those that were taken out of the targets and the weights."""

    @staticmethod
    def read(stream: Iterable[Part], layout: CellLayout, outputs: int) -> Block:
        """From its rows and then their class vectors, each with the last first."""
        dense, filled, entries, fingerprint = None, 0, [], np.zeros(1, np.int64)
        marks: dict[str, list[Array]] = {name: [] for name in _MARKS}
        for part in stream:
            arrays = part.arrays()
            bins = arrays["bins"]
            span, filled = slice(part.start, part.start + len(bins)), filled + bins.size
            if dense is None:
                dense, lengths = np.zeros((span.stop, layout.dense), np.uint8), np.zeros(span.stop, np.int64)
                targets, weights, copies = np.zeros((3, span.stop))
            if part.kind == parts.ROWS:
                dense[span, : bins.shape[1]], lengths[span] = bins, arrays.get("lengths", 0)
                targets[span], weights[span] = arrays["targets"], arrays["weights"]
                copies[span] = arrays.get("copies", 0)
                entries.append(arrays.get("entries", np.zeros(0)).astype(np.uint32, copy=False))
                fingerprint += np.sum(arrays.get("hashes", 0))
                for name in marks.keys() & arrays.keys():
                    marks[name].insert(0, arrays[name])
            else:
                dense[span, layout.dense - bins.shape[1] :] = bins
        if dense is None or not (
            (cells := Cells.of(dense, lengths, np.concatenate(entries[::-1]))).fits(layout)
            and ((targets >= 0) & (targets < (outputs if outputs > 1 else 2**43))).all()
            and ((weights > 0) & (weights < np.inf)).all()
        ):
            raise InputError("A block's rows are damaged. If there is a checkpointDir, empty it.")
        if filled != dense.size:
            raise InputError(
                "A block's class vectors do not match its rows. Write the input to a table, and fit on that."
            )
        groups, flags, offsets = (np.concatenate(each) if each else None for each in marks.values())
        groups = None if groups is None else groups.view(np.uint64)
        return Block(cells, targets, weights, fingerprint, copies if copies.all() else None, groups, flags, offsets)
