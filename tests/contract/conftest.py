"""The contract that every estimator keeps. An estimator joins by adding a `Member`."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from pyspark.ml.evaluation import MulticlassClassificationEvaluator, RegressionEvaluator

import deepforest_spark
from fregata_py import classification
from tests.frames import column, frame
from tests.synthetic import blobs


@dataclass(frozen=True)
class Member:
    estimator: type
    model: type
    traits: str
    """Of: classifier, regressor, linear, forest, and twin: it shares most of its code with another."""
    split: str
    """The param that sets how many parts the training runs in."""
    choice: tuple
    """A param, a value that makes a poor model, and one that makes a good model."""
    quick: dict = field(default_factory=dict)

    def __call__(self, **params):
        return self.estimator(**self.quick | params)

    def has(self, trait):
        return trait in self.traits.split()

    @property
    def output(self):
        return "probability" if self.has("classifier") else "prediction"

    def evaluator(self):
        return MulticlassClassificationEvaluator() if self.has("classifier") else RegressionEvaluator()

    def scores(self, model, data):
        return column(model.transform(data), self.output)

    def right(self, model, spark, x, y):
        """The share of rows given their label, to the nearest whole number."""
        return np.mean(np.round(column(model.transform(frame(spark, x)), "prediction")) == y)


MEMBERS = [
    Member(kind, model, f"{trait} linear", "numPartitions", ("maxIter", 0, 5))
    for kind, model, trait in [
        (classification.LogisticRegression, classification.LogisticRegressionModel, "classifier"),
        (classification.SoftmaxRegression, classification.SoftmaxRegressionModel, "classifier twin"),
    ]
] + [
    Member(kind, model, f"{trait} forest", "numBlocks", ("maxDepth", 0, 9), {"numTrees": 8, "maxLayers": 2})
    for kind, model, trait in [
        (deepforest_spark.DeepForestClassifier, deepforest_spark.DeepForestClassificationModel, "classifier"),
        (deepforest_spark.DeepForestRegressor, deepforest_spark.DeepForestRegressionModel, "regressor twin"),
    ]
]


def _marks(member):
    """`make test` runs the contract for one member, since each takes minutes."""
    return [pytest.mark.slow] * (member is not MEMBERS[0]) + [pytest.mark.twin] * member.has("twin")


def pytest_generate_tests(metafunc):
    if "member" in metafunc.fixturenames:
        wanted = [trait for mark in metafunc.definition.iter_markers("only") for trait in mark.args]
        members = [member for member in MEMBERS if all(map(member.has, wanted))]
        cases = [pytest.param(m, id=m.estimator.__name__, marks=_marks(m)) for m in members]
        metafunc.parametrize("member", cases)


@pytest.fixture(scope="session")
def xy():
    return blobs(400)


@pytest.fixture(scope="session")
def data(spark, xy):
    return frame(spark, *xy)


_fitted = {}


@pytest.fixture
def model(member, data):
    """The member fitted on `data`, once. Tests must not change it."""
    if member.estimator not in _fitted:
        _fitted[member.estimator] = member().fit(data)
    return _fitted[member.estimator]
