"""Rows of one customer are held out together, whether the user names the customer or not."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from deepforest_spark.local import ForestClassifier, ForestRegressor
from deepforest_spark.spark.backup import Backup
from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.relatives import find_grid
from deepforest_spark.trees.spec import RANDOM, LayerSpec
from fregata_py.core.errors import InputError
from tests.forest.helpers import same
from tests.forest.test_honesty import imbalanced, oversampled
from tests.frames import frame
from tests.solver.helpers import rows

NAMES = list("abcdefgh")


def customers(count, each=12, drift=0.0, seed=0):
    """Five attributes of the customer, of which two tell its label, and three columns of noise."""
    rng, owner = np.random.default_rng(seed), np.repeat(np.arange(count), each)
    attributes = rng.normal(size=(count, 5))
    labels = rng.random(count) < expit(attributes[:, 0] + 0.5 * attributes[:, 1])
    seen = attributes[owner] + drift * rng.normal(size=(len(owner), 5))
    return np.c_[seen, rng.normal(size=(len(owner), 3))], labels[owner] * 1.0, owner


def table(count, seed=0):
    x, y, owner = customers(count, seed=seed)
    return pd.DataFrame(x, columns=NAMES).assign(label=y, customer=[f"{seed}-{each}" for each in owner])


def inferred_keys(x, y):
    order = np.random.default_rng(0).permutation(len(x))
    bins = Bins.of(rows(x), x.shape[1])
    cells = bins.apply(rows(x))
    grid = find_grid(cells.take(order), bins.layout, y[order], int(y.max()) + 1, lambda at: len(set(x[:, at])), 0)
    return grid and grid.keys(cells)


@pytest.mark.parametrize(("count", "each", "drift"), [(600, 12, 0), (1500, 3, 0), (150, 50, 0), (600, 12, 0.05)])
def test_inferred_groups_keep_a_customers_rows_together(count, each, drift):
    x, y, _ = customers(count, each, drift)
    keys = inferred_keys(x, y).reshape(count, each)
    assert np.mean(keys[:, 0] == keys[:, 1]) > (0.8 if drift else 0.999)


def test_customers_are_found_by_attributes_of_few_values():
    x, y, _ = customers(600)
    x[:, :5] = np.round(1.5 * x[:, :5])
    keys = inferred_keys(x, y).reshape(600, 12)
    assert (keys == keys[:, :1]).all()


@pytest.mark.parametrize("kind", ["noise", "SMOTE", "new columns"])
def test_near_copies_are_relatives(kind):
    assert inferred_keys(*oversampled(kind)) is not None


def test_independent_rows_get_no_groups_however_fine_their_pattern():
    x = np.random.default_rng(0).uniform(size=(4000, 4))
    patterns = np.sin(60 * x[:, 0]) > 0, (x[:, 0] * 8 // 1 + x[:, 1] * 8 // 1) % 2, x[:, 0] > 0.99
    for data in imbalanced(3000, 0), load_digits(return_X_y=True), *((x, y * 1.0) for y in patterns):
        assert inferred_keys(*data) is None


def test_a_rare_threshold_on_a_number_that_no_rows_share_is_learnt_in_full():
    x = np.random.default_rng(0).normal(size=(5000, 4))
    assert ForestRegressor().fit(x, 100.0 * (x[:, 0] > 1.7)).predict([[2.4, 0, 0, 0]]) == pytest.approx(100, abs=3)


@pytest.mark.parametrize("loss", ["poisson", None])
@pytest.mark.parametrize("seed", range(4))
def test_flagged_rows_of_one_season_do_not_rescale_the_others(loss, seed):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=6000), np.arange(6000) // 500 == 3]
    y = rng.poisson(np.exp(1 + 0.1 * x[:, 0] + 1.5 * x[:, 1]))
    y = y if loss else y > 5
    model = (ForestRegressor(loss=loss) if loss else ForestClassifier()).fit(x, y, validation=np.arange(6000) >= 5500)
    found = model.predict(x[1500:2000]) if loss else model.predict_proba(x[1500:2000])[:, 1]
    assert found.mean() == pytest.approx(y[1500:2000].mean(), rel=0.15)


def test_a_few_groups_fill_every_fold():
    keys, spec = np.arange(1, 6, dtype=np.uint64), LayerSpec((RANDOM,), 40, 1, 4, None, 9, 2, 0, groups=5)
    left_out = np.array([spec.judges(1, 0, tree, Groups(keys)) for tree in range(40)])
    assert left_out.any(axis=1).all() and (left_out.sum(axis=0) == 10).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [{}, {"numBlocks": 3}, {"groupCol": "customer"}, {"groupCol": "customer", "numBlocks": 3}],
    ids=str,
)
def test_new_customers_get_calibrated_probabilities_and_a_true_score(spark, params):
    """The true probabilities have a log-loss of 0.59. The id is among the features, and must be left unused."""
    new, estimator = table(2000, seed=1), DeepForestClassifier(featuresCols=[*NAMES, "customer"], numTrees=32, **params)
    model = estimator.fit(spark.createDataFrame(table(600)))
    local, summary = model.toLocal(), model.summary
    assert log_loss(new.label, local.predict_proba(new)) < 0.63
    assert summary.layers[0].score == pytest.approx(local.score(new, new.label), abs=0.06)
    assert summary.foldsBy == ["customer"] if "groupCol" in params else set(summary.foldsBy) <= set("abcde")
    assert "customer" not in set(model.importanceTable.feature)


@pytest.mark.slow
def test_a_regressor_infers_groups_too(spark):
    x, y, _ = customers(500)
    model = DeepForestRegressor(numTrees=16).fit(frame(spark, x, y))
    assert model.summary.foldsBy and model.summary.layers[0].score > 0.42


@pytest.mark.slow
def test_ids_may_be_of_any_type_and_a_null_is_a_row_on_its_own(spark):
    x, y, owner = customers(100)
    data = frame(spark, x, y, owner=owner)

    def score(ids):
        estimator = DeepForestClassifier(groupCol="g", numTrees=8, maxLayers=1)
        return estimator.fit(data.withColumn("g", F.expr(ids))).summary.layers[0].score

    assert max(score("struct(owner, 'a')"), score("map('id', owner)")) < 0.8 < 0.9 < score("string(null)")


@pytest.mark.slow
@pytest.mark.parametrize("blocks", [1, 3])
def test_flagged_rows_judge_and_are_never_trained_on(spark, blocks):
    """They have a range of their own, where the label is the opposite of the nearest training rows'."""
    x = np.random.default_rng(0).uniform(size=(3000, 2))
    flagged, y = x[:, 0] > 0.8, (x[:, 0] > 0.4) & (x[:, 0] <= 0.8)
    data = frame(spark, x, y, flag=flagged).withColumn("flag", F.col("flag") > 0)
    estimator = DeepForestRegressor(validationIndicatorCol="flag", numTrees=8, numBlocks=blocks, selectMembers=False)
    forests = estimator.copy().setNumBoosters(0).fit(data)
    errors = forests.toLocal().predict(x[flagged])
    assert errors.mean() > 0.98
    assert forests.summary.layers[forests.numLayers - 1].score == pytest.approx(np.mean(errors**2) ** 0.5, abs=1e-3)
    # Every round of boosting is worse for the judges, so it stops at the training rows' mean.
    boosted = estimator.setParams(selectMembers=True, maxLayers=1).fit(data)
    assert boosted.toLocal().predict(x) == pytest.approx(y[~flagged].mean(), abs=0.03)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit is finished")
@pytest.mark.parametrize("params", [{}, {"groupCol": "few", "validationIndicatorCol": "flag"}], ids=str)
def test_groups_and_flags_outlast_a_backup_and_any_partitioning(spark, tmp_path, monkeypatch, params):
    x, y, owner = customers(100)
    data = frame(spark, x, y, few=owner % 9).withColumn("flag", F.col("few") == 0)
    estimator = DeepForestClassifier(numTrees=8, maxLayers=2, patience=2, numBlocks=2, **params)
    straight, commit = estimator.copy().setCheckpointDir(str(tmp_path / "other")).fit(data), Backup.commit

    def failing(self, step, *rest):
        commit(self, step, *rest)
        if step == 1:
            raise KeyboardInterrupt

    estimator.setCheckpointDir(str(tmp_path / "backup"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Backup, "commit", failing)
        estimator.fit(data.repartition(3))
    if params:
        with pytest.raises(InputError, match="fingerprint"):
            estimator.fit(data.withColumn("few", F.col("few") + 1))
    resumed = estimator.fit(data)
    assert resumed.summary.resumedLayers == 1 and same(resumed, straight)
    assert resumed.summary.foldsBy == straight.summary.foldsBy != []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("param", "column", "message"),
    [
        ("validationIndicatorCol", "false", "no validation row"),
        ("validationIndicatorCol", "true", "no training row"),
        ("validationIndicatorCol", "int(id % 2)", "must be boolean"),
        ("validationIndicatorCol", "if(id = 7, null, id < 9)", "value null"),
        ("groupCol", "id % 3", "3 distinct values"),
    ],
)
def test_columns_that_cannot_judge_are_refused(spark, param, column, message):
    data = frame(spark, *imbalanced(100, 0)).withColumn("given", F.expr(column))
    with pytest.raises(InputError, match=message):
        DeepForestClassifier(**{param: "given"}).fit(data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "flag", "message"),
    [
        ("int(id >= 590)", "id < 60", "'flag' flags no row of class 1.*Flag some rows of every class"),
        ("if(id < 10, 'yes', 'no')", "id < 60", "'flag' leaves no training row of class 'yes'"),
        ("10 * (id % 3)", "id < 90 and label < 20", "'flag' flags no row of class 20"),
        ("if(id >= 595, 2, id % 2)", "id < 60", None),
    ],
)
def test_validation_and_training_rows_must_hold_all_but_rare_classes(spark, label, flag, message):
    data = spark.range(0, 600, 1, 3).selectExpr("id", "array(randn(0)) AS features", f"{label} AS label")
    data = data.withColumn("flag", F.expr(flag))
    estimator = DeepForestClassifier(validationIndicatorCol="flag", numTrees=8, maxLayers=1)
    if message:
        with pytest.raises(InputError, match=message):
            estimator.fit(data)
    else:
        assert estimator.fit(data).toLocal().predict_proba(np.zeros((1, 1))).shape == (1, 3)
