"""What each column of a training file was. It is saved with the model, and says how to read every later file."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from fregata_py.columns import terms
from fregata_py.columns.design import Design
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.terms import InputColumn
from fregata_py.core.errors import InputError
from fregata_py.readers.dates import ORDERS
from fregata_py.readers.lines import ORDER

VERSION = 3  # It added the roles from TEXT on, and the order YYMMDDHH, to those of version 2.
NUMBER, CATEGORY, DATE, BOOLEAN, VECTOR, LABEL, UNUSED = (
    "number",
    "category",
    "date",
    "boolean",
    "vector",
    "label",
    "unused",
)
TEXT, WEIGHT, OFFSET, GROUP = "text", "weight", "offset", "group"
FEATURES = NUMBER, CATEGORY, DATE, BOOLEAN, VECTOR, TEXT
SINGLE = LABEL, WEIGHT, OFFSET, GROUP  # At most one column has each of these roles, and a param names it.
CLASS, QUANTITY, ID = TARGETS = ("class", "quantity", "id")
MAX_CATEGORIES = 10_000  # A column's values are listed up to this number, and a label's must be.
_TAKEN = "prediction", "probability", "rawprediction", "score", *ORDER


@dataclass(frozen=True)
class Field:
    """One column of the training file."""

    name: str  # Empty where the file gave none.
    role: str
    values: list[str] | None = None  # The categories, unless they are very many; or labels that are not numbers.
    order: str | None = None  # Of a date's day and month, where they are numbers that could be taken for each other.
    zone: str | None = None  # Set for instants: the time zone of those that name none.


@dataclass(frozen=True)
class FileSchema:
    """The default describes LIBSVM."""

    fields: list[Field] = field(default_factory=lambda: [Field("label", LABEL), Field("features", VECTOR)])
    decimal: str = ""
    zero_based: bool = False
    target: str = CLASS  # What the label's column holds. An id only names its row.
    in_spark: list[str] | None = None  # The fields' names in a DataFrame, where a model has chosen them.

    @property
    def label(self) -> Field:
        return next(each for each in self.fields if each.role == LABEL)

    @property
    def features(self) -> list[Field]:
        return [each for each in self.fields if each.role in FEATURES]

    @property
    def takes_vectors(self) -> bool:
        return self.features[0].role == VECTOR

    @property
    def columns(self) -> list[str]:
        """Each field's name in a DataFrame: its own, unless Spark could take that for another's or an output's."""
        if self.takes_vectors:
            return ["features" if each.role == VECTOR else each.role for each in self.fields]
        counts = Counter([*_TAKEN, *(each.name.lower() for each in self.fields if each.role != UNUSED)])
        return self.in_spark or [
            each.name if each.name and counts[each.name.lower()] == 1 else f"{each.name} column {at}".strip()
            for at, each in enumerate(self.fields, 1)
        ]

    @property
    def params(self) -> dict[str, Any]:
        """Of an estimator that reads such a DataFrame."""
        named = list(zip(self.columns, self.fields, strict=True))
        params: dict[str, Any] = {f"{each.role}Col": name for name, each in named if each.role in SINGLE}
        if self.target == ID:
            params["idCol"] = params.pop("labelCol")
        lists = {"featuresCols": FEATURES, "categoricalCols": [CATEGORY], "textCols": [TEXT]}
        for param, roles in {} if self.takes_vectors else lists.items():
            if names := [name for name, each in named if each.role in roles]:
                params[param] = names
        return params

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION} | asdict(self)

    @classmethod
    def from_json(cls, saved: Any) -> FileSchema:
        if isinstance(saved, dict) and saved.get("version", VERSION) not in range(1, VERSION + 1):
            raise InputError(
                f"The model describes its input in format {saved['version']!r}, and this release reads up to "
                f"format {VERSION}. Upgrade fregata-py."
            )
        try:
            fields = [Field(**{name: each[name] for name in each if name != "fill"}) for each in saved["fields"]]
            schema = cls(fields, saved["decimal"], saved["zero_based"], saved.get("target", CLASS))
            sound = all(map(_is_sound, fields)) and schema.label and schema.features and schema.target in TARGETS
        except (KeyError, TypeError, StopIteration):
            sound = False
        if not sound:
            raise InputError("The model's description of its input is damaged. Train the model again.")
        return schema

    @staticmethod
    def of_model(others: list[Field], encoder: Encoder) -> FileSchema:
        """For one that was fitted in Python, on a table's own columns. `others` are those that are not features."""
        roles = {terms.NUMBER: NUMBER, terms.BOOLEAN: BOOLEAN, terms.TEXT: CATEGORY, terms.CODE: CATEGORY}
        roles |= dict.fromkeys(terms.TIMES, DATE) | {terms.PROSE: TEXT}
        fields = []
        for at, column in enumerate(encoder.design.columns):
            if column.kind not in roles:
                raise InputError(f"The model takes lists in column {column.name!r}, so it needs a Parquet file.")
            values = None
            if column.kind == terms.TEXT and (at,) in encoder.design.inputs:
                names = encoder.names.filter(pa.array(encoder.owners == encoder.design.inputs.index((at,))))
                values = [name[len(column.name) + 1 :] for name in names[: MAX_CATEGORIES + 1].to_pylist()]
                values = values if len(values) == len(names) and len(encoder.ids) == encoder.width else None
            zone = column.zone if column.kind == terms.INSTANT else None
            fields.append(Field(column.name, roles[column.kind], values, zone=zone))
        return FileSchema(fields + others, in_spark=[each.name for each in fields + others])


def _is_sound(each: Field) -> bool:
    texts = each.values is None or (isinstance(each.values, list) and all(isinstance(v, str) for v in each.values))
    return (
        isinstance(each.name, str)
        and each.role in (*FEATURES, *SINGLE, UNUSED)
        and texts
        and each.order in (None, *ORDERS)
    )


def encoder_of_version_1(saved: dict[str, Any], schema: FileSchema) -> Encoder:
    """Its models took vectors: each number, with `fill` or NaN for a gap, and a flag for each value, "" for a gap."""
    columns, ids, names, owners = list[InputColumn](), [], [], list[int]()
    for name, each, fill in zip(schema.columns, schema.fields, [one["fill"] for one in saved["fields"]], strict=True):
        if each.role == NUMBER:
            columns.append(InputColumn(name, terms.NUMBER, fill=np.nan if fill is None else float(fill)))
            ids.append(terms.number_ids(name))
            names.append(name)
        elif each.role == CATEGORY:
            columns.append(InputColumn(name, terms.TEXT))
            ids.append(terms.level_ids(name, [value or None for value in each.values or []]))
            names += [f"{name}={value or terms.MISSING}" for value in each.values or []]
        owners += [len(columns) - 1] * (len(names) - len(owners))
    design, width = Design(columns, [(at,) for at in range(len(columns))]), len(names)
    places = np.concatenate(ids), np.arange(width), np.ones(width), np.array(owners, np.int64), np.zeros(width)
    return Encoder(design, *places, pa.array(names, pa.large_string()))
