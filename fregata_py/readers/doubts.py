"""What stands in the way of reading a column, in training or later. All of it is reported at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from fregata_py.core.errors import InputError
from fregata_py.readers import dates
from fregata_py.readers.cells import listed, shown
from fregata_py.readers.survey import DRESSED, Profile, share
from fregata_py.readers.tables import Table

Note = Callable[[str], None]
Found = TypeVar("Found")
_IN_FULL = 8  # Further columns are only named.


def settled(table: Table, columns: Iterable[int], judge: Callable[[int], Found]) -> dict[int, Found]:
    """What `judge` makes of each column. Its errors go on from the column's name, as in "has no name"."""
    found, faults = {}, {}
    for index in columns:
        try:
            found[index] = judge(index)
        except InputError as error:
            faults[index] = f"column {table.mention(index)} {error}"
    if len(faults) > 1:
        parts = [f"({at}) {text}" for at, text in enumerate(list(faults.values())[:_IN_FULL], 1)]
        others = ", ".join(map(table.mention, list(faults)[_IN_FULL:]))
        parts += [f"The others are {others}."] if others else []
        raise InputError(f"{table.path}: {len(faults)} columns need a flag or a correction. {' '.join(parts)}")
    for text in faults.values():
        raise InputError(f"{table.path}: {text}")
    return found


def refuse_words(profile: Profile, mend: str = "") -> None:
    """For a column that must hold numbers."""
    if profile.counts["word"]:
        is_dressed = share(profile.words, DRESSED) > 0.5
        advice = "Write numbers without units or brackets, and with the one decimal mark that --decimal names. "
        raise InputError(
            f"has {shown(profile.words[0], 40)}, not a finite number. {advice * is_dressed}"
            f"Such values fill {profile.counts['word']:,} of its {profile.filled:,} cells: correct them{mend}."
        )


def refuse_gaps(profile: Profile, role: str) -> None:
    if profile.counts["gap"]:
        raise InputError(
            f"is the {role}, but is missing in {profile.counts['gap']:,} of the rows. Fill in or delete them."
        )


def refuse_total(profile: Profile, mend: str = "") -> None:
    if profile.counts["total"] == 1 < profile.filled:
        raise InputError(f"has 'Total' in one row, which seems to sum up the others. Delete it{mend}.")


def shown_order(profiles: Iterable[Profile]) -> str | None:
    """The order of day and month that a table's columns show, if they agree."""
    found = {each.date_orders[0] for each in profiles if len(each.date_orders) == 1} - {dates.HOURS}
    return found.pop() if len(found) == 1 else None


def date_order(profile: Profile, likely: list[str | None], mend: str = "") -> str | None:
    """The only order that reads all of a column, or else the first of the `likely` that does. None if all agree."""
    fitting = [order for order in profile.date_orders if order != dates.HOURS or order in likely]
    example = listed([*profile.words, *profile.numbers][:1])
    if profile.filled and not fitting:
        unread = profile.filled - max(profile.counts[order] for order in dates.ORDERS if order != dates.HOURS)
        raise InputError(
            f"should hold dates, and starts with {example}, but {unread:,} of its {profile.filled:,} cells are not "
            f"dates. Write them all alike, as in 2024-01-31{mend}."
        )
    if len(fitting) == 1 or dates.HOURS in fitting:
        return fitting[-1]
    chosen = next((order for order in likely if order in fitting), None) if profile.counts["unclear"] else None
    if profile.counts["unclear"] and not chosen:
        raise InputError(f"has dates such as {example}, whose order is unclear. Pass --dates {' or '.join(fitting)}.")
    return chosen
