"""How near a fit comes to the optimum: by statsmodels, by NIST's certified values, and by a converged MLlib."""

import numpy as np
import statsmodels.api as sm
from pyspark.ml import classification, regression
from pyspark.ml.linalg import Matrices

import fregata_py.classification
import fregata_py.regression
from tests.benchmarks.datasets import available, load, one_hot
from tests.benchmarks.harness import Table, at_least, at_most, session
from tests.frames import estimates, frame
from tests.oracles import longley

WELL_DETERMINED = 0.5
"""A standard error of at most this, for a unit of its feature: in log-odds, or in deviations of the label."""


def ours(theirs):
    module = fregata_py.classification if theirs is classification.LogisticRegression else fregata_py.regression
    return getattr(module, theirs.__name__)


def narrow_tables(data):
    """Each has one level of every category left out, so that its coefficients can be told apart."""
    if available(data, "flight delays"):
        split = one_hot(load(data, "flight delays"), "first")
        yield "flight delays", split.x, split.y, regression.LinearRegression
        yield "the same, over 15 minutes", split.x, (split.y > 15) * 1.0, classification.LogisticRegression
    if available(data, "claims"):
        split = one_hot(load(data, "claims"), "first")
        yield "claims", split.x, split.y, classification.LogisticRegression


def gap_in_errors(model, exact, unit):
    known = exact.bse <= WELL_DETERMINED * unit
    return f"{at_most((np.abs(estimates(model) - exact.params) / exact.bse)[known].max(), 0.1, 4)}, of {known.sum()}"


def against_statsmodels(spark, data):
    header = "table", "1 partition", "64", "skewed weights", "scans", "prior"
    table = Table("Defaults: the largest gap from statsmodels, in standard errors", *header)
    for name, x, y, kind in narrow_tables(data):
        weights, is_squares = np.random.default_rng(0).lognormal(0, 3, len(y)), kind is regression.LinearRegression
        design, rows = np.column_stack([x.toarray(), np.ones(len(y))]), frame(spark, x, y, weight=weights)
        plain, weighted = (
            sm.WLS(y, design, each).fit()
            if is_squares
            else sm.GLM(y, design, sm.families.Binomial(), freq_weights=each).fit(maxiter=25)
            for each in (np.ones(len(y)), weights)
        )
        cases = [({"numPartitions": 1}, plain), ({"numPartitions": 64}, plain), ({"weightCol": "weight"}, weighted)]
        gaps = [
            gap_in_errors(ours(kind)(**each).fit(rows), exact, y.std() if is_squares else 1) for each, exact in cases
        ]
        summary = ours(kind)().fit(rows).summary
        table.row(name, *gaps, summary.scans, f"{summary.prior:.2g}")


def against_nist(spark):
    x, y, certified = longley()
    found = estimates(fregata_py.regression.LinearRegression().fit(frame(spark, x, y)))
    digits = -np.log10(np.abs(found / certified - 1).max())
    Table("Longley", "digits that agree with NIST's").row(at_least(digits, 6, 1))


def cases(data):
    """On the first 50,000 policies, where MLlib can be run until it converges."""
    task = load(data, "claims")
    split, rng = one_hot(task, "first"), np.random.default_rng(0)
    x, claimed, width = split.x[:50_000], split.y[:50_000], split.x.shape[1]
    malus, others = (
        task.numbers.index("BonusMalus"),
        np.flatnonzero(np.arange(width) != task.numbers.index("BonusMalus")),
    )
    level, rest = x[:, malus].toarray().ravel(), x[:, others]
    logistic, squares, glm = (
        classification.LogisticRegression,
        regression.LinearRegression,
        regression.GeneralizedLinearRegression,
    )
    for params in {"regParam": 0.0}, {"regParam": 0.01}, {"regParam": 0.002, "elasticNetParam": 0.5}:
        yield logistic, params, x, claimed
    yield logistic, {"regParam": 0.01, "lowerBoundsOnCoefficients": Matrices.dense(1, width, [0] * width)}, x, claimed
    yield logistic, {"regParam": 0.01, "elasticNetParam": 0.5}, rest, np.digitize(level, [51, 80]) * 1.0
    for params in {"regParam": 0.1}, {"regParam": 0.1, "elasticNetParam": 1.0}, {"regParam": 0.01, "loss": "huber"}:
        yield squares, params, rest, level
    for penalty in 0.0, 0.01:
        yield glm, {"regParam": penalty, "family": "gaussian"}, rest, level
        yield glm, {"regParam": penalty, "family": "binomial"}, x, claimed
        yield glm, {"regParam": penalty, "family": "poisson"}, x, claimed
        yield glm, {"regParam": penalty, "family": "gamma", "link": "log"}, rest, level
        amounts = claimed * rng.gamma(2, 2, len(claimed))
        yield glm, {"regParam": penalty, "family": "tweedie", "variancePower": 1.5, "linkPower": 0.0}, x, amounts


def against_mllib(spark, data):
    header = "estimator", "params", "coefficients, % of the largest", "standard errors, %"
    table = Table("The largest gap from a converged MLlib", *header)
    for kind, params, x, y in cases(data):
        rows = frame(spark, x[:, x.getnnz(axis=0) > 0] if "lowerBoundsOnCoefficients" not in params else x, y).cache()
        most = 50 if kind is regression.GeneralizedLinearRegression else 2000
        found, exact = ours(kind)(**params).fit(rows), kind(maxIter=most, tol=1e-12, **params).fit(rows)
        mine, theirs = (estimates(each, intercepts=False) for each in (found, exact))
        errors = ""
        if kind is not classification.LogisticRegression and not params.keys() & {"elasticNetParam", "loss"}:
            ratios = np.divide(*(each.summary.coefficientStandardErrors for each in (found, exact)))
            errors = at_most(100 * np.abs(ratios - 1).max(), 1, 4)
        shown = ", ".join(f"{name}={value}" if "Bounds" not in name else "bounds" for name, value in params.items())
        table.row(
            kind.__name__, shown, at_most(100 * np.abs(mine - theirs).max() / np.abs(theirs).max(), 0.2, 4), errors
        )
        rows.unpersist()


def run(data, full):
    with session() as spark:
        against_nist(spark)
        against_statsmodels(spark, data)
        if full and available(data, "claims"):
            against_mllib(spark, data)
