import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline

from deepforest_spark import RandomDecisionTreesClassifier
from fregata_py.classification import LogisticRegression
from fregata_py.feature import FeatureCrosser
from tests import cluster, processes
from tests.frames import column, frame
from tests.synthetic import blobs

pytestmark = [pytest.mark.slow, pytest.mark.classic]

_LOAD = """
import json, mlflow
from tests.frames import column
from tests.frames import frame
from tests.synthetic import blobs
x = blobs(200, spread=3)[0]
scores = [column(mlflow.spark.load_model(sys.argv[1], dfs_tmpdir=sys.argv[2]).transform(frame(spark, x)))]
scores += [mlflow.sklearn.load_model(uri).predict_proba(x) for uri in sys.argv[3:]]
print(json.dumps([each.tolist() for each in scores]))
"""


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    return pytest.importorskip("mlflow")


def test_a_server_with_no_java_answers_raw_records(spark, mlflow, tmp_path):
    columns = "nullif(concat('t', id % 4), 't3') as town", "nullif(id % 7, 0) * 1d as size", "id % 3 as shop"
    columns += (
        "date_add(date '2024-01-01', int(id)) as day",
        "timestamp_seconds(id * 9999) as at",
        "array('a', string(id % 2)) as tags",
    )
    rows = spark.range(300).selectExpr("id", *columns, "if(id % 4 + id % 7 > 4, 'yes', 'no') as label")
    model = LogisticRegression(featuresCols=rows.columns[1:-1], categoricalCols=["shop"]).fit(rows)
    local, sample = model.toLocal(), rows.select(model.getFeaturesCols()).toPandas()
    signature = mlflow.models.infer_signature(sample, local.predict_proba(sample))
    more = {
        "pyfunc_predict_fn": "predict_proba",
        "serialization_format": "cloudpickle",
        "pip_requirements": ["fregata-py"],
    }
    with mlflow.start_run(experiment_id=mlflow.create_experiment("served", (tmp_path / "store").as_uri())):
        uri = mlflow.sklearn.log_model(local, "local", signature=signature, **more).model_uri

    port, log, tools = cluster.free_port(), tmp_path / "server.log", tmp_path / "bin"
    tools.mkdir()
    (tools / "bash").symlink_to(shutil.which("bash"))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{tools}",
        "JAVA_HOME": str(tools),
        "PYTHONPATH": str(processes.ROOT),
    }
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        uri,
        "-h",
        "127.0.0.1",
        "-p",
        str(port),
        "--env-manager",
        "local",
    ]
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        cluster.wait_for_port(port, server, log)
        for count in 1, 8:
            body = json.dumps(
                {"dataframe_records": [row.asDict() for row in rows.drop("id", "label").take(count)]}, default=str
            )
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
            connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
            answer = json.load(connection.getresponse())
            np.testing.assert_allclose(
                answer.get("predictions", answer), column(model.transform(rows))[:count], atol=1e-12
            )
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def test_a_pipeline_and_local_models_come_back_in_a_new_process(spark, mlflow, tmp_path):
    data = frame(spark, *blobs(200, spread=3))
    crosser = FeatureCrosser(inputCols=["features"], crosses=[["features", "features"]], outputCol="x")
    models = [Pipeline(stages=[crosser, LogisticRegression(featuresCol="x")]).fit(data)]
    models += [kind().fit(data) for kind in (LogisticRegression, RandomDecisionTreesClassifier)]
    needs = {"pip_requirements": ["fregata-py"]}
    with mlflow.start_run(experiment_id=mlflow.create_experiment("trial", (tmp_path / "store").as_uri())):
        pipeline = mlflow.spark.log_model(models[0], "pipeline", dfs_tmpdir=str(tmp_path / "out"), **needs).model_uri
        uris = [
            mlflow.sklearn.log_model(
                model.toLocal(), f"local{at}", serialization_format="cloudpickle", **needs
            ).model_uri
            for at, model in enumerate(models[1:])
        ]
    loaded = json.loads(processes.run(_LOAD, pipeline, tmp_path / "in", *uris).splitlines()[-1])
    np.testing.assert_allclose(loaded, [column(model.transform(data)) for model in models], atol=1e-12)
