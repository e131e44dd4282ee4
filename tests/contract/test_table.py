"""A table's own columns, for every estimator."""

import pickle

import numpy as np
import pytest
from pyspark.ml.functions import array_to_vector

from tests.contract.test_input import refused
from tests.frames import column

COLUMNS = {
    "to.wn `x`": "nullif(concat('t', id % 4), 't3')",
    "shop": "id % 3",
    "size": "if(id % 9 = 0, null, id % 7 / 2)",
    "price": "cast(id % 11 / 4 as decimal(9, 2))",
    "new": "nullif(id % 5 = 0, id % 2 = 0)",
    "day": "if(id % 13 = 0, null, date_add(date '2024-01-01', int(id % 50)))",
    "at": "timestamp_seconds(1700000000 + id % 40 * 100000)",
    "clock": "timestamp_ntz '2024-03-09 00:00:00' + make_dt_interval(0, int(id % 3))",
    "tags": "if(id % 10 = 0, null, array('a', concat('b', id % 2)))",
    "sums": "map(concat('k', id % 2), nullif(id % 3, 1))",
    "vector": "array(id % 2 * 1d, 0d)",
    "who": "if(id % 17 = 0, null, named_struct('a b', id % 2 = 0, 'note', concat('Word ', id % 2)))",
}
PARAMS = {"featuresCols": list(COLUMNS), "categoricalCols": ["shop"], "textCols": ["who.note"]}


def table(spark, label="double(id % 4 = 3 or id % 3 = 0)"):
    """The label needs a gap, and a code that is no quantity."""
    rows = spark.range(600, numPartitions=2).selectExpr("id", f"{label} as label", *COLUMNS.values())
    return rows.toDF("id", "label", *COLUMNS).withColumn("vector", array_to_vector("vector"))


@pytest.mark.core
def test_every_type_is_learnt_from_saved_and_served(spark, member, tmp_path):
    is_class = member.has("classifier")
    rows = table(spark, "if(id % 4 = 3 or id % 3 = 0, 'yes', 'no')") if is_class else table(spark)
    member(**PARAMS).fit(rows).save(str(tmp_path / "model"))
    model = member.model.load(str(tmp_path / "model"))
    levels = {"to.wn `x`", "shop"} if member.has("cascade") else {"to.wn `x`=(missing)", "shop=2"}
    levels.add("price=0.25" if member.has("factors") else "price")
    levels.add("day weekday" if member.has("cascade") else "day weekday=Mon")
    assert {*levels, "tags=b1", "sums[k0]", "vector[0]"} < {*model.featureNames}
    assert {"who.a b", "who.note=word", "who.note=word 1"} < {*model.featureNames}

    scored = model.transform(rows).orderBy("id").collect()
    assert np.mean([(row.prediction if is_class else round(row.prediction)) == row.label for row in scored]) > 0.97
    local, expected = pickle.loads(pickle.dumps(model.toLocal())), np.array([row[member.output] for row in scored])
    for form in rows.orderBy("id").toPandas().iloc[:, ::-1], [row.asDict() for row in scored]:
        np.testing.assert_allclose(local.predict_proba(form) if is_class else local.predict(form), expected, atol=1e-9)
    assert model.predict(scored[3]) == local.predict(scored[3].asDict())[0] == pytest.approx(scored[3].prediction)
    assert "600" in model._repr_html_()


def test_columns_that_cannot_work_are_named(spark, member):
    rows = table(spark).selectExpr("*", "binary('a') as blob", "struct(binary('a') as blob) as pair")
    refused(lambda: member(featuresCols=["size", "blob"]).fit(rows), "'blob'", "binary")
    refused(lambda: member(featuresCols=["pair"]).fit(rows), "'pair.blob'", "binary")
    refused(lambda: member(featuresCols=["sise"]).fit(rows), "'sise'", "featuresCols")
    refused(lambda: member(featuresCols=["size", "LABEL"]).fit(rows), "is the label")
    refused(lambda: member(featuresCols=["size", "`label`"]).fit(rows), "no backticks")
    refused(lambda: member(featuresCols=["pair.id"]).fit(rows), "'pair.id'")
    refused(lambda: member(featuresCols=["size", "Size"]).fit(rows), "'Size'", "two letter cases")
    refused(lambda: member(featuresCols=["size"], categoricalCols=["shop"]).fit(rows), "'shop'")
    refused(lambda: member(featuresCols=["size"], featuresCol="vector").fit(rows), "both set")
    refused(lambda: member(categoricalCols=["shop"]).fit(rows), "featuresCols")


def test_a_stream_is_scored_as_a_table_is(spark, member, tmp_path):
    rows = table(spark)
    rows.write.parquet(str(tmp_path / "rows"))
    model, files = member(**PARAMS).fit(rows), spark.readStream.schema(rows.schema).parquet(str(tmp_path / "rows"))
    stream = model.transform(files).writeStream.trigger(availableNow=True)
    stream.start(str(tmp_path / "out"), "parquet", checkpointLocation=str(tmp_path / "state")).awaitTermination()
    np.testing.assert_allclose(
        column(spark.read.parquet(str(tmp_path / "out")), member.output), member.scores(model, rows)
    )
