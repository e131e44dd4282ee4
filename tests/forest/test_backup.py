import json
import os
import shutil
import signal
import time
from contextlib import suppress

import psutil
import pytest

from deepforest_spark import DeepForestClassificationModel, DeepForestClassifier
from deepforest_spark.cascade.trainer import Cascade
from deepforest_spark.spark.backup import Backup
from fregata_py.spark import session
from tests import processes
from tests.forest.helpers import same
from tests.frames import frame
from tests.synthetic import checkerboard

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The fit is finished")]
PARAMS = {"numTrees": 8, "maxLayers": 2, "patience": 2, "numBlocks": 2}


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *checkerboard(1000))


@pytest.fixture(scope="module")
def crashed(data, tmp_path_factory):
    """A fit that stopped with layer 2 written but not committed."""
    folder, commit = tmp_path_factory.mktemp("crashed"), Backup.commit

    def failing(self, step, *rest):
        if step == 2:
            raise KeyboardInterrupt
        commit(self, step, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Backup, "commit", failing)
        DeepForestClassifier(**PARAMS, checkpointDir=str(folder)).fit(data)
    return folder


@pytest.fixture(scope="module")
def straight(data, tmp_path_factory, request):
    """The same fit with no stop, and with no backup where Spark can do without."""
    other = str(tmp_path_factory.mktemp("other")) if request.config.getoption("--spark") == "serverless" else None
    return DeepForestClassifier(**PARAMS, checkpointDir=other).fit(data)


@pytest.fixture
def folder(crashed, tmp_path):
    return shutil.copytree(crashed, tmp_path / "back up [1]")


def test_a_resumed_fit_ignores_what_is_half_written_and_cleans_up_only_its_own(spark, data, folder, straight):
    (folder / "notes.txt").write_text("mine")
    assert list(folder.glob("*/layer-2-*/part-*"))
    resumed = DeepForestClassifier(**PARAMS, checkpointDir=str(folder)).fit(data.repartition(3))
    assert resumed.summary.resumedLayers == 1
    assert same(resumed, straight)
    assert (folder / "notes.txt").exists()
    assert session.is_connect(spark) or os.listdir(folder) == ["notes.txt"]
    assert DeepForestClassifier(numTrees=2, maxLayers=1, checkpointDir=str(folder)).fit(data).summary.resumedLayers == 0


def test_a_backup_of_another_fit_is_refused_by_name(spark, data, folder):
    with pytest.raises(ValueError, match="other params: its numTrees is 8, and this fit's is 12"):
        DeepForestClassifier(**PARAMS | {"numTrees": 12}, checkpointDir=str(folder)).fit(data)
    x, y = checkerboard(1000)
    x[500, 3] += 0.001
    with pytest.raises(ValueError, match="other data: its fingerprint is"):
        DeepForestClassifier(**PARAMS, checkpointDir=str(folder)).fit(frame(spark, x, y))


def test_a_damaged_or_newer_backup_is_named(data, folder):
    estimator = DeepForestClassifier(**PARAMS, checkpointDir=str(folder))
    max(folder.glob("*/layer-1-*/part-*"), key=os.path.getsize).unlink()
    with pytest.raises(ValueError, match=r"layer-1-\w+ is missing or damaged"):
        estimator.fit(data)
    (folder / "deep-forest-manifests/part-newer.txt").write_text(json.dumps({"formatVersion": 5}))
    with pytest.raises(ValueError, match="format version 5"):
        estimator.fit(data)


def test_a_damaged_manifest_is_not_passed_over(data, folder):
    manifest = next(folder.glob("deep-forest-manifests/part-*"))
    (manifest.parent / f".{manifest.name}.crc").unlink()
    manifest.write_text(manifest.read_text().replace('"step":', '"step":1'))
    with pytest.raises(ValueError, match=r"manifest .* is damaged"):
        DeepForestClassifier(**PARAMS, checkpointDir=str(folder)).fit(data)


@pytest.mark.parametrize("name", ["blocks", "layer-1"])
def test_a_read_that_fails_once_stops_the_fit_and_changes_no_bit(data, folder, straight, monkeypatch, name):
    """The file is unreadable only after its checksum was found right."""
    estimator, add_layer = DeepForestClassifier(**PARAMS, checkpointDir=str(folder)), Cascade._add_layer
    file = max(folder.glob(f"*/{name}-*/part-*"), key=os.path.getsize)
    whole = file.read_bytes()

    def failing(self):
        file.write_bytes(bytes(len(whole)))
        add_layer(self)

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="its read failed"):
        patch.setattr(Cascade, "_add_layer", failing)
        estimator.fit(data)
    file.write_bytes(whole)
    assert same(estimator.fit(data), straight)


_FIT = """
import json
from deepforest_spark import DeepForestClassifier
from tests.frames import frame
from tests.synthetic import checkerboard
DeepForestClassifier(**json.loads(sys.argv[1])).fit(frame(spark, *checkerboard(20_000))).save(sys.argv[2])
"""
_LONG = PARAMS | {"numTrees": 24}


def kill_in_layer_2(process, folder, victims):
    """Wait until layer 2's tasks are writing, then kill some of the processes that `process` started."""
    while not list(folder.glob("*/layer-2-*/_temporary/0/_temporary/*")):
        assert process.poll() is None, process.communicate()[1][-3000:]
        time.sleep(0.01)
    parent = psutil.Process(process.pid)
    for victim in victims([parent, *parent.children(recursive=True)]):
        with suppress(psutil.NoSuchProcess):  # Hadoop's shell commands come and go.
            victim.send_signal(signal.SIGKILL)


@pytest.fixture(scope="module")
def undisturbed(spark):
    return DeepForestClassifier(**_LONG).fit(frame(spark, *checkerboard(20_000)))


@pytest.mark.classic
def test_a_killed_executor_changes_no_bit(undisturbed, tmp_path):
    def one_executor(family):
        for each in family:
            with suppress(psutil.NoSuchProcess):
                if "--executor-id" in each.cmdline():
                    return [each]
        pytest.fail("No executor is running.")

    params = json.dumps(_LONG | {"checkpointDir": str(tmp_path / "backup")})
    with (tmp_path / "log").open("w") as log:
        process = processes.start(_FIT, params, tmp_path / "model", master="local-cluster[2,1,1024]", stderr=log)
        kill_in_layer_2(process, tmp_path / "backup", one_executor)
        assert process.wait() == 0
    assert "Lost executor" in (tmp_path / "log").read_text()
    assert same(DeepForestClassificationModel.load(str(tmp_path / "model")), undisturbed)


@pytest.mark.classic
def test_a_killed_driver_repeats_one_layer(spark, undisturbed, tmp_path):
    params = _LONG | {"checkpointDir": str(tmp_path / "backup")}
    process = processes.start(_FIT, json.dumps(params), tmp_path / "model")
    kill_in_layer_2(process, tmp_path / "backup", lambda family: family)
    process.communicate()
    resumed = DeepForestClassifier(**params).fit(frame(spark, *checkerboard(20_000)))
    assert resumed.summary.resumedLayers == 1
    assert same(resumed, undisturbed)
