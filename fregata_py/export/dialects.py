"""What differs between the SQL of Spark, DuckDB and PostgreSQL. Users' text is quoted here, and nowhere else."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from fregata_py.columns.cells import DAY
from fregata_py.columns.terms import CLOCK, DATE
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import hashed

_MOST_UNCUT_LEVELS = 16  # Spark searches a map from one end, so a larger one is cut up by its keys' hashes.
_LEVELS_A_BUCKET = 4
_MOST_COMPILED_CALLS = 150
_MOST_SEARCHED_LEVELS = 100
_LONGEST_POSTGRES_NAME = 63  # In bytes. PostgreSQL cuts a longer one, so two columns could become one.


class SqlDialect:
    """Each method gives SQL. An argument that is not described as text or as numbers is SQL too."""

    double = "DOUBLE"
    string = "VARCHAR"

    def __init__(self, variable: str) -> None:
        self.variable = variable
        """It starts every name that the expression makes up, and no column's name."""

    def identifier(self, path: Sequence[str]) -> str:
        """A column's name, and then those of any fields on the way into it."""
        return ".".join('"' + name.replace('"', '""') + '"' for name in path)

    def check_names(self, names: Sequence[str]) -> None:
        """Spark and DuckDB ignore letter case, even inside quotes."""
        first_spellings: dict[str, str] = {}
        for name in names:
            if (other := first_spellings.setdefault(name.lower(), name)) != name:
                raise InputError(f"Columns {other!r} and {name!r} are one to this engine. Rename one, and fit again.")

    def literal(self, text: str) -> str:
        raise NotImplementedError

    def can_hold(self, text: str) -> bool:
        return True

    def microseconds(self, cell: str, kind: str) -> str:
        """The microseconds since 1970, as a BIGINT: in UTC for an instant, and otherwise by the clock."""
        raise NotImplementedError

    def month(self, day: str) -> str:
        """From 1 for January."""
        return f"EXTRACT(MONTH FROM DATE '1970-01-01' + CAST({day} AS INTEGER))"

    def array(self, items: Sequence[str]) -> str:
        return f"ARRAY[{', '.join(items)}]"

    def doubles(self, numbers: Sequence[float]) -> str:
        """An array that is quick to parse, however long."""
        raise NotImplementedError

    def item(self, array: str, position: str) -> str:
        """The first has the position 1. Past the end it is null."""
        return f"({array})[{position}]"

    def look_up(self, key: str, numbers: Mapping[str, float]) -> str:
        """The number under a key, or null. The time that it takes does not grow with the keys."""
        raise NotImplementedError

    def let(self, value: str, formula: Callable[[str], str]) -> str:
        """`formula` takes a name for the value."""
        raise NotImplementedError

    def finished(self, expression: str) -> str:
        return expression


class Spark(SqlDialect):
    string = "STRING"

    def identifier(self, path: Sequence[str]) -> str:
        quoted = ".".join("`" + name.replace("`", "``") + "`" for name in path)
        # Spark replaces ${...} with a setting's value, even inside quotes.
        return f"IDENTIFIER({self.literal(quoted)})" if "${" in quoted else quoted

    def literal(self, text: str) -> str:
        """What a backslash means depends on a setting, so text that would need one is written in hexadecimal."""
        if re.search(r"['\\\x00-\x1f]|\$\{", text):
            return f"CAST(X'{text.encode().hex()}' AS STRING)"
        return f"'{text}'"

    def microseconds(self, cell: str, kind: str) -> str:
        midnight = f"unix_date(CAST({cell} AS DATE)) * {DAY}"
        if kind == DATE:
            return f"({midnight})"
        if kind == CLOCK:
            minutes = f"CAST(hour({cell}) * 60 + minute({cell}) AS BIGINT)"
            return f"({midnight} + {minutes} * 60000000 + CAST(date_part('SECOND', {cell}) * 1000000 AS BIGINT))"
        return f"unix_micros(CAST({cell} AS TIMESTAMP))"

    def month(self, day: str) -> str:
        return f"month(date_from_unix_date(CAST({day} AS INTEGER)))"

    def array(self, items: Sequence[str]) -> str:
        return f"array({', '.join(items)})"

    def doubles(self, numbers: Sequence[float]) -> str:
        return f"from_json('{_json(numbers)}', 'array<double>')"

    def item(self, array: str, position: str) -> str:
        return f"try_element_at({array}, {position})"

    def look_up(self, key: str, numbers: Mapping[str, float]) -> str:
        if len(numbers) <= _MOST_UNCUT_LEVELS:
            return self.item(f"from_json({self.literal(_json(numbers))}, 'map<string, double>')", key)
        buckets: list[dict[str, float]] = [{} for _ in range(1 + len(numbers) // _LEVELS_A_BUCKET)]
        homes = hashed(pa.array(list(numbers), pa.large_string())) % np.int64(len(buckets))
        for home, (level, number) in zip(homes.tolist(), numbers.items(), strict=True):
            buckets[home][level] = number
        maps = f"from_json({self.literal(_json(buckets))}, 'array<map<string, double>>')"
        bucket = self.item(maps, f"CAST(pmod(xxhash64({key}), {len(buckets)}) AS INTEGER) + 1")
        return self.item(bucket, key)

    def let(self, value: str, formula: Callable[[str], str]) -> str:
        return f"transform(array({value}), {self.variable} -> {formula(self.variable)})[0]"

    def finished(self, expression: str) -> str:
        """Spark compiles a query into one Java method, which fails past 64 KB. It interprets a lambda's arguments."""
        return self.let(expression, str) if expression.count("(") > _MOST_COMPILED_CALLS else expression


class DuckDb(SqlDialect):
    def literal(self, text: str) -> str:
        pieces = ["'" + piece.replace("'", "''") + "'" for piece in text.split("\0")]
        return pieces[0] if len(pieces) == 1 else f"({' || chr(0) || '.join(pieces)})"

    def microseconds(self, cell: str, kind: str) -> str:
        return f"epoch_us({_as_trained(cell, kind)})"

    def doubles(self, numbers: Sequence[float]) -> str:
        return f"CAST('{_json(numbers)}' AS DOUBLE[])"

    def look_up(self, key: str, numbers: Mapping[str, float]) -> str:
        """DuckDB runs a subquery as one hash join, but is slow to plan a hundred of them. A short list is searched."""
        name = self.variable
        levels = self.array([self.literal(level) for level in numbers])
        values = self.doubles(list(numbers.values()))
        if len(numbers) <= _MOST_SEARCHED_LEVELS:
            return self.item(values, f"array_position({levels}, {key})")
        table = f"SELECT unnest({levels}) AS {name}key, unnest({values}) AS {name}value"
        return f"(SELECT {name}value FROM ({table}) AS {name}table WHERE {name}key = {key})"

    def let(self, value: str, formula: Callable[[str], str]) -> str:
        return f"[{formula(self.variable)} FOR {self.variable} IN [{value}]][1]"


class PostgreSql(SqlDialect):
    double = "DOUBLE PRECISION"
    string = "TEXT"

    def check_names(self, names: Sequence[str]) -> None:
        """Inside quotes, letter case counts."""

    def identifier(self, path: Sequence[str]) -> str:
        for name in path:
            if len(name.encode()) > _LONGEST_POSTGRES_NAME:
                raise InputError(
                    f"Column {name!r} has a name of over {_LONGEST_POSTGRES_NAME} bytes, which PostgreSQL cuts. "
                    "Rename it, and fit again."
                )
        column = super().identifier(path[:1])
        return f"({column}).{super().identifier(path[1:])}" if path[1:] else column

    def literal(self, text: str) -> str:
        """After an E, a backslash means the same under every setting."""
        quoted = "'" + text.replace("'", "''") + "'"
        return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted

    def can_hold(self, text: str) -> bool:
        return "\0" not in text

    def microseconds(self, cell: str, kind: str) -> str:
        return f"CAST(EXTRACT(EPOCH FROM {_as_trained(cell, kind)}) * 1000000 AS BIGINT)"

    def doubles(self, numbers: Sequence[float]) -> str:
        return f"CAST('{{{_json(numbers)[1:-1]}}}' AS DOUBLE PRECISION[])"

    def look_up(self, key: str, numbers: Mapping[str, float]) -> str:
        return f"CAST(CAST({self.literal(_json(numbers))} AS JSONB) ->> {key} AS DOUBLE PRECISION)"

    def let(self, value: str, formula: Callable[[str], str]) -> str:
        """`OFFSET 0` keeps the planner from copying the value to every place that names it."""
        name = self.variable
        return f"(SELECT {formula(name)} FROM (SELECT {value} AS {name} OFFSET 0) AS {name}row)"


_DIALECTS = {"spark": Spark, "duckdb": DuckDb, "postgresql": PostgreSql, "postgres": PostgreSql}


def named(dialect: str, variable: str) -> SqlDialect:
    if not isinstance(dialect, str) or dialect.lower() not in _DIALECTS:
        raise InputError(f"dialect is {dialect!r}, but must be 'spark', 'duckdb' or 'postgresql'.")
    return _DIALECTS[dialect.lower()](variable)


def _as_trained(cell: str, kind: str) -> str:
    """An instant stays as it is, so one that was loaded without its time zone is read as UTC."""
    types = {DATE: "DATE", CLOCK: "TIMESTAMP"}
    return f"CAST({cell} AS {types[kind]})" if kind in types else cell


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
