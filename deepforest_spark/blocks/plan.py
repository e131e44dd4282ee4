"""How a fit is cut into blocks and tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from deepforest_spark.trees.flat import MAX_WIDTH
from fregata_py.core.errors import InputError

MAX_BLOCKS = 65_536
_FEWEST_ROWS = 1000  # Smaller blocks make poor trees, so they are not chosen unasked.
GROWING_BYTES = 96  # For each row and thread.
_SPARSE_BYTES = 20  # For each value: by row, by feature, and while those are made.


def readable(size: float) -> str:
    return f"{size / 2**30:,.1f} GB" if size >= 2**30 else f"{size / 2**20:,.1f} MB"


def check_width(features: int) -> None:
    if features > MAX_WIDTH:
        raise InputError(
            f"There are {features:,} features, and a forest's limit is {MAX_WIDTH:,}. Hash or select fewer, or use a "
            "linear model."
        )


def growing_bytes(width: int, stored: float, outputs: int, threads: int) -> int:
    """What growing forests takes for each row, which has so many dense columns and sparse values."""
    return 2 * width + math.ceil(_SPARSE_BYTES * stored) + 16 * (outputs + 3) + GROWING_BYTES * threads


def count_blocks(rows: int, features: int, row_bytes: int, budget: int, asked: int | None) -> int:
    """As few blocks as fit. Half of a task's budget is for its rows; the rest is for trees and buffers."""
    needed = math.ceil(rows * row_bytes / (budget / 2))
    size = math.ceil(rows / asked) if asked else min(rows, _FEWEST_ROWS)
    if size * row_bytes > budget / 2:
        other = f"set numBlocks to {needed:,} or more" if asked and needed <= rows else "use fewer features"
        raise InputError(
            f"With {features:,} features, a block of {size:,} rows needs about {readable(2 * size * row_bytes)}, "
            f"which is over maxBlockMemory ({readable(budget)}). Raise that, or {other}."
        )
    return min(asked or needed, rows)


@dataclass(frozen=True)
class BlockPlan:
    blocks: int
    copies: int
    """Tasks for each block."""
    subforests: int
    """For each forest and block."""
    threads: int

    @staticmethod
    def of(blocks: int, forests: int, runs: int, tasks: int, threads: int) -> BlockPlan:
        """Aim at so many tasks. `runs` is the most sub-forests that a forest's trees on one block can be cut into."""
        copies = max(1, tasks // blocks)
        subforests = min(copies, runs)
        return BlockPlan(blocks, min(copies, forests * subforests), subforests, threads)

    def dealt(self, copy: int, members: Sequence[int]) -> list[tuple[int, int]]:
        """The (member, sub-forest) pairs of a block's copy."""
        return list(product(members, range(self.subforests)))[copy :: self.copies]

    def share(self, count: int, subforest: int) -> list[int]:
        """A sub-forest's run of `count` things."""
        return np.array_split(np.arange(count), self.subforests)[subforest].tolist()
