"""Random Sample Partition."""

from __future__ import annotations

import numbers

from pyspark.sql import DataFrame

from deepforest_spark.blocks.plan import MAX_BLOCKS
from deepforest_spark.spark import jobs
from fregata_py.core.errors import InputError
from fregata_py.spark import columns


def rsp_partition(df: DataFrame, numBlocks: int, seed: int = 0) -> DataFrame:
    """The same rows in `numBlocks` partitions, each a random sample of the whole, in random order.

    The result depends on the rows and `seed` alone, however the input is ordered or partitioned each time that it is
    read. It costs two shuffles. The first sorts the rows by their contents. Then every run of `numBlocks` rows gives
    one to each block, so blocks share out the first plain column and any copies evenly. Their sizes are within about
    √numBlocks rows of the mean.

    Parameters
    ----------
    df
        The rows, with columns of any type.
    numBlocks
        How many partitions to make.
    seed
        The seed of the deal.

    Examples
    --------
    >>> rsp_partition(spark.range(1000), numBlocks=4).rdd.getNumPartitions()
    4
    """
    for name, value in ("numBlocks", numBlocks), ("seed", seed):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise InputError(f"{name} is {value!r}, but must be a whole number.")
    if not 1 <= numBlocks <= MAX_BLOCKS:
        raise InputError(f"numBlocks is {numBlocks}, but must be from 1 to {MAX_BLOCKS:,}.")
    rows = df.toDF(*(f"c{at}" for at in range(len(df.columns))))
    gathered = rows.repartition(int(numBlocks), columns.by_content(rows)[0])
    return jobs.dealt(gathered, int(numBlocks), seed).toDF(*df.columns)
