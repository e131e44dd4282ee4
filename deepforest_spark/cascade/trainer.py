"""The driver's side of a cascade: add layers until they stop helping, from a backup if there is one."""

from __future__ import annotations

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np

from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.boosting import booster
from deepforest_spark.cascade.growth import LayerGrowth, fetched
from deepforest_spark.cascade.judging import WORTH_BYTES, HeldOut
from deepforest_spark.cascade.records import BlocksRecord, Layer, LayerRecord
from deepforest_spark.cascade.runner import BlockRunner, Parts
from deepforest_spark.cascade.settings import CascadePlan, wide_parts
from deepforest_spark.cascade.tasks import Grown, LayerTask
from deepforest_spark.linear import member as linear
from deepforest_spark.trees.blend import Blend
from deepforest_spark.trees.cells import CellLayout
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.linear import LinearVoter
from deepforest_spark.trees.spec import LINEAR, min_split
from deepforest_spark.trees.stack import FLOOR, LayerStack, Members, importances
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array

log = logging.getLogger("deepforest_spark")


def _is_falling(values: list[float], patience: int, tolerance: float) -> bool:
    return len(values) <= patience or min(values[-patience:]) < min(values[:-patience]) * (1 - tolerance)


class Cascade:
    def __init__(self, runner: BlockRunner, plan: CascadePlan, surveyed: SurveyResult) -> None:
        self._runner = runner
        self._spec, self._plan, self._limits, self._directions = plan
        self._surveyed = surveyed
        self._floor = FLOOR
        self.blocks = BlocksRecord.of(surveyed)
        self._records: list[LayerRecord] = []
        self._layers: list[Members] = []
        self._gains: list[Array] = []
        self._rows: Parts = None
        self._last: Parts = None
        """What the last layer's tasks made."""
        self._predicted: Array | None = None
        """The last layer's output on the validation rows."""
        self.resumed = 0
        self.held_out: HeldOut | None = None
        """Of the best layer. A backup of format 1 to 3 has none."""

    @property
    def history(self) -> list[Layer]:
        return [record.layer for record in self._records]

    def train(self) -> tuple[LayerStack, Array]:
        """The layers up to the best, and the features' importances."""
        if self._runner.stored:
            with self._runner.progress.step("read the backup", scans=0):
                self._resume()
        else:
            with self._runner.progress.step("cut the rows into blocks", shuffles=1):
                self._spec = replace(self._spec, groups=self.blocks.groups)
                self._rows = self._runner.blocks(self._surveyed, self._plan.blocks, self._spec.seed)
                facts, arrays = LayerStack(self._surveyed.bins, self._surveyed.targets, [], FLOOR).stored()
                self._runner.commit(0, facts | self.blocks.facts(), arrays)
        while self._is_helping():
            self._add_layer()
        targets = self._surveyed.targets
        stack = LayerStack(self._surveyed.bins, targets, self._layers[: self._best], self._floor)
        if self.held_out and len(self.held_out.targets) and targets.knots is None:
            mean = self.held_out.mean
            stack = replace(stack, mean=targets.decode(mean) if targets.outputs == 1 else mean)
        return stack, importances(stack, self._gains[: self._best])

    def _resume(self) -> None:
        first, *layers = self._runner.stored
        try:
            start = LayerStack.checked(first.facts, first.read_arrays())
            self.blocks = BlocksRecord.from_facts(first.facts, self._surveyed.rows)
            self._spec = replace(self._spec, groups=int(self.blocks.groups))
            self._surveyed = replace(self._surveyed, bins=start.bins, targets=start.targets)
            self._floor = start.floor
            self._rows = first.read_parts()
            for step in layers:
                task = self._task()
                self._last = step.read_parts()
                self._records.append(LayerRecord.from_facts(step.facts, self._next_members))
                self._take(*fetched(self._runner, self._last, task, sum(task.member_bytes.values())))
            if layers and self._records[-1].blend:
                self._predicted = layers[-1].read_arrays()["predicted"]
            if layers and self._records[self._best - 1].has_held_out:
                arrays = layers[self._best - 1].read_arrays()
                self.held_out = HeldOut(*(arrays[name] for name in HeldOut._fields))
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"The backup is damaged ({error!r:.200}). Choose another checkpointDir.") from None
        self.resumed = len(layers)
        log.info("resumed after layer %d", self.resumed)

    @property
    def _next_members(self) -> list[int]:
        """Those that the last layer kept. A linear member reads no class vectors, so it is in the first alone."""
        if not self._records:
            return list(range(len(self._spec.kinds)))
        return [member for member in self._records[-1].kept if self._spec.kinds[member] != LINEAR]

    @property
    def _best(self) -> int:
        """The last layer that gained enough on the best before it, to be worth its size."""
        history = self.history
        least_gain = self._limits.tolerance if self._limits.selects else 0.0
        best = 0
        for at, layer in enumerate(history):
            added = sum(each.bytes for each in history[best + 1 : at + 1])
            if layer.loss < history[best].loss * (1 - least_gain * max(added / WORTH_BYTES, 1)):
                best = at
        return best + 1

    def _is_helping(self) -> bool:
        limits = self._limits
        losses = [layer.loss for layer in self.history]
        if not losses:
            return True
        if len(losses) >= limits.layers or len(losses) - self._best >= limits.patience or not losses[-1]:
            return False
        # Some copies or relatives are parted, so held-out rows cannot tell whether another layer would help new ones.
        if self._records[-1].copies or self.blocks.inferred or not self._next_members:
            return False
        # Boosting on its own output is only more of the same, unless a task's memory cut it into small regions.
        has_forests = any(map(self._spec.is_forest, self._next_members))
        has_small_regions = self._boosted_parts(self._surveyed.bins.layout) > wide_parts(self.blocks.rows)
        if limits.selects and limits.patience == 1 and not (has_forests or has_small_regions):
            return False
        # The loss can go on falling as the same answers grow surer. Accuracy is noisier, so it gets one more layer.
        errors = [layer.score if self._spec.outputs == 1 else 1 - layer.score for layer in self.history]
        return _is_falling(losses, limits.patience, limits.tolerance) and _is_falling(errors, limits.patience + 1, 0)

    def _boosted_parts(self, layout: CellLayout) -> float:
        """All the rows, over those of a region for boosting: few enough for a task's memory, and for a wide cluster."""
        row_bytes = booster.row_bytes(layout, self.blocks.stored, self._spec.outputs)
        return max(self.blocks.rows * row_bytes / (self._limits.task_bytes / 2), wide_parts(self.blocks.rows))

    def _member_bytes(self) -> dict[int, int]:
        """The forests have one share of the next layer between them, and each other kind has one."""
        limits = self._limits
        left = limits.model_bytes - sum(layer.bytes for layer in self.history)
        layers_left = int(np.clip(limits.layers - len(self.history), 1, 4))
        groups = {member: self._spec.is_forest(member) or self._spec.kinds[member] for member in self._next_members}
        share = min(left // layers_left // len(set(groups.values())), limits.task_bytes // 8)
        return {member: share // list(groups.values()).count(group) for member, group in groups.items()}

    def _task(self) -> LayerTask:
        """Of the next layer."""
        spec = self._spec
        limits = self._limits
        bins = self._surveyed.bins
        targets = self._surveyed.targets
        noise = self.history[-1].loss if self._records else self.blocks.noise
        vectors = len(self._records[-1].kept) * spec.outputs if self._records else 0
        return LayerTask(
            spec=spec,
            plan=self._plan,
            targets=targets,
            number=len(self._records) + 1,
            layout=bins.layout._replace(vectors=vectors),
            directions=np.insert(self._directions[bins.owners], bins.layout.dense, np.zeros(vectors, np.int64)),
            min_split=limits.min_split or min_split(self.blocks.rows / spec.blocks, noise, targets.loss.quantile),
            member_bytes=self._member_bytes(),
            limits=booster.BoostLimits(spec.depth, limits.min_split, 0, limits.task_bytes // 16),
            rows=self.blocks.rows,
            linear_rows=max(1, limits.task_bytes // 4 // linear.row_bytes(bins.layout)),
        )

    def _take(self, grown: Grown, gains: dict[int, Array]) -> None:
        """The last record's members."""
        record = self._records[-1]
        members: list[Forest | LinearVoter] = []
        for member in record.kept:
            voters: list[Any] = list(grown[member].values())
            members.append(LinearVoter.summed(voters) if self._spec.kinds[member] == LINEAR else Forest.concat(voters))
        folds = [0 if self._spec.is_forest(member) else len(grown[member]) for member in record.kept]
        blend = Blend.checked(record.blend, "", len(members), self._spec.outputs, self._surveyed.targets.loss.is_log)
        self._layers.append(Members(members, folds, blend, record.carry))
        self._gains.append(np.array([gains[member] for member in record.kept]))

    def _add_layer(self) -> None:
        task = self._task()
        metric = task.targets.loss.metric if task.spec.outputs == 1 else "accuracy"
        so_far = f" ({metric} {self.history[-1].score:.4g} so far)" if self._records else ""
        with self._runner.progress.step(f"layer {task.number}{so_far}", 0, 1 if self._plan.blocks == 1 else 5, 1):
            self._grow_layer(task)
        layer = self.history[-1]
        kinds = ", ".join(dict(layer.members))
        log.info(
            "layer %d: %d trees (%s), %s %.4g, loss %.4f",
            task.number,
            layer.trees,
            kinds,
            metric,
            layer.score,
            layer.loss,
        )
        if self._records[-1].copies:
            log.info("many rows are copies of others, so there is one layer")

    def _grow_layer(self, task: LayerTask) -> None:
        began = time.perf_counter()
        runner = self._runner
        least_gain = self._limits.tolerance if self._limits.selects else None
        inputs = self._rows
        if self._records:
            votes = runner.votes(self._last, self._records[-1].kept, task.plan, task.class_vectors)
            inputs = runner.joined([inputs, votes])
        surveyed = self._surveyed if self.blocks.hashed else None
        growth = LayerGrowth(runner, surveyed, task, inputs, self._boosted_parts(task.layout), least_gain)
        grown = growth.grow(self._next_members)
        sizes = np.array([growth.size(member)[1] for member in grown])
        verdict = growth.judge.verdict(grown, sizes, least_gain, self._predicted)
        self._predicted = verdict.predicted
        self._last = growth.parts

        kept = verdict.members
        weights = verdict.blend.weights.tolist() if verdict.blend else [1 / len(kept)] * len(kept)
        members = tuple(zip((task.spec.kinds[member] for member in kept), weights, strict=True))
        trees, size = np.sum(list(map(growth.size, kept)), axis=0).tolist()
        layer = Layer(verdict.loss, verdict.score, trees, size, growth.sent, time.perf_counter() - began, members)
        blend = {name: array.tolist() for name, array in verdict.blend.arrays().items()} if verdict.blend else {}
        has_copies = bool(growth.judge.sums.repetitive.any())
        self._records.append(LayerRecord(layer, kept, blend, verdict.carry, has_copies, has_held_out=True))
        if self._best == task.number:
            self.held_out = verdict.held_out
        if self._best == task.number or self._is_helping():
            self._take(*growth.trees(kept))
        arrays = {"predicted": verdict.predicted} | verdict.held_out._asdict()
        runner.commit(task.number, self._records[-1].facts(), arrays)
