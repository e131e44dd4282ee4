import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

from fregata_py.audience import selection
from fregata_py.feature import FeatureCrosser
from fregata_py.lookalike import Lookalike, LookalikeModel
from tests.contract.test_input import refused
from tests.frames import column, frame
from tests.synthetic import logistic

X, Y, MARGINS = logistic(6000, intercept=-4)


@pytest.fixture(scope="module")
def people(spark):
    return frame(spark, X, parts=3).withColumn("id", F.col("id").cast("long"))


@pytest.fixture(scope="module")
def seeds(spark):
    ids = np.flatnonzero(Y).tolist()
    return spark.createDataFrame(
        [(f" 0{at}.0",) for at in [*ids, *ids[:3], 7777]] + [("who",), (None,)], "buyer string"
    )


@pytest.fixture(scope="module")
def model(people, seeds):
    return Lookalike(holdoutFraction=0.3).fit(people, seeds)


@pytest.fixture(scope="module")
def scores(model, people):
    return column(model.transform(people))[:, 1]


def test_the_summary_counts_the_seeds_and_measures_those_held_out(model):
    summary = model.summary
    assert (summary.seeds, summary.unknownSeeds, summary.duplicateSeeds, summary.rows) == (Y.sum(), 2, 3, len(Y))
    assert summary.heldOutSeeds == pytest.approx(0.3 * Y.sum(), rel=0.2)
    assert summary.heldOutAUC == pytest.approx(roc_auc_score(Y, MARGINS), abs=0.02)
    assert summary.heldOutLift[0.2] == pytest.approx(Y[np.quantile(MARGINS, 0.8) < MARGINS].mean() / Y.mean(), rel=0.1)
    gaps = model.coefficients.toArray() * (X[Y == 1].mean(axis=0) - X[Y == 0].mean(axis=0))
    assert [(each.feature, each.contribution) for each in summary.topFeatures[:3]] == [
        (at, pytest.approx(gaps[at], rel=1e-4)) for at in np.argsort(-gaps)[:3]
    ]


@pytest.mark.parametrize(("n", "few"), [(1, 100_000), (700, 100_000), (700, 5), (10**6, 5)])
def test_expand_gives_exactly_the_best_non_seeds(model, people, scores, monkeypatch, n, few):
    monkeypatch.setattr(selection, "_FEW", few)
    best = [at for at in np.argsort(-scores) if not Y[at]][:n]
    audience = model.expand(people.union(people.where("id % 3 = 0")), n).collect()
    assert [row.id for row in audience] == best
    np.testing.assert_allclose([row.score for row in audience], scores[best])


def test_tied_scores_are_settled_by_id(model, spark, monkeypatch):
    monkeypatch.setattr(selection, "_FEW", 5)
    clones = spark.range(10_000, 10_300, numPartitions=3).withColumn("features", F.array_repeat(F.lit(1.0), 8))
    assert [row.id for row in model.expand(clones, 40).collect()] == list(range(10_299, 10_259, -1))


def test_a_loaded_model_still_leaves_its_seeds_out(model, people, tmp_path):
    model.save(str(tmp_path / "model"))
    loaded = LookalikeModel.load(str(tmp_path / "model"))
    assert loaded.summary == model.summary
    assert loaded.expand(people, 50).collect() == model.expand(people, 50).collect()


@pytest.mark.versions
def test_tokens_are_named_and_strings_match_only_themselves(spark):
    rows = spark.range(400).selectExpr("string(id) as `u.id`", "array(if(id % 4 = 0, 'dog', 'cat')) as features")
    seeds = spark.createDataFrame([(str(at), 1) for at in range(0, 200, 4)] + [("0204", 1)], ["u.id", "spend"])
    (model,) = Pipeline(stages=[Lookalike(idCol="u.id").setSeeds(seeds)]).fit(rows).stages
    assert {each.name for each in model.summary.topFeatures} == {"dog", "cat"} and model.summary.unknownSeeds == 1
    assert {row["u.id"] for row in model.expand(rows, 50).collect()} == set(map(str, range(200, 400, 4)))


@pytest.mark.parametrize("way", ["columns", "crosser", "hashed"])
def test_the_top_feature_has_its_name_after_crossing(spark, way):
    rows = spark.range(2000).selectExpr("id", "concat('t', id % 5) as town", "id div 5 % 4 as app")
    seeds, params = rows.where("town = 't1' and app = 2 and id < 1500").select("id"), {"categoricalCols": ["app"]}
    if way == "columns":
        model = Lookalike(featuresCols=["town", "app"], crosses=[["town", "app"]], **params).fit(rows, seeds)
    else:
        rows = FeatureCrosser(
            inputCols=["town", "app"], numFeatures=(way == "hashed") << 20 or None, **params
        ).transform(rows)
        model = Lookalike().fit(rows, seeds)
    assert {each.name for each in model.summary.topFeatures[:3]} == {"town=t1 & app=2", "town=t1", "app=2"}
    assert {row.id % 20 for row in model.expand(rows, 25).collect()} == {11}
    assert model.summary.heldOutLiftSeeds[0.2] == model.summary.heldOutSeeds > 0
    assert "town=t1 &amp; app=2" in model._repr_html_() and "held-out seeds" in model.summary._repr_html_()


def test_what_cannot_work_is_named(spark, people, seeds, model):
    refused(lambda: Lookalike().fit(people, spark.range(-5, 0)), "None of the seeds", "bigint", "idCol")
    refused(lambda: Lookalike().fit(people, spark.range(0)), "no seeds")
    refused(lambda: Lookalike().fit(people), "fit(population, seeds)")
    refused(lambda: Lookalike().fit(people, [1, 2]), "DataFrame of ids")
    refused(lambda: Lookalike().fit(people, people.select("id")), "Everyone")
    refused(lambda: Lookalike().fit(people, spark.range(2).selectExpr("id * 1e17")), "exact whole number")
    refused(lambda: Lookalike().fit(people.withColumn("id", F.nullif("id", F.lit(9))), seeds), "'id'", "null")
    refused(lambda: model.expand(people, 0), "n is 0")


@pytest.mark.slow
def test_a_log_is_summed_by_person(spark, tmp_path):
    """A seed has bought both tea and milk, and spends much in all, which no single row shows."""
    rng, count = np.random.default_rng(0), 9000
    log = pd.DataFrame({"id": rng.integers(1500, size=count), "item": rng.choice(["tea", "milk", *"abcdef"], count)})
    log["paid"], log["day"] = rng.exponential(size=count), pd.to_datetime(rng.integers(90, size=count), unit="D").date
    people = log.groupby("id").agg(
        both=("item", lambda items: {"tea", "milk"} <= set(items)), paid=("paid", "sum"), seen=("day", "max")
    )
    alike = people.index[people.both & (people.paid > 6)]
    log.to_parquet(tmp_path / "log")
    log, seeds = spark.read.parquet(str(tmp_path / "log")), spark.createDataFrame([(int(each),) for each in alike[::2]])

    Lookalike(featuresCols=["item", "paid", "day"], factorSize=2).fit(log, seeds).save(str(tmp_path / "model"))
    model = LookalikeModel.load(str(tmp_path / "model"))
    assert model.summary.rows == len(people)
    assert {"item=tea", "item=milk"} < {each.name for each in model.summary.topFeatures[:6]}
    best = dict(map(tuple, model.expand(log, len(alike) // 2).collect()))
    assert np.isin(list(best), alike[1::2]).mean() > 0.75
    scored = model.transform(log).collect()
    once = log.dropDuplicates(["id"])
    copies = once.join(seeds.toDF("id"), "id").select(once.columns)
    assert "(rows)" not in Lookalike(featuresCols=["item"]).fit(once.union(copies).union(copies), seeds).featureNames
    lapsed = people.sort_values("seen").index[0]
    alone = model.transform(log.where(f"id = {lapsed}")).first().probability[1]
    assert alone == pytest.approx(next(row.probability[1] for row in scored if row.id == lapsed))
    assert len(scored) == count and all(
        row.probability[1] == pytest.approx(best[row.id]) for row in scored if row.id in best
    )
