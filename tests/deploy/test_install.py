"""A clean environment outside the checkout, and spark-submit on a standalone cluster."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cluster import SHORT_LIVED
from tests.processes import ROOT

pytestmark = pytest.mark.slow
PACKAGES = "fregata_py", "deepforest_spark", "nodesel"
LOOPBACK = "--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"


@dataclass(frozen=True)
class Shell:
    env: Path
    folder: Path

    def run(self, *command, code=0, **variables):
        kept = {key: value for key, value in os.environ.items() if not re.match("PYSPARK|PYTHON|SPARK_HOME", key)}
        kept |= {"JAVA_TOOL_OPTIONS": SHORT_LIVED, "NUMBA_CACHE_DIR": str(self.env / "kernels")}
        variables = kept | {"PATH": f"{self.env / 'bin'}{os.pathsep}{os.environ['PATH']}"} | variables
        done = subprocess.run(list(map(str, command)), cwd=self.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout + done.stderr

    def submit(self, *options, **more):
        examples = ROOT / "docs/examples"
        job = examples / "job.py", self.folder / "out"
        return self.run(examples / "standalone.sh", "spark-submit", *LOOPBACK, *options, *job, **more)


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    # Kernels are filed by their source, so the checkout's serve here. tests/contract/test_zip.py compiles from nothing.
    for kernels in ROOT.glob("*/__pycache__/kernels-*"):
        shutil.copytree(kernels, folder / "env/kernels" / kernels.name, ignore=shutil.ignore_patterns("[0-9a-f]" * 32))
    return Shell(folder / "env", folder)


def copy_package(source, target):
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))  # Other suites are writing there.


@pytest.fixture(scope="module")
def wheel(builder):
    (builder.folder / "source").mkdir()
    for name in *PACKAGES, "setup.cfg", "pyproject.toml", "README.md":
        (copy_package if name in PACKAGES else shutil.copy)(ROOT / name, builder.folder / "source" / name)
    builder.run("pip", "wheel", "--no-deps", "./source")
    (built,) = builder.folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def dependencies(builder, wheel):
    """An environment with only what the wheel asks for, for CSV too. It is slow to install, so tests share it."""
    builder.run("pip", "install", "--no-compile", f"{wheel}[cli]")
    builder.run("pip", "uninstall", "-y", "fregata-py")
    return builder.env


@pytest.fixture
def shell(dependencies, tmp_path):
    """Each test starts in a folder of its own, with the package not installed."""
    (tmp_path / "data.csv").write_text("size,town,label\n" + "".join(f"{at},t{at % 3},{at > 30}\n" for at in range(60)))
    own = Shell(dependencies, tmp_path)
    yield own
    own.run("pip", "uninstall", "-y", "fregata-py")


def commands_work(shell):
    assert "training accuracy: 1.0000" in shell.run("deepforest-spark", "train", "data.csv", "--layers", 1)
    assert "training AUC: 1.0000" in shell.run("fregata", "train", "data.csv")
    assert "paced" in shell.run("nodesel", "simulate", "--rounds", 10)


def job_works(output):
    assert all(float(re.search(f"{name}: (.+)", output)[1]) > 0.92 for name in ("linear", "forest")), output
    assert "scheduled: ['done'" in output


def test_a_wheel(shell, wheel):
    assert {f"{name}/py.typed" for name in PACKAGES} <= set(zipfile.ZipFile(wheel).namelist())
    shell.run("pip", "install", wheel)
    commands_work(shell)


def test_spark_submit_with_the_package_installed(shell, wheel):
    shell.run("pip", "install", wheel)
    job_works(shell.submit())


def test_a_git_url(shell):
    shell.run("pip", "install", "--no-deps", f"git+{ROOT.as_uri()}")
    commands_work(shell)


def test_spark_submit_with_py_files(shell, wheel):
    shutil.copy(wheel, shell.folder / "fregata.zip")
    job_works(shell.submit("--py-files", "fregata.zip"))


@pytest.fixture
def without_numba(dependencies):
    (installed,) = dependencies.glob("lib/*/site-packages/numba")
    aside = installed.rename(dependencies / "numba")
    yield
    aside.rename(installed)


def test_a_worker_that_lacks_a_dependency_names_it(shell, wheel, without_numba):
    shutil.copy(wheel, shell.folder / "fregata.zip")
    pythons = {"PYSPARK_DRIVER_PYTHON": sys.executable, "PYSPARK_PYTHON": str(shell.env / "bin/python")}
    output = shell.submit("--py-files", "fregata.zip", code=1, **pythons)
    assert "ImportError: A Spark worker cannot import numba" in output
