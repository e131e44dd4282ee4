"""One tiny example of every stored format, with its predictions.

`python -m tests.promises.stored tests/promises/examples/NAME` writes a new set. Do that when a format changes,
and never touch an older set.
"""

import json
import pickle
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import deepforest_spark as forests
from deepforest_spark.spark.backup import Backup
from fregata_py import classification, feature, lookalike, regression
from fregata_py.cli.main import main
from fregata_py.serving.pyfunc import PyfuncModel
from nodesel import PowerModel, Scheduler
from tests.conftest import SETTINGS
from tests.frames import column

TREES = {"numTrees": 2, "maxDepth": 3}
CASCADE = TREES | {"maxLayers": 2, "patience": 2, "numBlocks": 1}
COLUMNS = {"featuresCols": ["town", "size", "at", "sums", "tokens", "features"], "labelCol": "fate"}
GAMMA = {"featuresCols": ["town", "at"], "labelCol": "amount", "family": "gamma"}
CURVES = GAMMA | {
    "curveCols": ["size", "id"],
    "textCols": ["fate"],
    "crosses": [["town", "size"]],
    "monotone": {"id": 1},
}
CURVES |= {"family": "negativebinomial", "predictionIntervalCol": "range", "intervalLevel": 0.5}
POISSON = {"featuresCols": ["town", "id"], "labelCol": "amount", "loss": "poisson", "offsetCol": "paired"}
POISSON |= {"monotone": {"id": 1}, "predictionIntervalCol": "range", "intervalLevel": 0.5}
ADDITIVE = {"featuresCols": ["town", "id"], "labelCol": "amount"}
TABLE = "size;town;sold\n" + "".join(f"{at},5;t{at % 3};{'yes' if at % 7 > 2 else 'no'}\n" for at in range(40))


def rows(spark):
    """Arithmetic alone, so that every release of every library makes the same."""
    features = "array(id % 5 * 1d, id * 7 % 11 * 1d, id % 2 * 1d, id / 9)"
    tokens, label = "array(concat('t', id % 5), 'é') as tokens", "double(id % 5 + id * 7 % 11 > 7) as label"
    wild = "if(id = 3, 1e15, id % 5) as wild"
    wide = "transform(sequence(0, 299), at -> double(at = id * 7 % 11 or at = 20 + id % 29)) as wide"
    table = "concat('t', id % 3) as town", "nullif(id % 7, 0) as size", "timestamp_seconds(id * 400000) as at"
    table += "1 + id % 3 + id / 30 as amount", "string(id % 2) as parity", "(id % 3 - 1) * (id % 2 - 0.5d) as paired"
    table += "map(id % 2, id / 3) as sums", "if(id % 5 + id * 7 % 11 > 7, 'sold', 'kept') as fate"
    return spark.range(60, numPartitions=1).selectExpr(
        "id", f"{features} as features", tokens, label, wild, wide, *table
    )


def stages():
    """What to fit, and the output to compare."""
    return {
        "logistic": (classification.LogisticRegression(maxIter=2), "probability"),
        "tokens": (classification.SoftmaxRegression(maxIter=2, featuresCol="tokens"), "probability"),
        "table": (
            classification.LogisticRegression(**COLUMNS, crosses=[["town", "size"]], regParam=0.01),
            "probability",
        ),
        "trees-table": (forests.RandomDecisionTreesClassifier(**TREES, **COLUMNS), "probability"),
        "linear": (regression.LinearRegression(maxIter=2), "prediction"),
        "gamma": (regression.GeneralizedLinearRegression(**GAMMA), "prediction"),
        "curves": (regression.GeneralizedLinearRegression(**CURVES), "prediction"),
        "factors": (regression.FMRegressor(featuresCols=["town", "parity"], labelCol="paired"), "prediction"),
        "lookalike": (lookalike.Lookalike(maxIter=2), "probability"),
        "crosser": (feature.FeatureCrosser(inputCols=["id", "tokens"], numFeatures=7, outputCol="crossed"), "crossed"),
        "cascade": (forests.DeepForestClassifier(**CASCADE), "probability"),
        "cascade-regressor": (forests.DeepForestRegressor(**CASCADE), "prediction"),
        "cascade-wild": (forests.DeepForestRegressor(**CASCADE, labelCol="wild"), "prediction"),
        "cascade-table": (forests.DeepForestClassifier(**CASCADE | {"numBlocks": 2}, **COLUMNS), "probability"),
        "cascade-sparse": (forests.DeepForestClassifier(**CASCADE, featuresCol="wide"), "probability"),
        "cascade-poisson": (forests.DeepForestRegressor(**CASCADE, **POISSON), "prediction"),
        "cascade-linear": (forests.DeepForestRegressor(**CASCADE, **ADDITIVE), "prediction"),
        "trees": (forests.RandomDecisionTreesClassifier(**TREES), "probability"),
        "trees-regressor": (forests.RandomDecisionTreesRegressor(**TREES), "prediction"),
        "scanner": (forests.MultiGrainedScanner(**TREES | {"numTrees": 3}, windowSizes=[3]), "scanned"),
    }


def write_models(spark, folder, names=None):
    data, expected = rows(spark), {}
    for name, (stage, output) in stages().items():
        if names is None or name in names:
            model = stage.fit(data) if hasattr(stage, "fit") else stage
            model.save(str(folder / name))
            values = column(model.transform(data.where("id < 8")), output).tolist()
            expected[name] = {
                "class": f"{type(model).__module__}.{type(model).__name__}",
                "output": output,
                "values": values,
            }
            if names is None and name in ("logistic", "linear", "cascade", "table"):
                (folder / f"{name}.pickle").write_bytes(pickle.dumps(model.toLocal(), 4))
                (folder / f"{name}.stage").write_bytes(pickle.dumps(model, 4))
            if names is None and name == "table":
                PyfuncModel(model.toLocal(), "features").save(folder / "table.mlflow")
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def features_of(spark):
    return np.array([row[0] for row in rows(spark).where("id < 8").select(F.col("features")).collect()])


def write_all(spark, folder):
    write_models(spark, folder)
    with pytest.MonkeyPatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(Backup, "finish", lambda _: 1 / 0)  # It stops with every layer committed.
        forests.DeepForestClassifier(**CASCADE, checkpointDir=str(folder / "backup")).fit(rows(spark))
    scheduler = Scheduler(spark, 5000, rounds=5, meter=PowerModel())
    scheduler.run(lambda _: None)
    scheduler.map(abs, range(5))
    scheduler.save(folder / "scheduler.json")
    (folder / "spent.json").write_text(
        json.dumps({node: each.spent for node, each in scheduler.accounts.items()}) + "\n"
    )
    (folder / "table.csv").write_text(TABLE)
    main(["train", str(folder / "table.csv"), "--model", str(folder / "command")])
    main(
        [
            "predict",
            str(folder / "table.csv"),
            "--model",
            str(folder / "command"),
            "--output",
            str(folder / "predicted.csv"),
        ]
    )
    for extra in *folder.rglob(".*.crc"), *folder.rglob("_SUCCESS"):
        extra.unlink()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    target = Path(sys.argv[1]).absolute()
    target.mkdir(parents=True)
    settings = SETTINGS | {"spark.executorEnv.NODESEL_NODE": "a"}
    write_all(SparkSession.builder.master("local[1]").config(map=settings).getOrCreate(), target)
