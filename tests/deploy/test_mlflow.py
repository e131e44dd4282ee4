import json

import numpy as np
import pytest
from pyspark.ml import Pipeline

from deepforest_spark import RandomDecisionTreesClassifier
from fregata_py.classification import LogisticRegression
from fregata_py.feature import FeatureCrosser
from tests import processes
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


def test_a_pipeline_and_local_models_come_back_in_a_new_process(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    mlflow = pytest.importorskip("mlflow")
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
