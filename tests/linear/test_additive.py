"""Curves, text, structs, factors, intervals and effects on Spark. `tests/solver` tests their mathematics."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.functions import array_to_vector
from scipy.stats import ks_2samp
from sklearn.metrics import average_precision_score

from fregata_py import local
from fregata_py.classification import FMClassificationModel, FMClassifier
from fregata_py.cli.main import main
from fregata_py.factorization import training
from fregata_py.regression import GeneralizedLinearRegression, GeneralizedLinearRegressionModel
from tests.contract.test_input import refused
from tests.frames import column
from tests.solver.test_factors import clicks

pytestmark = pytest.mark.slow
PARAMS = {
    "featuresCols": ["driver"],
    "curveCols": ["driver.age", "bonus"],
    "textCols": ["note"],
    "monotone": {"bonus": 1},
    "family": "negativebinomial",
    "offsetCol": "offset",
}


def stored(spark, rows, path):
    rows.assign(id=range(len(rows))).to_parquet(path, row_group_size=len(rows) // 2)
    return spark.read.parquet(str(path)).repartition(2, "id")


@pytest.fixture(scope="module")
def policies():
    rng, count = np.random.default_rng(0), 4000
    ages, areas = rng.uniform(18, 90, count), rng.choice(list("abc"), count)
    rows = pd.DataFrame({"driver": [{"age": age, "area": str(area)} for age, area in zip(ages, areas, strict=True)]})
    rows["bonus"], rows["offset"] = rng.uniform(size=count), rng.normal(0, 0.3, count)
    rows["note"] = rng.choice(["No claims.", "claims, no doubt", None], count)
    means = np.exp(np.cos(ages / 12) + (areas == "c") + rows.bonus**2 - (rows.note == "No claims.") + rows.offset)
    return rows.assign(label=rng.negative_binomial(3, 3 / (3 + means)))


@pytest.mark.versions
def test_a_tariff_is_the_local_one_and_is_saved_streamed_and_explained(spark, policies, tmp_path):
    rows = stored(spark, policies, tmp_path / "rows")
    fitted = GeneralizedLinearRegression(**PARAMS, predictionIntervalCol="range", contributionsCol="parts").fit(rows)
    assert "bonus: actual and expected" in [axes.get_title() for axes in fitted.plot().axes]
    fitted.save(str(tmp_path / "model"))
    model = GeneralizedLinearRegressionModel.load(str(tmp_path / "model")).setIntervalLevel(0.8)

    twin = pickle.loads(pickle.dumps(model.toLocal()))
    again = local.GeneralizedLinearRegression(**twin.get_params()).fit(policies, policies.label, offset=policies.offset)
    np.testing.assert_allclose(twin.predict(policies), again.predict(policies, policies.offset), rtol=0.02)
    assert model.fittedOverdispersion == pytest.approx(1 / 3, abs=0.05)
    pd.testing.assert_frame_equal(model.effects(rows), twin.effects(policies, policies.label))
    pd.testing.assert_frame_equal(model.effects(), again.effects(), atol=0.03)

    main(
        ["predict", str(tmp_path / "rows"), "--model", str(tmp_path / "model"), "--output", str(tmp_path / "said.csv")]
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "said.csv").prediction, twin.predict(policies))

    (tmp_path / "files").mkdir()
    (tmp_path / "rows").rename(tmp_path / "files" / "rows")
    stream = model.transform(spark.readStream.schema(rows.schema).parquet(str(tmp_path / "files"))).writeStream
    options = {"path": str(tmp_path / "out"), "checkpointLocation": str(tmp_path / "state")}
    stream.trigger(availableNow=True).start(**options).awaitTermination()
    scored = sorted(spark.read.parquet(options["path"]).select("id", "prediction", "range", "parts").collect())
    np.testing.assert_allclose([row.prediction for row in scored], twin.predict(policies))
    np.testing.assert_allclose([row.range for row in scored], twin.predict_interval(policies))
    assert np.mean(
        [low <= label <= high for label, (_, _, (low, high), _) in zip(policies.label, scored, strict=True)]
    ) == pytest.approx(0.8, abs=0.05)
    assert scored[5].parts == pytest.approx(twin.contributions(policies[5:6])[0])


def test_a_fit_goes_on_from_curves_and_words(spark, policies, tmp_path):
    first, second = (stored(spark, policies[at::2], tmp_path / str(at)) for at in range(2))
    earlier = GeneralizedLinearRegression(**PARAMS).fit(first)
    later = GeneralizedLinearRegression(**PARAMS, initialModel=earlier).fit(second)
    whole = local.GeneralizedLinearRegression(**later.toLocal().get_params()).fit(
        policies, policies.label, offset=policies.offset
    )
    gaps = [
        np.log(each.toLocal().predict(policies) / whole.predict(policies, policies.offset)).std()
        for each in (earlier, later)
    ]
    assert gaps[1] < 0.8 * gaps[0]
    assert (np.diff(later.effects(columns=["bonus"]).dropna(subset="value").effect) >= -1e-12).all()
    refused(lambda: earlier.setPredictionIntervalCol("range").transform(first), "fit again")


def test_factors_learn_in_rounds_on_the_executors(spark, tmp_path, on_executors, monkeypatch):
    monkeypatch.setattr(training, "_SAMPLE_ENTRIES", 50_000)
    (frame, labels, _), (test, test_labels, chances) = clicks(20_000), clicks(4000, 1)
    model = FMClassifier(featuresCols=list("abcd")).fit(stored(spark, frame.assign(label=labels), tmp_path / "train"))
    assert model.summary.hasFactors and "factors, round 1" in [step.purpose for step in model.summary.steps]
    model.save(str(tmp_path / "model"))
    model = FMClassificationModel.load(str(tmp_path / "model"))
    found = model.evaluate(stored(spark, test.assign(label=test_labels), tmp_path / "test"))
    assert found.logLoss < 1.04 * -np.log(np.where(test_labels, chances, 1 - chances)).mean()

    scores = model.toLocal().decision_function(test)
    assert found.areaUnderPR == pytest.approx(average_precision_score(test_labels, scores))
    assert found.ks == pytest.approx(ks_2samp(scores[test_labels], scores[~test_labels]).statistic)
    lift = test_labels[np.argsort(-scores)[:400]].mean() / test_labels.mean()
    assert found.lift(0.1) == pytest.approx(lift) == found.gains.collect()[9].lift


@pytest.mark.versions
def test_an_mllib_program_runs_and_mllib_scores_the_same(spark, tmp_path):
    x = np.random.default_rng(0).normal(size=(3000, 3))
    frame = pd.DataFrame({"features": list(x + 3), "label": (x[:, 0] * x[:, 1] > 0) * 1.0})
    rows = stored(spark, frame, tmp_path / "rows").withColumn("features", array_to_vector("features"))
    model = FMClassifier(factorSize=2, stepSize=0.001, regParam=0.1, solver="gd", initStd=0.1, seed=3).fit(rows)
    assert model.summary.accuracy > 0.95 and (model.factors.numRows, model.factors.numCols, len(model.linear)) == (
        3,
        2,
        3,
    )
    theirs = model.toMLlib(tmp_path / "mllib")
    np.testing.assert_allclose(column(theirs.transform(rows)), column(model.transform(rows)), atol=1e-9)
