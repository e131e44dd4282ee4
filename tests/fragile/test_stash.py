"""`fregata_py/spark/stash.py` relies on what PySpark tells its workers, and on how their daemon ends."""

import inspect
import os

import pytest
from pyspark import daemon

pytestmark = pytest.mark.versions


@pytest.mark.classic
def test_a_worker_is_told_its_local_folders(spark):
    folders = spark.sparkContext.parallelize([0], 1).map(lambda _: os.environ.get("SPARK_LOCAL_DIRS")).first()
    assert folders, "spark/stash.py finds no folder, so the finish is back on Spark's slower cache."


def test_the_daemon_hangs_up_on_its_process_group():
    assert "os.kill(0, SIGHUP)" in inspect.getsource(daemon), "The files of spark/stash.py may outlive an executor."
