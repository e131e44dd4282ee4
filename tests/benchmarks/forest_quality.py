"""The default cascade against its targets, scikit-learn's forests, DF21 and MLlib's random forest."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from pyspark.ml import classification as mllib
from sklearn import ensemble

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from tests.benchmarks.datasets import load
from tests.benchmarks.harness import Table, at_least, at_most, cached, session, timed, worker_peak
from tests.frames import column, frame

TARGETS = {"LETTER": 97.2, "Adult raw": 86.2, "MNIST": 98.0}
RACES = {"LETTER": 2, "Adult raw": 2}
"""Times DF21's speed, at least."""


def accuracy(spark, model, split):
    return 100 * np.mean(column(model.transform(frame(spark, split.test_x)), "prediction") == split.test_y)


def fit(spark, split, estimator=None):
    with cached(spark, split.x, split.y) as train:
        return timed(lambda: (estimator or DeepForestClassifier()).fit(train))


def forests(split, trees):
    kinds = ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier
    models = (kind(trees, n_jobs=2, random_state=0).fit(split.x, split.y) for kind in kinds)
    return np.array([100 * model.score(split.test_x, split.test_y) for model in models])


def df21(split):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/split.npz", **vars(split))
        command = [os.environ["DF21_PYTHON"], Path(__file__).with_name("df21.py"), f"{folder}/split.npz"]
        return json.loads(subprocess.check_output(command))


def costs(spark, model, split):
    with tempfile.TemporaryDirectory() as folder, cached(spark, split.test_x, split.test_y) as test:
        model.save(f"{folder}/model")
        size = sum(file.stat().st_size for file in Path(folder).rglob("*"))
        seconds = min(timed(lambda: model.transform(test).agg({"prediction": "sum"}).collect())[0] for _ in range(2))
    return f"{size / 2**20:.0f}", f"{len(split.test_y) / seconds:,.0f}", f"{worker_peak():.0f}"


def small_tables(spark, data):
    table = Table("Deep forest, beside scikit-learn", "data", "deep forest", "random forest", "extra trees")
    splits = [load(data, f"Yeast {seed}") for seed in range(5)]
    ours = np.mean([accuracy(spark, fit(spark, split)[1], split) for split in splits])
    random, extra = np.mean([forests(split, 500) for split in splits], axis=0)
    table.row("Yeast", at_least(ours, round(max(random, extra - 0.3), 2), 2), f"{random:.2f}", f"{extra:.2f}")
    return table


def housing(spark, data, table):
    split = load(data, "California housing")
    ours = fit(spark, split, DeepForestRegressor())[1].evaluate(frame(spark, split.test_x, split.test_y))
    kinds = ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor
    guesses = (kind(n_jobs=2, random_state=0).fit(split.x, split.y).predict(split.test_x) for kind in kinds)
    random, extra = (round(np.mean((guess - split.test_y) ** 2) ** 0.5) for guess in guesses)
    table.row("California housing, RMSE", at_most(ours.rootMeanSquaredError, random, 0), random, extra)


def run(data, full):
    cost_rows, race_rows = [], []
    with session() as spark:
        table = small_tables(spark, data)  # These warm the JVM and the workers too.
        for name, target in TARGETS.items():
            if name == "MNIST" and not full:
                continue
            split = load(data, name)
            seconds, model = fit(spark, split)
            score, peers = accuracy(spark, model, split), forests(split, 100)
            table.row(name, at_least(score, round(max(target, peers.max() - 0.3), 2), 2), *np.round(peers, 2))
            layers = f"{model.numLayers} of {len(model.summary.layers)}"
            cost_rows.append([name, f"{seconds:.1f}", layers, *costs(spark, model, split)])
            if full and name in RACES and "DF21_PYTHON" in os.environ:
                peer = df21(split)
                seconds = np.median([seconds, fit(spark, split)[0], fit(spark, split)[0]])
                race_rows.append([name, score, seconds, "DF21", peer["accuracy"], peer["seconds"], RACES[name]])
        housing(spark, data, table)
        if full:
            split = load(data, "LETTER")
            (seconds, model), (slow, peer) = (
                fit(spark, split),
                fit(spark, split, mllib.RandomForestClassifier(numTrees=100, maxDepth=30)),
            )
            scores = (accuracy(spark, each, split) for each in (model, peer))
            race_rows.append(["LETTER", next(scores), seconds, "MLlib's random forest", next(scores), slow, 20])

    table = Table(
        "Deep forest, costs",
        "data",
        "fit, s",
        "layers",
        "saved, MB",
        "rows scored a second",
        "worker's peak so far, MB",
    )
    for row in cost_rows:
        table.row(*row)
    if race_rows:
        table = Table("Deep forest, speed", "data", "accuracy", "s", "peer", "accuracy", "s", "peer / ours")
    for name, score, seconds, peer, theirs, slow, target in race_rows:
        table.row(
            name,
            f"{score:.2f}",
            f"{seconds:.1f}",
            peer,
            f"{theirs:.2f}",
            f"{slow:.1f}",
            at_least(slow / seconds, target, 1),
        )
