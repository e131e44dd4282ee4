"""Features that go by a 64-bit id or a token. Saved models depend on these hashes: never change them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from fregata_py.core.errors import InputError
from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array, Csr, offsets

IDS, TOKENS = "ids", "tokens"
KINDS = {"": "vectors", IDS: "64-bit ids", TOKENS: "string tokens"}
RESERVED = np.iinfo(np.int64).min

_U = np.uint64
_P1, _P2, _P3 = _U(0x9E3779B185EBCA87), _U(0xC2B2AE3D27D4EB4F), _U(0x165667B19E3779F9)
_P4, _P5, _SEED = _U(0x85EBCA77C2B2AE63), _U(0x27D4EB2F165667C5), _U(42)


def hashed(tokens: pa.Array) -> Array:
    """XXH64 of each token's UTF-8 bytes with seed 42, which is what Spark's `xxhash64` gives."""
    tokens = tokens.cast(pa.large_string())
    result = np.empty(len(tokens), np.uint64)
    if len(tokens):
        _, ends, text = tokens.buffers()
        ends = np.frombuffer(ends, np.int64, len(tokens) + 1, 8 * tokens.offset).copy()
        _hash_all(read_only(np.frombuffer(text or b"", np.uint8)), ends, result)
    return read_only(result.view(np.int64))


def read_only(array: Array) -> Array:
    array.flags.writeable = False  # As Arrow's own views are: one array type means one compilation.
    return array


NO_VALUES = read_only(np.zeros(0))


def gathered(starts: Array, lengths: Array, keys: Array, value_starts: Array, values: Array) -> Csr:
    """Rows without zeros, in which a repeated id has the sum of its values. With no values, each id counts 1."""
    room, bits = int(lengths.sum()) + 1, int(4 * lengths.max(initial=1)).bit_length()
    kept = np.zeros(len(starts) + 1, np.int64), np.empty(room, np.int64), np.empty(room)
    if not _gather(starts, lengths, keys, value_starts, values, np.full(1 << bits, -1), _U(64 - bits), *kept):
        raise InputError(f"The feature id {RESERVED} is reserved. Give that feature another id.")
    return Csr(*kept).slice(0, len(starts))


def keyed_rows(rows: Iterable[Any], kind: str) -> Csr:
    """From lists of ids or tokens, or dicts of them to values."""
    values: list[Any] = []
    wanted, keys, lengths = str if kind == TOKENS else Integral, [], []
    for row in rows:
        is_list = isinstance(row, Iterable) and not isinstance(row, str)
        found = list(row) if is_list else []
        if not is_list or not all(isinstance(key, wanted) for key in found):
            raise InputError(f"The model was trained on {KINDS[kind]}. Give a list or a dict of them, not {row!r:.80}.")
        keys += found
        values += row.values() if isinstance(row, Mapping) else [1.0] * len(found)
        lengths.append(len(found))
    ids = hashed(pa.array(keys, pa.string())) if kind == TOKENS else read_only(np.array(keys, np.int64))
    numbers, sizes = read_only(np.array(values, np.float64)), np.array(lengths, np.int64)
    if not np.isfinite(numbers).all():
        raise InputError("A feature's value is null, NaN or infinite. Leave that feature out.")
    return gathered(offsets(sizes)[:-1], sizes, ids, offsets(sizes)[:-1], numbers)


def mixed(words: Array) -> Array:
    """A one-to-one scramble of uint64s."""
    words = (words ^ words >> _U(32)) * _U(0x9E3779B97F4A7C15)
    words = (words ^ words >> _U(32)) * _U(0xD6E8FEB86659FD93)
    return words ^ words >> _U(32)


mix = inlined(mixed)
"""The same for one word, in a kernel."""


@lean
def _gather(
    starts: Array, lengths: Array, keys: Array, value_starts: Array, values: Array,
    places: Array, shift: np.uint64, indptr: Array, kept_keys: Array, kept_values: Array,
) -> bool:  # fmt: skip
    """`places` is a hash table of positions in the output. Those before the row's start count as empty."""
    size, mask, sound = 0, _U(len(places) - 1), True
    for row in range(len(starts)):
        first = size
        for j in range(lengths[row]):
            key = keys[_U(starts[row] + j)]
            value = values[_U(value_starts[row] + j)] if len(values) else 1.0
            sound &= key != RESERVED
            if value == 0:
                continue
            at = _U(key) * _P1 >> shift
            while places[at] >= first and kept_keys[_U(places[at])] != key:
                at = at + _U(1) & mask
            if places[at] >= first:
                kept_values[_U(places[at])] += value
            else:
                places[at], kept_keys[_U(size)], kept_values[_U(size)] = size, key, value
                size += 1
        indptr[row + 1] = size
    return sound


@inlined
def _rotated(word: Any, bits: int) -> Any:
    return word << _U(bits) | word >> _U(64 - bits)


@lean
def _word(text: Array, at: int, size: int) -> Any:
    word = _U(0)
    for byte in range(size):
        word |= _U(text[_U(at + byte)]) << _U(8 * byte)
    return word


@lean
def _round(lane: Any, word: Any) -> Any:
    return _rotated(lane + word * _P2, 31) * _P1


@lean
def _hash_all(text: Array, ends: Array, result: Array) -> None:
    for token in range(len(result)):
        at, end, total = ends[token], ends[token + 1], _SEED + _P5
        if end - at >= 32:
            a, b, c, d = _SEED + _P1 + _P2, _SEED + _P2, _SEED, _SEED - _P1
            while end - at >= 32:
                a, b = _round(a, _word(text, at, 8)), _round(b, _word(text, at + 8, 8))
                c, d = _round(c, _word(text, at + 16, 8)), _round(d, _word(text, at + 24, 8))
                at += 32
            total = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
            for lane in a, b, c, d:
                total = (total ^ _round(_U(0), lane)) * _P1 + _P4
        total += _U(end - ends[token])
        while end - at >= 8:
            total = _rotated(total ^ _round(_U(0), _word(text, at, 8)), 27) * _P1 + _P4
            at += 8
        if end - at >= 4:
            total = _rotated(total ^ _word(text, at, 4) * _P1, 23) * _P2 + _P3
            at += 4
        for byte in range(at, end):
            total = _rotated(total ^ _U(text[byte]) * _P5, 11) * _P1
        total = (total ^ total >> _U(33)) * _P2
        total = (total ^ total >> _U(29)) * _P3
        result[token] = total ^ total >> _U(32)
