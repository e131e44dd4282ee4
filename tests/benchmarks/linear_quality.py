"""Default fits against their targets, a tuned peer's log-loss, and MLlib's scores after as many passes."""

from pyspark.ml import classification as mllib
from scipy import sparse
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from fregata_py.classification import LogisticRegression
from tests.benchmarks import datasets
from tests.benchmarks.harness import Table, at_least, at_most, cached, measure, session

TARGETS = {
    "a9a": 0.900,
    "Adult raw": 0.902,
    "w8a": 0.950,
    "Lookalike": 0.858,
    "MNIST": 91.8,
    "Fashion-MNIST": 83.5,
    "news20": 84.0,
}
PASSES = 1, 2, 5, 10
SLOW = {"Lookalike", "Fashion-MNIST", "news20"}


def tuned_loss(split):
    """scikit-learn's L-BFGS at the penalty that is best on the test rows, which flatters it."""
    split = datasets.without_empty_columns(split) if sparse.issparse(split.x) else split
    learner = linear_model.LogisticRegression(max_iter=1000, tol=1e-6, warm_start=True)
    peer, losses = make_pipeline(MaxAbsScaler(), learner), []
    for learner.C in 0.03, 0.1, 0.3, 1, 3, 10, 30:
        losses.append(log_loss(split.test_y, peer.fit(split.x, split.y).predict_proba(split.test_x)))
        if losses[-1] > min(losses):
            break
    return min(losses)


def run(data, full):
    defaults, curves = [], []
    with session() as spark:
        for name in datasets.available(data, *TARGETS):
            split, target = datasets.load(data, name), TARGETS[name]
            digits = 4 if split.binary else 2
            with cached(spark, split.x, split.y) as train:
                model = LogisticRegression().fit(train)
                score, loss, chances = measure(model, split)
                row = [name, at_least(score, target, digits), model.summary.passes, f"{loss:.4f}", "", ""]
                if split.binary:
                    row[5] = f"{chances.mean() / split.test_y.mean():.3f}"
                    if full or name not in SLOW:
                        row[4] = at_most(loss / tuned_loss(split), 1.03, 3)
                defaults.append(row)

                ours = [measure(LogisticRegression(maxIter=n, tol=0).fit(train), split)[0] for n in PASSES]
                curves.append([name, "fregata-py", *(f"{each:.{digits}f}" for each in ours)])
            if full or name not in SLOW:
                narrow = datasets.without_empty_columns(split) if sparse.issparse(split.x) else split
                with cached(spark, narrow.x, narrow.y) as train:
                    theirs = [measure(mllib.LogisticRegression(maxIter=n).fit(train), narrow)[0] for n in PASSES]
                curves.append([name, "MLlib", *(f"{each:.{digits}f}" for each in theirs)])

    header = "data", "AUC or accuracy", "passes", "log-loss", "over a tuned peer's", "mean probability / base rate"
    for table, rows in (("Linear models, defaults", *header), defaults), (("By passes", "data", "", *PASSES), curves):
        printed = Table(*table)
        for row in rows:
            printed.row(*row)
