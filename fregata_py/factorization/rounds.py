"""A pass over rows that are spread over partitions. Each learns from the same start, and one reduce joins them.

The join is the product of the partitions' Gaussians, with their common start counted once:

    change = Σ_m precision_m · change_m / (precision_0 + Σ_m (precision_m - precision_0))

So the changes to a common level are averaged, and those to a rare level add up, as they would in one long pass.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.engine.partitions import Partitions, Shared, Traffic
from fregata_py.factorization import machine
from fregata_py.factorization.kernels import BIAS, BIAS_PRECISION, EXTRAS, PRECISION
from fregata_py.factorization.rows import FactorRows
from fregata_py.optim.families import Family

_SHARD_BYTES = 16 << 20


def traffic_of(rows: Partitions, table: Array) -> Traffic:
    shards = 1 if rows.is_local else min(1 + table.nbytes // _SHARD_BYTES, rows.count)
    return Traffic(table.nbytes, table.nbytes * rows.count, shards)


def joined_change(rows: Partitions, opening: Array, factors: int, family: Family, noise: float) -> Array:
    traffic = traffic_of(rows, opening)
    with rows.shared(opening) as start:
        mapper = partial(_weighted_change, start, factors, family, noise, traffic.shards)
        change = np.concatenate(rows.scan(mapper, _add, traffic))
    with np.errstate(all="ignore"):
        return _times_precisions(change, 1 / (opening + change))


def _times_precisions(change: Array, table: Array) -> Array:
    change[:, :-EXTRAS] *= table[:, PRECISION - EXTRAS, None]
    change[:, BIAS - EXTRAS] *= table[:, BIAS_PRECISION - EXTRAS]
    return change


def _weighted_change(
    start: Shared, factors: int, family: Family, noise: float, shards: int, index: int, rows: Iterable[FactorRows]
) -> Iterator[tuple[int, Array]]:
    """A mapper."""
    table = machine.copied(start.get())
    machine.learn(table, factors, family, noise, rows)
    return enumerate(np.array_split(_times_precisions(table - start.get(), table), shards))


def _add(parts: Iterator[Array]) -> Array:
    return sum(parts, next(parts))
