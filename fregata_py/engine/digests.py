"""Hashes of rows: to prove that two reads gave the same rows, and to deal them out by their contents."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from fregata_py.columns.terms import Term
from fregata_py.core.hashing import mix, mixed
from fregata_py.core.jit import lean
from fregata_py.core.rows import NO_GROUP, Array, Csr, Examples, Matrix, grown
from fregata_py.core.vocabulary import Vocabulary

_NOISY_BITS = 32  # The end of a double, in which a column that Spark sums can differ from run to run.
_MOST_REMEMBERED = 1 << 22  # Different rows, whose copies a task is numbering. They take about 200 MB.
_ODD = np.uint64(0x9E3779B185EBCA87)


def of_rows(rows: Csr, dropped_bits: int = _NOISY_BITS) -> Array:
    """For each row, the sum of a hash of each entry, so that the entries' order plays no part."""
    sums = np.zeros(len(rows), np.uint64)
    indices = np.zeros(0, np.int64) if isinstance(rows, Matrix) else np.require(rows.indices, np.int64, ["C", "W"])
    bits = np.require(rows.values, np.float64, ["C", "W"]).view(np.uint64)
    _sum_entries(rows.indptr, indices, bits, np.uint64(dropped_bits), sums)
    return sums


def of_term(term: Term) -> Array:
    """The same for a term, whose ids are hashes already."""
    if term.indptr is not None:
        return of_rows(term.rows())
    hashes = (term.ids.view(np.uint64) | np.uint64(1)) * _rounded(term.values)
    return hashes if term.codes is None else hashes.take(term.codes)


def checksum(features: Array, others: Iterable[Array]) -> int:
    """Of some rows in any order, from a hash of each one's features, and its other columns. Checksums add up."""
    for column in others:
        features = mixed(features) + (_rounded(column) if column.dtype.kind == "f" else column.astype(np.uint64))
    return int(mixed(features).sum())


def _rounded(values: Array) -> Array:
    bits = (values + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
    return (bits + np.uint64(1 << _NOISY_BITS - 1)) >> np.uint64(_NOISY_BITS)


def with_keys(partition: Iterable[Examples], index: int, seed: int) -> Iterator[tuple[Examples, Array]]:
    """A random key of 63 bits for each row, which the order of the partition's rows does not change.

    A task that is run again may be given them in another order. Copies of a row are numbered, so that they are dealt
    apart. Past `_MOST_REMEMBERED` different rows, the numbers start again.
    """
    salt = np.random.default_rng([seed % 2**64, index]).integers(1 << 63, dtype=np.uint64)
    met, copies = Vocabulary(np.zeros(0, np.int64)), np.zeros(0, np.uint64)
    for examples in filter(len, partition):
        hashes = of_rows(examples.rows, 0)
        for column in *examples.targets.reshape(len(examples), -1).T, examples.weights:
            hashes = mixed(hashes + column.astype(np.float64).view(np.uint64))
        if len(met) > _MOST_REMEMBERED:
            met, copies = Vocabulary(np.zeros(0, np.int64)), np.zeros(0, np.uint64)
        slots = met.add(hashes.view(np.int64))
        copies = grown(copies, len(met))
        _add_copy_numbers(slots, copies, hashes)
        yield examples, (mixed(mixed(hashes) + salt) >> np.uint64(1)).view(np.int64)


def fractions(keys: Array, groups: Array | None, seed: int) -> Array:
    """From `with_keys`'s keys to random numbers from 0 to 1, which say nothing of their order. A group shares one."""
    words = keys.view(np.uint64)
    if groups is not None:
        words = np.where(groups == NO_GROUP, words, mixed(groups) + np.uint64(seed % 2**64))
    return (mixed(words) >> np.uint64(11)) / 2.0**53


@lean
def _sum_entries(indptr: Array, indices: Array, bits: Array, dropped: np.uint64, sums: Array) -> None:
    """With no `indices`, every row has every column."""
    half = np.uint64(1) << dropped >> np.uint64(1)
    for row in range(len(sums)):
        total = np.uint64(0)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            index = np.uint64(indices[entry]) if len(indices) else entry - np.uint64(indptr[row])
            total += mix(index * _ODD + (bits[entry] + half >> dropped))
        sums[row] = total


@lean
def _add_copy_numbers(slots: Array, copies: Array, hashes: Array) -> None:
    for row in range(len(slots)):
        hashes[row] += copies[slots[row]]
        copies[slots[row]] += np.uint64(1)
