"""Features that go by 64-bit id or token."""

import numpy as np
import pytest
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F
from sklearn.datasets import load_digits

from deepforest_spark import RandomDecisionTreesClassifier
from fregata_py.classification import LogisticRegression, LogisticRegressionModel
from fregata_py.spark import jvm
from tests.contract.test_input import refused
from tests.contract.test_width import wide
from tests.frames import column, frame
from tests.synthetic import blobs

FORMS = {
    "ids": "transform(at, i -> 1000003L * i - 5000000000000L)",
    "map": "map_from_arrays(transform(at, i -> shiftleft(bigint(i), 40)), transform(at, i -> 1f))",
    "tokens": "transform(at, i -> repeat(concat('é', i), 1 + i % 13))",
}
MERGED, PLAIN = LogisticRegression(numPartitions=2, solver="gsa-paper"), LogisticRegression(maxIter=1)


def keyed(data, form):
    return data.withColumn("at", F.unwrap_udt("features")["indices"]).withColumn("features", F.expr(FORMS[form]))


@pytest.fixture(scope="module")
def data(spark):
    x, y = wide(600, 300, 5)
    x.data[:] = 1
    return frame(spark, x, np.where(np.arange(600) % 7, y, 1 - y))


@pytest.fixture(scope="module")
def on_vectors(data):
    """The scores of a merged model and of a plain one, and the plain one's number of features."""
    merged, plain = MERGED.fit(data), PLAIN.fit(data)
    return column(merged.transform(data)), column(plain.transform(data)), len(plain.featureIds)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.versions
def test_ids_and_tokens_give_the_model_of_vectors(data, on_vectors, form, tmp_path):
    """Where rows are not shuffled, which goes by their contents."""
    rows, (merged, plain, count) = keyed(data, form), on_vectors
    np.testing.assert_allclose(column(MERGED.fit(rows).transform(rows)), merged, atol=1e-5)
    PLAIN.fit(rows).save(str(tmp_path / "model"))
    model = LogisticRegressionModel.load(str(tmp_path / "model"))
    scores = column(model.transform(rows))
    np.testing.assert_allclose(scores, plain, atol=1e-5)
    assert model.numFeatures == len(model.featureIds) == count
    first = [row.features for row in rows.orderBy("id").take(5)]
    np.testing.assert_allclose(model.toLocal().predict_proba(first), scores[:5])
    np.testing.assert_allclose(model.predictProbability(first[0]), scores[0])
    refused(lambda: model.coefficients, "featureWeights")
    refused(model.toMLlib, "only vectors", "toLocal")
    refused(lambda: model.transform(data), "holds vectors")
    if form == "tokens":
        hashes = rows.select(F.explode("features").alias("token")).select(F.xxhash64("token")).distinct().collect()
        assert sorted(value for (value,) in hashes) == model.featureIds.tolist()


@pytest.mark.parametrize("packed", [True, False])
def test_repeats_add_up_and_nulls_are_named(spark, monkeypatch, packed):
    if not packed:
        monkeypatch.setattr(jvm, "packed", lambda *_: None)

    def fit(expression):
        rows = spark.range(60, numPartitions=1).selectExpr("id % 2 as label", f"{expression} as features")
        return LogisticRegression(maxIter=1).fit(rows)

    big = "9000000000"
    twice, valued = fit(f"array({big} + id % 2, id % 3, {big} + id % 2)"), fit(f"map({big} + id % 2, 2, id % 3, 1)")
    assert np.array_equal(twice.featureWeights, valued.featureWeights)
    refused(lambda: fit(f"array({big}, if(id = 50, null, id))"), "'features'", "null among its ids")
    refused(lambda: fit("if(id = 50, null, array(id))"), "null row")
    refused(lambda: fit("map(id, if(id = 50, null, 1d))"), "NaN or null at feature 50")
    refused(lambda: fit("array(1d, if(id = 50, null, 1d))"), "NaN or null at feature 1")
    refused(lambda: fit("array(-9223372036854775807L - 1)"), "reserved")


def test_whole_numbers_that_may_be_values_are_not_silently_ids(spark):
    x, y = blobs(100)
    rows = frame(spark, 10 * x, y).withColumn("features", vector_to_array("features").cast("array<long>"))
    refused(lambda: LogisticRegression().fit(rows), "look like values")
    images, digits = load_digits(return_X_y=True)
    pixels = spark.createDataFrame(
        zip(digits[:50].tolist(), images[:50].astype(int).tolist(), strict=True), ["label", "features"]
    )
    refused(lambda: LogisticRegression().fit(pixels), "look like values", "array<double>", "array<string>")
    fields = spark.range(50).selectExpr("id % 2 as label", "array(id % 7, 10 + id % 5) as features")
    assert LogisticRegression(maxIter=1).fit(fields).numFeatures == 12
    refused(lambda: RandomDecisionTreesClassifier().fit(rows), "64-bit ids", "array<double>")


@pytest.mark.parametrize("parts", [1, 3])
def test_a_budget_keeps_the_features_that_matter(spark, parts):
    rows = keyed(frame(spark, *wide(30_000, 200_000, 10), parts=parts), "ids")
    model = LogisticRegression(maxFeatures=50, numPartitions=parts, maxIter=1).fit(rows)
    assert model.numFeatures == 50 and model.summary.numPruned > 100_000
    assert model.evaluate(keyed(frame(spark, *wide(500, 200_000, 10, seed=1)), "ids")).accuracy == 1
