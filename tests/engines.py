"""Running a model's exports on a pyarrow table: in Spark, DuckDB, a PostgreSQL server of our own and onnxruntime."""

import glob
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests import cluster

_POSTGRES_TYPES = {
    "string": "text",
    "large_string": "text",
    "double": "float8",
    "float": "float4",
    "bool": "boolean",
    "date32[day]": "date",
}


def numbered(table):
    return table.append_column("row number", pa.array(np.arange(len(table))))


def in_duckdb(expression, table):
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET TimeZone = 'Asia/Kolkata'")
        connection.register("given", numbered(table))
        return np.array(
            [row[0] for row in connection.sql(f'SELECT {expression} FROM given ORDER BY "row number"').fetchall()]
        )


def in_spark(spark, expression, table, folder):
    pq.write_table(numbered(table), path := f"{folder}/given.parquet")
    found = (
        spark.read.option("datetimeRebaseMode", "CORRECTED")
        .parquet(path)
        .selectExpr("`row number`", f"{expression} AS score")
        .collect()
    )
    return np.array([row.score for row in sorted(found)])


def postgres_programs():
    """The folder that has the server, or None. Debian keeps it off the path."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and os.path.dirname(found)


@contextmanager
def postgres():
    """A connection to a new server on loopback. It refuses to run as root."""
    import psycopg

    programs, port = postgres_programs(), cluster.free_port()
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [f"{programs}/{program}", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        password = os.urandom(12).hex()
        with open(f"{folder}/password", "w") as file:
            file.write(password)
        run(
            "initdb",
            "-U",
            "tester",
            "-A",
            "scram-sha-256",
            f"--pwfile={folder}/password",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        settings = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c timezone=Asia/Kolkata"
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", settings, "start")
        try:
            address = {"host": "127.0.0.1", "port": port, "user": "tester", "password": password, "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True) as connection:
                yield connection
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


def _postgres_type(kind):
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    if pa.types.is_decimal(kind):
        return "numeric"
    return "bigint" if pa.types.is_integer(kind) else _POSTGRES_TYPES[str(kind)]


def in_postgres(connection, expression, table):
    table = numbered(table)
    columns = ['"' + field.name.replace('"', '""') + '" ' + _postgres_type(field.type) for field in table.schema]
    connection.execute(f"DROP TABLE IF EXISTS given; CREATE TABLE given ({', '.join(columns)})")
    with connection.cursor().copy("COPY given FROM STDIN") as copy:
        for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
            copy.write_row(row)
    return np.array([row[0] for row in connection.execute(f'SELECT {expression} FROM given ORDER BY "row number"')])


def onnx_session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def onnx_inputs(session, table, missing=""):
    """As `docs/exports.md` describes them."""
    inputs = {}
    for wanted in session.get_inputs():
        cells = table[wanted.name]
        if wanted.type == "tensor(string)":
            values = cells.cast(pa.string()).fill_null(missing).to_numpy()
        elif pa.types.is_temporal(cells.type):
            microseconds = cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None))).cast(pa.int64())
            values = pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6).to_numpy()
        else:
            values = np.array(cells.to_pylist(), float)
        inputs[wanted.name] = values.reshape(len(table), wanted.shape[1])
    return inputs


def in_onnxruntime(model, table, missing=""):
    session = onnx_session(model)
    (output,) = session.run(None, onnx_inputs(session, table, missing))
    return output
