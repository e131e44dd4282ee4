"""What can go wrong, and the checks that say so."""

from __future__ import annotations

import math
import numbers
from typing import Any


class SettingError(ValueError):
    """A bad setting, argument or file. The message is one line that names the cause and the mend."""


class SchedulingError(RuntimeError):
    """Work could not be run on chosen executors."""


class PlacementError(SchedulingError):
    """This Spark cannot be told where a task is to run."""


class ShortageError(SchedulingError):
    """Too few nodes are alive and can afford a round."""


def amount(name: str, value: Any, positive: bool = False) -> float:
    """A finite number that is not negative."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and 0 <= value < math.inf and (value or not positive)):
        raise SettingError(
            f"{name} is {value!r}, but must be a finite number {'above 0' if positive else 'of 0 or more'}."
        )
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) < 2**63:
        raise SettingError(f"{name} is {value!r}, but must be a whole number of {least} or more.")
    return int(value)
