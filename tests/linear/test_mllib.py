"""Code written for MLlib's LogisticRegression carries over."""

import inspect

import numpy as np
import pytest
from pyspark.ml import classification as mllib
from pyspark.ml.linalg import Matrices

from fregata_py.classification import LogisticRegression, SoftmaxRegression
from tests.frames import column, frame
from tests.synthetic import blobs, logistic


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *logistic(2000)[:2])


def test_every_keyword_of_mllib_is_known():
    theirs = inspect.signature(mllib.LogisticRegression.__init__).parameters.keys() - {"self"}
    assert len(theirs) > 20
    assert theirs <= inspect.signature(LogisticRegression).parameters.keys()


@pytest.mark.parametrize(
    ("params", "remedy"),
    [
        ({"regParam": 0.1, "elasticNetParam": 0.5}, "Set it to 0"),
        ({"lowerBoundsOnCoefficients": Matrices.dense(1, 8, [0] * 8)}, "Use pyspark.ml"),
        ({"solver": "gsa-paper", "regParam": 0.1}, "Use solver='gsa'"),
        ({"thresholds": [0.2, 0.3, 0.5]}, "one for each"),
        ({"threshold": 0.2, "thresholds": [0.5, 0.5]}, "Set only one"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_a_remedy(data, params, remedy):
    with pytest.raises(ValueError, match=remedy):
        LogisticRegression(**params).fit(data)


@pytest.mark.parametrize(
    ("classes", "params"),
    [
        (2, {"regParam": 0.1}),
        (2, {"regParam": 1.0, "standardization": False}),
        (2, {"regParam": 0.3, "fitIntercept": False}),
        (3, {"regParam": 0.1, "weightCol": "w"}),
    ],
)
def test_the_penalty_is_mllibs(spark, classes, params):
    x, y = blobs(5000, classes, spread=3)
    x = np.where(np.abs(x) > [0, 0, 0, 3, 4, 5], x, 0) * [1, 0.3, 3, 1, 0.3, 3]
    data = frame(spark, x, y, w=1 + 3 * (y == 0))
    ours, theirs = (kind(**params).fit(data) for kind in (LogisticRegression, mllib.LogisticRegression))
    expected, found = (model.coefficientMatrix.toArray() * x.std(axis=0) for model in (theirs, ours))
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)
    assert ours.interceptVector.toArray() == pytest.approx(theirs.interceptVector.toArray(), abs=0.05)


def test_a_carried_over_hundred_is_only_a_cap(data):
    assert LogisticRegression(maxIter=100, tol=1e-6, numPartitions=2).fit(data).summary.scans < 15
    assert LogisticRegression(maxIter=7, tol=0).fit(data).summary.totalIterations == 7


def test_coefficients_give_the_outputs(spark, data):
    x = logistic(2000)[0]
    model = LogisticRegression(threshold=0.8).fit(data)
    scored, margins = model.transform(data), x @ model.coefficients.toArray() + model.intercept
    assert column(scored, "rawPrediction") == pytest.approx(np.column_stack([-margins, margins]))
    assert np.array_equal(column(scored, "prediction"), margins > np.log(4))
    assert model.summary.areaUnderROC == model.evaluate(data).areaUnderROC > 0.85


def test_the_family_follows_the_classes(spark, data):
    three = frame(spark, *blobs(300, 3))
    shapes = [
        (estimator.fit(rows).coefficientMatrix.toArray().shape)
        for estimator, rows in [
            (LogisticRegression(), three),
            (LogisticRegression(family="multinomial"), data),
            (SoftmaxRegression(), data),
        ]
    ]
    assert shapes == [(3, 6), (2, 8), (2, 8)]
    with pytest.raises(ValueError, match="3 classes"):
        LogisticRegression(family="binomial").fit(three)
