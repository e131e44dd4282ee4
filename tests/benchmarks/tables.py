"""The default linear models on four real tables, through MLlib's encoders."""

import tempfile

import numpy as np
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.functions import vector_to_array
from sklearn.metrics import log_loss

from fregata_py.classification import LogisticRegression
from fregata_py.regression import LinearRegression
from tests.benchmarks.datasets import TABLES, available, load
from tests.benchmarks.harness import Table, session


def in_two_files(spark, rows, folder, name):
    """Two partitions of consecutive rows."""
    middle, files = len(rows) // 2, [f"{folder}/{name}-{half}.parquet" for half in range(2)]
    rows.iloc[:middle].to_parquet(files[0], index=False)
    rows.iloc[middle:].to_parquet(files[1], index=False)
    return spark.read.parquet(files[0]).union(spark.read.parquet(files[1]))


def encoders(task):
    """Categories become one-hot, and numbers stay unscaled."""
    indexed, hot = ([f"{name}_{suffix}" for name in task.categories] for suffix in ("index", "hot"))
    stages = [
        StringIndexer(inputCols=task.categories, outputCols=indexed, handleInvalid="keep"),
        OneHotEncoder(inputCols=indexed, outputCols=hot),
        VectorAssembler(inputCols=task.numbers + hot, outputCol="features"),
    ]
    return Pipeline(stages=stages)


def losses(model, test, task):
    """The name of the loss, the model's, and that of always predicting the training labels' mean."""
    scored, mean = model.transform(test), task.train["label"].mean()
    guess = vector_to_array("probability")[1] if task.binary else "prediction"
    y, guesses = np.array(scored.select("label", guess).collect()).T
    both = guesses, np.full(len(y), mean)
    if task.binary:
        return "log-loss", *(f"{log_loss(y, each):.4f}" for each in both)
    return "RMSE", *(f"{np.mean((y - each) ** 2) ** 0.5:.2f}" for each in both)


def run(data, full):
    if not (names := available(data, *TABLES)):
        return
    table = Table("Real tables", "table", "training rows", "test rows", "features", "loss", "ours", "a constant's")
    with session() as spark:
        for name in names:
            task = load(data, name)
            with tempfile.TemporaryDirectory() as folder:
                train, test = (in_two_files(spark, getattr(task, part), folder, part) for part in ("train", "test"))
                encoder = encoders(task).fit(train)
                train, test = (encoder.transform(rows).select("features", "label") for rows in (train, test))
                model = (LogisticRegression() if task.binary else LinearRegression()).fit(train)
                sizes = len(task.train), len(task.test), model.numFeatures
                table.row(name, *(f"{size:,}" for size in sizes), *losses(model, test, task))
