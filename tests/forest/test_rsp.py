import numpy as np
import pytest
from pyspark.sql import functions as F
from scipy import stats

from deepforest_spark import rsp_partition


def blocks_of(data, count, seed=0):
    rows = np.array(rsp_partition(data, count, seed).select("id", F.spark_partition_id()).collect())
    return [rows[rows[:, 1] == block, 0] for block in range(count)]


def test_blocks_are_disjoint_complete_and_like_the_whole_from_sorted_input(spark):
    """The id stands for any sorted column, and id % 8 for any pattern in the rows."""
    blocks = blocks_of(spark.range(8000, numPartitions=3), 8)
    assert np.array_equal(np.sort(np.concatenate(blocks)), np.arange(8000))
    for block in blocks:
        assert abs(len(block) - 1000) <= 3
        assert stats.kstest(block / 8000, "uniform").statistic < 0.01
        assert stats.chisquare(np.bincount(block % 8)).pvalue > 1e-3
        assert abs(stats.spearmanr(block, np.arange(len(block))).statistic) < 0.12


def test_the_seed_decides_and_the_schema_stays(spark):
    data = spark.range(200, numPartitions=2).withColumn("a.`b`", F.lit("x"))
    assert rsp_partition(data, 3, 1).schema == data.schema
    first, again, other = (blocks_of(data, 3, seed)[0].tolist() for seed in (1, 1, 2))
    assert first == again and set(first) != set(other)


@pytest.mark.versions
def test_blocks_depend_on_the_rows_alone_and_share_out_copies(spark):
    """With columns that Spark can neither hash nor sort, and two of one name."""
    data = spark.range(600).selectExpr("id % 4 as id", "map(id % 2, array(map('a', 1))) as m", "1 as a", "2 as a")
    first, again = (blocks_of(rows, 3) for rows in (data, data.orderBy(F.rand(1)).repartition(5)))
    assert all(map(np.array_equal, first, again))
    assert all(np.abs(np.bincount(block) - 50).max() <= 2 for block in first)


@pytest.mark.parametrize("count", [0, 2.5, "3", 10**6])
def test_a_bad_count_is_refused(spark, count):
    with pytest.raises(ValueError, match="numBlocks is"):
        rsp_partition(spark.range(1), count)
