"""Which column of a training table is the label, and whether it holds classes or a quantity."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from fregata_py.core.errors import InputError
from fregata_py.readers import doubts
from fregata_py.readers.cells import differing_in_case, folded, levels, listed, to_numbers
from fregata_py.readers.schema import CLASS, MAX_CATEGORIES, QUANTITY
from fregata_py.readers.survey import CODE, MAX_CATEGORY_LENGTH, Profile, share
from fregata_py.readers.tables import Table

_NAMES = ("label", "target", "class")
_FEW_CLASSES = 20


def find(table: Table, free: list[int]) -> tuple[int, bool]:
    """The label among the `free` columns, where no flag names it, and whether it is only a guess."""
    named = [index for index in free if folded(table.names[index]) in _NAMES]
    if len(named) > 1 or not free:
        raise InputError(f"{table.path}: it is not clear which column is the label. Pass --label.")
    if named and named[0] != free[-1] and folded(table.names[named[0]]) == "class":  # A class is often a feature.
        raise InputError(f"{table.path}: the label may be {table.mention(named[0])} or the last column. Pass --label.")
    return (named[0], False) if named else (free[-1], True)


def is_likely(profile: Profile, target: str | None) -> bool:
    """Whether the last column passes for the label: numbers for a quantity, or else two values, or words."""
    counts = profile.counts
    if target == QUANTITY:
        return counts["number"] > counts["word"]
    classes = len(levels(profile.values or []))
    are_names = 2 * (counts["word"] - counts["date"]) > profile.filled and share(profile.words, CODE) < 0.5
    return classes == 2 or (classes > 2 and are_names)


def target_of(profile: Profile, decimal: str, mention: str) -> str:
    """Whether labels are classes or a quantity. Whole numbers are classes if they are few, or count from 0 or 1."""
    if profile.counts["word"] or profile.counts["gap"]:
        return CLASS
    numbers = np.unique(to_numbers(pa.array(profile.values or [], pa.string()), decimal))
    if profile.values is None or (numbers % 1).any():
        return QUANTITY
    span = numbers[-1] - numbers[0] + 1
    if len(numbers) <= _FEW_CLASSES or (numbers[0] in (0, 1) and span == len(numbers)):
        return CLASS
    if len(numbers) > 5 * _FEW_CLASSES and span >= 10 * len(numbers):
        return QUANTITY
    raise InputError(
        f"is the label, and has {len(numbers):,} different whole numbers. "
        f"Pass --regression if it is a quantity, or --categorical {mention} if they are classes."
    )


def classes_of(profile: Profile, is_forced: bool, mention: str) -> list[str] | None:
    """None if they are numbers. A label that `is_forced` to be a category may have any text but an empty one."""
    if not is_forced or "" in (profile.values or []):
        doubts.refuse_gaps(profile, "label")
    if profile.values is None:
        limits = f"{MAX_CATEGORIES:,} different values, or one of over {MAX_CATEGORY_LENGTH:,} characters"
        raise InputError(f"is the label, but has more than {limits}.")
    if profile.counts["number"] and not is_forced:
        doubts.refuse_words(profile, f", or pass --categorical {mention} if they name classes")
    with_stops = {f"{value}." for value in profile.values}
    classes = levels([value for value in profile.values if value not in with_stops], keeps_gaps=True)
    if len(classes) < 2:
        raise InputError(f"is the label, but is {listed(classes)} in every row.")
    if profile.counts["word"] and not is_forced and (alike := differing_in_case(classes)):
        raise InputError(
            f"is the label, and has {alike}, which differ only in their case. "
            f"Spell them alike, or pass --categorical {mention} if they are different classes."
        )
    return classes if profile.counts["word"] or is_forced else None
