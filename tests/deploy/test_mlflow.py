"""A logged model works where this package has never been: in a new process, a server and `spark_udf`."""

import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline

from deepforest_spark import DeepForestRegressor
from fregata_py import local
from fregata_py.classification import LogisticRegression
from fregata_py.core.errors import InputError
from fregata_py.feature import FeatureCrosser
from fregata_py.mlflow import log_model
from tests import cluster, processes
from tests.conftest import SETTINGS
from tests.frames import column, frame
from tests.synthetic import blobs

pytestmark = [pytest.mark.slow, pytest.mark.classic]
COLUMNS = (
    "nullif(concat('t', id % 4), 't3') as town",
    "nullif(id % 7, 0) as size",
    "id % 3 as shop",
    "id % 5 = 0 as is_new",
    "date_add(date '2024-01-01', int(id)) as day",
    "timestamp_seconds(id * 9999) as at",
    "array('a', string(id % 2)) as tags",
    "named_struct('zone', string(id % 2)) as address",
)
_IN_SPARK = f"""
import json, sys, mlflow
from pyspark.sql import SparkSession, functions as F
spark = SparkSession.builder.master("local[1]").config(map={SETTINGS!r}).getOrCreate()
spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
score = mlflow.pyfunc.spark_udf(spark, sys.argv[1], env_manager="local")
print(json.dumps([row[0].asDict() for row in spark.read.parquet(sys.argv[2]).select(score()).collect()]))
"""
_WITHOUT_SPARK = """
import json, sys, pandas, mlflow
sys.modules["pyspark"] = None
found = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_parquet(sys.argv[2]))
print(json.dumps({"code": sys.modules["fregata_py"].__file__} | found.to_dict("list")))
"""


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/runs.db")
        mlflow = pytest.importorskip("mlflow")
        patch.setenv("MLFLOW_EXPERIMENT_ID", mlflow.create_experiment("trial", (folder / "store").as_uri()))
        yield mlflow


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """The variables of a new Python environment that has this one's libraries, but not this package.

    A folder on `sys.path` does not bring the editable installs that are listed in it.
    """
    folder = tmp_path_factory.mktemp("elsewhere")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "env/bin/bash").symlink_to(shutil.which("bash"))
    (folder / "env/bin/uvicorn").write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    (folder / "env/bin/uvicorn").chmod(0o755)
    # Kernels are filed by their source, so the checkout's serve here.
    for kernels in processes.ROOT.glob("*/__pycache__/kernels-*"):
        shutil.copytree(kernels, folder / "kernels" / kernels.name, ignore=shutil.ignore_patterns("[0-9a-f]" * 32))
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "PYSPARK"))}
    variables |= {"PATH": f"{folder}/env/bin:{os.environ['PATH']}", "NUMBA_CACHE_DIR": str(folder / "kernels")}
    variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "PYSPARK_PYTHON": f"{folder}/env/bin/python"}
    assert subprocess.run(
        ["python", "-c", "import fregata_py"], env=variables, cwd=folder, capture_output=True
    ).returncode
    return variables


def moved(mlflow, logged, folder):
    """The model's files alone, with no tracking store."""
    return mlflow.artifacts.download_artifacts(logged.model_uri, dst_path=str(folder / "moved"))


def run_elsewhere(variables, folder, code, *arguments):
    done = subprocess.run(
        ["python", "-c", code, *map(str, arguments)], env=variables, cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def rows(spark):
    return spark.range(300, numPartitions=1).selectExpr(*COLUMNS, "if(id % 4 + id % 7 > 4, 'yes', 'no') as label")


@pytest.fixture(scope="module")
def model(rows):
    return LogisticRegression(featuresCols=rows.columns[:-1], categoricalCols=["shop"], threshold=0.9).fit(rows)


@pytest.fixture(scope="module")
def logged(mlflow, model, rows):
    return log_model(model, test=rows.limit(100))


def test_the_run_has_params_metrics_and_a_signature(mlflow, logged, model, rows):
    assert mlflow.active_run() is None
    data = mlflow.get_run(logged.run_id).data
    assert data.params.items() >= {"class": "LogisticRegressionModel", "threshold": "0.9"}.items()
    assert (data.metrics["rows"], data.metrics["training_logLoss"]) == (300, model.summary.logLoss)
    assert data.metrics["test_areaUnderROC"] == model.evaluate(rows.limit(100)).areaUnderROC
    assert logged.signature.inputs.input_names() == rows.columns[:-1]
    assert logged.signature.outputs.input_names() == ["prediction", "probability"]


def test_no_file_asks_for_this_package_or_names_this_machine(mlflow, logged, tmp_path):
    folder = Path(moved(mlflow, logged, tmp_path))
    for name in "requirements.txt", "conda.yaml", "python_env.yaml":
        text = (folder / name).read_text()
        assert "fregata" not in text and "pyspark" not in text and str(processes.ROOT) not in text
    assert f"numpy=={np.__version__}" in (folder / "requirements.txt").read_text()
    assert {each.suffix for each in (folder / "code").rglob("*") if each.is_file()} == {".py"}


def test_a_server_with_no_java_answers_raw_records(mlflow, elsewhere, logged, model, rows, tmp_path):
    port, log = cluster.free_port(), tmp_path / "server.log"
    variables = elsewhere | {"PATH": elsewhere["PATH"].partition(":")[0], "JAVA_HOME": str(tmp_path)}
    command = ["python", "-m", "mlflow", "models", "serve", "-m", moved(mlflow, logged, tmp_path)]
    command += ["-h", "127.0.0.1", "-p", str(port), "--env-manager", "local"]
    with log.open("w") as output:
        server = subprocess.Popen(
            command, env=variables, cwd=tmp_path, stdout=output, stderr=output, start_new_session=True
        )
    try:
        cluster.wait_for_port(port, server, log)
        for count in 1, 8:
            records = [row.asDict(True) | {"at": row.at.astimezone()} for row in rows.take(count)]
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
            body = json.dumps({"dataframe_records": records}, default=str)
            connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
            answer = json.load(connection.getresponse())
            assert "predictions" in answer, answer
            check_classes(answer["predictions"], model.transform(rows.limit(count)))
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def check_classes(found, scored):
    wanted = scored.collect()
    np.testing.assert_allclose([each["probability"] for each in found], [row.probability for row in wanted], atol=1e-12)
    assert [each["prediction"] for each in found] == [row.prediction for row in wanted]


def test_spark_udf_scores_a_table_in_another_time_zone(mlflow, elsewhere, logged, model, rows, tmp_path):
    rows.write.parquet(str(tmp_path / "rows"))
    found = run_elsewhere(elsewhere, tmp_path, _IN_SPARK, moved(mlflow, logged, tmp_path), tmp_path / "rows")
    check_classes(found, model.transform(rows))


def test_a_forest_with_an_offset_and_intervals_loads_without_pyspark(mlflow, elsewhere, rows, tmp_path):
    rows = rows.selectExpr("town", "size", "at", "log(1 + shop) as exposure", "nvl(size, 3) * (1 + shop) as label")
    params = {"loss": "poisson", "offsetCol": "exposure", "predictionIntervalCol": "interval"}
    forest = DeepForestRegressor(featuresCols=["town", "size", "at"], numTrees=4, **params).fit(rows)
    folder = moved(mlflow, log_model(forest, "forest", time_zone="UTC"), tmp_path)
    rows.write.parquet(str(tmp_path / "rows"))
    found = run_elsewhere(elsewhere, tmp_path, _WITHOUT_SPARK, folder, tmp_path / "rows")
    assert found["code"].startswith(folder)
    wanted = forest.transform(rows).select("prediction", "interval.lower", "interval.upper").collect()
    np.testing.assert_allclose(np.transpose([found[name] for name in ("prediction", "lower", "upper")]), wanted)


def test_models_of_vectors_local_models_and_pipelines_share_a_run(spark, mlflow, tmp_path):
    x, y = blobs(200, spread=3)
    data = frame(spark, x, y)
    crosser = FeatureCrosser(inputCols=["features"], crosses=[["features", "features"]], outputCol="x")
    pipeline = Pipeline(stages=[crosser, LogisticRegression(featuresCol="x")]).fit(data)
    of_vectors = LogisticRegression().fit(data)
    numbers = pd.DataFrame(x).add_prefix("x")
    of_numbers = local.LogisticRegression().fit(numbers, y)
    with mlflow.start_run():
        uris = [log_model(of_vectors, "vectors").model_uri, log_model(of_numbers, "numbers").model_uri]
        logged = log_model(pipeline, "pipeline", dfs_tmpdir=str(tmp_path / "out"))
    found = mlflow.pyfunc.load_model(uris[0]).predict(pd.DataFrame({"features": list(x)}))
    np.testing.assert_allclose(found["probability"].tolist(), column(of_vectors.transform(data)), atol=1e-12)
    found = mlflow.pyfunc.load_model(uris[1]).predict(numbers.iloc[:, ::-1])
    np.testing.assert_allclose(found["probability"].tolist(), of_numbers.predict_proba(numbers))
    loaded = mlflow.spark.load_model(logged.model_uri, dfs_tmpdir=str(tmp_path / "in"))
    np.testing.assert_allclose(column(loaded.transform(data)), column(pipeline.transform(data)))
    assert "fregata" not in Path(moved(mlflow, logged, tmp_path), "requirements.txt").read_text()


def test_what_is_no_fitted_model_is_refused(mlflow):
    with pytest.raises(InputError, match="not a LogisticRegression"):
        log_model(LogisticRegression())
