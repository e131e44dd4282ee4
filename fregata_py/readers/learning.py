"""Deciding what each column of a training table is. A column that could be two things is an error."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fregata_py.core.errors import InputError
from fregata_py.readers import cells, doubts
from fregata_py.readers.cells import folded, is_gap, listed, narrowed, to_numbers
from fregata_py.readers.doubts import Doubts, missing_labels, row_of_sums, stray_word
from fregata_py.readers.schema import (
    CATEGORY,
    CLASS,
    DATE,
    ID,
    LABEL,
    NUMBER,
    QUANTITY,
    UNUSED,
    VECTOR,
    Field,
    FileSchema,
)
from fregata_py.readers.survey import Profile, survey
from fregata_py.readers.tables import Table

Note = Callable[[str], None]

_LABEL_NAMES = ("label", "target", "class")
_INDEX_NAMES = ("", "Unnamed: 0")  # What pandas and R write over the rows' names, and what pandas makes of that.
_FEW_CLASSES = 20
_IDENTIFIER_ROWS = 30  # In fewer rows, values that never repeat prove nothing.
_LIMITS = (
    f"more than {cells.MAX_CATEGORIES:,} different values, or one of over {cells.MAX_CATEGORY_LENGTH:,} characters"
)


@dataclass(frozen=True)
class Choices:
    """What the user and the learner ask of a training file. Columns go by name, or by number from 1."""

    label: str | None = None
    ignore: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    zero_based: bool = False
    target: str | None = None  # None leaves the choice between classes and a quantity to the labels.


def learn(table: Table, choices: Choices, order: str | None, note: Note) -> FileSchema:
    """`order` is that of day and month, where the user gave it."""
    if table.width < 2:
        raise InputError(f"{table.path} has one column, but training needs a label and a feature. Pass --separator.")
    ignored = _find_all(table, choices.ignore, "--ignore")
    forced = _find_all(table, choices.categorical, "--categorical")
    target = choices.target
    label, guessed = _label_column(table, choices.label, ignored, "--id" if target == ID else "--label")
    if table.names and table.name(0) in _INDEX_NAMES and 0 not in {label, *ignored, *forced}:
        note("The first column has no name, so it is taken for the rows' names, and is not used.")
        ignored.add(0)
    columns = [index for index in range(table.width) if index != label and index not in ignored]
    vector = _vector_column(table, columns, note)
    scanned = columns if vector is None else []
    rows, profiles = survey(table, [*scanned, label], forced if target else forced | {label})

    for index in profiles.keys() - forced:
        if profiles[index].totals == 1:
            raise row_of_sums(table, index, f", or pass --categorical {table.mention(index)} if it is data")
    found, fields = Doubts(table), {} if vector is None else {vector: Field(table.name(vector), VECTOR)}
    with found.about(label):
        if guessed:
            _check_guess(table, label, profiles[label], target == QUANTITY)
        with found.about(label, "If the label is another column, name it with --label." * (choices.label is None)):
            target = target or _target(table, label, profiles[label], label in forced, note)
            fields[label] = _label(table, label, profiles[label], target, label in forced)
    names, orders = Counter(table.names), [order, doubts.shown_order(profiles)]
    for index in scanned:
        with found.about(index):
            if profiles[index].gaps < rows:
                _check_name(table, index, names)
                fields[index] = _feature(table, index, profiles[index], index in forced, orders)
            elif index <= table.last_filled:
                note(f"Column {table.mention(index)} has no values, so it is not used.")
    with found.about(label):
        _check_name(table, label, names)
    found.settle()
    if len(fields) < 2:
        raise InputError(f"{table.path} has no column left to learn from. Check --ignore and --separator.")
    for index, each in fields.items():
        if alike := _differing_in_case(each.values or []):
            note(f"Column {table.mention(index)} has {alike}, which count as different. If not, spell them alike.")
    if guessed:
        note(f"The label is the last column, {table.mention(label)}. Pass --label to choose another.")
    count = max(table.last_filled, *fields) + 1
    every = [fields.get(index) or Field(table.name(index), UNUSED) for index in range(count)]
    return FileSchema(every, table.decimal, target=target or CLASS)


def _find_all(table: Table, names: list[str], option: str) -> set[int]:
    """An option may list columns with commas, unless the whole of it is one column's name."""
    parts = [part.strip() for name in names for part in ([name] if table.matches(name) else name.split(","))]
    return {table.find(part, option) for part in parts}


def _label_column(table: Table, name: str | None, ignored: set[int], option: str) -> tuple[int, bool]:
    """The label's column, and whether it is only a guess."""
    free = [index for index in range(table.last_filled + 1) if index not in ignored and index not in table.vectors]
    if name is not None:
        index = table.find(name, option)
        if index in ignored or index in table.vectors:
            raise InputError(f"{option}: column {table.mention(index)} is ignored or holds vectors. Choose another.")
        return index, False
    named = [index for index in free if folded(table.name(index)) in _LABEL_NAMES]
    if len(named) > 1 or not free:
        raise InputError(f"{table.path}: it is not clear which column is the label. Pass --label.")
    if named and (named[0] == free[-1] or folded(table.name(named[0])) != "class"):  # A class is often a feature.
        return named[0], False
    if named:
        raise InputError(f"{table.path}: the label may be {table.mention(named[0])} or the last column. Pass --label.")
    return free[-1], True


def _check_guess(table: Table, index: int, profile: Profile, numeric_target: bool) -> None:
    """The last column passes for the label only where it looks like one."""
    if numeric_target:
        likely = profile.numbers > profile.words
    else:
        values = _merged([value for value in profile.values or [] if not is_gap(value)])
        likely = len(values) == 2 or (len(values) > 2 and profile.words > profile.numbers and not profile.has_dates)
    if not likely:
        raise InputError(
            f"{table.path}: the last column, {table.mention(index)}, is not clearly the label. "
            "Pass --label with the label's name or column number."
        )


def _vector_column(table: Table, columns: list[int], note: Note) -> int | None:
    found = [index for index in columns if index in table.vectors]
    found = [index for index in found if table.name(index) == "features"] or found
    if len(found) > 1:
        names = listed([table.name(index) for index in found])
        raise InputError(f"{table.path} has several vector columns: {names}. Keep one, with --ignore for the rest.")
    if found and len(columns) > 1:
        others = listed([table.name(index) for index in columns if index != found[0]])
        note(f"The features are the vectors in {table.mention(found[0])}. Not used: {others}.")
    return found[0] if found else None


def _target(table: Table, index: int, profile: Profile, forced: bool, note: Note) -> str:
    """Whether labels are classes or a quantity. Whole numbers are classes if they are few, or count from 0 or 1."""
    if forced or profile.words or profile.gaps:
        return CLASS
    mention, numbers = (
        table.mention(index),
        np.unique(to_numbers(pa.array(profile.values or [], pa.string()), table.decimal)),
    )
    if profile.values is not None and not (numbers % 1).any():
        span = numbers[-1] - numbers[0] + 1
        if len(numbers) <= _FEW_CLASSES or (numbers[0] in (0, 1) and span == len(numbers)):
            return CLASS
        if len(numbers) <= 5 * _FEW_CLASSES or span < 10 * len(numbers):
            raise InputError(
                f"{table.path}: the label, column {mention}, has {len(numbers):,} different whole numbers. "
                f"Pass --regression if it is a quantity, or --categorical {mention} if they are classes."
            )
    note(f"The label, column {mention}, is taken for a quantity. For classes, pass --categorical {mention}.")
    return QUANTITY


def _label(table: Table, index: int, profile: Profile, target: str, forced: bool) -> Field:
    name, mention, values, numeric_target = table.name(index), table.mention(index), profile.values, target == QUANTITY
    if target == ID:
        if profile.gaps:
            raise InputError(
                f"{table.path}: the id, column {mention}, is missing in {profile.gaps:,} of the rows. Delete them."
            )
        return Field(name, LABEL)
    if numeric_target and forced:
        raise InputError(f"--categorical: column {mention} is the target, which must be a number.")
    if profile.gaps and (not forced or "" in (values or [])):
        raise missing_labels(table, index, profile.gaps)
    if profile.words and numeric_target:
        raise stray_word(table, index, profile, "Correct it.")
    if numeric_target:
        return Field(name, LABEL)
    if values is None:
        raise InputError(f"{table.path}: the label, column {mention}, has {_LIMITS}.")
    if profile.words and profile.numbers and not forced:
        raise stray_word(table, index, profile, f"Correct it, or pass --categorical {mention} if it names a class.")
    names = set(values)
    classes = _merged([value for value in values if not (value.endswith(".") and value[:-1] in names)])
    if len(classes) < 2:
        raise InputError(f"{table.path}: every label, in column {mention}, is {listed(classes)}.")
    if profile.words and not forced and (alike := _differing_in_case(classes)):
        raise InputError(
            f"{table.path}: the label, column {mention}, has {alike}, which differ only in their case. "
            f"Spell them alike, or pass --categorical {mention} if they are different classes."
        )
    return Field(name, LABEL, classes if profile.words or forced else None)


def _merged(values: list[str]) -> list[str]:
    """One of those that differ only in their letters' width: the usual one, if it is among them."""
    return sorted({narrowed(each): each for each in sorted(values, key=lambda each: narrowed(each) == each)}.values())


def _feature(table: Table, index: int, profile: Profile, forced: bool, orders: list[str | None]) -> Field:
    name, mention, values = table.name(index), table.mention(index), profile.values
    flags = f"pass --categorical or --ignore {mention}"
    if not forced:
        if profile.has_dates:
            return Field(name, DATE, order=doubts.date_order(table, index, profile, orders, f", or {flags}"))
        if not profile.words:
            return Field(name, NUMBER)
        dressed = sum(doubts.DRESSED_NUMBER.fullmatch(value) is not None for value in values or profile.word[:1])
        if profile.numbers or 2 * dressed > len(values or []):
            counts = f"Such values fill {profile.words:,} of its {profile.filled:,} cells"
            raise stray_word(table, index, profile, f"{counts}: correct them, or {flags}.")
        if values and profile.words >= _IDENTIFIER_ROWS and len(values) > 0.9 * profile.words:
            raise InputError(
                f"{table.path}: column {mention} differs in nearly every row ({listed(values, 2)}), like an "
                f"identifier. Pass --ignore {mention}, or --categorical {mention} to keep it."
            )
    return Field(name, CATEGORY, values and _merged([value for value in values if not is_gap(value)]))


def _differing_in_case(values: list[str]) -> str:
    """Two such values, if there are any. Case can carry meaning, as in grades or codes, so they are never merged."""
    first: dict[str, str] = {}
    pairs = ([first.setdefault(folded(value), value), value] for value in values)
    return next((listed(pair) for pair in pairs if pair[0] != pair[1]), "")


def _check_name(table: Table, index: int, counts: Counter[str]) -> None:
    """Later files are matched by name, so a column in use needs a name of its own."""
    if table.names is not None and (not table.name(index) or counts[table.name(index)] > 1):
        fault = f"shares the name {table.mention(index)} with another" if table.name(index) else "has no name"
        raise InputError(f"{table.path}: column {index + 1} {fault}. Name it, or pass --ignore {index + 1}.")
