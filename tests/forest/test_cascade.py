import re

import numpy as np
import pyarrow.compute as pc
import pytest
from pyspark.sql import functions as F

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from deepforest_spark.blocks.block import Block
from deepforest_spark.blocks.parts import Part
from deepforest_spark.cascade.trainer import Cascade
from deepforest_spark.cli import main
from deepforest_spark.spark import jobs
from deepforest_spark.trees.cells import CellLayout
from deepforest_spark.trees.copies import bin_hashes
from deepforest_spark.trees.spec import RANDOM, LayerSpec
from tests.frames import column, frame, reordered
from tests.synthetic import blobs, checkerboard

FORESTS = {"numBoosters": 0, "selectMembers": False}


def test_layers_improve_on_the_first_and_the_cascade_stops_by_itself(spark):
    train, test = frame(spark, *checkerboard(3000)), frame(spark, *checkerboard(3000, seed=1))
    model, single = (
        DeepForestClassifier(numTrees=24, maxLayers=most, tol=0.05, **FORESTS).fit(train) for most in (20, 1)
    )
    layers, result = model.summary.layers, model.evaluate(test)
    assert 1 < model.numLayers <= len(layers) < 20
    assert result.accuracy > single.evaluate(test).accuracy + 0.02
    assert result.accuracy - 0.1 < layers[model.numLayers - 1].score < result.accuracy
    assert all(layer.trees == 96 and layer.seconds > 0 and layer.bytes > 0 for layer in layers)
    shares = model.featureImportances.toArray()
    assert shares.shape == (6,) and shares.sum() == pytest.approx(1) and shares[:2].min() > 1.5 * shares[2:].max()


def test_on_noisy_labels_the_cascade_is_cut_back_to_its_best_layer(spark):
    x, y = blobs(600, spread=4)
    data = frame(spark, x, y)
    model = DeepForestClassifier(numTrees=16, patience=2, tol=0, **FORESTS).fit(data)
    losses = [layer.loss for layer in model.summary.layers]
    assert model.numLayers == np.argmin(losses) + 1 == len(losses) - 2
    shorter = DeepForestClassifier(numTrees=16, patience=2, tol=0, **FORESTS, maxLayers=model.numLayers).fit(data)
    assert np.array_equal(column(model.transform(data)), column(shorter.transform(data)))


@pytest.mark.parametrize("shared", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_class_vector_is_from_the_whole_layers_trees_that_left_the_row_and_its_copies_out(spark, monkeypatch, shared):
    inputs, on_blocks = [], jobs.on_blocks

    def spy(parts, *rest):
        inputs.append(sorted(map(Part._make, parts.collect()), key=lambda part: (part.kind, -part.start)))
        return on_blocks(parts, *rest)

    monkeypatch.setattr(jobs, "on_blocks", spy)
    forests = {"numExtraForests": 0, "numCompletelyRandomForests": 0, "numTrees": 12, "numFolds": 2}
    estimator = DeepForestClassifier(numBlocks=3, numSubForests=4, maxLayers=2, shareRows=shared, **forests | FORESTS)
    x, y = blobs(300, 3, spread=3)
    x[:20] = x[-20:]
    stack = estimator.fit(frame(spark, x, y))._scorer
    trees, spec = stack.layers[0].forests[0].trees(), LayerSpec((RANDOM,), 12, 3, 2, None, 120, 3, 0)
    for index in range(3):
        own = [part for part in inputs[-1] if part.block == index]
        cells = Block.read(own, CellLayout.of_numbers(6)._replace(vectors=3), 3).cells
        unseen = [spec.left_out(1, 0, number, bin_hashes(cells.dense, 6)) for number in range(12)]
        sums = sum(tree.votes(cells, 3) * rows[:, None] for tree, rows in zip(trees, unseen, strict=True))
        assert (sum(unseen) == 6).all()
        assert np.array_equal(cells.dense[:, 6:], stack.targets.class_vectors(sums, 6))


def lose_everything(spark):
    """Every cached block and shuffle file, as when all the executors are replaced."""
    context = spark.sparkContext._jsc.sc()
    for number in list(spark.sparkContext._jsc.getPersistentRDDs()):
        context.unpersistRDD(number, True)
    for number in range(context.newShuffleId()):
        context.cleaner().get().doCleanupShuffle(number, True)


@pytest.mark.classic
@pytest.mark.slow
@pytest.mark.parametrize("change", ["order", "values"])
def test_blocks_that_are_lost_and_made_again_keep_their_class_vectors(spark, monkeypatch, tmp_path, change):
    """The values change once, with the loss, and the fit starts again on the new ones."""
    x, y = checkerboard(2000)
    estimator, add_layer, lost = (
        DeepForestClassifier(numTrees=8, maxLayers=2, numBlocks=2, selectMembers=False),
        Cascade._add_layer,
        tmp_path / "lost",
    )
    data, later = frame(spark, x, y), frame(spark, x[::-1], y)
    expected = estimator.fit(data if change == "order" else later)
    sides = data.withColumn("late", F.lit(False)).union(later.withColumn("late", F.lit(True)))
    changing = sides.mapInArrow(
        lambda batches: (batch.filter(pc.equal(batch["late"], lost.exists())) for batch in batches), sides.schema
    )

    def losing(self):
        if len(self.history) == 1 and not lost.exists():
            lost.touch()
            lose_everything(spark)
        add_layer(self)

    monkeypatch.setattr(Cascade, "_add_layer", losing)
    model = estimator.fit(reordered(data) if change == "order" else changing)
    assert [layer.loss for layer in model.summary.layers] == [layer.loss for layer in expected.summary.layers]
    assert sum(step.purpose == "find the bins" for step in model.summary.steps) == (1 if change == "order" else 2)


def test_sub_forests_change_the_traffic_and_not_the_model(spark):
    data = frame(spark, *blobs(2000, spread=3))
    few, many = (DeepForestClassifier(numTrees=8, maxLayers=2, numSubForests=count).fit(data) for count in (1, 8))
    assert (
        many.summary.layers[0].voteBytes * 6 == (4 * 8 + 2 * 4) * few.summary.layers[0].voteBytes
    )  # 4 forests, and 4 folds twice.
    assert np.array_equal(column(few.transform(data)), column(many.transform(data)))


@pytest.mark.slow
def test_the_papers_settings_can_be_set(spark):
    paper = {"numRandomForests": 4, "numCompletelyRandomForests": 4, "numExtraForests": 0, "numTrees": 500}
    estimator = DeepForestClassifier(
        **paper, maxDepth=120, gamma=0.7, numFolds=3, maxLayers=1, shareRows=False, **FORESTS
    )
    model = estimator.fit(frame(spark, *blobs(300)))
    assert model.summary.layers[0].trees == 4000
    assert model.evaluate(frame(spark, *blobs(300, seed=1))).accuracy > 0.93


def test_the_size_budget_holds(spark):
    model = DeepForestRegressor(maxModelSize=1, numTrees=16, maxLayers=3, selectMembers=False).fit(
        frame(spark, *checkerboard(5000))
    )
    assert 2**18 < sum(layer.bytes for layer in model.summary.layers) <= 2**20


def test_a_regressor_takes_labels_of_any_scale(spark):
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    y = 1e9 + 1e-2 * (np.sin(3 * x[:, 0]) + x[:, 1] ** 2)
    model, test = DeepForestRegressor(numTrees=8, maxLayers=2).fit(frame(spark, x[:2000], y[:2000])), slice(2000, None)
    result = model.evaluate(frame(spark, x[test], y[test]))
    misses = column(result.predictions, "prediction") - y[test]
    assert result.r2 == pytest.approx(1 - np.mean(misses**2) / y[test].var()) and result.r2 > 0.98
    assert result.meanAbsoluteError == pytest.approx(np.abs(misses).mean())


@pytest.mark.slow
def test_blocks_follow_the_memory_and_too_few_are_refused(spark):
    data = frame(spark, *blobs(5000, width=2000))
    with pytest.raises(ValueError, match=r"5,000 rows needs about 40\.\d MB.*set numBlocks to 3 or more"):
        DeepForestClassifier(maxBlockMemory=16, numBlocks=1).fit(data)
    assert (
        DeepForestClassifier(maxBlockMemory=16, numTrees=2, maxLayers=1, shareRows=False, **FORESTS)
        .fit(data)
        .summary.numBlocks
        == 3
    )


@pytest.mark.parametrize(("flags", "metric", "least"), [([], "accuracy", 0.9), (["--regression"], "R2", 0.7)])
@pytest.mark.slow
def test_the_command_trains_predicts_and_evaluates(spark, tmp_path, capsys, flags, metric, least):
    x, y = blobs(300)
    x[::9, 0] = np.nan
    file, model = str(tmp_path / "rows.csv"), str(tmp_path / "model")
    np.savetxt(file, np.column_stack([x, y]), "%g", ",", header="a,b,c,d,e,f,label", comments="")
    assert main(["train", file, "--test", file, "--model", model, "--trees", "8", "--layers", "2", *flags]) == 0
    assert re.search(r"layer 1: \d+ trees \(\w+", capsys.readouterr().err)
    assert main(["evaluate", file, "--model", model]) == 0
    assert float(dict(line.split(": ") for line in capsys.readouterr().out.splitlines())[metric]) > least
    assert main(["predict", file, "--model", model]) == 0
    predicted = [float(line.split(",")[0]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert np.mean(np.round(predicted) == y) > 0.9
