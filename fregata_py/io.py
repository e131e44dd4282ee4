"""Readers for files that Spark reads badly or not at all."""

from __future__ import annotations

import numbers
import os
from typing import TYPE_CHECKING

from fregata_py.core.errors import InputError
from fregata_py.readers import libsvm
from fregata_py.readers.libsvm_parser import MAX_WIDTH, Rules

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["read_libsvm"]


def read_libsvm(
    spark: SparkSession, path: str | os.PathLike[str], numFeatures: int | None = None, zeroBased: bool = False
) -> DataFrame:
    """Read LIBSVM text as `label` (double) and `features` (sparse vectors).

    The call scans the data once, so a bad line raises a ValueError here, with the file and the line's text.
    Blank lines, `#` comments and `qid:` tokens are skipped, and a row's indices may come in any order.
    If an index is too large for a vector, `features` is a `map<long, double>` whose ids count from 0. Those from
    2**63 up wrap round to negative ids.

    Parameters
    ----------
    spark
        The session that reads.
    path
        A file, a `.gz` file or a folder of parts. It is taken as written, never as a glob.
    numFeatures
        The vectors' width. By default the highest index sets it, and this library's models then accept the
        column even where it is narrower or wider than their training data.
    zeroBased
        Whether the file numbers its first feature 0 rather than 1.

    Examples
    --------
    >>> from pathlib import Path
    >>> path = Path("rows.libsvm").absolute()
    >>> _ = path.write_text("1 1:0.5 3:2")
    >>> read_libsvm(spark, path).first()
    Row(label=1.0, features=SparseVector(3, {0: 0.5, 2: 2.0}))
    """
    if numFeatures is not None and (
        isinstance(numFeatures, bool)
        or not isinstance(numFeatures, numbers.Integral)
        or not 1 <= numFeatures <= MAX_WIDTH
    ):
        raise InputError(f"numFeatures must be None or a whole number from 1 to {MAX_WIDTH:,}, not {numFeatures!r}.")
    if zeroBased not in (True, False):
        raise InputError(f"zeroBased must be True or False, not {zeroBased!r}.")
    rules = Rules(zero_based=bool(zeroBased), width=None if numFeatures is None else int(numFeatures))
    return libsvm.read(spark, os.fspath(path), rules)
