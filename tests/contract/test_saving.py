import json
import shutil

import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel

from fregata_py.storage import store
from tests import processes
from tests.contract.conftest import MEMBERS

pytestmark = pytest.mark.filterwarnings("ignore:The new save is whole")

_SCORE = """
import json
from pyspark.ml import PipelineModel
from tests.frames import column
data = spark.read.parquet(sys.argv[1] + "/data")
models = [PipelineModel.load(f"{sys.argv[1]}/{at}") for at in range(len(sys.argv) - 2)]
print(json.dumps([column(model.transform(data), name).tolist() for model, name in zip(models, sys.argv[2:])]))
"""


def pipeline(estimator):
    return Pipeline(stages=[VectorAssembler(inputCols=["features"], outputCol="x"), estimator.setFeaturesCol("x")])


@pytest.mark.slow
def test_a_moved_pipeline_scores_the_same_in_a_new_process(data, tmp_path):
    data.write.parquet(str(tmp_path / "old/data"))
    expected = []
    for at, member in enumerate(MEMBERS):
        fitted = pipeline(member()).fit(data)
        fitted.save(str(tmp_path / f"old/{at}"))
        expected.append(member.scores(fitted, data))
    shutil.move(tmp_path / "old", tmp_path / "new")
    found = json.loads(processes.run(_SCORE, tmp_path / "new", *(member.output for member in MEMBERS)))
    for scores, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(scores, wanted, atol=1e-12, rtol=0)  # The JVM and NumPy round differently.


def test_cross_validation_keeps_the_winning_params(member, data, tmp_path):
    estimator, (name, poor, good) = member(), member.choice
    grid = [{estimator.getParam(name): value} for value in (poor, good)]
    search = CrossValidator(
        estimator=pipeline(estimator), estimatorParamMaps=grid, evaluator=member.evaluator(), numFolds=2, seed=1
    ).fit(data)
    search.save(str(tmp_path / "search"))
    loaded = CrossValidatorModel.load(str(tmp_path / "search"))
    assert loaded.bestModel.stages[-1].getOrDefault(name) == good
    assert loaded.avgMetrics == search.avgMetrics
    assert np.array_equal(member.scores(loaded, data), member.scores(search, data))


def test_an_estimator_saves_its_params(spark, member, tmp_path):
    estimator = member(seed=7, labelCol="a `b`")
    estimator.save(str(tmp_path / "odd [name]*"))
    loaded = member.estimator.load(str(tmp_path / "odd [name]*"))
    assert (loaded.uid, loaded.extractParamMap()) == (estimator.uid, estimator.extractParamMap())


def edit(path, change):
    (file,) = (path / "metadata").glob("part-*")
    metadata = json.loads(file.read_text())
    change(metadata["fregata"])
    file.write_text(json.dumps(metadata))
    for checksum in file.parent.glob(".*.crc"):
        checksum.unlink()


def test_a_load_that_cannot_work_names_the_cause(member, model, tmp_path):
    path = tmp_path / "model"
    model.save(str(path))
    assert member.model.load(str(path)).summary == model.summary
    with pytest.raises(ValueError, match=rf"Load it with .*\.{member.model.__name__}\.load"):
        member.estimator.load(str(path))
    with pytest.raises(ValueError, match="no saved model"):
        member.model.load(str(tmp_path / "nothing"))

    for chunk in path.glob("data-*/arrays/part-*"):
        chunk.write_bytes(chunk.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"Chunk 0 of \d+ .* missing or damaged"):
        member.model.load(str(path))
    shutil.rmtree(next(path.glob("data-*")))
    with pytest.raises(ValueError, match=r"Chunk 0 of \d+ .* missing or damaged"):
        member.model.load(str(path))

    edit(path, lambda ours: ours.update(formatVersion=99))
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        member.model.load(str(path))


def test_a_failed_overwrite_leaves_the_old_model(member, model, data, tmp_path, monkeypatch):
    path, other = str(tmp_path / "model"), member(**{member.choice[0]: member.choice[1]}).fit(data)
    model.save(path)
    with pytest.raises(ValueError, match="already exists"):
        other.save(path)

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(store, "append_json", full_disk)
        other.write().overwrite().save(path)
    assert np.array_equal(member.scores(member.model.load(path), data), member.scores(model, data))
    other.write().overwrite().save(path)
    assert np.array_equal(member.scores(member.model.load(path), data), member.scores(other, data))


def test_an_overwrite_leaves_files_that_are_not_ours(member, model, data, tmp_path):
    theirs = [tmp_path / name for name in ("notes.txt", "metadata/notes.txt", "metadata/part-0.txt", "data/a.csv")]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text('{"mine": 1}')
    for _ in range(2):
        model.write().overwrite().save(str(tmp_path))
    assert [file.read_text() for file in theirs] == ['{"mine": 1}'] * 4
    assert np.array_equal(member.scores(member.model.load(str(tmp_path)), data), member.scores(model, data))
