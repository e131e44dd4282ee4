"""The user's columns: finding them, checking their types, and flattening them for Arrow."""

from __future__ import annotations

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py._csr import OPEN_WIDTH
from fregata_py._errors import InputError
from fregata_py.engine.session import is_connect

_NUMBERS = T.NumericType, T.BooleanType


def find(frame: DataFrame, name: str, param: str) -> tuple[Column, T.StructField]:
    """A column by its exact name, whatever characters it has; failing that, as Spark would resolve the name."""
    from pyspark.errors import PySparkException

    exact = [field for field in frame.schema if field.name == name]
    if len(exact) > 1:
        raise InputError(f"There are {len(exact)} columns named {name!r}. Drop or rename all but one.")
    if exact:
        return F.col("`" + name.replace("`", "``") + "`"), exact[0]
    try:
        (field,) = frame.select(F.col(name)).schema
    except (PySparkException, ValueError):
        names = ", ".join(map(repr, frame.columns[:20])) + (", ..." if len(frame.columns) > 20 else "")
        raise InputError(f"There is no column {name!r}. Set {param} to one of: {names}.") from None
    return F.col(name), field


def number(frame: DataFrame, name: str, param: str) -> Column:
    column, field = find(frame, name, param)
    if not isinstance(field.dataType, _NUMBERS):
        raise InputError(
            f"Column {name!r} holds {field.dataType.simpleString()}, but {param} needs numbers or booleans. "
            "Cast it, or turn names into numbers with StringIndexer."
        )
    return column.cast("double")


class Features:
    """A features column, of vectors or of arrays of numbers."""

    def __init__(self, frame: DataFrame, name: str, param: str = "featuresCol") -> None:
        self.column, field = find(frame, name, param)
        self._kind = kind = field.dataType
        self.is_vector = type(kind).__name__ == "VectorUDT"
        if not self.is_vector and not (isinstance(kind, T.ArrayType) and isinstance(kind.elementType, _NUMBERS)):
            raise InputError(
                f"Column {name!r} holds {kind.simpleString()}, but {param} needs vectors or arrays of numbers. "
                "Build them with VectorAssembler."
            )
        self.open_width = bool(field.metadata.get(OPEN_WIDTH))
        self.declared_width: int | None = field.metadata.get("ml_attr", {}).get("num_attrs")
        spark = frame.sparkSession
        self._can_narrow = not (is_connect(spark) and spark.version.startswith("3."))

    def flat(self, column: Column, narrow: bool = False) -> dict[str, Column]:
        """What `batches` reads. `narrow` sends dense vectors as float32, which halves the cost of a scan."""
        if not self.is_vector:
            single = isinstance(self._kind, T.ArrayType) and isinstance(self._kind.elementType, T.FloatType)
            return {"values": column if single else column.cast("array<double>")}
        parts = F.unwrap_udt(column)
        values = parts["values"]
        if narrow and self._can_narrow:
            values = F.when(parts["type"] == 1, vector_to_array(column, "float32")).otherwise(
                values.cast("array<float>")
            )
        # Spark 4.3's Arrow writer takes quadratic time over a run of null lists, so dense rows get empty ones.
        indices = F.coalesce(parts["indices"], F.array().cast("array<int>"))
        return {"size": parts["size"], "indices": indices, "values": values}


def select(frame: DataFrame, columns: dict[str, Column]) -> DataFrame:
    return frame.select(*(column.alias(name) for name, column in columns.items()))
