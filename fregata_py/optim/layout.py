"""Which features belong together. Each block of them has a prior of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.core.vocabulary import Vocabulary
from fregata_py.optim.curves import Curve
from fregata_py.optim.survey import FeatureSurvey

MIXED = 0  # A column of the layout holds numbers and flags, which are told apart.
ITEMS = 1
LEVELS = 2  # One level in each row.
PERIODS = 3  # A time's periods.
TRENDS = 4  # Times.
MODES = 5  # Shapes of a curve: see `curves.py`.
WORDS = 6
_ALIKE = 4  # Features within this factor of their block's median size all get that size.


class Group(NamedTuple):
    """Features of which every training row has exactly one."""

    levels: Array
    gap_flags: Array
    """One, if the rows that have no level have a flag instead."""


@dataclass(frozen=True)
class FeatureLayout:
    """A table's columns, by the features' positions. The default is that of one column of vectors, ids or tokens."""

    columns: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """For each position."""
    names: Sequence[str] = ("features",)
    kinds: Sequence[int] = (MIXED,)
    """With `names`, one for each column."""
    groups: Sequence[Group] = ()
    forecast: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The positions whose weights no row sets: they carry a time's trend past the training rows."""
    curves: Sequence[Curve] = ()
    signs: Array = field(default_factory=lambda: np.zeros(0))
    """For each position, 1 if its weight may not be negative, and -1 if it may not be positive. It may be empty."""
    bases: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """For each position, that of the level or knot with which it is compared in a table of effects, or -1."""

    def columns_of(self, ids: Array) -> Array:
        """The intercept is given the first."""
        return self.columns[np.maximum(ids, 0)] if len(self.columns) else np.zeros(len(ids), np.int64)

    def kinds_of(self, ids: Array) -> Array:
        return np.asarray(self.kinds)[self.columns_of(ids)]


class Blocks:
    """A layout by the slots of one fit. The intercept and the weights that cannot move are in no block."""

    def __init__(self, layout: FeatureLayout, survey: FeatureSurvey, movable: Array, is_centred: bool) -> None:
        """`movable` has a flag for each slot."""
        self._layout, self._survey = layout, survey
        self.is_flag = survey.is_flag
        keys = 2 * layout.columns_of(survey.ids) + (self.is_flag & (layout.kinds_of(survey.ids) == MIXED))
        members = 1 + np.flatnonzero(movable[1:])
        counts = np.bincount(keys[members])
        used = np.flatnonzero(counts)
        if len(used) > 1:  # NumPy sorts small types in linear time.
            members = members[np.argsort(keys[members].astype(np.min_scalar_type(len(counts))), kind="stable")]
        self.slots: list[Array] = np.split(members, np.cumsum(counts[used]))[:-1]
        """For each block."""
        self.kinds = np.asarray(layout.kinds)[used // 2]
        self.names = [layout.names[key // 2] + " (flags)" * (key % 2) for key in used.tolist()]
        self.own_sizes = survey.squared_sizes(is_centred)
        """For each slot, the square of a usual change in its feature."""
        self.sizes = np.zeros(len(keys))
        """The same, but equal where they are alike. Small differences between pixels or tf-idf values are meant."""
        for slots in self.slots:
            own = self.own_sizes[slots]
            self.sizes[slots] = np.clip(np.median(own), own / _ALIKE**2, own * _ALIKE**2)

    def __len__(self) -> int:
        return len(self.slots)

    def spread(self, values: Array) -> Array:
        """From a value for each block to one for each slot."""
        by_slot = np.zeros(len(self.sizes), values.dtype)
        for slots, value in zip(self.slots, values, strict=True):
            by_slot[slots] = value
        return by_slot

    @cached_property
    def groups(self) -> list[Group]:
        """By slot. Only those whose features all occur."""
        if not self._layout.groups:
            return []
        index = Vocabulary(self._survey.ids)
        found = (Group(index.find(group.levels), index.find(group.gap_flags)) for group in self._layout.groups)
        return [group for group in found if np.append(*group).min() > 0]
