"""MLlib's LogisticRegression as the peer: scoring it, and finding its best penalty and fewest iterations."""

import numpy as np
from pyspark.ml.classification import LogisticRegression
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, roc_auc_score

from tests.benchmarks.datasets import without_empty_columns
from tests.benchmarks.harness import cached

PENALTIES = [{"regParam": penalty} for penalty in (0.0, 1e-3, 1e-2, 1e-1)] + [
    {"regParam": penalty, "standardization": False} for penalty in (1e-6, 1e-5, 1e-4)
]
MOST_ITERATIONS = 40


def measure(model, split):
    """Test AUC or accuracy in percent, log-loss and the probabilities, from either library's coefficients."""
    margins = split.test_x @ model.coefficientMatrix.toArray().T + model.interceptVector.toArray()
    if split.binary:
        chances = expit(margins[:, 0])
        return roc_auc_score(split.test_y, margins[:, 0]), log_loss(split.test_y, chances), chances
    chances = softmax(margins, axis=1)
    return 100 * np.mean(margins.argmax(axis=1) == split.test_y), log_loss(split.test_y, chances), chances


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
    return best
