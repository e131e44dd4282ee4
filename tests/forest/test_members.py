"""What a fit makes of categories, wide rows and many blocks, and which members it keeps."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import HashingTF, StringIndexer, VectorAssembler
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss

from deepforest_spark import DeepForestClassifier, DeepForestRegressor, RandomDecisionTreesClassifier
from deepforest_spark.blocks import parts
from deepforest_spark.cascade import growth
from deepforest_spark.spark import jobs
from tests.frames import frame
from tests.synthetic import blobs, checkerboard

FORESTS = {"numBoosters": 0, "linearMember": False, "numTrees": 16, "maxLayers": 1}
BOOSTING = {"numRandomForests": 0, "numExtraForests": 0, "numCompletelyRandomForests": 0, "linearMember": False}


def kinds(model):
    return {kind for kind, _ in model.summary.layers[0].members}


@pytest.mark.parametrize(
    ("source", "members"),
    [("column", BOOSTING), ("metadata", FORESTS), pytest.param("metadata", {"numBlocks": 3}, marks=pytest.mark.slow)],
)
def test_a_label_that_is_a_function_of_thousands_of_codes_is_learnt(spark, source, members):
    columns = "concat('c', pmod(hash(id), 2000)) as code", "hash(id, 1) / 1e9 as noise"
    rows = spark.range(24_000).selectExpr("id", *columns).selectExpr("*", "double(hash(code) > 0) as label")
    estimator = DeepForestClassifier(featuresCols=["code", "noise"], **members)
    if source == "metadata":
        indexed = StringIndexer(inputCol="code", outputCol="index").fit(rows).transform(rows)
        rows = VectorAssembler(inputCols=["index", "noise"], outputCol="features").transform(indexed)
        estimator = DeepForestClassifier(**members)
    model = estimator.fit(rows.where("id < 20000"))
    assert model.evaluate(rows.where("id >= 20000")).accuracy > 0.99
    assert model.importanceTable.feature[0] == ("code" if source == "column" else "index")


@pytest.mark.slow
@pytest.mark.parametrize("members", [FORESTS, {"numTrees": 16, "numBlocks": 2, "maxLayers": 2}])
def test_rare_levels_are_not_memorised_and_probabilities_are_calibrated(spark, members):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=30_000), "user": rng.integers(0, 3000, 30_000).astype(str)})
    truth = expit(2 * table.x.to_numpy())
    table["label"] = 1.0 * (rng.random(len(table)) < truth)
    model = DeepForestClassifier(featuresCols=["x", "user"], **members).fit(spark.createDataFrame(table[:8000]))
    found, y = model.toLocal().predict_proba(table[8000:])[:, 1], table.label[8000:]
    assert log_loss(y, found) < 1.03 * log_loss(y, truth[8000:])
    assert (
        np.abs(y.groupby(fifths := (5 * found).astype(int)).mean() - pd.Series(found).groupby(fifths).mean()).max()
        < 0.04
    )


@pytest.mark.parametrize(
    ("estimator", "least"),
    [
        (DeepForestClassifier(**FORESTS), 0.95),
        pytest.param(RandomDecisionTreesClassifier(), 0.9, marks=pytest.mark.slow),
        pytest.param(DeepForestClassifier(**BOOSTING, numBlocks=2, maxBlockMemory=16), 0.95, marks=pytest.mark.slow),
    ],
)
def test_hashed_words_at_the_default_width(spark, estimator, least):
    common = "transform(sequence(1, 20), at -> concat('w', pmod(hash(id, at), 5000)))"
    telling = "transform(sequence(1, 3), at -> concat(id % 2, 't', pmod(hash(at, id), 15)))"
    texts = spark.range(1600).selectExpr("id", "id % 2 as label", f"concat({common}, {telling}) as words")
    rows = HashingTF(inputCol="words", outputCol="features").transform(texts)
    model = estimator.fit(rows.where("id < 1200"))
    assert model.numFeatures == 2**18 and model.evaluate(rows.where("id >= 1200")).accuracy > least


@pytest.mark.slow
def test_other_blocks_rows_improve_the_trees_of_real_rows(spark):
    x, y = load_digits(return_X_y=True)
    train, members = frame(spark, x[::2], y[::2]), FORESTS | {"numTrees": 32}
    models = (DeepForestClassifier(**members, numBlocks=8, shareRows=flag).fit(train) for flag in (True, False))
    shared, apart = (model.toLocal().score(x[1::2], y[1::2]) for model in models)
    assert shared > max(
        apart + 0.01, RandomForestClassifier(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) - 0.015
    )


@pytest.mark.slow
def test_the_rows_that_are_shared_do_not_grow_with_the_trees(spark, monkeypatch):
    sent, on_blocks = [], jobs.on_blocks

    def spy(inputs, plan, work):
        if getattr(work, "func", work).__name__ == "grow":
            sent.append(sum(len(parts.Part(*row).arrays()["targets"]) for row in inputs.collect()))
        return on_blocks(inputs, plan, work)

    monkeypatch.setattr(jobs, "on_blocks", spy)
    for trees in 32, 96:
        DeepForestClassifier(**FORESTS | {"numTrees": trees}, numBlocks=3).fit(frame(spark, *blobs(900)))
    assert sent[0] == sent[1] and 8 * 900 <= sent[0] < 10 * 900


@pytest.mark.slow
def test_boosting_that_outgrows_a_task_is_cut_into_regions(spark):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(160_000, 4))
    truth = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2])
    train = frame(spark, x[:150_000], truth[:150_000] + rng.normal(size=150_000))
    whole, cut = (DeepForestRegressor(**BOOSTING, maxBlockMemory=size).fit(train) for size in (768, 16))
    errors = [np.mean((model.toLocal().predict(x[150_000:]) - truth[150_000:]) ** 2) + 1 for model in (whole, cut)]
    assert cut.summary.numBlocks > 2 and errors[1] < 1.03 * errors[0] < 1.05


@pytest.mark.slow
def test_forests_are_grown_in_full_only_where_a_few_of_their_trees_help(spark, monkeypatch):
    grown, grow = [], growth.LayerGrowth._grow
    monkeypatch.setattr(growth, "_TRIED_PAST", 0)
    monkeypatch.setattr(growth.LayerGrowth, "_grow", lambda *args: (grown.append(list(args[1])), grow(*args)))
    x = np.random.default_rng(0).normal(size=(8000, 30))
    model = DeepForestRegressor(linearMember=False).fit(frame(spark, x, np.sign(x).sum(axis=1)))
    assert grown == [[4]] and kinds(model) == {"boosted"} and len(model.summary.layers) == 1
    assert kinds(DeepForestClassifier(maxLayers=1).fit(frame(spark, *load_digits(return_X_y=True)))) > {"boosted"}


@pytest.mark.slow
def test_members_that_add_nothing_are_dropped(spark):
    data = frame(spark, *checkerboard(3000))
    chosen, every = (DeepForestClassifier(maxLayers=1, selectMembers=flag).fit(data) for flag in (True, False))
    assert "completely random" in kinds(every) - kinds(chosen)
    assert chosen.summary.layers[0].bytes < every.summary.layers[0].bytes / 2
    test = frame(spark, *checkerboard(3000, seed=1))
    assert chosen.evaluate(test).logLoss < every.evaluate(test).logLoss


@pytest.mark.slow
def test_too_many_classes_leave_only_the_forests(spark):
    data = frame(spark, np.arange(606.0)[:, None] // 6, np.arange(606) // 6)
    assert "boosted" not in kinds(DeepForestClassifier(numTrees=4, maxLayers=1).fit(data))
    with pytest.raises(ValueError, match="up to 100 classes, and there are 101"):
        DeepForestClassifier(**BOOSTING).fit(data)


@pytest.mark.slow
def test_heavy_tailed_labels_do_not_shift_the_usual_ones(spark):
    x = np.random.default_rng(0).normal(size=(4000, 5))
    y = np.exp(3 * x[:, 0])
    found = DeepForestRegressor(numTrees=16).fit(frame(spark, x[:2000], y[:2000])).toLocal().predict(x[2000:])
    assert found.min() > 0 and np.median(np.abs(found - y[2000:])) < 0.02 * y.std()


@pytest.mark.slow
def test_classes_of_one_row_are_told_apart(spark):
    model = DeepForestClassifier(maxLayers=1).fit(frame(spark, x := np.arange(10.0)[:, None], np.arange(10)))
    assert model.toLocal().predict(x).tolist() == list(range(10))
