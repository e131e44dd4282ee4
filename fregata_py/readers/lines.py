"""Lines of text on an executor: batches of bounded size, decoded, and errors that say where they are."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.core.errors import InputError
from fregata_py.readers.cells import match, shown

LINE = "line"
FILE, BLOCK, ROW = ORDER = ("_file", "_block", "_row")  # Sorting by these gives the input's order.
_TRANSCODED_LINES = 4096
PIECE_BYTES = 1 << 23  # Parsing takes some twenty times the text's size.
_NOT_UTF8 = "it is not UTF-8 text. Pass its --encoding, such as cp1252 or utf-16, or name it *.gz if it is gzip."


class BadLine(Exception):
    """A fault in one row of a batch. `located` turns it into an InputError."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row = int(row)
        self.reason = reason

    def as_error(self, file: str, line: str) -> InputError:
        return InputError(f"{file}, line {shown(line)}: {self.reason}")


def file_name(uri: str) -> str:
    path = unquote(uri)
    return "/" + path[len("file:") :].lstrip("/") if path.startswith("file:") else path


@contextmanager
def located(batch: pa.RecordBatch) -> Iterator[None]:
    try:
        yield
    except BadLine as bad:
        has_file = FILE in batch.schema.names
        file = file_name(batch[FILE][bad.row].as_py()) if has_file else "The file changed while in use"
        raise bad.as_error(file, batch[LINE][bad.row].as_py()[:400].decode(errors="replace")) from None


def pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cut Spark's batches, which are sized in rows, by their bytes."""
    for batch in batches:
        piece = np.cumsum(pc.binary_length(batch[LINE]).to_numpy()) // PIECE_BYTES
        starts = [*np.flatnonzero(np.diff(piece, prepend=-1)).tolist(), len(batch)]
        for start, stop in pairwise(starts):
            yield batch.slice(start, stop - start)


def transcoded(files: Iterable[pa.RecordBatch], encoding: str, max_bytes: int) -> Iterator[pa.RecordBatch]:
    """From whole files, as `FILE` and `content`, to their lines in UTF-8."""
    for name, content in ((each[FILE][at], each["content"][at]) for each in files for at in range(len(each))):
        path, count = file_name(name.as_py()), 0
        stream = pa.input_stream(content.as_buffer(), compression="gzip" if path.endswith(".gz") else None)
        try:
            text = io.TextIOWrapper(stream, encoding)
            found = iter(partial(text.readline, max_bytes + 1), "")
            while lines := [line.removesuffix("\n").encode() for line in islice(found, _TRANSCODED_LINES)]:
                places = pa.repeat(name, len(lines)), np.zeros(len(lines), np.int64), count + np.arange(len(lines))
                yield pa.record_batch([pa.array(lines, pa.binary()), *places], [LINE, *ORDER])
                count += len(lines)
        except (UnicodeError, OSError) as error:
            raise InputError(f"{path} is damaged, or is not {encoding} text ({error}). Check --encoding.") from None


def decode(lines: pa.Array, max_bytes: int) -> pa.Array:
    """UTF-8 text without byte-order marks."""
    long = pc.binary_length(lines).to_numpy() > max_bytes
    if long.any():
        raise BadLine(int(long.argmax()), f"it is longer than the limit of {max_bytes >> 20} MiB. Use Parquet.")
    if (has_zero := match(lines, r"\x00")).any():
        raise BadLine(int(has_zero.argmax()), f"{_NOT_UTF8} If it is UTF-8, delete its NUL characters.")
    try:
        return pc.utf8_ltrim(pc.cast(lines, pa.string()), "\ufeff")
    except pa.ArrowInvalid:
        row = next(row for row, line in enumerate(lines.to_pylist()) if line.decode(errors="ignore").encode() != line)
        raise BadLine(row, _NOT_UTF8) from None
