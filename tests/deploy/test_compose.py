"""docker-compose.yml is checked by Compose itself, and its commands are run as plain processes on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pyspark
import pytest

from tests import cluster, processes
from tests.deploy.test_install import job_works
from tests.processes import ROOT

pytestmark = pytest.mark.slow

_CLIENT = """
import sys
from pyspark.sql import SparkSession
from fregata_py.classification import LogisticRegressionModel
spark = SparkSession.builder.remote(f"sc://127.0.0.1:{sys.argv[1]}").getOrCreate()
print(LogisticRegressionModel.load(sys.argv[2]).numClasses)
"""


@pytest.fixture(scope="module")
def services():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*compose, "--profile", "example", "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)["services"]


def test_ports_stay_on_loopback_and_what_is_copied_exists(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in services["worker"], "Workers with a published port cannot be scaled."
    copies = re.findall(r"(?m)^COPY (.+) \S+$", services["master"]["build"]["dockerfile_inline"])
    assert copies and all((ROOT / name).exists() for names in copies for name in names.split())


def test_the_commands_and_health_checks_work(services, tmp_path):
    ports = {port: str(cluster.free_port()) for port in ("7077", "8080", "8081", "15002")}
    here = {"/opt/spark": str(Path(pyspark.__file__).parent), "/opt/fregata": str(ROOT), "/data": str(tmp_path)} | ports
    hosts = r"(?<![-.\w])(?:master|localhost)(?![.\w])|(?<==)connect$|0\.0\.0\.0"
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    environment["JAVA_TOOL_OPTIONS"] = cluster.SHORT_LIVED

    def local(words):
        return [re.sub("|".join([*here, hosts]), lambda found: here.get(found[0], "127.0.0.1"), word) for word in words]

    def stop(process):
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()

    with ExitStack() as stack:
        for name in "master", "worker", "connect":
            service, log = services[name], stack.enter_context((tmp_path / f"{name}.log").open("w"))
            variables = environment | service.get("environment", {})
            stack.callback(
                stop, subprocess.Popen(local(service["command"]), cwd=tmp_path, env=variables, stdout=log, stderr=log)
            )
            check = local(service["healthcheck"]["test"][1:])
            cluster.wait_until(lambda check=check: subprocess.run(check, capture_output=True).returncode == 0)
        job = subprocess.run(
            local(services["example"]["command"]), cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        job_works(job.stdout + job.stderr)
        assert processes.run(_CLIENT, ports["15002"], tmp_path / "digits", master=None).strip() == "10"
