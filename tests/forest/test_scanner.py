import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel

from deepforest_spark import DeepForestClassifier, MultiGrainedScanner
from deepforest_spark.scanning.windows import Grain
from tests.frames import column, frame


def stripes(rows, seed=0):
    """12 by 10 images of noise in two channels. The second has a short bar anywhere: upright or level by class."""
    rng = np.random.default_rng(seed)
    images, y = rng.normal(size=(rows, 12, 10, 2)), np.arange(rows) % 2
    for image, label, top, left in zip(images, y, rng.integers(0, 9, rows), rng.integers(0, 7, rows), strict=True):
        image[top : top + (3 if label else 1), left : left + (1 if label else 3), 1] += 6
    return images.reshape(rows, -1), y * 1.0


def test_a_window_is_a_slice_of_its_image():
    images = np.arange(2 * 5 * 7 * 3, dtype=np.uint8).reshape(2, 5, 7, 3)
    grain = Grain((5, 7), 3, (2, 3), (3, 2), (1, 2))
    windows, rows = grain.sample(images.reshape(2, -1), 100, np.random.default_rng(0))
    expected = [(r, *images[r, a : a + 2, b : b + 3].ravel()) for r in (0, 1) for a in (0, 3) for b in (0, 2, 4)]
    assert sorted(map(tuple, np.column_stack([rows, windows]))) == expected
    assert grain.windows[1].tolist() == [0, 0, 1, 2, 2, 3]


@pytest.mark.slow
def test_scanning_finds_a_pattern_wherever_it_is_and_saves_in_a_pipeline(spark, tmp_path):
    train, test = frame(spark, *stripes(400)), frame(spark, *stripes(400, seed=1))
    scanner = MultiGrainedScanner(shape=[12, 10], channels=2, windowSizes=[3, 4], poolSize=5, numTrees=24)
    forest = DeepForestClassifier(numTrees=16, maxLayers=1)
    plain = forest.fit(train).evaluate(test).accuracy
    Pipeline(stages=[scanner, forest.setFeaturesCol("scanned")]).fit(train).save(str(tmp_path / "model"))
    loaded = PipelineModel.load(str(tmp_path / "model"))
    assert loaded.stages[0].outputSize == 2 * 2 * 4 * 2
    assert np.mean(column(loaded.transform(test), "prediction") == stripes(400)[1]) > max(0.85, plain + 0.1)


def test_training_rows_get_out_of_sample_vectors_under_a_small_budget(spark):
    """The labels are random, so only a tree that saw a row could tell its label. All windows would take 60 MB."""
    x, y = np.random.default_rng(0).normal(size=(600, 400)), np.arange(600) % 2 * 1.0
    x[::7, ::5] = np.nan
    data = frame(spark, x, y)
    scanner = MultiGrainedScanner(stride=1, numTrees=3, minInstancesToSplit=2, maxBlockMemory=16, numBlocks=2)
    vectors = column(scanner.fit(data).transform(data), "scanned").reshape(600, -1, 2)
    assert vectors.sum(axis=2) == pytest.approx(1, abs=1e-3)
    assert np.mean(vectors.mean(axis=1).argmax(axis=1) == y) < 0.58


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"shape": [12, 10]}, "240 features, but shape .* has 120"),
        ({"shape": [12, 10], "channels": 2, "windowSizes": [11]}, "11, which does not fit"),
        ({"windowSizes": list(range(1, 200)), "stride": 1, "poolSize": 1}, r"\d MB in all.*Raise stride or poolSize"),
    ],
)
def test_windows_that_cannot_work_are_refused(spark, params, words):
    with pytest.raises(ValueError, match=words):
        MultiGrainedScanner(**params).fit(frame(spark, *stripes(20)))
