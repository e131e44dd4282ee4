"""The user's columns: finding them, checking their types, and flattening them for Arrow."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.core.errors import InputError
from fregata_py.core.hashing import IDS, TOKENS
from fregata_py.core.rows import MAX_CLASSES, OPEN_WIDTH
from fregata_py.spark.session import query_loggers

CROSSING = "fregata_crossing"
_NUMBERS = T.NumericType, T.BooleanType


def lookup(frame: DataFrame, name: str) -> tuple[Column, T.StructField] | None:
    """A column by its exact name, whatever characters it has; failing that, as Spark would resolve the name."""
    from pyspark.errors import PySparkException

    exact = [field for field in frame.schema if field.name == name]
    if len(exact) > 1:
        raise InputError(f"There are {len(exact)} columns named {name!r}. Drop or rename all but one.")
    if exact:
        return F.col(_quoted(name)), exact[0]
    try:
        with _unlogged():
            (field,) = frame.select(F.col(name)).schema
    except (PySparkException, ValueError):
        return None
    return F.col(name), field


def _quoted(*path: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in path)


@contextmanager
def _unlogged() -> Iterator[None]:
    """PySpark logs pages of JSON for a name that it cannot resolve. This drops only this thread's."""
    thread = threading.get_ident()

    def is_others(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with ExitStack() as stack:
        for logger in query_loggers():
            logger.addFilter(is_others)
            stack.callback(logger.removeFilter, is_others)
        yield


def find(frame: DataFrame, name: str, param: str) -> tuple[Column, T.StructField]:
    if (found := lookup(frame, name)) is None:
        names = ", ".join(map(repr, frame.columns[:20])) + (", ..." if len(frame.columns) > 20 else "")
        mend = f"Set {param} to one of" if param else "The model was trained on it: add it to"
        raise InputError(f"There is no column {name!r}. {mend}: {names}.")
    return found


def find_all(frame: DataFrame, names: Sequence[str], param: str) -> list[tuple[Column, T.StructField]]:
    return [(F.col(reference), field) for reference, field in references(frame, names, param)]


def references(frame: DataFrame, names: Sequence[str], param: str) -> list[tuple[str, T.StructField]]:
    """For each name, what `F.col` takes for it. In linear time, since a table can have thousands."""
    counts = Counter(frame.columns)
    fields = {field.name: field for field in frame.schema if counts[field.name] == 1}
    inner = {} if fields.keys() >= set(names) else nested(frame)
    return [
        (_quoted(name), fields[name]) if name in fields else inner.get(name) or (name, find(frame, name, param)[1])
        for name in names
    ]


def _paths(kind: T.DataType, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], T.StructField]]:
    """The fields inside a type, at any depth. One in an array of structs is an array."""
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.StructType):
        kind = T.StructType([T.StructField(each.name, T.ArrayType(each.dataType)) for each in kind.elementType])
    for field in kind if isinstance(kind, T.StructType) else ():
        yield (*path, field.name), field
        yield from _paths(field.dataType, (*path, field.name))


def nested(frame: DataFrame) -> dict[str, tuple[str, T.StructField]]:
    """The references to the fields of its structs, under names such as `a.b`."""
    found = (each for top in frame.schema for each in _paths(top.dataType, (top.name,)))
    return {".".join(path): (_quoted(*path), field) for path, field in found}


def struct_fields(frame: DataFrame) -> dict[str, list[str]]:
    """For each struct, at any depth, the names of its innermost fields."""
    found: dict[str, list[str]] = {}
    taken = set(frame.columns)
    for path, field in _paths(frame.schema, ()):
        name = ".".join(path)
        if len(path) > 1 and name in taken:
            name = ""  # Only the column of that name can be reached, so the struct cannot be listed whole.
        if not any(_paths(field.dataType, ())):
            for depth in range(1, len(path)):
                found.setdefault(".".join(path[:depth]), []).append(name)
    return {struct: names for struct, names in found.items() if all(names)}


def label(frame: DataFrame, name: str, takes_text: bool, classes: Sequence[str] | None = None) -> Column:
    """Strings that a collation holds equal get one spelling: the model's, in `classes`, or the frame's least."""
    column, field = find(frame, name, "labelCol")
    if not (takes_text and isinstance(field.dataType, T.StringType)):
        return number(frame, name, "labelCol")
    if not (collation := collation_of(field.dataType)):
        return column
    plain = F.collate(column, "UTF8_BINARY")
    if classes is None:
        classes = [row[-1] for row in frame.groupBy(column).agg(F.min(plain)).take(MAX_CLASSES + 1)]
    known = [F.lit(each) for each in classes if isinstance(each, str)]
    if not known:
        return plain
    place = F.array_position(F.array(*(F.collate(each, collation) for each in known)), column).cast("int")
    return F.coalesce(F.get(F.array(*known), place - 1), plain)


def collation_of(kind: T.DataType) -> str:
    """Of the strings in a type, unless they compare by their bytes. Spark has collations from 4.0."""
    if isinstance(kind, T.ArrayType):
        return collation_of(kind.elementType)
    if isinstance(kind, T.MapType):
        return collation_of(kind.keyType) or collation_of(kind.valueType)
    name = getattr(kind, "collation", "").upper()
    return "" if name == "UTF8_BINARY" else name


def number(frame: DataFrame, name: str, param: str) -> Column:
    column, field = find(frame, name, param)
    if not isinstance(field.dataType, _NUMBERS):
        raise InputError(
            f"Column {name!r} holds {field.dataType.simpleString()}, but {param} needs numbers or booleans. "
            "Cast it." + " Only a classifier takes strings." * (param == "labelCol")
        )
    return column.cast("double")


def is_vector(kind: T.DataType) -> bool:
    return type(kind).__name__ == "VectorUDT"


def key_kind(kind: T.DataType) -> str | None:
    """What names a column's features: `IDS`, `TOKENS`, or "" for their positions. None if it holds no features."""
    if isinstance(kind, T.MapType) and isinstance(kind.valueType, _NUMBERS):
        return IDS if isinstance(kind.keyType, T.IntegralType) else _tokens(kind.keyType)
    if isinstance(kind, T.ArrayType):
        item = kind.elementType
        return IDS if isinstance(item, T.LongType) else "" if isinstance(item, _NUMBERS) else _tokens(item)
    return "" if is_vector(kind) else None


def _tokens(kind: T.DataType) -> str | None:
    return TOKENS if isinstance(kind, T.StringType) else None


class Features:
    """A features column: vectors, arrays of numbers, or ids or tokens with or without values."""

    def __init__(self, frame: DataFrame, name: str, param: str = "featuresCol") -> None:
        self.column, field = find(frame, name, param)
        self._kind = kind = field.dataType
        self.is_vector, keys = is_vector(kind), key_kind(kind)
        if keys is None:
            raise InputError(
                f"Column {name!r} holds {kind.simpleString():.80}, but {param} needs vectors, arrays of numbers, ids "
                "or tokens. For a table's own columns, set featuresCols to a list of their names."
            )
        if collation := collation_of(kind):
            raise InputError(
                f"Column {name!r} compares its strings by {collation}, but {param} goes by their bytes. List it in "
                "featuresCols, which follows a collation."
            )
        self.keys, self.is_map = keys, isinstance(kind, T.MapType)
        self.open_width = bool(field.metadata.get(OPEN_WIDTH))
        self._attributes = field.metadata.get("ml_attr", {})
        self.declared_width: int | None = self._attributes.get("num_attrs")
        self.crossing = field.metadata.get(CROSSING)
        """The design of the `FeatureCrosser` that made it."""

    @property
    def inputs(self) -> dict[str, Column]:
        return self.flat(self.column)

    @property
    def names(self) -> dict[int, str]:
        """The names that the schema gives to positions, as VectorAssembler does."""
        groups = self._attributes.get("attrs", {}).values()
        return {each["idx"]: each["name"] for group in groups for each in group if "name" in each}

    @property
    def categories(self) -> dict[int, int]:
        """The positions that the schema marks as unordered categories, each with its number of levels or 0."""
        found = (each for each in self._attributes.get("attrs", {}).get("nominal", []) if not each.get("ord"))
        return {each["idx"]: len(each["vals"]) if "vals" in each else each.get("num_vals", 0) for each in found}

    def all_names(self, width: int) -> list[str]:
        """One for each position, or none unless the schema names them all."""
        names = self.names
        return [names[at] for at in range(width)] if all(at in names for at in range(width)) else []

    def flat(self, column: Column) -> dict[str, Column]:
        """What `batches` reads."""
        if self.is_map:
            keys = F.map_keys(column) if self.keys == TOKENS else F.map_keys(column).cast("array<long>")
            return {"keys": keys, "values": F.map_values(column).cast("array<double>")}
        if self.keys:
            return {"keys": column}
        return vector_parts(column, self._kind)

    def structs(self, column: Column) -> dict[str, Column]:
        """The column as `jvm.packed` takes it, or nothing where lists are the better way."""
        if self.is_vector:
            return {"vectors": column}
        flat, nothing = self.flat(column), F.lit(None).cast("int")
        if self.keys == IDS:
            return {"keyed": F.when(column.isNotNull(), F.struct(flat["keys"], flat.get("values", nothing)))}
        if self.keys:
            return {}
        return {"vectors": F.when(column.isNotNull(), F.struct(*[nothing] * 3, column.cast("array<double>")))}


def vector_parts(column: Column, kind: T.DataType) -> dict[str, Column]:
    """Of vectors, or of arrays of numbers."""
    if not is_vector(kind):
        single = isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.FloatType)
        return {"values": column if single else column.cast("array<double>")}
    parts = F.unwrap_udt(column)
    # Spark 4.3's Arrow writer takes quadratic time over a run of null lists, so dense rows get empty ones.
    indices = F.coalesce(parts["indices"], F.array().cast("array<int>"))
    return {"size": parts["size"], "indices": indices, "values": parts["values"]}


def width_of(parts: dict[str, Column]) -> Column:
    return F.coalesce(parts.get("size", F.lit(None)), F.size(parts["values"]), F.lit(0))


def select(frame: DataFrame, columns: dict[str, Column]) -> DataFrame:
    """Named all at once, since an alias takes a millisecond and a table can have thousands."""
    return frame.select(*columns.values()).toDF(*columns)


def by_content(frame: DataFrame) -> tuple[Column, list[Column]]:
    """A hash of each row, and an order in which only equal rows tie. The columns must have plain, distinct names.

    The order has the columns of single values first, then the hash, which spares comparing long lists.
    """
    plain: list[Column] = []
    nested: list[Column] = []
    for field in frame.schema:
        column, kind = F.col(field.name), field.dataType
        if isinstance(kind, T.MapType) and _is_comparable(kind.keyType) and _is_comparable(kind.valueType):
            nested += [F.map_keys(column), F.map_values(column)]
        elif not _is_comparable(kind):
            nested.append(column.cast("string"))
        else:
            (plain if isinstance(kind, T.AtomicType) else nested).append(column)
    digest = F.xxhash64(F.lit(0), *plain, *nested)
    return digest, [*plain, digest, *nested]


def _is_comparable(kind: T.DataType) -> bool:
    if isinstance(kind, T.UserDefinedType):
        return _is_comparable(kind.sqlType())
    if isinstance(kind, T.StructType):
        return all(_is_comparable(field.dataType) for field in kind)
    if isinstance(kind, T.ArrayType):
        return _is_comparable(kind.elementType)
    times = T.DateType, T.TimestampType, T.TimestampNTZType, T.DayTimeIntervalType
    return isinstance(kind, (*_NUMBERS, *times, T.StringType, T.BinaryType))
