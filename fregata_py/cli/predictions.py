"""Predictions as CSV, in the user's labels and the input's order."""

from __future__ import annotations

import csv
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pyspark.errors import AnalysisException
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

from fregata_py.cli.paths import is_folder_output
from fregata_py.core.errors import InputError
from fregata_py.readers.encoding import Encoding
from fregata_py.readers.lines import ORDER

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def write(model: Any, data: DataFrame, encoding: Encoding, output: str | None, overwrite: bool) -> None:
    names = [encoding.label_name(each) for each in getattr(model, "classes", [])]
    write_table(
        _table(model, data, names), ["prediction", *(f"probability_{name}" for name in names)], output, overwrite
    )


def write_table(table: DataFrame, header: list[str], output: str | None, overwrite: bool) -> None:
    if output is not None and is_folder_output(output):
        _write_parts(table, header, output, overwrite)
        return
    rows = table.toLocalIterator()  # One partition at a time.
    first = list(itertools.islice(rows, 1))  # Scoring is over by now, so its failure leaves an old file as it was.
    if output is None:
        _write_rows(sys.stdout, header, itertools.chain(first, rows))
    else:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        with open(output, "w", encoding="utf-8", newline="") as file:
            _write_rows(file, header, itertools.chain(first, rows))


def _table(model: Any, data: DataFrame, names: list[str]) -> DataFrame:
    scored = model.transform(data)
    if not names:
        return scored.select(*ORDER, "prediction").sort(*ORDER).drop(*ORDER)
    classes, labels = (F.array(*map(F.lit, each)) for each in ([float(each) for each in model.classes], names))
    label = labels[F.call_function("array_position", classes, F.col("prediction")).cast("int") - 1]
    scored = scored.select(*ORDER, label.alias("prediction"), vector_to_array(F.col("probability")).alias("chances"))
    chances = [F.col("chances")[at].alias(f"chance{at}") for at in range(len(names))]
    return scored.sort(*ORDER).select("prediction", *chances)


def _write_rows(file: IO[str], header: list[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)


def _write_parts(table: DataFrame, header: list[str], path: str, overwrite: bool) -> None:
    if len({name.lower() for name in header}) < len(header):  # Spark refuses names that differ only in case.
        header = [header[0], *(f"{name}_{at}" for at, name in enumerate(header[1:], 1))]
    try:
        table.toDF(*header).write.csv(path, mode="overwrite" if overwrite else "error", header=True, escape='"')
    except AnalysisException as error:
        if "PATH_ALREADY_EXISTS" not in str(error):
            raise
        raise InputError(f"{path} already exists. Pass --overwrite to replace it.") from None
