"""A worker's peak memory, beside the interpreter's and the model's."""

from fregata_py.classification import LogisticRegression
from tests.benchmarks import datasets
from tests.benchmarks.harness import Table, at_most, session, worker_peak
from tests.frames import frame


def state_megabytes(model):
    """A learner's table and index for these features, and the result that it sends."""
    features, outputs = model._state.weights.shape
    return features * (8 + 8 * outputs + 40 + 12 + 8 * outputs) / 2**20


def run(data, full):
    header = "data", "rows in the partition", "peak", "interpreter", "model's state", "the rest"
    table = Table("A worker's memory in a linear fit, MB", *header)
    for name in datasets.available(data, "MNIST", "Lookalike"):
        split = datasets.load(data, name)
        with session() as spark:
            train = frame(spark, split.x, split.y)
            LogisticRegression(numPartitions=2, maxIter=1).fit(train.where("id % 1000 = 0"))
            base = worker_peak()
            for copies in 1, 10 if full else 3:
                rows = train
                for _ in range(copies - 1):
                    rows = rows.union(train)
                model = LogisticRegression(numPartitions=2, maxIter=1).fit(rows)
                peak, state = worker_peak(), state_megabytes(model)
                cells = (f"{each:.0f}" for each in (peak, base, state))
                table.row(name, f"{model.summary.rows // 2:,}", *cells, at_most(peak - base - state, 256, 0))
