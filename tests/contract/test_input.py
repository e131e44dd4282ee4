import numpy as np
import pytest
from pyspark.errors import PySparkException
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from scipy import sparse

from tests.frames import column, frame
from tests.synthetic import blobs


def refused(action, *words):
    with pytest.raises(ValueError) as error:
        action()
    message = str(error.value)
    assert all(word in message for word in words), message
    assert len(message) < 400 and "\n" not in message


def test_empty_partitions_weigh_nothing(spark, member):
    x, y = np.array([[-2.0], [2], [-3], [3]]), np.array([0, 1, 0, 1.0])
    spread = frame(spark, x, y).repartition(16, "id")
    assert member.right(member().fit(spread), spark, x, y) == 1
    if member.has("linear"):
        assert member.right(member(numPartitions=16, maxIter=1).fit(spread), spark, x, y) == 1


def test_no_rows(member, model, data):
    refused(lambda: member().fit(data.where("id < 0")), "no rows")
    refused(lambda: model.evaluate(data.where("id < 0")), "no rows")
    scored = model.transform(data.where("id < 0"))
    assert scored.schema == model.transform(data).schema
    assert scored.collect() == []


def test_every_form_of_a_row_gives_the_same_model(spark, member, xy):
    x, y = xy
    x = np.where(np.abs(x) < 0.7, 0, x).astype(np.float32).astype(np.float64)
    dense, scattered = frame(spark, x, y, parts=1), frame(spark, sparse.csr_matrix(x), y, parts=1)
    mixed = dense.where("id < 150").union(scattered.where("id >= 150")).coalesce(1)
    floats = dense.withColumn("features", vector_to_array("features", "float32"))
    expected = member.scores(member().fit(dense), dense)
    for form in scattered, mixed, floats:
        np.testing.assert_allclose(member.scores(member().fit(form), form), expected, rtol=1e-9, atol=1e-14)
    dealt = member(**{member.split: 2})
    np.testing.assert_allclose(*(member.scores(dealt.fit(form), dense) for form in (dense, mixed)), 1e-9, 1e-14)


@pytest.mark.only("classifier")
@pytest.mark.filterwarnings("ignore:.*Spark's evaluators")
def test_predictions_are_in_the_users_labels(member, model, data):
    expected = column(model.transform(data), "prediction").astype(int)
    for expression, classes in [
        ("2 * label - 1", [-1, 1]),
        ("if(label > 0, 'yes', 'no')", ["no", "yes"]),
        ("2 * int(label)", [0, 2]),
        ("label > 0", [0, 1]),
    ]:
        fitted = member().fit(data.withColumn("label", F.expr(expression)))
        assert fitted.classes == classes
        assert np.array_equal(column(fitted.transform(data), "prediction"), np.array(classes)[expected])


def spoilt(data, name, value):
    return data.withColumn(name, F.when(F.col("id") == 333, value).otherwise(F.col(name)))


def test_bad_labels_and_weights_are_named(member, data):
    refused(lambda: member().fit(spoilt(data, "label", None)), "'label'", "null", "Drop")
    refused(lambda: member().fit(spoilt(data, "label", np.nan)), "'label'", "NaN", "Drop")
    words = "only the label 'yes'" if member.has("classifier") else "string"
    refused(lambda: member().fit(data.withColumn("label", F.lit("yes"))), "'label'", words)
    refused(lambda: member(labelCol="nope").fit(data), "'nope'", "labelCol")
    weighted = spoilt(data.withColumn("w", F.lit(1.0)), "w", -2.0)
    refused(lambda: member(weightCol="w").fit(weighted), "'w'", "-2", "0 or more")
    if member.has("classifier"):
        refused(lambda: member().fit(spoilt(data, "label", 0.5)), "'label'", "0.5", "whole numbers")
        refused(lambda: member().fit(data.withColumn("label", F.lit(1))), "'label'", "only the label 1")


def test_bad_features_are_named(spark, member, xy, data):
    x, y = xy[0].copy(), xy[1]
    refused(lambda: member().fit(spoilt(data, "features", None)), "'features'", "null", "dropna")
    refused(lambda: member(featuresCol="id").fit(data), "'id'", "featuresCols")
    x[333, 4] = np.inf
    refused(lambda: member().fit(frame(spark, x, y)), "'features'", "inf", "feature 4", "Imputer")
    x[333, 4] = np.nan
    if member.has("forest"):
        assert member.right(member().fit(frame(spark, x, y)), spark, x, y) > 0.9
    else:
        refused(lambda: member().fit(frame(spark, x, y)), "'features'", "NaN", "feature 4", "Imputer")
    refused(lambda: member().fit(data.union(frame(spark, xy[0][:, :5], y))), "5 features", "6")


@pytest.mark.slow
def test_scoring_another_width_gives_both_widths(spark, model, xy):
    narrow = frame(spark, xy[0][:, :5], xy[1])
    with pytest.raises(PySparkException, match="5 features, but the model was trained on 6"):
        model.transform(narrow).collect()
    refused(lambda: model.evaluate(narrow), "5 features", "trained on 6")
    refused(lambda: model.predict(Vectors.dense([1.0] * 7)), "7 features", "trained on 6")


def test_a_zero_row_and_a_huge_value_leave_a_useful_model(spark, member, xy):
    x, y = xy[0].copy(), xy[1]
    x[0], x[1, 2] = 0, 1e9
    data = frame(spark, x, y)
    model = member().fit(data)
    assert np.isfinite(member.scores(model, data)).all()
    assert member.right(model, spark, *blobs(400, seed=1)) > 0.93


def test_weights_decide_between_rows_that_disagree(spark, member, xy):
    x, y = xy
    both = np.vstack([x, x]), np.concatenate([y, 1 - y])
    for weights, wanted in ([20, 1], y), ([0, 0.001], 1 - y):
        model = member(weightCol="w").fit(frame(spark, *both, w=np.repeat(weights, len(y))))
        assert member.right(model, spark, x, wanted) > 0.85


def test_column_names_stay_text(member, model, data):
    odd = data.toDF("my.features `x`", "id", "the label; --")
    fitted = member(featuresCol=odd.columns[0], labelCol=odd.columns[2], predictionCol="p.q").fit(odd)
    scored = fitted.transform(odd)
    assert scored.columns[:3] == odd.columns
    assert np.array_equal(column(scored, "`p.q`"), column(model.transform(data), "prediction"))
