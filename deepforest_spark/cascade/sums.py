"""What a layer's tasks report of the validation rows. It is all that the driver needs to judge the members."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from deepforest_spark.blocks.parts import Part
from fregata_py.core.rows import Array, Arrays


def _nothing() -> Array:
    return np.zeros(0, np.int64)


@dataclass
class LayerSums:
    """Within a block, the tasks' arrays are added. Those that several tasks give are integers, so order is nothing.

    The blocks' arrays are then put end to end. An array that no task gave is empty.
    """

    votes: dict[int, Array] = field(default_factory=dict)
    """For each member, by validation row: its summed votes for each output, and then the number of voters."""
    trials: dict[int, Array] = field(default_factory=dict)
    """For each forest on trial, by row and then by run: the same, from its two runs of trees."""
    sizes: dict[int, Array] = field(default_factory=dict)
    """For each member, a row of its number of trees and its bytes."""
    targets: Array = field(default_factory=_nothing)
    weights: Array = field(default_factory=_nothing)
    offsets: Array = field(default_factory=_nothing)
    """With `targets` and `weights`, for each validation row."""
    fingerprints: Array = field(default_factory=_nothing)
    sent_bytes: Array = field(default_factory=_nothing)
    repetitive: Array = field(default_factory=_nothing)
    misleading: Array = field(default_factory=_nothing)
    """One number each. The last two are as in `Groups`, and only the first layer gives them."""

    def arrays(self) -> Arrays:
        found: Arrays = {}
        for name, value in vars(self).items():
            found |= {f"{name}.{at}": each for at, each in value.items()} if isinstance(value, dict) else {name: value}
        return {name: array for name, array in found.items() if len(array)}

    @staticmethod
    def of(arrays: Arrays) -> LayerSums:
        found = LayerSums()
        for key, array in arrays.items():
            name, _, member = key.partition(".")
            if member:
                getattr(found, name)[int(member)] = array
            else:
                setattr(found, name, array)
        return found

    @staticmethod
    def combined(parts: Sequence[LayerSums], combine: Callable[[list[Array]], Any]) -> LayerSums:
        """Each array from those of the parts that have it."""
        each = [part.arrays() for part in parts]
        names = {name for arrays in each for name in arrays}
        return LayerSums.of({name: combine([arrays[name] for arrays in each if name in arrays]) for name in names})

    def with_others_of(self, later: LayerSums) -> LayerSums:
        """With the members that a later job of the same layer grew."""
        return LayerSums.combined([self, later], lambda arrays: arrays[0])


ByBlock = dict[int, LayerSums]


def read_check(row: Iterable[Any]) -> ByBlock:
    part = Part(*row)
    return {part.block: LayerSums.of(part.arrays())}


def add_checks(total: ByBlock, more: ByBlock) -> ByBlock:
    return total | {at: LayerSums.combined([total[at], own], sum) if at in total else own for at, own in more.items()}


def of_all_blocks(total: ByBlock) -> LayerSums:
    return LayerSums.combined([total[block] for block in sorted(total)], np.concatenate)
