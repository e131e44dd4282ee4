"""What stands in the way of reading a table's columns. All of it is reported at once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fregata_py.core.errors import InputError
from fregata_py.readers import dates
from fregata_py.readers.cells import is_number, shown
from fregata_py.readers.survey import Profile
from fregata_py.readers.tables import Table

DRESSED_NUMBER = re.compile(r"[-+\u2212($€£¥ ]*\d[\d.,'\u2019\s]*[)%$€£¥]?")  # Such as $12 and 7%.
_IN_FULL = 8


class Doubts:
    def __init__(self, table: Table) -> None:
        self._table, self._found = table, list[tuple[int, str]]()

    @contextmanager
    def about(self, index: int, advice: str = "") -> Iterator[None]:
        """Keeps a mistake that is raised in the block. `advice` is added to it."""
        try:
            yield
        except InputError as error:
            self._found.append((index, f"{error} {advice}".strip()))

    def settle(self) -> None:
        if not self._found:
            return
        path, texts = f"{self._table.path}: ", [text for _, text in self._found]
        if len(texts) == 1:
            raise InputError(texts[0])
        parts = [f"({at}) {text.removeprefix(path)}" for at, text in enumerate(texts[:_IN_FULL], 1)]
        if rest := [self._table.mention(index) for index, _ in self._found[_IN_FULL:]]:
            parts.append(f"The others are {', '.join(rest)}.")
        raise InputError(f"{path}{len(texts)} columns need a flag or a correction. {' '.join(parts)}")


def stray_word(table: Table, index: int, profile: Profile, mend: str) -> InputError:
    word, file = profile.word
    if is_number(word):
        mend = "Write every number with the same decimal mark, and name it with --decimal."
    elif profile.words == 1 and word in table.first_row:
        mend = "It is in the first row: if that is a row of units, delete it. " + mend
    elif DRESSED_NUMBER.fullmatch(word):
        mend = "Write numbers in the digits 0-9, without units. " + mend
    return InputError(f"{file}: column {table.mention(index)} has {shown(word, 40)}, not a finite number. {mend}")


def row_of_sums(table: Table, index: int, otherwise: str = "") -> InputError:
    return InputError(
        f"{table.path}: one row has 'Total' in column {table.mention(index)}, so it seems to sum up the others. "
        f"Delete it{otherwise}."
    )


def missing_labels(table: Table, index: int, count: int) -> InputError:
    is_first = count == 1 and not "".join(table.first_row[index : index + 1]) and any(table.first_row)
    return InputError(
        f"{table.path}: the label, column {table.mention(index)}, is missing in {count:,} of the rows. "
        + (
            "It is the first row: if that is a row of units, delete it."
            if is_first
            else "Fill in or delete those rows."
        )
    )


def shown_order(profiles: dict[int, Profile]) -> str | None:
    """The order of day and month that a table's columns show, if they agree."""
    found = {tuple(each) for profile in profiles.values() if len(each := profile.date_orders) == 1}
    return found.pop()[0] if len(found) == 1 else None


def date_order(table: Table, index: int, profile: Profile, likely: list[str | None], otherwise: str) -> str | None:
    """The only order that reads all of a column, or else the first of the `likely` that does. None if all agree."""
    fitting, where = profile.date_orders, f"{table.path}: column {table.mention(index)}"
    example = shown(profile.word[0], 40) if profile.word else "a number"
    if not fitting:
        most = max(profile.dates[order] for order in dates.ORDERS)
        raise InputError(
            f"{where} seems to hold dates, such as {example}, but {profile.filled - most:,} of its {profile.filled:,} "
            f"cells cannot be read as one. Write them all alike, as in 2024-01-31{otherwise}."
        )
    if len(fitting) == 1 or not profile.dates[dates.UNCLEAR]:
        return fitting[0] if len(fitting) == 1 else None
    if order := next((each for each in likely if each in fitting), None):
        return order
    raise InputError(
        f"{where} has dates such as {example}, whose order is unclear. Pass --dates {' or '.join(fitting)}."
    )
