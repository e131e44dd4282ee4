"""Linear models of a table's own columns, beside statsmodels' formulas and MLlib's encoders."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.sql import functions as F

from fregata_py.classification import LogisticRegression, LogisticRegressionModel, SoftmaxRegression
from fregata_py.regression import GeneralizedLinearRegression, LinearRegression
from tests.contract.test_input import refused
from tests.frames import column

COLUMNS = {"featuresCols": ["age", "job", "rating"], "categoricalCols": ["rating"]}
FORMULA = "age + C(job) + C(rating)"


@pytest.fixture(scope="module")
def survey():
    """Fair's survey of marriages, which comes with statsmodels."""
    found = sm.datasets.fair.load_pandas().data
    columns = {"id": found.index, "age": found.age, "rating": found.rate_marriage, "years": np.log(found.yrs_married)}
    columns |= {"job": "j" + found.occupation.astype(int).astype(str), "count": found.affairs.round()}
    return pd.DataFrame(columns | {"label": np.where(found.affairs > 0, "yes", "no"), "y": (found.affairs > 0) * 1})


@pytest.fixture(scope="module")
def rows(spark, survey, tmp_path_factory):
    survey.to_parquet(path := tmp_path_factory.mktemp("survey") / "rows.parquet")
    return spark.read.parquet(str(path))


@pytest.fixture(scope="module")
def model(rows):
    return LogisticRegression(**COLUMNS, regParam=0.0, contributionsCol="parts").fit(rows)


def check_against(model, oracle, survey):
    """A level's coefficient is its difference from the mean of the rows' levels."""
    table, design = (
        model.coefficientTable.set_index("feature"),
        pd.DataFrame(oracle.model.exog, columns=oracle.params.index),
    )
    jobs = [name for name in design if "job" in name]
    contrasts = {"age": np.eye(design.shape[1])[-1], "(intercept)": design.mean().where(design.columns != "age", 0)}
    for job in "j1", "j3":
        contrasts[f"job={job}"] = (design[(survey.job == job).to_numpy()].mean() - design.mean()).where(
            design.columns.isin(jobs), 0
        )
    for name, contrast in contrasts.items():
        found = oracle.t_test(np.asarray(contrast))
        expected = [found.effect.item(), found.sd.item(), found.pvalue.item()]
        assert table.loc[name, ["coefficient", "standardError", "pValue"]].tolist() == pytest.approx(
            expected, rel=2e-3, abs=1e-5
        )


def test_coefficients_and_standard_errors_are_those_of_statsmodels(model, rows, survey):
    assert model.featureNames == ["age", *(f"job=j{n}" for n in range(1, 7)), *(f"rating={n}" for n in range(1, 6))]
    check_against(model, smf.logit(f"y ~ {FORMULA}", survey).fit(disp=0), survey)
    linear, squares = (
        LinearRegression(**COLUMNS, labelCol="count").fit(rows),
        smf.ols(f"count ~ {FORMULA}", survey).fit(),
    )
    check_against(linear, squares, survey)
    assert linear.summary.r2adj == pytest.approx(squares.rsquared_adj)


def test_with_no_penalty_a_date_is_its_trend_and_weekdays(spark):
    rows = spark.range(900).selectExpr("date_add(date'2024-01-01', int(id % 90)) day", "id % 90 / 30 + randn(0) label")
    table = rows.selectExpr("label", "datediff(day, date'2024-01-01') days", "weekday(day) weekday").toPandas()
    model = LinearRegression(featuresCols=["day"], regParam=0.0).fit(rows)
    oracle, trend = smf.ols("label ~ days + C(weekday)", table).fit(), model.coefficientTable.iloc[1]
    assert (trend.coefficient, trend.standardError) == pytest.approx((oracle.params.days, oracle.bse.days))
    assert model.summary.r2adj == pytest.approx(oracle.rsquared_adj)


def test_a_generalized_model_finds_its_offset_by_name(rows, survey):
    params = {"labelCol": "count", "family": "poisson", "offsetCol": "years", "regParam": 0.0}
    model = GeneralizedLinearRegression(**COLUMNS, **params, contributionsCol="parts", linkPredictionCol="link").fit(
        rows
    )
    oracle = smf.glm(f"count ~ {FORMULA}", survey, family=sm.families.Poisson(), offset=survey.years).fit()
    check_against(model, oracle, survey)
    assert model.summary.aic == pytest.approx(oracle.aic)
    np.testing.assert_allclose(model.toLocal().predict(survey), oracle.fittedvalues, rtol=1e-3)
    row = model.transform(rows).first()
    assert (sum(row.parts.values()), row.parts["years"]) == pytest.approx((row.link, row.years))
    assert [axes.get_title() for axes in model.summary.plot().axes][2:] == ["Their distribution", "Leading features"]


@pytest.mark.versions
def test_contributions_sum_to_the_raw_score_and_a_new_level_gives_none(model, rows):
    scored = model.transform(rows.withColumn("job", F.when(F.col("id") > 0, F.col("job")).otherwise("new"))).collect()
    parts = pd.DataFrame([row.parts for row in scored])
    assert set(parts) == {"age", "job", "rating", "(baseline)"} and parts.job[0] == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(parts.sum(axis=1), [row.rawPrediction[1] for row in scored], atol=1e-12)
    np.testing.assert_allclose(parts[["age", "rating"]].mean(), 0, atol=1e-12)


def test_several_classes_with_a_cross(rows):
    params = {"featuresCols": ["age", "label"], "crosses": [["label", "age"]], "contributionsCol": "parts"}
    model = SoftmaxRegression(**params, labelCol="job").fit(rows)
    row = model.transform(rows).first()
    assert len(row.parts["label & age"]) == 6 and np.sum([*row.parts.values()], 0) == pytest.approx(
        row.rawPrediction.toArray()
    )
    table = model.coefficientTable.set_index(["feature", "class"])
    assert (
        table.coefficient["age", "j2"] == model.coefficientMatrix[1, 0]
        and "label=no & age=20..24" in model.featureNames
    )
    assert model.evaluate(rows).plot().axes[0].get_title().startswith("By class")


def test_a_vectors_names_and_categories_are_used(model, rows):
    indexer = StringIndexer(inputCols=["job", "rating"], outputCols=["j", "r"])
    stages = [
        indexer,
        OneHotEncoder(inputCol="r", outputCol="hot"),
        VectorAssembler(inputCols=["age", "j", "hot"], outputCol="v"),
    ]
    assembled = Pipeline(stages=stages).fit(rows).transform(rows)
    found = LogisticRegression(featuresCols=["v"], regParam=0.0).fit(assembled)
    assert {"age", "j=j3", "hot_5.0"} < set(found.featureNames)
    np.testing.assert_allclose(column(found.transform(assembled)), column(model.transform(rows)), atol=1e-4)


@pytest.mark.classic
@pytest.mark.versions
def test_the_sessions_time_zone_changes_nothing(spark):
    times = "timestamp_seconds(1700000000 + id * 5000) as at", "date_add(date '2024-01-01', int(id % 90)) as day"
    label = "double(id * 5000 % 86400 div 3600) + id % 90 % 7 as label"
    found = []
    try:
        for zone in "America/Los_Angeles", "+09:00":
            spark.conf.set("spark.sql.session.timeZone", zone)
            rows = spark.range(500).selectExpr("id", *times, label)
            model = LinearRegression(featuresCols=["at", "day"]).fit(rows)
            found += [(model, column(each.transform(rows), "prediction")) for each in [model, *(m for m, _ in found)]]
            np.testing.assert_allclose(model.toLocal().predict(rows.toPandas()), found[0][1], atol=1e-9)
            np.testing.assert_allclose(model.toLocal().predict(rows.collect()), found[0][1], atol=1e-9)
        midnights = rows.withColumn("day", F.col("day").cast("timestamp"))
        np.testing.assert_allclose(column(found[0][0].transform(midnights), "prediction"), found[0][1], atol=1e-9)
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    np.testing.assert_allclose([scores for _, scores in found], [found[0][1]] * 3, atol=1e-9)


@pytest.mark.usefixtures("on_executors")
def test_levels_that_are_added_up_in_shards_are_the_commonest(spark, monkeypatch):
    monkeypatch.setattr("fregata_py.spark.loading._LEVEL_SHARD_BYTES", 1 << 18)
    count = 30_000
    rows = spark.range(count, numPartitions=2).selectExpr("if(id % 50 = 0, string(id % 1000), concat('u', id)) as user")
    model = LinearRegression(featuresCols=["user"], maxLevels=100).fit(rows.selectExpr("user", "length(user) as label"))
    assert sorted(model.featureNames) == sorted(f"user={at}" for at in range(0, 1000, 50))
    assert model.predict({"user": "50"}) == pytest.approx(2, abs=0.01)


def test_going_on_from_a_model_keeps_its_features_and_adds_new_levels(model, rows, tmp_path):
    more = rows.withColumn("job", F.when(F.col("y") == 1, "j9").otherwise(F.col("job"))).where("job != 'j1'")
    LogisticRegression(**COLUMNS, initialModel=model).fit(more).save(str(tmp_path / "model"))
    resumed = LogisticRegressionModel.load(str(tmp_path / "model"))
    assert resumed.featureNames == [*model.featureNames, "job=j9"] and resumed.coefficients[-1] > 0.5
    assert resumed.coefficients[1] == model.coefficients[1]
    refused(lambda: LogisticRegression(featuresCols=["age"], initialModel=model).fit(rows), "other columns")


def test_scoring_other_columns_is_refused(model, rows):
    refused(lambda: model.transform(rows.drop("job")), "'job'", "trained on it")
    refused(lambda: model.transform(rows.withColumn("job", F.lit(1))), "'job'", "int", "strings")
    refused(lambda: model.copy().setFeaturesCols(["age"]).transform(rows), "Set it back")
    refused(lambda: model.evaluate(rows.withColumn("label", F.lit("maybe"))), "'maybe'", "'no', 'yes'")
    refused(lambda: model.toLocal().predict(np.zeros((1, 12))), "named columns")
    refused(model.toMLlib, "featuresCols")


def test_names_stay_text_in_a_notebook_and_a_picture(rows, tmp_path):
    odd = rows.withColumn("job", F.concat(F.lit("<script>$\\frac$"), "job"))
    model = LogisticRegression(**COLUMNS).fit(odd)
    assert "&lt;script&gt;" in model._repr_html_() and "<script>" not in model.summary._repr_html_()
    figure = model.summary.plot(tmp_path / "fit.png")
    assert figure.axes[0].get_title() == f"ROC: AUC {model.summary.areaUnderROC:.3f}" and len(figure.axes) == 6
    assert figure.axes[5].get_yticklabels()[0].get_text().startswith("rating=") and (tmp_path / "fit.png").exists()


@pytest.mark.parametrize("kind", [LogisticRegression, LinearRegression])
@pytest.mark.parametrize("wobble", ["0", "int(id % 1000 = 0)"])
def test_a_new_level_is_scored_by_a_number_that_the_levels_determine(spark, kind, wobble):
    label = "double(pmod(hash(id), 100) < 20 + id % 20 * 2 + id % 20 % 2 * 10) as label"
    rows = spark.range(40_000).selectExpr("string(id % 20) as route", f"id % 20 * 100 + {wobble} as miles", label)
    model, new = kind(featuresCols=["route", "miles"]).fit(rows), [{"route": "new", "miles": at} for at in (200, 1800)]
    found = model.toLocal().predict(new) if kind is LinearRegression else model.toLocal().predict_proba(new)[:, 1]
    np.testing.assert_allclose(found, [0.29, 0.61], atol=0.04)
