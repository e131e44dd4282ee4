"""The flags that name columns: what they ask of the reader, and of the estimator."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from fregata_py.cli.arguments import value_of
from fregata_py.core.errors import InputError
from fregata_py.readers.learning import Choices
from fregata_py.readers.schema import CATEGORY, FEATURES, GROUP, LABEL, NUMBER, OFFSET, TEXT, UNUSED, WEIGHT, FileSchema
from fregata_py.readers.tables import Header

_ROLES = {
    "--label": LABEL,
    "--id": LABEL,
    "--weight": WEIGHT,
    "--offset": OFFSET,
    "--group": GROUP,
    "--ignore": UNUSED,
    "--categorical": CATEGORY,
    "--text": TEXT,
    "--numeric": NUMBER,
    "--curves": NUMBER,
    "--rising": NUMBER,
    "--falling": NUMBER,
}


def choices(args: Namespace, target: str | None) -> Choices:
    columns = {}
    for flag, role in _ROLES.items():
        if (names := value_of(args, flag)) is not None:
            columns[flag] = role, [names] if isinstance(names, str) else names
    return Choices(columns, bool(value_of(args, "--zero-based")), target)


def params(args: Namespace, schema: FileSchema) -> dict[str, Any]:
    """Those of the estimator that name columns of the frame that was read."""
    header = Header(args.file, [each.name for each in schema.fields])
    columns = schema.columns

    def features(flag: str, names: list[str] | None = None) -> list[str]:
        found = header.find_all(names or value_of(args, flag) or [], flag)
        for index in found:
            if schema.takes_vectors or schema.fields[index].role not in FEATURES:
                raise InputError(f"{flag}: column {header.mention(index)} is not among the table's features.")
        return [columns[index] for index in found]

    rising = features("--rising")
    falling = features("--falling")
    if both := set(rising) & set(falling):
        raise InputError(f"Column {min(both)!r} is in --rising and in --falling. Take it out of one.")
    crosses = [features("--cross", [names]) for names in value_of(args, "--cross") or []]
    if any(len(cross) < 2 for cross in crosses):
        raise InputError("--cross takes two columns or more, with commas between them. Repeat it for another cross.")
    found = {
        "curveCols": features("--curves"),
        "crosses": crosses,
        "monotone": dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1),
    }
    return schema.params | {name: value for name, value in found.items() if value}
