"""Input past the stated limits. With `--spark serverless` a worker has 1 GB and the JVM 2 GB, too little for it."""

import gzip

import pytest
from pyspark.ml.linalg import Vectors

from deepforest_spark import DeepForestClassifier, RandomDecisionTreesClassifier
from fregata_py.classification import LogisticRegression
from fregata_py.cli.main import main

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("estimator", [LogisticRegression(), DeepForestClassifier(), RandomDecisionTreesClassifier()])
def test_too_many_classes(spark, estimator):
    rows = spark.range(10**6, numPartitions=2).selectExpr("id as label", "array(1d) as features")
    with pytest.raises(ValueError, match="over 10,000 distinct labels"):
        estimator.fit(rows)


@pytest.mark.parametrize("estimator", [DeepForestClassifier(), RandomDecisionTreesClassifier()])
def test_too_many_features_for_a_forest(spark, estimator):
    rows = spark.createDataFrame([(y, Vectors.sparse(2**31 - 1, {y: 1})) for y in (0, 1)], ["label", "features"])
    with pytest.raises(ValueError, match="2,147,483,647 features"):
        estimator.fit(rows)


def test_too_many_weights(spark):
    rows = spark.range(60_000).selectExpr("id % 10000 as label", "sequence(id * 50, id * 50 + 49) as features")
    with pytest.raises(ValueError, match="limit of 268,435,456 weights"):
        LogisticRegression().fit(rows)


@pytest.mark.parametrize("name", ["endless", "endless.gz"])
def test_a_line_larger_than_the_memory(spark, tmp_path, capsys, name):
    with (tmp_path / name).open("wb") as file:
        if name.endswith(".gz"):
            file.write(gzip.compress(b"1 2:3 " * (1 << 22)) * 128)
        else:
            file.write(b"1 1:1\n0 2:1\n")
            file.truncate(3 << 30)
    assert main(["train", str(tmp_path / name)]) == 2
    assert "has a line of over 64 MiB" in capsys.readouterr().err
