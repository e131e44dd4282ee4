"""The default cascade beside LightGBM with native categories, on real tables as they are."""

import tempfile
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from tests.benchmarks.datasets import TABLES, available, load
from tests.benchmarks.harness import Table, at_least, at_most, interleaved, session, timed
from tests.benchmarks.tables import as_it_is, in_two_files

COMPARED, OTHERS = [*TABLES, "Adult", "housing"], ["air time", "drivers' bonus"]
TIMED = "late flights", "claims"
BLOCKINGS = {"numBlocks": 8}, {"maxBlockMemory": 16}
"""Boosting takes as many blocks' rows as its task holds, so only the second cuts it into regions."""


def loss(model, rows, task):
    """Log-loss, or RMSE."""
    y = task.test["label"].to_numpy()
    return log_loss(y, model.predict_proba(rows)) if task.binary else np.mean((model.predict(rows) - y) ** 2) ** 0.5


def for_lightgbm(task):
    kinds = {name: pd.CategoricalDtype(task.train[name].dropna().unique()) for name in task.categories}
    return (rows[task.features].astype(kinds) for rows in (task.train, task.test))


def peer(task, x, stopping):
    """With its defaults, or at rate 0.05 until a tenth of the rows has not gained for 50 rounds."""
    kind, y = lightgbm.LGBMClassifier if task.binary else lightgbm.LGBMRegressor, task.train["label"]
    if not stopping:
        return kind(n_jobs=2, verbose=-1).fit(x, y)
    held = np.random.default_rng(0).random(len(x)) < 0.1
    model = kind(n_jobs=2, verbose=-1, learning_rate=0.05, n_estimators=10_000)
    return model.fit(
        x[~held], y[~held], eval_set=[(x[held], y[held])], callbacks=[lightgbm.early_stopping(50, verbose=False)]
    )


def megabytes(model, folder):
    model.write().overwrite().save(f"{folder}/model")
    return sum(file.stat().st_size for file in Path(folder, "model").rglob("*")) / 2**20


def run(data, full):
    header = "table", "our loss", "LightGBM's", "over it", "fit, s", "its early-stopped fit, s", "over it", "saved, MB"
    table, ratios, later = Table("Deep forest, beside LightGBM", *header, "members kept"), {}, []
    with session() as spark, tempfile.TemporaryDirectory() as folder:
        for at, name in enumerate(available(data, *COMPARED, *OTHERS * full)):
            task = load(data, name)
            (x, test), train = for_lightgbm(task), in_two_files(spark, task.train, folder, f"table{at}")
            estimator = as_it_is(task, DeepForestClassifier if task.binary else DeepForestRegressor)
            fits = {"ours": partial(estimator.fit, train), "theirs": partial(peer, task, x, True)}
            (seconds, model), (peer_seconds, stopped) = map(timed, fits.values())
            if name in TIMED:
                seconds, peer_seconds = interleaved(fits, 3).values()
            ours, size = loss(model.toLocal(), task.test, task), megabytes(model, folder)
            theirs = min(loss(each, test, task) for each in (stopped, peer(task, x, False)))
            ratios[name], slower, layers = (
                ours / theirs,
                seconds / peer_seconds,
                model.summary.layers[: model.numLayers],
            )
            table.row(
                *(name, f"{ours:.5g}", f"{theirs:.5g}", at_most(ours / theirs, 1.005, 3)),
                *(f"{seconds:.1f}", f"{peer_seconds:.1f}", at_most(slower, 3, 1) if name in TIMED else f"{slower:.1f}"),
                at_most(size, 20, 1) if name == "late flights" else f"{size:.1f}",
                "; ".join(", ".join(kind for kind, _ in layer.members) for layer in layers),
            )
            if name == "Adult":
                accuracy = 100 * model.toLocal().score(task.test, task.test["label"])
                table.row(
                    "Adult, accuracy",
                    at_least(accuracy, 87.3, 2),
                    f"{100 * stopped.score(test, task.test['label']):.2f}",
                )
            if name in COMPARED and full:
                later.append((name, *(in_blocks(estimator, train, task, ours, how) for how in BLOCKINGS)))
    if compared := [ratios[name] for name in COMPARED if name in ratios]:
        table.row(f"the mean of the first {len(compared)}", "", "", at_most(np.mean(compared), 0.995, 3))
    table = Table("Loss in several blocks, over that in one", "table", "numBlocks=8", "maxBlockMemory=16")
    for row in later:
        table.row(*row)


def in_blocks(estimator, train, task, whole, params):
    model = estimator.copy().setParams(**params).fit(train)
    return f"{at_most(loss(model.toLocal(), task.test, task) / whole, 1.02, 3)}, in {model.summary.numBlocks}"
