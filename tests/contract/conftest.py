"""The contract that every estimator keeps. An estimator joins by adding a `Member`."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from pyspark.ml.evaluation import MulticlassClassificationEvaluator, RegressionEvaluator

import deepforest_spark
from fregata_py import classification, lookalike, regression
from tests.frames import column, frame
from tests.synthetic import blobs


@dataclass(frozen=True)
class Member:
    estimator: type
    model: type
    traits: str
    """Of: classifier, regressor, linear, factors, forest, cascade, and binary: it takes only two classes."""
    homes: str
    """The kinds of Spark on which it runs the whole contract. On the others it runs the tests marked core."""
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


def _linear(module, name, traits, homes, **quick):
    kinds = getattr(module, name), getattr(module, f"{name}Model")
    return Member(*kinds, f"{traits} linear", homes, "numPartitions", ("maxIter", 0, 5), quick)


def _factor_machines():
    choice = "fitLinear", False, True
    kinds = classification.FMClassifier, classification.FMClassificationModel
    yield Member(*kinds, "classifier binary factors", "", "numPartitions", choice)
    yield Member(regression.FMRegressor, regression.FMRegressionModel, "regressor factors", "", "numPartitions", choice)


def _forests(name, traits, homes, split, **quick):
    for kind, model, home in zip(("Classifier", "Regressor"), ("Classification", "Regression"), homes, strict=True):
        kinds = getattr(deepforest_spark, name + kind), getattr(deepforest_spark, f"{name}{model}Model")
        yield Member(*kinds, f"{kind.lower()} {traits}", home, split, ("maxDepth", 0, 9), quick)


MEMBERS = [
    _linear(classification, "LogisticRegression", "classifier", "local cluster"),
    _linear(classification, "SoftmaxRegression", "classifier", ""),
    _linear(regression, "LinearRegression", "regressor", "connect"),
    replace(_linear(regression, "GeneralizedLinearRegression", "regressor", ""), choice=("regParam", 1e9, 0.0)),
    _linear(lookalike, "Lookalike", "classifier binary", "local", holdoutFraction=0),
    *_factor_machines(),
    *_forests("DeepForest", "forest cascade", ("cluster", "connect"), "numBlocks", numTrees=8, maxLayers=2),
    *_forests("RandomDecisionTrees", "forest", ("connect", "local"), "numPartitions"),
]
TWINS = "SoftmaxRegression", "GeneralizedLinearRegression", "DeepForestRegressor", "RandomDecisionTreesClassifier"
TWINS += "FMClassifier", "FMRegressor"
"""Each asks the same of Spark as another member does, so it runs only on a local master and on its homes."""


def pytest_generate_tests(metafunc):
    if "member" in metafunc.fixturenames:
        wanted = [trait for mark in metafunc.definition.iter_markers("only") for trait in mark.args]
        members = [member for member in MEMBERS if all(map(member.has, wanted))]
        kind, every = metafunc.config.getoption("--spark"), metafunc.config.getoption("--every-member")
        if not (every or kind == "defaults" or metafunc.definition.get_closest_marker("core")):
            members = [member for member in members if kind in member.homes]
        if not every and kind != "local":
            members = [member for member in members if kind in member.homes or member.estimator.__name__ not in TWINS]
        if metafunc.config.getoption("--fewer-members"):
            members = [member for member in members if member.estimator.__name__ not in TWINS]
        # `make test` runs the contract for one member, since each takes minutes.
        cases = [
            pytest.param(m, id=m.estimator.__name__, marks=[pytest.mark.slow] * (m is not MEMBERS[0])) for m in members
        ]
        metafunc.parametrize("member", cases)


@pytest.fixture(scope="session")
def xy():
    return blobs(400)


@pytest.fixture(scope="session")
def data(spark, xy):
    return frame(spark, *xy)


@pytest.fixture(scope="session", autouse=True)
def _a_backup_where_nothing_can_be_cached(request, tmp_path_factory):
    for member in MEMBERS:
        if member.has("cascade") and request.config.getoption("--spark") == "serverless":
            member.quick["checkpointDir"] = str(tmp_path_factory.mktemp("backup"))


_fitted = {}


@pytest.fixture
def model(member, data):
    """The member fitted on `data`, once. Tests must not change it."""
    if member.estimator not in _fitted:
        _fitted[member.estimator] = member().fit(data)
    return _fitted[member.estimator]
