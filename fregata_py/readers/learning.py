"""Deciding what each column of a training table is. A column that could be two things is an error."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fregata_py.core.errors import InputError
from fregata_py.readers import dates, doubts, labels
from fregata_py.readers.cells import differing_in_case, levels, listed
from fregata_py.readers.doubts import Note
from fregata_py.readers.schema import (
    CATEGORY,
    CLASS,
    DATE,
    FEATURES,
    ID,
    LABEL,
    NUMBER,
    OFFSET,
    QUANTITY,
    SINGLE,
    UNUSED,
    VECTOR,
    WEIGHT,
    Field,
    FileSchema,
)
from fregata_py.readers.survey import CODE, DRESSED, Profile, share, survey
from fregata_py.readers.tables import Table

_INDEX_NAMES = ("", "Unnamed: 0")  # What pandas and R write over the rows' names, and what pandas makes of that.
_IDENTIFIER_ROWS = 30  # In fewer rows, values that never repeat prove nothing.
_IDENTIFIER_SHARE = 0.9  # Of its cells that differ.
_LONG = r"\d{10,}"
_TOO_LONG = r"\d{17,}"  # A double cannot hold all its digits.
_UNIX_TIME = r"1[2-9]\d{8}(\d{3})?"  # In seconds or milliseconds, from 2008 to 2033. It is long, but a quantity.
_PLAIN = r"\d{4,}|\d+[eE]\d+"  # What a code may look like: 536365, or in hexadecimal 1234e567.


@dataclass(frozen=True)
class Choices:
    """What the user and the learner ask of a training file."""

    columns: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    """For each flag that was passed, a role, and the columns that get it, by name or by number from 1."""
    zero_based: bool = False
    target: str | None = None  # None leaves the choice between classes and a quantity to the labels.


def learn(table: Table, choices: Choices, order: str | None, note: Note) -> FileSchema:
    """`order` is that of day and month, where the user gave it."""
    if len(table.names) < 2:
        raise InputError(f"{table.path} has one column, but training needs a label and a feature. Pass --separator.")
    roles, label = _given_roles(table, choices)
    is_guess = False
    if label is None:
        free = [at for at in range(table.last_filled + 1) if roles.get(at, CATEGORY) == CATEGORY]
        label, is_guess = labels.find(table, [at for at in free if at not in table.vectors])
    if any(table.names) and table.names[0] in _INDEX_NAMES and 0 not in {label, *roles}:
        note("The first column has no name, so it is taken for the rows' names, and is not used.")
        roles[0] = UNUSED
    roles |= _vector_roles(table, [at for at in range(len(table.names)) if at != label], roles, note)
    profiles = survey(table, [at for at in range(len(table.names)) if roles.get(at) not in (UNUSED, VECTOR)])
    orders = [order, doubts.shown_order(profiles.values())]
    names = Counter(table.names)
    target = choices.target or (CLASS if label in roles else None)

    def judge(index: int) -> Field:
        nonlocal target
        name, mention = table.names[index], table.mention(index)
        if any(table.names) and profiles[index].filled and (not name or names[name] > 1):
            raise InputError(
                f"has no name of its own, by which to find it later. Name it, or pass --ignore {index + 1}."
            )
        if index not in roles:
            doubts.refuse_total(profiles[index], f", or pass --categorical {mention} if it is data")
        if index != label:
            return _feature(table, index, profiles[index], roles.get(index), orders, note)
        if is_guess and not labels.is_likely(profiles[index], choices.target):
            raise InputError("is the last, but is not clearly the label. Pass --label with its name or column number.")
        try:
            target = target or labels.target_of(profiles[index], table.decimal, mention)
            return Field(name, LABEL, _label_values(profiles[index], target, index in roles, mention))
        except InputError as error:
            advice = " If the label is another column, name it with --label." if is_guess else ""
            raise InputError(f"{error}{advice}") from None

    fields = doubts.settled(table, profiles, judge)
    mention = table.mention(label)
    if target == QUANTITY and not choices.target:
        note(f"The label, column {mention}, is taken for a quantity. For classes, pass --categorical {mention}.")
    if is_guess:
        note(f"The label is the last column, {mention}. Pass --label to choose another.")
    count = 1 + max(table.last_filled, *(at for at in profiles if profiles[at].filled))
    every = [fields.get(at) or Field(table.names[at], roles[at]) for at in range(count)]
    schema = FileSchema(every, table.decimal, target=target or CLASS)
    if not schema.features:
        raise InputError(f"{table.path} has no column left to learn from. Check --ignore, --text and --separator.")
    return schema


def _given_roles(table: Table, choices: Choices) -> tuple[dict[int, str], int | None]:
    """The roles that the flags give to columns, and apart from them the label, which may also be a category."""
    given: dict[int, set[str]] = defaultdict(set)
    for flag, (role, names) in choices.columns.items():
        for index in [table.find(names[0], flag)] if role in SINGLE else table.find_all(names, flag):
            if index in table.vectors and role != UNUSED:
                raise InputError(f"{flag}: column {table.mention(index)} holds lists. Choose another.")
            given[index].add(role)
            if len(given[index]) > 1 and given[index] not in ({LABEL, CATEGORY}, {UNUSED, CATEGORY}):
                raise InputError(f"{flag}: column {table.mention(index)} has another use, from another flag. Keep one.")
    label = next((index for index, own in given.items() if LABEL in own), None)
    roles = {index: UNUSED if UNUSED in own else min(own - {LABEL}) for index, own in given.items() if own != {LABEL}}
    return roles, label


def _vector_roles(table: Table, columns: list[int], roles: dict[int, str], note: Note) -> dict[int, str]:
    """A column of vectors holds all the features."""
    columns = [at for at in columns if roles.get(at, NUMBER) in FEATURES]
    found = [at for at in columns if at in table.vectors]
    found = [at for at in found if table.names[at] == "features"] or found
    if len(found) > 1:
        names = listed([table.names[at] for at in found])
        raise InputError(f"{table.path} has several vector columns: {names}. Keep one, with --ignore for the rest.")
    if found and len(columns) > 1:
        others = listed([table.names[at] for at in columns if at not in found])
        note(f"The features are the vectors in {table.mention(found[0])}. Not used: {others}.")
    return {at: VECTOR if at in found else UNUSED for at in columns if found}


def _label_values(profile: Profile, target: str, is_forced: bool, mention: str) -> list[str] | None:
    if target == CLASS:
        return labels.classes_of(profile, is_forced, mention)
    doubts.refuse_gaps(profile, "id" if target == ID else "label")
    if target == QUANTITY:
        if is_forced:
            raise InputError("is the label, which must be a number. Take it out of --categorical.")
        doubts.refuse_words(profile)
    return None


def _feature(
    table: Table, index: int, profile: Profile, role: str | None, orders: list[str | None], note: Note
) -> Field:
    """Of any column but the label. `role` is the one that a flag gave it."""
    name, mention = table.names[index], table.mention(index)
    mend = f", or pass --categorical or --ignore {mention}"
    if role in (WEIGHT, OFFSET):
        doubts.refuse_gaps(profile, role)
    if not profile.filled:
        if index <= table.last_filled:
            note(f"Column {mention} has no values, so it is not used.")
        return Field(name, UNUSED)
    if not role and "hour" in name.lower() and dates.HOURS in profile.date_orders:
        return Field(name, DATE, order=dates.HOURS)
    role = role or _role(profile, mention, note)
    if role == DATE:
        return Field(name, DATE, order=doubts.date_order(profile, orders, mend))
    if role in (NUMBER, WEIGHT, OFFSET):
        doubts.refuse_words(profile, mend * (role == NUMBER))
    values = levels(profile.values) if role == CATEGORY and profile.values else None
    if alike := differing_in_case(values or []):
        note(f"Column {mention} has {alike}, which count as different. If not, spell them alike.")
    return Field(name, role, values)


def _role(profile: Profile, mention: str, note: Note) -> str:
    """What a column's cells suggest. One of numbers with some stray words gets NUMBER, for which it is refused."""
    counts = profile.counts
    words, numbers = counts["word"], counts["number"]
    if 2 * counts["date"] > profile.filled if words else dates.DAY_FIRST in profile.date_orders:
        return DATE
    different = len(profile.values or []) or counts["different words"] + counts["different numbers"]
    is_unique = profile.filled >= _IDENTIFIER_ROWS and different > _IDENTIFIER_SHARE * profile.filled
    are_long = share(profile.numbers, _LONG) > _IDENTIFIER_SHARE and share(profile.numbers, _UNIX_TIME) < 1
    if not words and not (are_long and (is_unique or share(profile.numbers, _TOO_LONG))):
        return NUMBER
    are_of_one_length = len(set(map(len, profile.numbers))) == 1 and share(profile.numbers, _PLAIN) == 1
    are_codes = are_of_one_length and share(profile.words, CODE) > 0.5
    are_mostly_words = words > numbers and counts["different words"] > counts["different numbers"]
    if words and (share(profile.words, DRESSED) > 0.5 or not (are_codes or are_mostly_words)):
        return NUMBER
    # Past the limit of a profile's values, words may repeat further apart than it can see.
    if is_unique and (profile.values or not words):
        mend = "To keep it, pass --categorical, or " + ("--text if it holds sentences." if words else "--numeric.")
        note(f"Column {mention} differs in nearly every row, like an identifier, so it is not used. {mend}")
        return UNUSED
    if is_unique:
        note(f"Column {mention} rarely repeats, but is read as a category. For sentences, pass --text {mention}.")
    elif numbers and not (are_codes and are_mostly_words):
        note(f"Column {mention} is read as a category, with numbers in {numbers:,} of its {profile.filled:,} cells.")
    return CATEGORY
