import logging
import pickle

import numpy as np
import pytest
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as T
from scipy import sparse

from fregata_py.spark.session import is_connect
from tests.frames import column, frame
from tests.synthetic import blobs


@pytest.mark.only("classifier")
def test_sparks_evaluators_agree_with_evaluate(spark, model):
    noisy = frame(spark, *blobs(500, seed=3, spread=3))
    scored, ours = model.transform(noisy), model.evaluate(noisy)
    kinds = [scored.schema[name].dataType for name in ("rawPrediction", "probability", "prediction")]
    assert kinds == [VectorUDT(), VectorUDT(), T.DoubleType()]
    assert 0.6 < ours.accuracy < 0.99
    assert BinaryClassificationEvaluator().evaluate(scored) == pytest.approx(ours.areaUnderROC, abs=1e-3)
    for name, value in ("f1", ours.weightedFMeasure()), ("accuracy", ours.accuracy), ("logLoss", ours.logLoss):
        assert MulticlassClassificationEvaluator(metricName=name).evaluate(scored) == pytest.approx(value)


@pytest.mark.only("classifier")
def test_labels_that_would_mislead_the_evaluators_warn(member, data):
    with pytest.warns(UserWarning, match=r"labels 1, 2\..*model\.evaluate"):
        member().fit(data.withColumn("label", F.col("label") + 1))


@pytest.mark.only("classifier")
def test_thresholds_move_the_prediction(spark, model):
    noisy = frame(spark, *blobs(500, seed=3, spread=3))
    scored = model.copy().setThresholds([0.1, 0.9]).transform(noisy)
    chances = column(scored)
    assert ((chances[:, 1] > 0.5) & (chances[:, 1] < 0.9)).any()
    assert np.array_equal(column(scored, "prediction"), (chances / [0.1, 0.9]).argmax(axis=1))


def test_the_three_ways_to_set_a_param_agree(member, model, data):
    name, poor, _ = member.choice
    by_map = member()
    models = [
        member(**{name: poor}).fit(data),
        getattr(member(), f"set{name[0].upper()}{name[1:]}")(poor).fit(data),
        by_map.fit(data, {by_map.getParam(name): poor}),
    ]
    first, *others = (member.scores(each, data) for each in models)
    assert all(np.array_equal(first, other) for other in others)
    assert not np.array_equal(first, member.scores(model, data))
    assert [each.getOrDefault(name) for each in models] == [poor] * 3


def test_a_misspelt_or_impossible_param_is_refused(member, data):
    with pytest.raises(TypeError, match="Did you mean 'labelCol'"):
        member(lableCol="y")
    with pytest.raises(ValueError, match=f"{member.split} is 0, but must be"):
        member(**{member.split: 0}).fit(data)


@pytest.mark.core
def test_one_vector_scores_as_in_a_frame(member, model, data, xy):
    expected = column(model.transform(data), "prediction")[:20]
    assert [model.predict(Vectors.dense(row)) for row in xy[0][:20]] == pytest.approx(expected)
    assert model.numFeatures == 6
    if member.has("classifier"):
        assert model.predictProbability(xy[0][0]).toArray() == pytest.approx(member.scores(model, data)[0])


def test_rows_straight_from_parquet_are_scored(spark, member, model, data, tmp_path):
    data.select("id", "features", vector_to_array("features").alias("numbers")).write.parquet(str(tmp_path / "rows"))
    rows, expected = spark.read.parquet(str(tmp_path / "rows")), member.scores(model, data)
    for name in "features", "numbers":
        np.testing.assert_allclose(member.scores(model.copy().setFeaturesCol(name), rows), expected, atol=1e-12)
    assert 150 < len(model.transform(rows).where("prediction > 0.5").collect()) < 250


def test_an_output_column_that_exists_is_refused(model, data):
    with pytest.raises(ValueError, match="'prediction' already exists"):
        model.transform(data.withColumn("prediction", F.lit(0)))


@pytest.mark.core
def test_a_saved_model_and_its_local_twin_predict_the_same(spark, member, model, tmp_path):
    x = blobs(200, seed=3, spread=3)[0]
    model.save(str(tmp_path / "model"))
    loaded = member.model.load(str(tmp_path / "model"))
    if member.has("classifier"):
        model, loaded = (each.copy().setThresholds([0.3, 0.7]) for each in (model, loaded))
    scored, local = model.transform(frame(spark, x)), pickle.loads(pickle.dumps(loaded.toLocal()))
    for rows in x, sparse.csr_matrix(x), x.tolist():
        np.testing.assert_allclose(local.predict(rows), column(scored, "prediction"), atol=1e-9)
    if member.has("classifier"):
        np.testing.assert_allclose(local.predict_proba(x), column(scored), atol=1e-9)
    with pytest.raises(ValueError, match=r"5 features.* 6"):
        local.predict(x[:, :5])


@pytest.mark.core
def test_mllib_scores_the_same_or_says_why_not(spark, member, model, tmp_path):
    if member.has("forest"):
        with pytest.raises(ValueError, match=r"cannot hold this model.*toLocal"):
            model.toMLlib()
        return
    rows = frame(spark, blobs(200, seed=3, spread=3)[0])
    model = model.copy().setThresholds([0.3, 0.7]) if member.has("classifier") else model
    for path in [tmp_path / "native"] + [None] * (not is_connect(spark)):
        native = model.toMLlib(path)
        assert type(native).__module__.startswith("pyspark.ml.")
        for name in {"prediction", member.output}:
            np.testing.assert_allclose(
                column(native.transform(rows), name), column(model.transform(rows), name), atol=1e-9
            )


@pytest.mark.core
@pytest.mark.only("regressor")
def test_a_filter_on_predictions_scores_no_row_that_a_join_dropped(spark, model, data):
    holed = data.withColumn("features", F.when(F.col("id") != 3, vector_to_array("features")))
    joined = holed.join(spark.createDataFrame([(0.0,), (1.0,), (5.0,)], ["id"]), "id")
    assert model.transform(joined).where("prediction > -100").count() == 3


def assembled(data, names):
    """The features under these names, and as a table."""
    table = data.select("id", "label", *(vector_to_array("features")[at].alias(n) for at, n in enumerate("abcdef")))
    attributes = {"attrs": {"numeric": [{"idx": at, "name": name} for at, name in enumerate(names)]}, "num_attrs": 6}
    vectors = table.withColumn("features", array_to_vector(F.array(*names)))
    return vectors.withMetadata("features", {"ml_attr": attributes}), table


def test_features_that_have_names_are_matched_by_them(member, data, tmp_path):
    rows, table = assembled(data, "fedcba")
    member().fit(rows).save(str(tmp_path / "model"))
    model = member.model.load(str(tmp_path / "model"))
    local, table = pickle.loads(pickle.dumps(model.toLocal())), table.toPandas().sort_values("id")
    expected = column(model.transform(rows), "prediction")
    for form in table, table.rename(columns=str.upper), table[list("fedcba")].to_numpy():
        np.testing.assert_allclose(local.predict(form), expected, atol=1e-9)
    with pytest.raises(ValueError, match="named 'c', but the rows have no such"):
        local.predict(table.drop(columns=["id", "c"]))
    with pytest.raises(ValueError, match="'a' as feature 0, where the model was trained on 'f'"):
        model.transform(assembled(data, "abcdef")[0])


@pytest.mark.core
def test_a_pickled_model_is_the_same_model(member, model, data):
    thawed = pickle.loads(pickle.dumps(model))
    assert (thawed.uid, thawed.extractParamMap(), thawed.summary) == (model.uid, model.extractParamMap(), model.summary)
    assert np.array_equal(member.scores(thawed, data), member.scores(model, data))
    estimator = member(seed=7)
    assert pickle.loads(pickle.dumps(estimator)).extractParamMap() == estimator.extractParamMap()


def test_evaluate_finds_the_weights_wherever_fit_does(spark, member, model):
    x, y = blobs(300, seed=3, spread=3)
    weights = np.random.default_rng(0).exponential(size=300) ** 3
    rows = frame(spark, x, y, w=weights).withColumn("Extra", F.struct("w"))
    found = column(model.transform(rows), "prediction")
    for name in "W", "extra.w":
        result = model.copy().setWeightCol(name).evaluate(rows)
        if member.has("classifier"):
            assert result.accuracy == pytest.approx(np.average(found == y, weights=weights))
        else:
            assert result.meanAbsoluteError == pytest.approx(np.average(abs(found - y), weights=weights))


@pytest.mark.core
def test_a_missing_column_gives_our_error_and_no_log(member, data, monkeypatch):
    logged = []
    monkeypatch.setattr(logging.Logger, "callHandlers", lambda _, record: logged.append(record))
    for name in "nope", "label.nope", "nope.label", "`nope":
        with pytest.raises(ValueError, match="There is no column"):
            member(labelCol=name).fit(data)
    assert not [record for record in logged if record.levelno >= logging.WARNING]
