"""Scripts in a process of their own, with a Spark of their own."""

import os
import subprocess
import sys
from pathlib import Path

from tests.conftest import SETTINGS

ROOT = Path(__file__).parents[1]


def start(code, *args, master="local[2]", settings=None, **options):
    """The script finds its arguments in `sys.argv` and, unless `master` is None, a session in `spark`."""
    head = (
        "import sys\nfrom pyspark.sql import SparkSession\n"
        f"spark = SparkSession.builder.master({master!r}).config(map={SETTINGS | (settings or {})!r}).getOrCreate()\n"
    ) * bool(master)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SPARK_CONNECT")}
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    options["env"] = environment | options.get("env", {})
    return subprocess.Popen([sys.executable, "-c", head + code, *map(str, args)], text=True, **options)


def run(code, *args, **options):
    process = start(code, *args, **options)
    output, errors = process.communicate()
    assert process.returncode == 0, errors[-4000:]
    return output
