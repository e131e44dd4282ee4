"""What a cascade asks of wherever it runs, and a runner that keeps everything in this process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import Any, NamedTuple

from deepforest_spark.blocks import block, parts
from deepforest_spark.blocks.parts import Part, Work
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.cascade import sums
from deepforest_spark.cascade.sums import LayerSums
from fregata_py.core.rows import Arrays, Examples
from fregata_py.core.threads import map_in_threads
from fregata_py.engine.partitions import AtHand, Shared, Steps
from fregata_py.fitting.sweeps import Unreported

Parts = Any
"""A runner's own collection of parts: a DataFrame, or a list."""


class StoredStep(NamedTuple):
    """What a backup has of the blocks, or of a layer."""

    facts: dict[str, Any]
    read_arrays: Callable[[], Arrays]
    read_parts: Callable[[], Parts]


class BlockRunner(ABC):
    """Step 0 is the blocks, and step n is layer n."""

    progress: Steps
    stored: Sequence[StoredStep] = ()
    """The steps that an earlier fit committed."""

    @abstractmethod
    def blocks(self, surveyed: SurveyResult, count: int, seed: int) -> Parts:
        """The rows, binned and dealt into RSP blocks. They are kept."""

    @abstractmethod
    def shared(self, value: Any) -> Shared:
        """For the tasks, until the fit ends."""

    @abstractmethod
    def mapped(self, inputs: Parts, plan: BlockPlan, work: Work) -> Parts:
        """Task `block * copies + copy` gets its block's parts: by kind, with the last rows first, and by member."""

    @abstractmethod
    def kept(self, step: int, inputs: Parts, plan: BlockPlan, work: Work) -> Parts:
        """As `mapped`, but computed only once."""

    @abstractmethod
    def joined(self, several: Sequence[Parts]) -> Parts: ...

    @abstractmethod
    def first_blocks(self, inputs: Parts, count: int) -> Parts: ...

    @abstractmethod
    def votes(self, layer: Parts, members: Collection[int], plan: BlockPlan, merge: Work) -> Parts:
        """Some members' votes, for the tasks of a plan. It may `merge` them first, by block, rows and member."""

    @abstractmethod
    def validation(self, layer: Parts, plan: BlockPlan) -> LayerSums: ...

    @abstractmethod
    def trees(self, layer: Parts, most_bytes: float, members: Collection[int] | None = None) -> list[Part]:
        """With any tops, by member, block and tree."""

    def commit(self, step: int, facts: dict[str, Any], arrays: Arrays) -> None:  # noqa: B027
        """The step is whole."""


def in_order(trees: Any) -> list[Part]:
    return sorted(trees, key=lambda part: (part.forest, part.block, part.subforest, part.start))


class LocalRunner(BlockRunner):
    def __init__(self, examples: Examples, width: int, threads: int) -> None:
        self.progress = Unreported()
        self._examples = examples
        self._width = width
        self._threads = threads

    def blocks(self, surveyed: SurveyResult, count: int, seed: int) -> list[Part]:
        rows = block.packed(self._width, AtHand(surveyed), surveyed.bins.layout.dense, [self._examples])
        return list(block.dealt_in_memory(count, seed, 0, rows))

    def shared(self, value: Any) -> Shared:
        return AtHand(value)

    def mapped(self, inputs: list[Part], plan: BlockPlan, work: Work) -> list[Part]:
        by_block = defaultdict(list)
        for part in sorted(inputs, key=lambda part: (part.kind, -part.start, part.forest)):
            by_block[part.block].append(part)
        tasks = [task for task in range(plan.blocks * plan.copies) if task // plan.copies in by_block]
        made = map_in_threads(self._threads, lambda task: list(work(task, by_block[task // plan.copies])), tasks)
        return self.joined(list(made))

    def kept(self, step: int, inputs: list[Part], plan: BlockPlan, work: Work) -> list[Part]:
        return self.mapped(inputs, plan, work)

    def joined(self, several: Sequence[list[Part]]) -> list[Part]:
        return [part for some in several for part in some]

    def first_blocks(self, inputs: list[Part], count: int) -> list[Part]:
        return [part for part in inputs if part.block < count]

    def votes(self, layer: list[Part], members: Collection[int], plan: BlockPlan, merge: Work) -> list[Part]:
        return [part for part in layer if part.kind == parts.VOTES and part.forest in members]

    def validation(self, layer: list[Part], plan: BlockPlan) -> LayerSums:
        checks = (sums.read_check(part) for part in layer if part.kind == parts.CHECK)
        return sums.of_all_blocks(reduce(sums.add_checks, checks))

    def trees(self, layer: list[Part], most_bytes: float, members: Collection[int] | None = None) -> list[Part]:
        found = (part for part in layer if part.kind in (parts.TREES, parts.TOP))
        return in_order(part for part in found if members is None or part.forest in members)
