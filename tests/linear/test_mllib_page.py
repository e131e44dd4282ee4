"""Every claim of docs/mllib.md. Each row of its tables names a test here, by the words that it starts with."""

import inspect
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import statsmodels.api as sm
from pyspark.ml import Pipeline, feature
from pyspark.ml import classification as their_classification
from pyspark.ml import regression as their_regression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from scipy import sparse
from sklearn.metrics import mean_tweedie_deviance, r2_score

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from fregata_py import classification, regression
from fregata_py.classification import FMClassifier, LogisticRegression
from fregata_py.core.errors import InputError
from fregata_py.feature import FeatureCrosser
from fregata_py.regression import GeneralizedLinearRegression, LinearRegression
from tests.frames import column, estimates, frame
from tests.linear import test_mllib as against_mllib
from tests.processes import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.classic]
CLAIMS = {}
"""The start of a row's first cell, and the test of that row."""


def claims(*starts):
    def register(test):
        CLAIMS.update(dict.fromkeys(starts, test))
        return test

    return register


claims("the column params, `threshold`")(against_mllib.test_a_set_penalty_is_mllibs_objective_reached)
claims("the coefficients, intercepts")(against_mllib.test_the_whole_summary_is_mllibs)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
MARGINS = X @ [0.5, -0.3, 0.2]
LABELS = {
    "label": RANDOM.logistic(size=300) < 3 * MARGINS,
    "number": 100 * MARGINS + 10 * RANDOM.normal(size=300),
    "amount": RANDOM.gamma(0.7, np.exp(MARGINS)),
    "w": RANDOM.integers(1, 4, 300),
}


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, X, parts=1, **LABELS)


def keywords(kind):
    return inspect.signature(kind).parameters.keys()


def test_every_row_of_the_page_has_a_test():
    tables = re.findall(r"(?m)^\| --- .*\n((?:\|.*\n)+)", (ROOT / "docs/mllib.md").read_text(encoding="utf-8"))
    rows = [line.split("|")[1].strip() for table in tables for line in table.splitlines()]
    assert len(rows) > 30 and [row for row in rows if not row.startswith(tuple(CLAIMS))] == []
    assert [start for start in CLAIMS if not any(row.startswith(start) for row in rows)] == []


@claims("`pyspark.ml.classification.LogisticRegression`", "`pyspark.ml.regression.LinearRegression`", "`FMClassifier`")
@pytest.mark.parametrize(
    "name", ["LogisticRegression", "FMClassifier", "LinearRegression", "GeneralizedLinearRegression", "FMRegressor"]
)
def test_the_same_name_takes_every_keyword(name):
    ours, theirs = (
        (classification, their_classification) if hasattr(classification, name) else (regression, their_regression)
    )
    assert inspect.signature(getattr(theirs, name).__init__).parameters.keys() - {"self"} <= keywords(
        getattr(ours, name)
    )


@claims("`pyspark.ml.classification.OneVsRest`")
def test_one_against_the_rest_is_mllibs_own():
    assert classification.OneVsRest is their_classification.OneVsRest


@claims("`Tokenizer`", "`Bucketizer`", "`StringIndexer`", "`FeatureHasher`")
def test_raw_columns_need_no_feature_stages(spark):
    rows = spark.range(1200).selectExpr(
        "if(id % 2 = 0, 'not good', 'good, not dear') as review",
        "nullif(id % 13, 0) * 1d as size",
        "string(id % 3) as shop",
        "string(id % 5) as town",
        "id % 2 + pow(id % 13 - 6, 2) / 9 + 2 * int(id % 3 = id % 5) as label",
    )
    shapes = {"textCols": ["review"], "curveCols": ["size"], "crosses": [["shop", "town"]]}
    assert LinearRegression(featuresCols=["shop"], **shapes).fit(rows).summary.r2 > 0.999
    crossed = FeatureCrosser(inputCols=["shop", "town"], crosses=[["shop", "town"]], outputCol="x").transform(rows)
    assert len(crossed.first().x) == 3


def test_pipelines_searches_and_evaluators_work_as_before(data):
    ours = LogisticRegression()
    grid = ParamGridBuilder().addGrid(ours.regParam, [100.0, 0.01]).addGrid(ours.elasticNetParam, [1.0]).build()
    search = CrossValidator(
        estimator=Pipeline(stages=[ours]),
        estimatorParamMaps=grid,
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
    )
    assert search.fit(data).bestModel.stages[0].getRegParam() == 0.01


def test_each_library_loads_only_its_own_models(data, tmp_path):
    ours, theirs = LogisticRegression().fit(data), their_classification.LogisticRegression(maxIter=1).fit(data)
    ours.save(f"{tmp_path}/ours")
    theirs.save(f"{tmp_path}/theirs")
    with pytest.raises(InputError, match="LogisticRegressionModel"):
        type(ours).load(f"{tmp_path}/theirs")
    with pytest.raises(Exception, match="Expected class name"):
        type(theirs).load(f"{tmp_path}/ours")
    ours.toMLlib(f"{tmp_path}/back")
    assert type(theirs).load(f"{tmp_path}/back").coefficients == ours.coefficients


@claims("`regParam`", "`aggregationDepth`")
def test_a_penalty_of_0_is_mllibs_default_and_tuning_knobs_do_nothing(data):
    assert LogisticRegression().getRegParam() is None
    ours = estimates(LogisticRegression(regParam=0.0).fit(data))
    np.testing.assert_allclose(ours, estimates(their_classification.LogisticRegression().fit(data)), atol=2e-3)
    with_knobs = LogisticRegression(regParam=0.0, aggregationDepth=5, maxBlockSizeInMB=0.5)
    assert np.array_equal(estimates(with_knobs.fit(data)), ours)


@claims("`maxIter`, `tol`")
def test_the_cap_and_the_tolerance(data):
    def history(**params):
        return LogisticRegression(regParam=0.0, **params).fit(data).summary.objectiveHistory

    whole, loose = history(), history(tol=0.05)
    assert len(history(maxIter=2)) == 2 < len(whole)
    assert len(loose) < len(whole) and loose[-1] < 1.05 * whole[-1]


@claims("`solver`", "`objectiveHistory`")
@pytest.mark.parametrize("solver", ["auto", "normal", "l-bfgs"])
def test_every_solver_reaches_least_squares(data, solver):
    model = LinearRegression(labelCol="number", regParam=0.0, solver=solver).fit(data)
    oracle = sm.OLS(LABELS["number"], sm.add_constant(X, prepend=False)).fit()
    np.testing.assert_allclose(estimates(model), oracle.params, atol=1e-2)
    summary = model.summary
    assert summary.objectiveHistory[-1] == pytest.approx(np.mean(oracle.resid**2) / 2, rel=1e-3)
    assert summary.totalIterations == len(summary.objectiveHistory)
    assert solver != "normal" or summary.scans == 1


@claims("`numPartitions`")
def test_our_own_params():
    own = {"numPartitions", "maxFeatures", "initialModel", "forgetting", "seed", "curveCols", "predictionIntervalCol"}
    assert own <= keywords(LinearRegression)
    assert own.isdisjoint(param.name for param in their_regression.LinearRegression().params)


@claims("standard errors")
def test_standard_errors_of_more_models(spark, data):
    found = LogisticRegression(regParam=0.0).fit(data).summary.coefficientStandardErrors
    oracle = sm.Logit(LABELS["label"], sm.add_constant(X, prepend=False)).fit(disp=0)
    np.testing.assert_allclose(found, oracle.bse, rtol=1e-2)
    huber = LinearRegression(labelCol="number", loss="huber").fit(data).summary.coefficientStandardErrors
    np.testing.assert_allclose(huber, sm.RLM(LABELS["number"], sm.add_constant(X, prepend=False)).fit().bse, rtol=0.2)
    with_constant = frame(spark, np.column_stack([X, np.ones(300)]), LABELS["number"], 1)
    summary = LinearRegression(regParam=0.0).fit(with_constant).summary
    without = sm.OLS(LABELS["number"], sm.add_constant(X, prepend=False)).fit()
    np.testing.assert_allclose(summary.coefficientStandardErrors[:4], [*without.bse[:3], np.nan], rtol=1e-6)


@claims("Tweedie's `link`", "Tweedie's deviance")
def test_tweedie(data):
    params = {"labelCol": "amount", "family": "tweedie", "variancePower": 1.5, "regParam": 0.0}
    ours = GeneralizedLinearRegression(link="log", **params).fit(data)
    theirs = their_regression.GeneralizedLinearRegression(linkPower=0.0, **params).fit(data)
    np.testing.assert_allclose(estimates(ours), estimates(theirs), atol=2e-3)
    ignoring = their_regression.GeneralizedLinearRegression(link="log", maxIter=1, **params).fit(data)
    assert ignoring.predict(Vectors.dense(0, 0, 0)) == pytest.approx(ignoring.intercept**-2)
    exact = 300 * mean_tweedie_deviance(LABELS["amount"], column(ours.transform(data), "prediction"), power=1.5)
    assert ours.summary.deviance == pytest.approx(exact, rel=1e-9)
    assert theirs.summary.deviance != pytest.approx(exact, rel=1e-2)


@claims("a prediction past the pole")
def test_a_prediction_past_the_pole(spark):
    x = np.linspace(1, 2, 100)[:, None]
    rows = frame(spark, x, y := 1 / x[:, 0] + np.resize([-0.01, 0.01], 100), 1)
    past = Vectors.dense(-5)
    assert GeneralizedLinearRegression(family="gamma").fit(rows).predict(past) == pytest.approx(2 * y.max())
    assert their_regression.GeneralizedLinearRegression(family="gamma").fit(rows).predict(past) == 1e-16


@claims("`r2`")
def test_r2_under_weights(data):
    params = {"labelCol": "number", "weightCol": "w", "regParam": 0.0}
    ours = LinearRegression(**params).fit(data)
    exact = r2_score(LABELS["number"], column(ours.transform(data), "prediction"), sample_weight=LABELS["w"])
    assert ours.summary.r2 == pytest.approx(exact, rel=1e-12)
    assert ours.summary.r2adj == pytest.approx(1 - (1 - exact) * 299 / 296, rel=1e-12)
    assert 1e-9 < abs(their_regression.LinearRegression(**params).fit(data).summary.r2 - exact) < 1e-3


@claims("a classifier's summary after")
def test_a_summary_follows_the_threshold(data):
    model = LogisticRegression().fit(data)
    assert model.summary.accuracy > 0.7
    assert model.setThreshold(1.0).summary.accuracy == pytest.approx(1 - LABELS["label"].mean())


@claims('`write().format("pmml")`')
def test_pmml(data, tmp_path):
    model = LinearRegression(labelCol="number").fit(data)
    model.write().format("pmml").save(f"{tmp_path}/pmml")
    (part,) = tmp_path.glob("pmml/part-*")
    predictors = ElementTree.parse(part).iterfind(".//{*}NumericPredictor")
    assert [float(each.get("coefficient")) for each in predictors] == model.coefficients.toArray().tolist()
    for other in LogisticRegression(), GeneralizedLinearRegression(), FMClassifier(maxIter=0):
        with pytest.raises(InputError, match=r"only LinearRegression.*toONNX"):
            other.fit(data).write().format("pmml")


@claims("labels")
@pytest.mark.parametrize(
    ("labels", "classes"), [("if(label = 1, 7, -2)", [-2, 7]), ("if(label = 1, 'y', 'n')", ["n", "y"])]
)
@pytest.mark.filterwarnings("ignore")
def test_any_labels(data, labels, classes):
    model = LogisticRegression().fit(data.selectExpr("features", f"{labels} as label"))
    assert model.classes == classes and model.predict([3.0, -3.0, 3.0]) == classes[1]


@claims("a generalized linear model's width")
def test_a_wide_generalized_linear_model(spark):
    x = sparse.hstack([sparse.csr_matrix((300, 5000)), X]).tocsr()
    model = GeneralizedLinearRegression(regParam=0.0).fit(frame(spark, x, MARGINS, 1))
    np.testing.assert_allclose(model.coefficients.toArray()[5000:], [0.5, -0.3, 0.2], atol=1e-3)


@claims(
    "`RandomForestClassifier`",
    "the column params, `thresholds`",
    "`numTrees`",
    "`minInstancesPerNode`",
    "`maxMemoryInMB`",
)
def test_the_forests_params(data, tmp_path):
    columns = {"featuresCol": "features", "labelCol": "label", "weightCol": "w", "predictionCol": "p"}
    columns |= {"probabilityCol": "q", "rawPredictionCol": "r"}
    shared = columns | {"thresholds": [1e-9, 1.0], "seed": 1, "numTrees": 3, "maxDepth": 40}
    assert shared.keys() <= {param.name for param in their_classification.RandomForestClassifier().params}
    nearest = {"minInstancesToSplit": 5, "maxBlockMemory": 256, "checkpointDir": str(tmp_path)}
    forests = {
        "numBoosters": 0,
        "linearMember": False,
        "selectMembers": False,
        "numRandomForests": 2,
        "numExtraForests": 0,
    }
    model = DeepForestClassifier(numCompletelyRandomForests=0, maxLayers=1, **shared | nearest | forests).fit(data)
    assert model.summary.layers[0].trees == 2 * 3
    assert model.featureImportances.toArray().argmax() == 0 and sum(model.featureImportances) == pytest.approx(1)
    assert column(model.transform(data), "p").mean() < 0.5 * LABELS["label"].mean() + 0.15


@claims("`maxBins`", "`num_workers`")
def test_absent_params_are_refused():
    absent = "maxBins impurity featureSubsetStrategy subsamplingRate bootstrap minInfoGain cacheNodeIds leafCol"
    for name in *absent.split(), "num_workers", "n_estimators", "learning_rate", "early_stopping_rounds":
        with pytest.raises((TypeError, InputError), match=name):
            DeepForestRegressor(**{name: 1})


def test_a_vectors_categories_come_from_its_metadata(spark):
    rows = spark.range(12_000).selectExpr("string(id % 2000) as user", "double(pmod(hash(id % 2000), 2)) as label")
    stages = [
        feature.StringIndexer(inputCol="user", outputCol="index"),
        feature.VectorAssembler(inputCols=["index"], outputCol="features"),
    ]
    model = Pipeline(stages=[*stages, DeepForestClassifier(numTrees=4, maxLayers=1)]).fit(rows).stages[-1]
    assert model.summary.layers[0].score > 0.95  # As a number, the index would have eight users to a bin.


@claims(
    "`objective`",
    "`tweedie_variance_power`",
    "`base_margin_col`",
    "`monotone_constraints`",
    "`pred_contrib_col`",
    "`validation_indicator_col`",
)
@pytest.mark.parametrize(
    "params",
    [{"loss": name} for name in ("poisson", "gamma", "absolute")]
    + [{"loss": "tweedie", "variancePower": 1.3}, {"loss": "quantile", "quantile": 0.8}],
)
def test_xgboosts_params_have_their_twins(spark, params):
    rows = spark.range(600, numPartitions=1).selectExpr(
        "id % 20 * 1d as size", "id % 7 = 0 as held", "id % 2 * 1d as base", "5 + id % 20 + id % 2 as label"
    )
    twins = {"offsetCol": "base", "monotone": {"size": 1}, "validationIndicatorCol": "held"}
    twins |= {"contributionsCol": "parts", "exactContributions": True}
    model = DeepForestRegressor(featuresCols=["size"], **params | twins).fit(rows)
    scored = model.transform(rows.where("base = 0").limit(10)).orderBy("size").collect()
    predictions = np.array([row.prediction for row in scored])
    assert (np.diff(predictions) >= 0).all() and predictions[-1] > 2 * predictions[0]
    margins = predictions if params["loss"] in ("absolute", "quantile") else np.log(predictions)
    np.testing.assert_allclose([sum(row.parts.values()) for row in scored], margins, rtol=1e-6)
