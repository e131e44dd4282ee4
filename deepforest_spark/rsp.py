"""Random Sample Partition."""

from __future__ import annotations

import numbers
import uuid

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fregata_py._errors import InputError
from fregata_py.engine import reduce

MAX_BLOCKS = 65_536


def rsp_partition(df: DataFrame, numBlocks: int, seed: int = 0) -> DataFrame:
    """The same rows in `numBlocks` partitions, each a random sample of the whole, in random order.

    Every run of `numBlocks` rows in an input partition gives one row to each block, so a block takes an equal slice
    of every stretch of the input, however that is sorted. It costs one shuffle. The result depends on the input's
    partitions and `seed` alone.
    """
    for name, value in ("numBlocks", numBlocks), ("seed", seed):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise InputError(f"{name} is {value!r}, but must be a whole number.")
    if not 1 <= numBlocks <= MAX_BLOCKS:
        raise InputError(f"numBlocks is {numBlocks}, but must be from 1 to {MAX_BLOCKS:,}.")
    name, count, salt = f"position_{uuid.uuid4().hex}", int(numBlocks), F.lit(str(seed))
    position = F.col(name)
    turn = F.pmod(F.xxhash64(position - position % count, salt, F.lit("turn")), F.lit(count))
    placed = reduce.place(df.withColumn(name, F.monotonically_increasing_id()), count, (position + turn) % count)
    return placed.sortWithinPartitions(F.xxhash64(position, salt), position).drop(name)
