"""Every Python example of the README and the guides. A page's blocks run in order, as one script."""

import doctest
import importlib
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

from tests.frames import column, frame
from tests.processes import ROOT
from tests.promises.test_api import PUBLIC
from tests.synthetic import blobs

pytestmark = pytest.mark.slow
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", BLOCKS)
def test_a_pages_examples_run_and_show_something(spark, page, tmp_path, monkeypatch, capsys):
    names = {"spark": spark}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    if page == "README.md":
        runpy.run_path(str(ROOT / "docs/examples/flights.py"))["write_flights"]("flights.parquet", 5000)
    for block in BLOCKS[page]:
        # Spark resolves a relative path against the folder where it started.
        exec(re.sub(r'"([a-z]+(?:-model|-stream|\.parquet))"', rf'"{tmp_path}/\1"', block), names)
    shown = capsys.readouterr().out
    assert shown and not re.search(r"\bnan\b", shown)


@pytest.mark.parametrize("path", [path for path, value in PUBLIC.items() if ">>> " in value.__doc__])
def test_a_docstrings_example_gives_what_it_shows(spark, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    value = PUBLIC[path]
    example = doctest.DocTestParser().get_doctest(value.__doc__, {"spark": spark, value.__name__: value}, path, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_estimator_that_the_architecture_page_adds(spark, tmp_path, monkeypatch):
    (code,) = re.findall(r"(?ms)^```py\n(.*?)^```", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    (tmp_path / "centroid.py").write_text(code)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    spark.sparkContext.addPyFile(str(tmp_path / "centroid.py"))
    ours, (x, y) = importlib.import_module("centroid"), blobs(300, 3, spread=3)
    data = frame(spark, x, y, parts=3)
    ours.NearestCentroid().fit(data).save(str(tmp_path / "model"))
    model, expected = ours.NearestCentroidModel.load(str(tmp_path / "model")), NearestCentroid().fit(x, y).predict(x)
    assert np.array_equal(column(model.transform(data), "prediction"), expected)
    assert (model.summary.rows, model.evaluate(data).accuracy) == (300, pytest.approx(np.mean(expected == y)))


def test_the_files_that_the_architecture_page_names_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    found = re.findall(r"`([\w/]+\.py)`", page)
    homes = ROOT, ROOT / "fregata_py", ROOT / "deepforest_spark", ROOT / "nodesel"
    assert found and [name for name in found if not any((home / name).exists() for home in homes)] == []


def test_the_example_of_executors_draws_its_run(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/examples/executors.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "executors.png").stat().st_size > 10_000


def test_links_between_pages_lead_somewhere():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                titles = re.findall(r"(?m)^#+ (.+)", (page.parent / target).read_text(encoding="utf-8"))
                assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], (
                    f"{page.name}: {anchor}"
                )
