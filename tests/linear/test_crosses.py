from datetime import date

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from fregata_py.classification import LogisticRegression
from fregata_py.feature import FeatureCrosser
from tests.contract.test_input import refused


def crossed(rows, **params):
    return [row.features for row in FeatureCrosser(**params).transform(rows).collect()]


@pytest.mark.parametrize("width", [None, 1 << 18])
def test_crosses_solve_xor(spark, width, tmp_path):
    rows = spark.range(400).selectExpr("string(id % 2) as `a.b`", "id div 2 % 2 as c", "(id + id div 2) % 2 as label")
    rows.write.parquet(str(tmp_path / "rows"))
    rows = spark.read.parquet(str(tmp_path / "rows"))

    def fitted(**params):
        crosser = FeatureCrosser(inputCols=["a.b", "c"], categoricalCols=["c"], numFeatures=width, **params)
        return Pipeline(stages=[crosser, LogisticRegression()]).fit(rows)

    assert fitted(crosses=[]).stages[1].summary.accuracy <= 0.75
    fitted().save(str(tmp_path / "model"))
    assert PipelineModel.load(str(tmp_path / "model")).transform(rows).where("prediction != label").count() == 0


@pytest.mark.versions
def test_ids_are_those_of_every_release(spark):
    rows = spark.createDataFrame([("Zürich", 2.5)], "town string, age double")
    assert crossed(rows, inputCols=["town", "age"]) == [
        {1844269161013823566: 1.0, 8865886653304167921: 2.5, 376587937014002563: 1.0}
    ]


def test_groups_multiply_out_and_gaps_are_features(spark):
    rows = spark.createDataFrame(
        [(["x", "y"], Vectors.sparse(9, {1: 2.0, 7: 3.0}), 5.0), ([], Vectors.dense([0.0] * 8 + [7.0]), None)],
        ["t", "v", "n"],
    )
    first, second = crossed(rows, inputCols=["n"], crosses=[["t", "v", "n"], ["n", "v", "t"], ["t", "t"]])
    assert sorted(first.values()) == [1, 1, 2, 2, 2, 3, 3, 5]
    assert list(second.values()) == [1] and not second.keys() & first.keys()
    (vector, _) = crossed(rows, crosses=[["t", "v"]], numFeatures=1)
    assert vector == Vectors.sparse(1, {0: 10.0})


def test_numbers_are_crossed_by_their_ranges(spark):
    rows = spark.createDataFrame(
        [("a", n) for n in (40.0, 47.0, 48.0, -40.0, 0.0, -0.0, None, float("nan"))], ["c", "n"]
    )
    ids = [next(iter(row)) for row in crossed(rows, crosses=[["c", "n"]])]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 4, 4, 6, 6]


def test_a_category_keeps_its_id_whatever_its_type(spark):
    found = [
        crossed(spark.range(1).select(F.lit(v).alias("c")), inputCols=["c"], categoricalCols=["c"])
        for v in (7, 7.0, "7", 7.5)
    ]
    assert found[0] == found[1] == found[2] != found[3]


def test_a_date_gives_its_trend_alone_and_its_calendar_in_a_cross(spark):
    rows = spark.createDataFrame([(date(2024, 1, day), "a") for day in (1, 8, 9)], ["day", "c"])
    assert [sorted(row.values()) for row in crossed(rows, inputCols=["day"])] == [[1, 1, 19723 + n] for n in (0, 7, 8)]
    monday, next_monday, tuesday = crossed(rows, crosses=[["day", "c"]])
    assert monday == next_monday and len(monday) == 2 and len(monday.keys() & tuesday.keys()) == 1


def test_mistakes_are_named(spark):
    rows = spark.range(1).select(
        "id", F.lit(b"1").alias("blob"), F.sequence(F.lit(1).cast("long"), F.lit(200)).alias("many")
    )
    refused(lambda: crossed(rows), "inputCols")
    refused(lambda: crossed(rows, inputCols=["id", "nope"]), "'nope'")
    refused(lambda: crossed(rows, inputCols=["blob"]), "'blob'", "binary")
    refused(lambda: crossed(rows, inputCols=["id"], categoricalCols=["di"]), "'di'")
    refused(lambda: crossed(rows, crosses=[["id"]]), "two or more")
    with pytest.raises(Exception, match="40,000 features, and the limit is 16,384"):
        crossed(rows, crosses=[["many", "many"]])
