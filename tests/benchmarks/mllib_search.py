"""Find MLlib's best penalty, and its fewest iterations to our score, for the timed benchmarks. In a full run only."""

import numpy as np
from pyspark.ml.classification import LogisticRegression
from scipy import sparse

from fregata_py import classification
from tests.benchmarks.datasets import available, load, without_empty_columns
from tests.benchmarks.harness import Table, cached, measure, session
from tests.benchmarks.linear_finish import PEERS as DEFAULTS_PEERS
from tests.benchmarks.linear_speed import PEERS

PENALTIES = [{"regParam": penalty} for penalty in (0.0, 1e-3, 1e-2, 1e-1)] + [
    {"regParam": penalty, "standardization": False} for penalty in (1e-6, 1e-5, 1e-4)
]
MOST_ITERATIONS = 40


def quickest(spark, split, wanted):
    """The params that reach `wanted` in the fewest iterations, or failing that give the best score.

    Empty columns are dropped for the search, which changes no iterate and makes a wide fit far quicker.
    """
    split = without_empty_columns(split) if sparse.issparse(split.x) else split
    with cached(spark, split.x, split.y) as data:

        def score(params):
            return measure(LogisticRegression(**params).fit(data), split)[0]

        best, best_score = None, -np.inf
        for penalty in PENALTIES:
            high = best["maxIter"] - 1 if best_score >= wanted else MOST_ITERATIONS
            low, found = 0, score(penalty | {"maxIter": high})
            while found >= wanted and high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if score(penalty | {"maxIter": middle}) >= wanted else (middle, high)
            if found >= min(wanted, best_score):
                best, best_score = penalty | {"maxIter": high}, found
    return best, best_score


def run(data, full):
    if not full:
        return
    with session() as spark:
        table = Table("MLlib's quickest way to our score", "data", "maxIter", "ours", "params", "MLlib's")
        cases = [
            (name, most) for most, peers in ((1, PEERS), (None, DEFAULTS_PEERS)) for name in available(data, *peers)
        ]
        for name, most in cases:
            split = load(data, name)
            with cached(spark, split.x, split.y) as train:
                ours = measure(classification.LogisticRegression(maxIter=most).fit(train), split)[0]
            table.row(name, most, ours, *quickest(spark, split, ours))
