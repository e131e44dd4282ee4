"""What a worker runs for one layer. Task `block * copies + copy` is given the parts of its block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.block import Block
from deepforest_spark.blocks.parts import Grown, Part
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.trees import layers
from deepforest_spark.trees.copies import Groups, bin_hashes, has_near_copies
from deepforest_spark.trees.grow import BinnedRows
from deepforest_spark.trees.spec import LayerSpec
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array
from fregata_py.spark.broadcast import Broadcast

_VALIDATION_BYTES, _VALIDATION_ROWS = 4 << 20, (2_000, 100_000)


@dataclass(frozen=True)
class LayerTask:
    spec: LayerSpec
    plan: BlockPlan
    targets: Targets
    number: int
    features: int
    width: int
    """With the class vectors of the layer before."""
    min_split: int
    tree_bytes: int

    def _block(self, task: int, stream: Iterable[Part]) -> Block:
        """The last layer's votes come already merged, or are merged here."""
        groups = groupby(stream, lambda part: part.kind == parts.VOTES)
        merged = (class_vectors(self.targets, task, some) if votes else some for votes, some in groups)
        return Block.read(chain.from_iterable(merged), self.width, self.spec.outputs)

    def grow(self, task: int, stream: Iterable[Part]) -> Iterator[Part]:
        """Grow this task's sub-forests. Each sums its trees' votes, and sends them once."""
        spec, plan = self.spec, self.plan
        (index, copy), block = divmod(task, plan.copies), self._block(task, stream)
        table, check = BinnedRows(block.bins, block.targets, spec.outputs), _ValidationVotes(self, index, block)
        classes = block.targets.astype(np.int64) * (spec.outputs > 1)
        groups = Groups.of(block.bins, self.features, classes, spec.folds)
        if self.number == 1 and copy == 0:
            clumped = not groups.repetitive and has_near_copies(block.bins, groups.keys, classes)
            check.copies[0] = groups.repetitive, clumped
        for forest, subforest in plan.dealt(copy, len(spec.kinds)):
            rule = spec.rule(forest, self.width, self.min_split, self.tree_bytes)
            rule = replace(rule, first_vector=self.features, usual=self.targets.usual)
            numbers = [turn * plan.blocks + index for turn in plan.share(spec.trees // plan.blocks, subforest)]
            grown = layers.grow_subforest(
                table, block.weights, groups, spec, rule, (self.number, forest), numbers, plan.threads
            )
            yield from parts.of_trees(grown.trees, index, forest, subforest, gains=grown.gains)
            check.trees += [len(grown.trees), grown.trees.nbytes]
            yield from check.send(grown.votes, forest, subforest)
            del grown
        yield check.part(copy, labelled=copy == 0)

    def vote(self, broadcast: Broadcast[Grown], task: int, stream: Iterable[Part]) -> Iterator[Part]:
        """The votes of the other blocks' trees, so that a row's class vector comes from the whole layer."""
        spec, plan = self.spec, self.plan
        (index, copy), block = divmod(task, plan.copies), self._block(task, stream)
        check, keys = _ValidationVotes(self, index, block), bin_hashes(block.bins, self.features)
        for forest, subforest in plan.dealt(copy, len(spec.kinds)):
            others = [
                (turn * plan.blocks + at, tree)
                for at, trees in broadcast.get()[forest].items()
                if at != index
                for turn, tree in enumerate(trees.trees())
            ]
            if mine := [others[at] for at in plan.share(len(others), subforest)]:
                votes = layers.foreign_votes(mine, block.bins, keys, block.copied, spec, (self.number, forest))
                yield from check.send(votes, forest, plan.subforests + subforest)
        yield check.part(plan.copies + copy, labelled=False)


class _ValidationVotes:
    """A task's votes on the validation rows, which are the first of each block."""

    def __init__(self, task: LayerTask, index: int, block: Block) -> None:
        columns = task.spec.outputs + 1
        self._rows = -(-int(np.clip(_VALIDATION_BYTES // (8 * columns), *_VALIDATION_ROWS)) // task.plan.blocks)
        self._votes = np.zeros((min(self._rows, len(block.targets)), columns), np.int64)
        self.trees = np.zeros((1, 2), np.int64)
        """How many it grew, and their bytes."""
        self.copies = np.zeros((1, 2), np.int64)
        """Whether the block is repetitive, and whether it has near copies."""
        self._index, self._block, self._type, self._sent = index, block, layers.vote_type(task.spec), 0

    def send(self, votes: Array, forest: int, subforest: int) -> Iterator[Part]:
        self._votes += votes[: self._rows]
        for part in parts.by_rows(self._index, parts.VOTES, {"votes": votes.astype(self._type)}, forest, subforest):
            self._sent += len(part.payload)
            yield part

    def part(self, tag: int, labelled: bool) -> Part:
        arrays = {"votes": self._votes, "trees": self.trees, "sent": np.array([self._sent])}
        arrays |= {"copies": self.copies, "fingerprints": self._block.fingerprint}
        if labelled:
            arrays |= {"targets": self._block.targets[: self._rows], "weights": self._block.weights[: self._rows]}
        return Part.of(self._index, parts.CHECK, arrays, subforest=tag)


def class_vectors(targets: Targets, task: int, stream: Iterable[Part]) -> Iterator[Part]:
    """Merge the sub-forests' votes, which come by block, rows and forest."""
    for (block, start), same_rows in groupby(stream, lambda part: (part.block, part.start)):
        vectors = []
        for _, same_forest in groupby(same_rows, lambda part: part.forest):
            votes = np.asarray(sum(part.arrays()["votes"].astype(np.int64) for part in same_forest))
            vectors.append(targets.class_vectors(votes[:, :-1], votes[:, -1]))
        yield Part.of(block, parts.VECTORS, {"bins": np.hstack(vectors)}, start=start)
