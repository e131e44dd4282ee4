"""`fregata train` on a million clicks as CSV, beside the same fit from Python, on two executor processes.

The command also checks every cell first, and measures the model on the training rows afterwards. Both share one
session, so neither pays for Spark's start. CLICKS_ROWS sets the number of rows, for a quick check.
"""

import io
import os
import tempfile
from contextlib import redirect_stdout
from functools import partial

import pyarrow as pa
import pyarrow.csv

from fregata_py.cli.main import main
from tests.benchmarks import click_log
from tests.benchmarks.clicks import fit
from tests.benchmarks.harness import Table, at_most, interleaved, table_session

PARTS = 4
ROWS = int(os.environ.get("CLICKS_ROWS", PARTS * click_log.PART_ROWS))
TARGET = 1.5
"""Times the fit from Python with inferred types, at most. The command is not told the types either."""


def write(path):
    rows = pa.concat_tables(click_log.part(number, ROWS // PARTS) for number in range(PARTS))
    pyarrow.csv.write_csv(rows, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def command(path):
    with redirect_stdout(io.StringIO()):
        assert main(["train", path]) == 0


def from_python(spark, path, **options):
    return fit(spark.read.csv(path, header=True, **options))


def run(data, full):
    with tempfile.TemporaryDirectory() as folder, table_session() as spark:
        path = f"{folder}/clicks.csv"
        write(path)
        schema = spark.read.csv(path, header=True, inferSchema=True).schema
        actions = {
            "command": partial(command, path),
            "inferSchema": partial(from_python, spark, path, inferSchema=True),
            "a given schema": partial(from_python, spark, path, schema=schema),
        }
        seconds = interleaved(actions, rounds=3)
    own = seconds.pop("command")
    table = Table(f"{ROWS:,} clicks as CSV", "Spark's reader with", "its fit, s", "`fregata train`, s", "ratio")
    for name, peer in seconds.items():
        ratio = at_most(own / peer, TARGET) if name == "inferSchema" else f"{own / peer:.2f}"
        table.row(name, f"{peer:.1f}", f"{own:.1f}", ratio)
