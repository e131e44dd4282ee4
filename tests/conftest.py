"""One `spark` fixture, on the kind of Spark that `--spark` names. Every process binds to loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pyspark
import pytest
from hypothesis import settings
from pyspark.sql import SparkSession

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

_SHORT_LIVED = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # Tests end before the full JIT pays off.
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.driver.maxResultSize": "16m",  # Small, so that anything that funnels data to the driver fails.
    "spark.driver.extraJavaOptions": _SHORT_LIVED,
    "spark.executor.extraJavaOptions": _SHORT_LIVED,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.files.minPartitionNum": "1",  # A file is one partition.
    "spark.sql.shuffle.partitions": "2",
}
MASTERS = {"local": "local[2,2]", "cluster": "local-cluster[2,1,1024]"}  # Both retry a failed task.


def pytest_addoption(parser):
    parser.addoption("--spark", choices=[*MASTERS, "connect"], default="local", help="the Spark to test on")


def pytest_configure(config):
    config.addinivalue_line("markers", "classic: needs a SparkContext, so it is skipped on Connect")
    config.addinivalue_line("markers", "slow: left to `make test-cluster`")
    config.addinivalue_line("markers", "only(*traits): a part of the contract for the members with these traits")


def pytest_runtest_setup(item):
    if item.get_closest_marker("classic") and item.config.getoption("--spark") == "connect":
        pytest.skip("needs classic Spark")


@contextmanager
def connect_server(folder):
    """Run a Connect server in a process of its own, and give its address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = SETTINGS | {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    command = [str(Path(pyspark.__file__).parent / "bin" / "spark-submit"), "--master", MASTERS["local"]]
    command += [f"--conf={key}={value}" for key, value in options.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The Connect server did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield f"sc://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    kind = request.config.getoption("--spark")
    if kind == "connect":
        with connect_server(tmp_path_factory.mktemp("connect")) as address:
            session = SparkSession.builder.remote(address).getOrCreate()
            yield session
            session.stop()
    else:
        session = SparkSession.builder.master(MASTERS[kind]).config(map=SETTINGS).getOrCreate()
        session.sparkContext.setLogLevel("OFF")
        yield session
        session.stop()
