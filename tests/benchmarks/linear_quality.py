"""Default fits and single passes, beside the log-loss of a tuned peer."""

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from fregata_py.classification import LogisticRegression
from tests.benchmarks import datasets
from tests.benchmarks.harness import Table, at_most, cached, measure, session

MOST_RATIO = dict.fromkeys(["a9a", "Adult raw", "w8a", "late flights", "claims"], 1.005) | {"intrusions": 1.05}
"""Of our test log-loss to the tuned peer's."""
OTHERS = "Lookalike", "MNIST", "Fashion-MNIST", "news20"


def tuned_losses(split):
    """scikit-learn at the penalty that is best on the test rows, which flatters it: under each of two scalings."""
    split, losses = datasets.without_empty_columns(split) if sparse.issparse(split.x) else split, []
    solver = "newton-cholesky" if split.x.shape[1] < 1000 else "lbfgs"
    for scaler, weakest in (MaxAbsScaler(), 1e6), (StandardScaler(with_mean=False), 1e3):
        learner, own = linear_model.LogisticRegression(solver=solver, max_iter=1000, tol=1e-7, warm_start=True), []
        for learner.C in weakest * np.geomspace(1e-8, 1, 17):
            peer = make_pipeline(scaler, learner).fit(split.x, split.y)
            own.append(log_loss(split.test_y, peer.predict_proba(split.test_x)))
            if own[-1] > 1.02 * min(own):
                break
        losses.append(min(own))
    return losses


def run(data, full):
    header = (
        "data",
        "AUC or accuracy",
        "with maxIter=1",
        "log-loss",
        "over a tuned peer's",
        "standardized",
        "steps",
        "prior",
    )
    table = Table("Linear models, defaults", *header)
    with session() as spark:
        for name in datasets.available(data, *MOST_RATIO, *OTHERS):
            split = datasets.rows_of(data, name)
            with cached(spark, split.x, split.y) as train:
                model, one_pass = (LogisticRegression(maxIter=most).fit(train) for most in (None, 1))
            (score, loss, _), digits = measure(model, split), 4 if split.binary else 2
            ratios = (
                [at_most(loss / each, MOST_RATIO[name], 4) for each in tuned_losses(split)]
                if name in MOST_RATIO
                else ["", ""]
            )
            scores = (f"{each:.{digits}f}" for each in (score, measure(one_pass, split)[0]))
            table.row(name, *scores, f"{loss:.4f}", *ratios, model.summary.passes, f"{model.summary.prior:.1e}")
