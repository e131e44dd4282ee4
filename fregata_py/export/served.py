"""What an export needs to know of a fitted model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fregata_py.columns.encoder import Encoder
from fregata_py.columns.terms import NUMBER, InputColumn
from fregata_py.core.rows import Array


@dataclass(frozen=True)
class Served:
    scorer: Any
    encoder: Encoder | None
    """None for a model of vectors."""
    width: int
    keys: str
    """One of `hashing.KINDS`: whether it takes ids or tokens in place of vectors."""
    classes: Sequence[Any]
    """Empty for a regression."""
    thresholds: Array | None
    offset: str
    """The column that is added to the margin, if any."""
    features: str
    """The column of vectors, where there is no encoder."""

    @property
    def offset_column(self) -> InputColumn:
        return InputColumn(self.offset, NUMBER)

    @property
    def column_names(self) -> list[str]:
        names = [column.name for column in self.encoder.design.columns] if self.encoder else [self.features]
        return [*names, self.offset] if self.offset and self.offset not in names else names
