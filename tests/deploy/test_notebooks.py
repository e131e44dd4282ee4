"""The Databricks notebooks, as scripts. The stand-ins are for the notebook's helpers; Spark is real."""

import runpy
from types import SimpleNamespace

import pandas as pd
import pytest

from deepforest_spark import DeepForestClassifier
from fregata_py.spark.session import is_connect
from nodesel import PlacementError
from tests.processes import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def notebook(spark, tmp_path):
    def run(name):
        path, shown = ROOT / "docs/examples/databricks" / f"{name}.py", []
        assert path.read_text().startswith("# Databricks notebook source\n")
        widgets = SimpleNamespace(text=lambda *_: None, get=lambda _: str(tmp_path))
        given = {
            "spark": spark,
            "dbutils": SimpleNamespace(widgets=widgets),
            "display": lambda frame: shown.append(frame if isinstance(frame, pd.DataFrame) else frame.collect()),
        }
        return SimpleNamespace(**runpy.run_path(str(path), given), shown=shown)

    return run


def test_lookalike(notebook):
    done = notebook("lookalike")
    assert done.model.summary.heldOutAUC > 0.95 and list(map(len, done.shown)) == [10, 1000]


def test_deep_forest(notebook, request):
    done = notebook("deep_forest")
    assert done.accuracy > 0.95
    if request.config.getoption("--spark") == "serverless":
        with pytest.raises(ValueError, match="Set checkpointDir"):
            DeepForestClassifier().fit(done.train)


@pytest.mark.versions
def test_executors(notebook, spark):
    if is_connect(spark):
        with pytest.raises(PlacementError, match="Tasks cannot be placed here"):
            notebook("executors")
    else:
        assert sum(row.shards for row in notebook("executors").shown[0]) == 4
