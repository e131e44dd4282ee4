"""What was stored by any release, or on any version of Spark, opens with the same predictions."""

import csv
import json
import pickle
import pydoc
import shutil
from pathlib import Path

import numpy as np
import pyspark
import pytest

from deepforest_spark import DeepForestClassifier
from fregata_py.cli.main import main
from fregata_py.serving.pyfunc import _load_pyfunc
from nodesel import Scheduler
from tests.frames import column
from tests.promises import stored

SETS = sorted((Path(__file__).parent / "examples").iterdir())
every_set = pytest.mark.parametrize("folder", SETS, ids=lambda folder: folder.name)


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def check_models(spark, folder):
    data = stored.rows(spark).where("id < 8")
    for name, expected in expected_in(folder).items():
        model = pydoc.locate(expected["class"]).load(str(folder / name))
        np.testing.assert_allclose(
            column(model.transform(data), expected["output"]), expected["values"], atol=1e-12, err_msg=name
        )


@every_set
@pytest.mark.versions
def test_models(spark, folder):
    check_models(spark, folder)


@every_set
@pytest.mark.versions
def test_local_models(spark, folder):
    x, files = stored.features_of(spark), list(folder.glob("*.pickle"))
    assert files
    for file in files:
        model = pickle.loads(file.read_bytes())
        rows = stored.rows(spark).where("id < 8").collect() if file.stem == "table" else x
        found = getattr(model, "predict_proba", model.predict)(rows)
        np.testing.assert_allclose(found, expected_in(folder)[file.stem]["values"], atol=1e-12)


@pytest.mark.parametrize("folder", SETS[4:], ids=lambda folder: folder.name)
def test_what_mlflow_holds(spark, folder):
    found = _load_pyfunc(str(folder / "table.mlflow")).predict(stored.rows(spark).where("id < 8").toPandas())
    np.testing.assert_allclose(found["probability"].tolist(), expected_in(folder)["table"]["values"], atol=1e-12)


@pytest.mark.parametrize("folder", SETS[1:], ids=lambda folder: folder.name)
@pytest.mark.versions
def test_pickled_spark_models(spark, folder):
    data, files = stored.rows(spark).where("id < 8"), list(folder.glob("*.stage"))
    assert files
    for file in files:
        expected = expected_in(folder)[file.stem]
        found = column(pickle.loads(file.read_bytes()).transform(data), expected["output"])
        np.testing.assert_allclose(found, expected["values"], atol=1e-12)


@every_set
@pytest.mark.classic
def test_a_backup_goes_on_from_its_first_layer(spark, folder, tmp_path):
    backup, data = shutil.copytree(folder / "backup", tmp_path / "backup"), stored.rows(spark)
    next(file for file in backup.glob("*-manifests/part-*") if json.loads(file.read_text())["step"] == 2).unlink()
    model = DeepForestClassifier(**stored.CASCADE, checkpointDir=str(backup)).fit(data)
    assert (model.summary.resumedLayers, len(model.summary.layers)) == (1, 2)
    assert model.evaluate(data).accuracy > 0.8


@every_set
@pytest.mark.versions
def test_a_backup(spark, folder, tmp_path):
    backup, data = shutil.copytree(folder / "backup", tmp_path / "backup"), stored.rows(spark)
    model = DeepForestClassifier(**stored.CASCADE, checkpointDir=str(backup)).fit(data)
    assert model.summary.resumedLayers == 2
    # NumPy's releases differ in the last digit of an exponential.
    expected = expected_in(folder)["cascade"]["values"]
    np.testing.assert_allclose(column(model.transform(data.where("id < 8"))), expected, rtol=1e-14)


@pytest.mark.versions
def test_a_backup_of_format_3_whose_rows_have_times(spark, tmp_path):
    """It is of `stored.rows`, and `predictions.json` has what the release that wrote it predicts for eight of them."""
    backup = shutil.copytree(Path(__file__).with_name("backup-with-times"), tmp_path / "backup")
    data = stored.rows(spark)
    model = DeepForestClassifier(**stored.CASCADE, **stored.COLUMNS, checkpointDir=str(backup)).fit(data)
    assert model.summary.resumedLayers == 2
    expected = json.loads((backup / "predictions.json").read_text())
    np.testing.assert_allclose(column(model.transform(data.where("id < 8"))), expected, rtol=1e-14)


@every_set
@pytest.mark.classic
def test_a_schedulers_state(spark, folder):
    accounts = Scheduler.load(spark, folder / "scheduler.json").accounts
    assert accounts["a"].spent == json.loads((folder / "spent.json").read_text())["a"] > 0


@every_set
@pytest.mark.versions
def test_a_commands_model_with_its_encoding(spark, folder, capsys):
    assert main(["predict", str(folder / "table.csv"), "--model", str(folder / "command")]) == 0
    found, expected = (
        np.array(list(csv.reader(text.splitlines())))
        for text in (capsys.readouterr().out, (folder / "predicted.csv").read_text())
    )
    assert found[0].tolist() == expected[0].tolist() and found[:, 0].tolist() == expected[:, 0].tolist()
    np.testing.assert_allclose(found[1:, 1:].astype(float), expected[1:, 1:].astype(float), atol=1e-12)


@pytest.mark.versions
def test_models_pass_between_versions_of_spark(spark, request):
    exchange = request.config.getoption("--exchange")
    if exchange is None:
        pytest.skip("needs --exchange")
    own = exchange.absolute() / pyspark.__version__
    if not own.exists():
        stored.write_models(spark, own, ["logistic", "cascade"])
    for finished in exchange.absolute().glob("*/expected.json"):
        check_models(spark, finished.parent)
