"""The driver's side of one layer: its jobs, and the trees that they grow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from deepforest_spark.blocks.parts import Work
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.cascade import sharing
from deepforest_spark.cascade.judging import Judge
from deepforest_spark.cascade.runner import BlockRunner, Parts
from deepforest_spark.cascade.sharing import SharedGrowth
from deepforest_spark.cascade.tasks import Grown, LayerTask
from deepforest_spark.trees import layers
from deepforest_spark.trees.spec import BOOSTED
from fregata_py.core.rows import Array

_TRIED_PAST = 20_000  # With fewer rows, growing the forests costs about as little as trying them.


class LayerGrowth:
    def __init__(
        self,
        runner: BlockRunner,
        surveyed: SurveyResult | None,
        task: LayerTask,
        inputs: Parts,
        boosted_parts: float,
        least_gain: float | None,
    ) -> None:
        """Without `surveyed`, the blocks have no fingerprints to check. The last two are as in `SharedGrowth`."""
        self._runner = runner
        self._surveyed = surveyed
        self._task = task
        self._inputs = inputs
        self._boosted_parts = boosted_parts
        self._least_gain = least_gain
        self._made: list[Parts] = []
        self._grown: Grown = {}
        self._gains: dict[int, Array] = {}
        self.judge = Judge(task.spec, task.targets, bool(surveyed and surveyed.flagged))
        self.sent = 0
        """The bytes of class vectors."""

    @property
    def parts(self) -> Parts:
        return self._runner.joined(self._made)

    def grow(self, members: Sequence[int]) -> list[int]:
        """Returns those grown. In the first layer, a kind of forest must first promise enough beside the others."""
        spec = self._task.spec
        forests = [member for member in members if spec.is_forest(member)]
        others = [member for member in members if member not in forests]
        least_gain = self._least_gain
        is_large = self._task.number == 1 and self._task.rows > _TRIED_PAST
        if least_gain is None or not (is_large and forests and BOOSTED in spec.kinds):
            self._grow(members, ())
            return list(members)
        tried = {spec.kinds[member]: member for member in reversed(forests)}
        self._grow(others, tuple(sorted(tried.values())))
        if self.judge.sums.trials and not (self.judge.is_misled or self._task.targets.has_wild_means):
            promises = self.judge.promises(others, forests)
            forests = [member for member in forests if promises[spec.kinds[member]] > least_gain]
        if forests:
            self._grow(forests, ())
        return sorted(others + forests)

    def _grow(self, members: Sequence[int], on_trial: tuple[int, ...]) -> None:
        runner = self._runner
        task = replace(self._task, members=tuple(members), on_trial=on_trial)
        spec = task.spec
        if not any(map(spec.is_forest, members)):
            copies = min(task.plan.copies, spec.folds * len(members))
            task = replace(task, plan=replace(task.plan, copies=copies, subforests=min(copies, spec.folds)))
        plan = task.plan
        if plan.blocks == 1:
            votes = self._run(self._inputs, plan, task.grow)
        else:
            shared = [member for member in members if spec.blocks == 1 or not spec.is_forest(member)]
            made = self._shared(replace(task, members=tuple(shared))) if shared else []
            if alone := tuple(member for member in members if member not in shared):
                made.append(self._run(self._inputs, plan, replace(task, members=alone).grow))
            self._fetch(runner.joined(made), sum(task.member_bytes[member] for member in members))
            grown = runner.shared({member: self._grown[member] for member in members})
            votes = self._run(self._inputs, plan, partial(task.vote, grown))
        found = runner.validation(votes, plan)
        if self._surveyed:
            self._surveyed.confirm(found.fingerprints, plan.copies)
        self.judge.sums = self.judge.sums.with_others_of(found)
        self.sent += int(found.sent_bytes.sum())

    def _shared(self, task: LayerTask) -> list[Parts]:
        """The tops, and the subtrees of their regions."""
        runner = self._runner
        growth = SharedGrowth(task, self._boosted_parts, self._least_gain)
        once = replace(task.plan, copies=1)
        some = replace(once, blocks=min(once.blocks, len(growth.voters)))
        made = self._run(runner.first_blocks(self._inputs, some.blocks), some, growth.tops)
        found = runner.trees(made, task.limits.histogram_bytes + sum(task.member_bytes.values()))
        tops = sharing.read_tops(found, task.layout, task.spec.outputs)
        tasks = min(len(growth.regions(tops)), 2 * task.plan.blocks * task.plan.copies)
        sent = runner.shared(tops)
        routed = runner.mapped(self._inputs, once, partial(growth.route, sent, tasks))
        return [made, self._run(routed, replace(once, blocks=tasks), partial(growth.grow, sent))]

    def _run(self, inputs: Parts, plan: BlockPlan, work: Work) -> Parts:
        self._made.append(self._runner.kept(self._task.number, inputs, plan, work))
        return self._made[-1]

    def _fetch(self, made: Parts, tree_bytes: int, members: list[int] | None = None) -> None:
        grown, gains = fetched(self._runner, made, self._task, tree_bytes, members)
        self._grown |= grown
        self._gains |= {member: gains[member] for member in grown}

    def size(self, member: int) -> Array:
        """Its number of trees, and its bytes."""
        if member not in self._grown:
            return self.judge.sums.sizes[member].sum(axis=0)
        return layers.size_of(self._grown[member])

    def trees(self, members: list[int]) -> tuple[Grown, dict[int, Array]]:
        """With each member's gains. Of a single block, only those that are asked for come to the driver."""
        if not self._grown:
            self._fetch(self.parts, sum(self.size(member)[1] for member in members), members)
        return self._grown, self._gains


def fetched(
    runner: BlockRunner, made: Parts, task: LayerTask, tree_bytes: int, members: list[int] | None = None
) -> tuple[Grown, dict[int, Array]]:
    """A layer's trees and gains, on the driver."""
    spec = task.spec
    gain_bytes = 16 * task.plan.blocks * task.plan.subforests * 8 * task.layout.width
    most_bytes = 2 * tree_bytes + len(spec.kinds) * (spec.trees * 1024 + gain_bytes)
    return sharing.assembled(runner.trees(made, most_bytes, members), task.layout, spec.outputs)
