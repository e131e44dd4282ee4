"""Predictions as CSV, in the user's labels and the input's order."""

from __future__ import annotations

import csv
import itertools
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pyspark.errors import AnalysisException
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

from fregata_py.cli.paths import is_folder_output
from fregata_py.core.errors import InputError
from fregata_py.readers.lines import ORDER

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_FORMULA = r"^[\t\r]|^\s*[-=+@](?s:.)"
_NUMBER = r"^[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"


def class_names(model: Any) -> list[str]:
    return [each if isinstance(each, str) else str(int(each)) for each in getattr(model, "classes", [])]


def write(model: Any, data: DataFrame, output: str | None, overwrite: bool) -> None:
    header = ["prediction", *(f"probability_{name}" for name in class_names(model))]
    write_table(_table(model, data), header, output, overwrite)


def _as_text(cells: Column) -> Column:
    """A spreadsheet would run a cell that starts as a formula does, so it gets an apostrophe first."""
    return F.when(cells.rlike(_FORMULA) & ~cells.rlike(_NUMBER), F.concat(F.lit("'"), cells)).otherwise(cells)


def write_table(table: DataFrame, header: list[str], output: str | None, overwrite: bool) -> None:
    header = ["'" * bool(re.search(_FORMULA, name) and not re.search(_NUMBER, name)) + name for name in header]
    table = table.toDF(*(f"c{at}" for at in range(len(header))))
    table = table.select(*(_as_text(F.col(name)) if kind == "string" else name for name, kind in table.dtypes))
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


def _table(model: Any, data: DataFrame) -> DataFrame:
    """The model may have any output columns, and the file may have their names."""
    outputs = dict.fromkeys(
        ["contributionsCol", "rawPredictionCol", "linkPredictionCol", "predictionIntervalCol"], ""
    ) | {
        "predictionCol": "_said",
        "probabilityCol": "_chances",
    }
    scored = model.copy().setParams(**{name: outputs[name] for name in outputs if model.hasParam(name)}).transform(data)
    if not hasattr(model, "classes"):
        return scored.select(*ORDER, "_said").sort(*ORDER).drop(*ORDER)
    label = F.col("_said") if isinstance(model.classes[0], str) else F.col("_said").cast("long")
    scored = scored.select(*ORDER, label.alias("label"), vector_to_array(F.col("_chances")).alias("chances"))
    return scored.sort(*ORDER).select("label", *(F.col("chances")[at] for at in range(len(model.classes))))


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
