"""The time of `fit`, beside MLlib's to the same score and a scan that learns nothing."""

import pyarrow as pa
from pyspark.ml import classification as mllib

from fregata_py.classification import LogisticRegression
from tests.benchmarks import datasets
from tests.benchmarks.harness import (
    Table,
    at_least,
    at_most,
    cached,
    cold_session,
    interleaved,
    measure,
    session,
    timed,
)
from tests.frames import frame

TARGETS = {"MNIST": (6, 2), "Lookalike": (30, 2.5)}
"""Times MLlib's speed at least, and times the bare scan at most."""

PEERS = {
    "MNIST": {"regParam": 0.0, "maxIter": 16},
    "Lookalike": {"regParam": 1e-5, "standardization": False, "maxIter": 40},
}
"""What the benchmark `mllib_search` finds."""


def bare_scan(data):
    def count(batches):
        yield pa.record_batch([pa.array([sum(batch.num_rows for batch in batches)])], ["rows"])

    return data.mapInArrow(count, "rows long").collect()


def compare(spark, name, split, full):
    with cached(spark, split.x, split.y) as train:
        score = measure(LogisticRegression().fit(train), split)[0]
        params, slow = PEERS[name], name == "Lookalike"
        files, fitted = frame(spark, split.x, split.y), []
        actions = {
            "fit": lambda: LogisticRegression().fit(train),
            "scan": lambda: bare_scan(train),
            "Parquet": lambda: LogisticRegression().fit(files),
        }

        def peer():
            fitted.append(mllib.LogisticRegression(**params).fit(train))

        times = interleaved(actions | ({} if slow else {"MLlib": peer}), 5 if full else 3)
        if slow and full:  # It takes minutes, so once will do.
            times["MLlib"] = timed(peer)[0]
    faster, scans = TARGETS[name]
    row = [name, f"{score:.4g}", f"{times['fit']:.2f}", f"{times['Parquet']:.2f}", f"{times['scan']:.2f}"]
    row.append(at_most(times["fit"] / times["scan"], scans))
    if not fitted:
        return [*row, "see bench-full", ""]
    peer_cell = f"{times['MLlib']:.1f} s for {measure(fitted[-1], split)[0]:.4g} with {params}"
    return [*row, peer_cell, at_least(times["MLlib"] / times["fit"], faster, 1)]


def run(data, full):
    header = "data", "score", "fit, s", "from Parquet, s", "bare scan, s", "fit / scan", "MLlib", "MLlib / fit"
    with session() as spark:
        table = Table("Linear models, warm", *header)
        for name in TARGETS:
            table.row(*compare(spark, name, datasets.load(data, name), full))

    table = Table("The first fit of new workers", "data", "nothing compiled, s", "kernels on disk, s")
    for name in TARGETS if full else ["MNIST"]:
        split, times = datasets.load(data, name), []
        with cold_session() as new_session:
            for _ in range(2):
                with new_session() as spark, cached(spark, split.x, split.y) as train:
                    times.append(f"{timed(lambda: LogisticRegression().fit(train))[0]:.1f}")
        table.row(name, *times)
