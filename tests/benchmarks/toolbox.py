"""Crosses, regression, random decision trees and export."""

import timeit

import numpy as np
from pyspark.ml import classification as mllib
from pyspark.sql import functions as F
from sklearn.datasets import load_diabetes

from deepforest_spark import DeepForestClassifier, RandomDecisionTreesClassifier
from fregata_py.classification import LogisticRegression
from fregata_py.feature import FeatureCrosser
from fregata_py.regression import LinearRegression
from tests.benchmarks import datasets
from tests.benchmarks.harness import Table, at_least, at_most, cached, interleaved, session
from tests.frames import column, frame


def crosses(spark, data):
    table = Table("Crosses of every pair of columns, test AUC", "data", "plain", "crossed")
    bits = [(F.rand(seed) * 4).cast("int").cast("string").alias(f"c{seed}") for seed in range(4)]
    xor = spark.range(40_000).select("id", *bits).withColumn("label", F.expr("(int(c0) + int(c1)) % 2"))
    sets = {"XOR": (xor.where("id < 30000"), xor.where("id >= 30000"))}
    if datasets.available(data, "Adult strings"):
        sets["Adult"] = [spark.createDataFrame(part) for part in datasets.load(data, "Adult strings")]
    for name, (train, test) in sets.items():
        names, scores = [each for each in train.columns if each not in ("id", "label")], []
        for crosser in FeatureCrosser(inputCols=names, crosses=[]), FeatureCrosser(inputCols=names):
            scores.append(
                LogisticRegression().fit(crosser.transform(train)).evaluate(crosser.transform(test)).areaUnderROC
            )
        table.row(name, f"{scores[0]:.4f}", at_least(scores[1], 0.99 if name == "XOR" else round(scores[0], 4), 4))


def regression(spark, data):
    table = Table("LinearRegression on unscaled data: RMSE over exact least squares'", "data", "training", "test")
    diabetes = datasets.random_split(*load_diabetes(return_X_y=True, scaled=False), 0.2, 0)
    splits = {name: datasets.load(data, name) for name in datasets.available(data, "California housing")}
    for name, split in (splits | {"diabetes": diabetes}).items():
        means = np.nanmean(split.x, axis=0)
        parts = [(np.where(np.isnan(x), means, x), y) for x, y in ((split.x, split.y), (split.test_x, split.test_y))]
        model = LinearRegression().fit(frame(spark, *parts[0]))
        exact = np.linalg.lstsq(parts[0][0] - means, split.y - split.y.mean(), rcond=1e-10)[0]
        least = [np.sqrt(np.mean(((x - means) @ exact + split.y.mean() - y) ** 2)) for x, y in parts]
        ours = [model.evaluate(frame(spark, *part)).rootMeanSquaredError for part in parts]
        table.row(name, *(at_most(a / b, 1.02, 4) for a, b in zip(ours, least, strict=True)))


def random_trees(spark, data, full):
    if not datasets.available(data, "LETTER"):
        return
    split, fitted = datasets.load(data, "LETTER"), {}
    kinds = {"random decision trees": RandomDecisionTreesClassifier()}
    if full:
        kinds["MLlib's random forest"] = mllib.RandomForestClassifier(numTrees=50, maxDepth=14, seed=0)
    with cached(spark, split.x, split.y) as train:
        times = interleaved({n: lambda n=n: fitted.update({n: kinds[n].fit(train)}) for n in kinds}, 2)
        one, many = (
            RandomDecisionTreesClassifier(numPartitions=n).fit(train.repartition(n))._stored()[1] for n in (1, 16)
        )
    table = Table("50 trees of depth 14 on LETTER", "", "accuracy", "s")
    for name, model in fitted.items():
        right = 100 * np.mean(column(model.transform(frame(spark, split.test_x)), "prediction") == split.test_y)
        table.row(name, f"{right:.2f}" if "MLlib" in name else at_least(right, 85, 2), f"{times[name]:.1f}")
    print(f"\nThe same model at 1 and 16 partitions: {all(np.array_equal(one[name], many[name]) for name in one)}")


def export(spark, data):
    table = Table("Export: the largest gap from transform", "model", "toLocal", "toMLlib", "one row locally, µs")
    for name, estimator in [
        ("a9a", LogisticRegression()),
        ("MNIST, 10,000 rows", LogisticRegression()),
        ("LETTER", RandomDecisionTreesClassifier()),
        ("LETTER", DeepForestClassifier()),
    ]:
        if not datasets.available(data, name):
            continue
        split = datasets.load(data, name)
        x = split.test_x[:2000].toarray() if name == "a9a" else split.test_x[:2000]
        model, rows = estimator.fit(frame(spark, split.x, split.y)), frame(spark, x)
        expected, local = column(model.transform(rows)), model.toLocal()
        gaps = [f"{np.abs(local.predict_proba(x) - expected).max():.0e}", ""]
        if isinstance(estimator, LogisticRegression):
            gaps[1] = f"{np.abs(column(model.toMLlib().transform(rows)) - expected).max():.0e}"
        latency = np.median(timeit.repeat(lambda local=local, x=x: local.predict_proba(x[:1]), number=1, repeat=500))
        table.row(f"{type(estimator).__name__}, {name}", *gaps, f"{1e6 * latency:.0f}")


def run(data, full):
    with session() as spark:
        crosses(spark, data)
        regression(spark, data)
        random_trees(spark, data, full)
        export(spark, data)
