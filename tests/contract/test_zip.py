import shutil

import pytest

from tests import processes
from tests.contract.conftest import MEMBERS

_FIT = """
import importlib, json
sys.path.insert(0, sys.argv[1])
spark.sparkContext.addPyFile(sys.argv[1])
data = spark.createDataFrame([(i, i % 2 * 1.0, [i % 2 + i / 1000]) for i in range(100)], ["id", "label", "features"])
for module, name in (each.rsplit(".", 1) for each in sys.argv[2:]):
    model = getattr(importlib.import_module(module), name)().fit(data)
    print(model.transform(data).where("round(prediction) = label").count())
print(spark.sparkContext.parallelize([0]).map(lambda _: importlib.import_module("fregata_py").__file__).first())
"""


@pytest.mark.slow
@pytest.mark.classic
def test_a_zip_runs_where_nothing_can_be_cached(tmp_path):
    for package in "fregata_py", "deepforest_spark", "nodesel":
        shutil.copytree(processes.ROOT / package, tmp_path / "lib" / package, ignore=lambda *_: ["__pycache__"])
    archive = shutil.make_archive(str(tmp_path / "lib"), "zip", tmp_path / "lib")
    (tmp_path / "file").touch()  # No folder can be made under a file, even by root.
    nowhere = {name: str(tmp_path / "file/home") for name in ("HOME", "XDG_CACHE_HOME")}
    kinds = {member.traits.split()[-1]: member.estimator for member in reversed(MEMBERS)}  # One of each family.
    names = [f"{kind.__module__}.{kind.__name__}" for kind in kinds.values()]
    *counts, source = processes.run(_FIT, archive, *names, master="local[1]", cwd=tmp_path, env=nowhere).split()
    assert counts == ["100"] * len(names)
    assert "lib.zip" in source
