"""Random Sample Partition."""

from __future__ import annotations

import numbers

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fregata_py._errors import InputError
from fregata_py.engine import columns, reduce

MAX_BLOCKS = 65_536


def rsp_partition(df: DataFrame, numBlocks: int, seed: int = 0) -> DataFrame:
    """The same rows in `numBlocks` partitions, each a random sample of the whole, in random order.

    The result depends on the rows and `seed` alone, however the input is ordered or partitioned each time that it is
    read. It costs two shuffles. The first sorts the rows by their contents. Then every run of `numBlocks` rows gives
    one to each block, so blocks share out the first plain column and any copies evenly. Their sizes are within about
    √numBlocks rows of the mean.
    """
    for name, value in ("numBlocks", numBlocks), ("seed", seed):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise InputError(f"{name} is {value!r}, but must be a whole number.")
    if not 1 <= numBlocks <= MAX_BLOCKS:
        raise InputError(f"numBlocks is {numBlocks}, but must be from 1 to {MAX_BLOCKS:,}.")
    rows = df.toDF(*(f"c{at}" for at in range(len(df.columns))))
    gathered = rows.repartition(int(numBlocks), columns.by_content(rows)[0])
    return dealt(gathered, int(numBlocks), seed).toDF(*df.columns)


def dealt(gathered: DataFrame, count: int, seed: int) -> DataFrame:
    """The second half of `rsp_partition`, for rows in `count` partitions that their contents have chosen."""
    salt, position = F.lit(str(seed)), F.col("position")
    rows = gathered.sortWithinPartitions(*columns.by_content(gathered)[1])
    rows = rows.withColumn("position", F.monotonically_increasing_id())
    if count > 1:
        turn = F.pmod(F.xxhash64(position - position % count, salt, F.lit("turn")), F.lit(count))
        rows = reduce.place(rows, count, (position + turn) % count)
    return rows.sortWithinPartitions(F.xxhash64(position, salt), position).drop("position")
