"""What a worker runs for some members of a layer. Task `block * copies + copy` is given the parts of its block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, groupby

import numpy as np

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.block import Block
from deepforest_spark.blocks.parts import Part
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.boosting.booster import BoostLimits, BoostTask, boost
from deepforest_spark.boosting.objectives import FoldRows
from deepforest_spark.cascade.sums import LayerSums
from deepforest_spark.linear.member import fit_linear
from deepforest_spark.trees import layers, weighing
from deepforest_spark.trees.cells import CellLayout
from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.grow import BinnedRows
from deepforest_spark.trees.layers import Subforest, Voter
from deepforest_spark.trees.spec import LINEAR, LayerSpec
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array
from fregata_py.engine.partitions import Shared

_VALIDATION_BYTES = 4 << 20  # Of one member's votes,
_VALIDATION_ROWS = 2_000, 100_000  # within this range of rows.
_TRIAL_ROWS = 60_000

Grown = dict[int, dict[int, Voter]]
"""Each member's voters, by their numbers."""


@dataclass(frozen=True)
class LayerTask:
    spec: LayerSpec
    plan: BlockPlan
    targets: Targets
    number: int
    layout: CellLayout
    """With the class vectors of the layer before."""
    directions: Array
    """For each feature of the layout, as for `TreeGrower`."""
    min_split: int
    member_bytes: dict[int, int]
    """The most that each may take."""
    limits: BoostLimits
    rows: int
    """Of all the blocks."""
    linear_rows: int
    """The most that a linear model can train on."""
    members: tuple[int, ...] = ()
    on_trial: tuple[int, ...] = ()
    """Forests of which only a few trees are grown, on some of the first block, to see whether they would help."""

    def read(self, task: int, stream: Iterable[Part]) -> tuple[Block, Groups]:
        """The last layer's votes come already merged, or are merged here."""
        runs = groupby(stream, lambda part: part.kind == parts.VOTES)
        merged = (self.class_vectors(task, some) if are_votes else some for are_votes, some in runs)
        block = Block.read(chain.from_iterable(merged), self.layout, self.spec.outputs)
        classes = block.targets.astype(np.int64) if self.spec.outputs > 1 else np.zeros(len(block.targets), np.int64)
        groups = Groups.of(block.cells, len(self.layout.levels), classes, block.copies, self.plan.blocks)
        return block, groups.with_keys(block.groups).with_flags(block.flags)

    def class_vectors(self, task: int, stream: Iterable[Part]) -> Iterator[Part]:
        """Merge the sub-forests' votes, which come by block, rows and member."""
        for (block, start), same_rows in groupby(stream, lambda part: (part.block, part.start)):
            vectors = []
            for member, own in groupby(same_rows, lambda part: part.forest):
                votes = np.asarray(sum(part.arrays()["votes"].astype(np.int64) for part in own))
                vectors.append(self.targets.class_vectors(votes[:, :-1], votes[:, -1], not self.spec.is_forest(member)))
            yield Part.of(block, parts.VECTORS, {"bins": np.hstack(vectors)}, start=start)

    def subforests(
        self,
        block: Block,
        groups: Groups,
        wanted: Iterable[tuple[int, Sequence[int]]],
        share: float = 1.0,
        above: int = 0,
        head: Forest | None = None,
    ) -> Iterator[Subforest]:
        """For each member and some of its voters' numbers, those voters.

        Where they are subtrees, each may take this share of its voter's size, less the bytes of what is `above` it.
        Boosting goes on from any `head`.
        """
        spec = self.spec
        table = cache(lambda: BinnedRows(block.cells, self.layout, block.targets, spec.outputs))
        for member, numbers in wanted:
            most_bytes = int(share * (self.member_bytes[member] / spec.voters(member) - above))
            if spec.is_forest(member):
                rule = spec.rule(member, table(), self.min_split, most_bytes)._replace(usual=self.targets.usual)
                place = self.number, member
                grower = layers.tree_grower(table(), block.weights, groups, spec, rule, place, self.targets)
            else:
                grower = partial(self._fold_model, block, groups, member, most_bytes, head)
            yield layers.grow_voters(grower, numbers, self.layout.width, self.plan.threads)

    def _fold_model(
        self, block: Block, groups: Groups, member: int, most_bytes: int, head: Forest | None, fold: int, gains: Array
    ) -> Voter:
        """A boosted or a linear one."""
        rows = self._fold_rows(block, groups, member, fold)
        seed = self.spec.voter_seed(self.number, member, fold)
        if self.spec.kinds[member] == LINEAR:
            rows = rows._replace(training=rows.training[: self.linear_rows])
            return fit_linear(block.cells, self.layout, rows, self.targets, self.directions, most_bytes, seed, gains)
        limits = self.limits._replace(model_bytes=most_bytes)
        return boost(
            block.cells, rows, BoostTask(self.layout, self.targets, limits, self.directions, seed, head), gains
        )

    def gains_on_linear(
        self, trees: Voter, block: Block, groups: Groups, member: int, fold: int, least_gain: float
    ) -> bool:
        """Whether a boosted model gains that share of the loss, beside a linear model of the same rows."""
        rows = self._fold_rows(block, groups, member, fold)
        if len(rows.judging) < _VALIDATION_ROWS[0]:
            return True
        seed = self.spec.voter_seed(self.number, member, fold)
        given = self.targets, self.directions, self.member_bytes[member], seed, np.zeros(self.layout.width)
        linear = fit_linear(block.cells, self.layout, rows, *given)
        cells = block.cells.take(rows.judging)
        means = [self.targets.means(each.votes(cells, self.spec.outputs), 1, True) for each in (linear, trees)]
        judges = weighing.Judges(self.targets, rows.targets[rows.judging], rows.weights[rows.judging])
        kept, _ = weighing.chosen(means, [True, True], np.array([0, least_gain]), judges, np.zeros(2, bool))
        return 1 in kept

    def _fold_rows(self, block: Block, groups: Groups, member: int, fold: int) -> FoldRows:
        """Wild labels are left to the forests."""
        low, high = self.targets.usual
        is_usual = (block.targets >= low) & (block.targets <= high)
        left_out = self.spec.judges(self.number, member, fold, groups)
        judging = groups.flags if groups.flags is not None and groups.flags.any() else left_out
        training = ~left_out & is_usual
        if not training.any():  # Only a tiny block can fall wholly in one fold.
            training = groups.trainable
        return FoldRows(block.targets, block.weights, np.flatnonzero(training), np.flatnonzero(judging & is_usual))

    def grow(self, task: int, stream: Iterable[Part]) -> Iterator[Part]:
        """Grow this task's sub-forests on its block. If that is the only one, they vote on it here too."""
        index, copy = divmod(task, self.plan.copies)
        block, groups = self.read(task, stream)
        check = _Validation(self, index, block)
        pairs = [(member, at) for member, at in self.plan.dealt(copy, self.members) if self._numbers(index, member, at)]
        if task % 2:  # In a first fit, one worker then compiles the boosters' kernels while another does the forests'.
            pairs.reverse()
        wanted = [(member, self._numbers(index, member, subforest)) for member, subforest in pairs]
        for (member, subforest), grown in zip(pairs, self.subforests(block, groups, wanted), strict=True):
            yield from trees_of(grown, index, member, subforest)
            check.sums.sizes[member] = check.sums.sizes.get(member, 0) + layers.size_of(grown.voters)[None]
            if self.plan.blocks == 1:
                votes = layers.held_out_votes(grown.voters, block.cells, groups, self.spec, (self.number, member))
                yield from check.send(votes, member, subforest)
        if self.plan.blocks == 1:
            yield self._judged(check, index, copy, block, groups)

    def _numbers(self, block: int, member: int, subforest: int) -> list[int]:
        turns = self.plan.share(self.spec.voters(member) // self.plan.blocks, subforest)
        return [turn * self.plan.blocks + block for turn in turns]

    def vote(self, grown: Shared, task: int, stream: Iterable[Part]) -> Iterator[Part]:
        """Each sub-forest sums its votes on the rows that its trees left out, and sends them once."""
        index, copy = divmod(task, self.plan.copies)
        block, groups = self.read(task, stream)
        check = _Validation(self, index, block)
        voters: Grown = grown.own_copy()
        for member, subforest in self.plan.dealt(copy, self.members):
            if mine := {at: voters[member][at] for at in self.plan.share(self.spec.voters(member), subforest)}:
                votes = layers.held_out_votes(mine, block.cells, groups, self.spec, (self.number, member))
                yield from check.send(votes, member, subforest)
        yield self._judged(check, index, copy, block, groups)

    def _judged(self, check: _Validation, index: int, copy: int, block: Block, groups: Groups) -> Part:
        sums = check.sums
        if copy == 0:
            sums.targets = block.targets[check.rows]
            sums.weights = block.weights[check.rows]
            if block.offsets is not None:
                sums.offsets = block.offsets[check.rows]
        if copy == 0 and self.number == 1:
            sums.repetitive = np.array([groups.repetitive], np.int64)
            sums.misleading = np.array([groups.misleads], np.int64)
        if index == 0:
            for member in self.on_trial[copy :: self.plan.copies]:
                sums.trials[member] = self._trial(member, check.rows, block, groups)
        return Part.of(index, parts.CHECK, sums.arrays(), self.members[0], copy)

    def _trial(self, member: int, judged: Array, block: Block, groups: Groups) -> Array:
        """The votes of two runs of trees, each of which has one vote on every row."""
        spec = self.spec
        rows = np.flatnonzero(groups.trainable)[:_TRIAL_ROWS]
        judged = judged[: len(rows)]
        if groups.flags is not None:
            rows = np.union1d(rows, judged)
        few = Block(block.cells.take(rows), block.targets[rows], block.weights[rows], block.fingerprint)
        groups = groups.take(rows)
        wanted = [(member, range(run * spec.folds, (run + 1) * spec.folds)) for run in range(2)]
        runs = [
            layers.held_out_votes(grown.voters, few.cells, groups, spec, (self.number, member))
            for grown in self.subforests(few, groups, wanted)
        ]
        return np.stack(runs, axis=1)[np.searchsorted(rows, judged)].astype(layers.vote_type(spec))


def trees_of(grown: Subforest, block: int, member: int, subforest: int) -> Iterator[Part]:
    gained = np.flatnonzero(grown.gains)
    return parts.of_trees(grown.voters, block, member, subforest, gained=gained, gains=grown.gains[gained])


class _Validation:
    """A task's sums on the validation rows, which are the first of each block, or the first that it flags."""

    def __init__(self, task: LayerTask, index: int, block: Block) -> None:
        rows = int(np.clip(_VALIDATION_BYTES // (8 * (task.spec.outputs + 1)), *_VALIDATION_ROWS))
        eligible = np.arange(len(block.targets)) if block.flags is None else np.flatnonzero(block.flags)
        self.rows = eligible[: -(-rows // task.plan.blocks)]
        self.sums = LayerSums(fingerprints=block.fingerprint, sent_bytes=np.zeros(1, np.int64))
        self._index = index
        self._type = layers.vote_type(task.spec)

    def send(self, votes: Array, member: int, subforest: int) -> Iterator[Part]:
        votes = votes.astype(self._type)
        self.sums.votes[member] = self.sums.votes.get(member, 0) + votes[self.rows]
        for part in parts.by_rows(self._index, parts.VOTES, {"votes": votes}, member, subforest):
            self.sums.sent_bytes += len(part.payload)
            yield part
