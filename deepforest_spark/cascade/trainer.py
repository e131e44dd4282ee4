"""The driver's side of a cascade: add layers until they stop helping, from a backup if there is one."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from deepforest_spark.blocks import jobs
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.boosting import booster
from deepforest_spark.cascade import aggregation
from deepforest_spark.cascade.backup import Backup, CachedSteps
from deepforest_spark.cascade.growth import LayerGrowth, fetched
from deepforest_spark.cascade.judging import WORTH_BYTES, HeldOut
from deepforest_spark.cascade.tasks import Grown, LayerTask
from deepforest_spark.trees.blend import Blend
from deepforest_spark.trees.cells import CellLayout
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.spec import LayerSpec, min_split
from deepforest_spark.trees.stack import FLOOR, LayerStack, Members, checked_blend, importances
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.training import TrainingData

log = logging.getLogger("deepforest_spark")


class Layer(NamedTuple):
    """One layer's members that were kept, measured on validation rows by the trees that did not train on them."""

    loss: float
    """The share of the labels' variance left unexplained: for classes, the Brier score over the prior's."""
    score: float
    """Accuracy, or RMSE."""
    trees: int
    """How many trees it has."""
    bytes: int
    """The size of its trees."""
    voteBytes: int
    """The size of the class vectors that its tasks sent."""
    seconds: float
    """How long it took to grow."""
    members: tuple[tuple[str, float], ...] = ()
    """Each one's kind and weight."""

    @staticmethod
    def of(values: list[Any]) -> Layer:
        """From JSON, which has no tuples."""
        layer = Layer(*values)
        return layer._replace(members=tuple((kind, weight) for kind, weight in layer.members))


@dataclass(frozen=True)
class CascadeLimits:
    layers: int
    patience: int
    tolerance: float
    model_bytes: int
    task_bytes: int
    min_split: int | None
    selects: bool
    """Whether members are weighed, and dropped."""


def _is_falling(values: list[float], patience: int, tolerance: float) -> bool:
    return len(values) <= patience or min(values[-patience:]) < min(values[:-patience]) * (1 - tolerance)


class Cascade:
    def __init__(
        self, data: TrainingData, spec: LayerSpec, plan: BlockPlan, limits: CascadeLimits, steps: CachedSteps
    ) -> None:
        self._data, self._spec, self._plan, self._limits, self._steps = data, spec, plan, limits, steps
        self.history: list[Layer] = []
        self.resumed = 0
        self._layers: list[Members] = []
        self._gains: list[Array] = []
        self._members = list(range(len(spec.kinds)))
        """Those that the last layer kept, which are the next one's too."""
        self._last: DataFrame | None = None
        self._predicted: Array | None = None
        """The last layer's output on the validation rows."""
        self._has_copies = False
        """If so, held-out rows cannot tell whether another layer would help new rows, and none is grown."""
        self.inferred: list[int] = []
        """The features by which groups were inferred. Some relatives are still parted, so this too means one layer."""
        self.held_out: HeldOut | None = None
        """Of the best layer. A backup of format 1 to 3 has none."""

    def train(self, surveyed: SurveyResult) -> tuple[LayerStack, Array]:
        """The layers up to the best, and the features' importances."""
        self._surveyed, self._floor, self._hashed = surveyed, FLOOR, True
        if isinstance(self._steps, Backup) and self._steps.done:
            with self._data.progress.step("read the backup", scans=0):
                self._resume(self._steps)
        else:
            with self._data.progress.step("cut the rows into blocks", shuffles=1):
                broadcast = self._steps.enter_context(Broadcast(self._data.spark, surveyed))
                shape = surveyed.bins.layout.dense, self._plan.blocks
                self._blocks = self._steps.keep(
                    0, jobs.make_blocks(self._data, surveyed, broadcast, *shape, self._spec.seed)
                )
                facts, arrays = LayerStack(surveyed.bins, surveyed.targets, [], FLOOR).stored()
                more: dict[str, Any] = {
                    "noise": surveyed.noise,
                    "stored": surveyed.stored,
                    "hashed": True,
                    "rows": surveyed.rows,
                }
                grid, few = surveyed.folding.grid, surveyed.folding.few
                more["inferred"] = surveyed.bins.owners[grid.columns].tolist() if grid else []
                more["groups"] = 0 if few is None else len(few)
                self._take_folds(more)
                self._steps.commit(0, facts | more, arrays)
        while self._is_helping():
            self._add_layer()
        stack = LayerStack(self._surveyed.bins, self._surveyed.targets, self._layers[: self._best], self._floor)
        if self.held_out and len(self.held_out.targets) and stack.targets.knots is None:
            mean = self.held_out.mean
            stack = replace(stack, mean=stack.targets.decode(mean) if self._spec.outputs == 1 else mean)
        return stack, importances(stack, self._gains[: self._best])

    def _take_folds(self, facts: dict[str, Any]) -> None:
        """From the facts of the blocks."""
        self._spec = replace(self._spec, groups=int(facts.get("groups", 0)))
        self.inferred = list(map(int, facts.get("inferred", [])))

    def _resume(self, backup: Backup) -> None:
        try:
            first, start = backup.done[0], LayerStack.checked(backup.done[0], backup.arrays(0))
            found = {"noise": first["noise"], "stored": first.get("stored", 0.0)}
            found["rows"] = first.get("rows", self._data.label_counts.rows)
            self._take_folds(first)
            self._surveyed = replace(self._surveyed, bins=start.bins, targets=start.targets, **found)
            self._floor, self._hashed = start.floor, first.get("hashed", False)
            (self._blocks,) = backup.frames(0)
            for step, facts in enumerate(backup.done[1:], 1):
                task, self._last = self._task(), reduce(lambda a, b: a.union(b), backup.frames(step))
                self._members, self._has_copies = facts.get("kept", self._members), facts.get("copies", False)
                blend = checked_blend(facts.get("blend", {}), "", len(self._members), self._spec.outputs)
                self._take(*fetched(self._last, task, sum(task.member_bytes.values())), blend, facts.get("carry", 0.0))
                self.history.append(Layer.of([facts[name] for name in Layer._fields if name in facts]))
            if self.history and self._layers[-1].blend:
                self._predicted = backup.arrays(len(self.history))["predicted"]
            if self.history and backup.done[self._best].get("held out"):
                arrays = backup.arrays(self._best)
                self.held_out = HeldOut(*(arrays[name] for name in HeldOut._fields))
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"The backup is damaged ({error!r:.200}). Choose another checkpointDir.") from None
        self.resumed = len(self.history)
        log.info("resumed after layer %d", self.resumed)

    @property
    def _best(self) -> int:
        """The last layer that gained enough on the best before it, to be worth its size."""
        best, least_gain = 0, self._limits.tolerance * self._limits.selects
        for at, layer in enumerate(self.history):
            added = sum(each.bytes for each in self.history[best + 1 : at + 1])
            if layer.loss < self.history[best].loss * (1 - least_gain * max(added / WORTH_BYTES, 1)):
                best = at
        return best + 1

    def _is_helping(self) -> bool:
        losses, limits = [layer.loss for layer in self.history], self._limits
        if len(losses) >= limits.layers or self._has_copies or (losses and (self.inferred or not losses[-1])):
            return False
        if losses and len(losses) - self._best >= limits.patience:
            return False
        is_boosting = losses and limits.selects and all(map(self._spec.is_boosted, self._members))
        if is_boosting and limits.patience == 1 and self._boosted_parts(self._surveyed.bins.layout) <= 1:
            return False  # Unless it was cut into regions, boosting on its own output is only more of the same.
        # The loss can go on falling as the same answers grow surer. Accuracy is noisier, so it gets one more layer.
        errors = [layer.score if self._spec.outputs == 1 else 1 - layer.score for layer in self.history]
        return _is_falling(losses, limits.patience, limits.tolerance) and _is_falling(errors, limits.patience + 1, 0)

    def _boosted_parts(self, layout: CellLayout) -> float:
        """All the rows, over those that a boosting task can hold."""
        row_bytes = booster.row_bytes(layout, self._surveyed.stored, self._spec.outputs)
        return self._surveyed.rows * row_bytes / (self._limits.task_bytes / 2) * (self._plan.blocks > 1)

    def _task(self) -> LayerTask:
        """Of the next layer."""
        number, spec, limits = len(self.history) + 1, self._spec, self._limits
        left = limits.model_bytes - sum(layer.bytes for layer in self.history)
        # The forests have one share between them, and the boosted members another.
        boosted = list(map(spec.is_boosted, self._members))
        share = min(left // max(min(4, limits.layers - number + 1), 1) // len(set(boosted)), limits.task_bytes // 8)
        most = {member: share // boosted.count(spec.is_boosted(member)) for member in self._members}
        noise = self.history[-1].loss if self.history else self._surveyed.noise
        fewest = limits.min_split or min_split(self._surveyed.rows / spec.blocks, noise)
        layout = self._surveyed.bins.layout._replace(vectors=len(self._members) * spec.outputs * (number > 1))
        boosting = booster.BoostLimits(spec.depth, limits.min_split, 0, limits.task_bytes // 16)
        sizes = fewest, most, boosting, self._surveyed.rows
        return LayerTask(spec, self._plan, self._surveyed.targets, number, layout, *sizes)

    def _take(self, grown: Grown, gains: dict[int, Array], blend: Blend | None, carry: float) -> None:
        forests = [Forest.concat(list(grown[member].values())) for member in self._members]
        folds = [len(grown[member]) * self._spec.is_boosted(member) for member in self._members]
        self._layers.append(Members(forests, folds, blend, carry))
        self._gains.append(np.array([gains[member] for member in self._members]))

    def _add_layer(self) -> None:
        began, spec, plan, limits, task = time.perf_counter(), self._spec, self._plan, self._limits, self._task()
        metric, least_gain = "RMSE" if spec.outputs == 1 else "accuracy", limits.tolerance if limits.selects else None
        so_far = f" ({metric} {self.history[-1].score:.4g} so far)" if self.history else ""
        with self._data.progress.step(f"layer {task.number}{so_far}", 0, 1 + 4 * (plan.blocks > 1), 1):
            inputs = self._blocks
            if self._last is not None:
                inputs = inputs.union(aggregation.class_vectors(self._last, task, self._members))
            parts = self._boosted_parts(task.layout)
            growth = LayerGrowth(self._data, self._steps, self._surveyed if self._hashed else None, task, inputs, parts)
            grown = growth.grow(self._members, least_gain if task.number == 1 else None)
            sizes = np.array([growth.size(member)[1] for member in grown])
            verdict = growth.judge.verdict(grown, sizes, least_gain, self._predicted)
            self._has_copies, self._predicted = growth.judge.has_copies, verdict.predicted

            self._members, self._last, blend = verdict.members, growth.frame, verdict.blend
            weights = blend.weights.tolist() if blend else [1 / len(self._members)] * len(self._members)
            members = tuple(zip((spec.kinds[member] for member in self._members), weights, strict=True))
            (count, size), seconds = (
                np.sum(list(map(growth.size, self._members)), 0).tolist(),
                time.perf_counter() - began,
            )
            self.history.append(Layer(verdict.loss, verdict.score, count, size, growth.sent, seconds, members))
            if self._best == task.number:
                self.held_out = verdict.held_out
            if self._best == task.number or self._is_helping():
                self._take(*growth.trees(self._members), blend, verdict.carry)
            stored = {name: array.tolist() for name, array in vars(blend).items()} if blend else {}
            facts = {"copies": self._has_copies, "kept": self._members, "blend": stored, "carry": verdict.carry}
            arrays = {"predicted": verdict.predicted} | verdict.held_out._asdict()
            self._steps.commit(task.number, self.history[-1]._asdict() | facts | {"held out": True}, arrays)
        kinds = ", ".join(dict.fromkeys(kind for kind, _ in members))
        log.info(
            "layer %d: %d trees (%s), %s %.4g, loss %.4f",
            task.number,
            count,
            kinds,
            metric,
            verdict.score,
            verdict.loss,
        )
        if self._has_copies:
            log.info("many rows are copies of others, so there is one layer")
