"""Blocks on the workers: binning rows before the shuffle, packing them after it, and reading a block back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.parts import Part
from deepforest_spark.blocks.survey import SurveyResult, row_hashes
from deepforest_spark.trees.bins import by_channel
from fregata_py.arrow.batches import ExampleReader
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.spark.broadcast import Broadcast

BINNED_SCHEMA = "target double, hash long, weight double, bins binary"  # RSP stratifies by the first.


def bin_rows(
    reader: ExampleReader, broadcast: Broadcast[SurveyResult], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    width, found = reader.layout.width, broadcast.get()
    step = max(1, parts.PART_BYTES // width)
    for examples in reader.examples(batches):
        for start in range(0, len(examples), step):
            some = examples.slice(start, min(start + step, len(examples)))
            bins = found.bins.apply(by_channel(some.rows, width, found.bins.width))
            rows = pa.Array.from_buffers(pa.binary(width), len(some), [None, pa.py_buffer(bins)]).cast(pa.binary())
            numbers = found.targets.encode(some.targets), row_hashes(some).view(np.int64), some.weights
            yield pa.record_batch([*map(pa.array, numbers), rows], ["target", "hash", "weight", "bins"])


def pack(width: int, block: int, batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
    done = 0
    for batch in filter(len, batches):
        rows = batch["bins"].cast(pa.binary())
        _, starts, data = rows.buffers()
        bins = np.frombuffer(data, np.uint8, len(rows) * width, np.frombuffer(starts, np.int32)[rows.offset])
        targets, weights, hashes = (batch[name].to_numpy() for name in ("target", "weight", "hash"))
        arrays = {"bins": bins.reshape(-1, width), "targets": targets, "weights": weights, "hashes": hashes}
        arrays["copied"] = batch["copied"].to_numpy(zero_copy_only=False)
        for part in parts.by_rows(block, parts.ROWS, arrays):
            yield part._replace(start=done + part.start)
        done += len(batch)


@dataclass(frozen=True)
class Block:
    bins: Array
    """The original features, then any class vectors."""
    targets: Array
    weights: Array
    copied: Array
    """The rows that may have a copy in another block."""
    fingerprint: Array
    """One int64: its rows' part of `SurveyResult.fingerprint`. It is 0 in a backup of format 1."""

    @staticmethod
    def read(stream: Iterable[Part], width: int, outputs: int) -> Block:
        """From its rows and then their class vectors, each with the last first."""
        block, cells = None, 0
        for part in stream:
            arrays = part.arrays()
            bins = arrays["bins"]
            span, cells = slice(part.start, part.start + len(bins)), cells + bins.size
            if block is None:
                targets, weights = np.zeros((2, span.stop))
                table, copied = np.zeros((span.stop, width), np.uint8), np.zeros(span.stop, bool)
                block = Block(table, targets, weights, copied, np.zeros(1, np.int64))
            if part.kind == parts.ROWS:
                block.bins[span, : bins.shape[1]] = bins
                block.targets[span], block.weights[span] = arrays["targets"], arrays["weights"]
                block.copied[span] = arrays.get("copied", True)
                block.fingerprint[:] += np.sum(arrays.get("hashes", 0))
            else:
                block.bins[span, width - bins.shape[1] :] = bins
        if not block or not (
            ((block.targets >= 0) & (block.targets < (outputs if outputs > 1 else 2**43))).all()
            and ((block.weights > 0) & (block.weights < np.inf)).all()
        ):
            raise InputError("A block's rows are damaged. If there is a checkpointDir, empty it.")
        if cells != block.bins.size:
            raise InputError(
                "A block's class vectors do not match its rows. Write the input to a table, and fit on that."
            )
        return block
