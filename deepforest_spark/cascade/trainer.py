"""The driver's side of a cascade: add layers until they stop helping, from a backup if there is one."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from pyspark.sql import DataFrame

from deepforest_spark.blocks import jobs
from deepforest_spark.blocks.parts import Grown, Work
from deepforest_spark.blocks.plan import BlockPlan
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.cascade import aggregation
from deepforest_spark.cascade.backup import Backup, CachedSteps
from deepforest_spark.cascade.tasks import LayerTask
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.spec import LayerSpec, min_split
from deepforest_spark.trees.stack import FLOOR, LayerStack, importances
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays
from fregata_py.spark.broadcast import Broadcast
from fregata_py.spark.training import TrainingData

log = logging.getLogger("deepforest_spark")


class Layer(NamedTuple):
    """One layer, measured on validation rows by the trees that did not train on them."""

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


@dataclass(frozen=True)
class CascadeLimits:
    layers: int
    patience: int
    tolerance: float
    model_bytes: int
    task_bytes: int
    min_split: int | None


def _is_falling(values: list[float], patience: int, tolerance: float) -> bool:
    return len(values) <= patience or min(values[-patience:]) < min(values[:-patience]) * (1 - tolerance)


class Cascade:
    def __init__(
        self, data: TrainingData, spec: LayerSpec, plan: BlockPlan, limits: CascadeLimits, steps: CachedSteps
    ) -> None:
        self._data, self._spec, self._plan, self._limits, self._steps = data, spec, plan, limits, steps
        self.history: list[Layer] = []
        self.resumed = 0
        self._forests: list[list[Forest]] = []
        self._gains: list[Array] = []
        self._last: DataFrame | None = None
        self._has_copies = False
        """If so, held-out rows cannot tell whether another layer would help new rows, and none is grown."""

    def train(self, surveyed: SurveyResult) -> tuple[LayerStack, Array]:
        """The layers up to the best, and the features' importances."""
        self._surveyed, self._floor, self._hashed = surveyed, FLOOR, True
        if isinstance(self._steps, Backup) and self._steps.done:
            with self._data.progress.step("read the backup", scans=0):
                self._resume(self._steps)
        else:
            with self._data.progress.step("cut the rows into blocks", shuffles=1):
                broadcast = self._steps.enter_context(Broadcast(self._data.spark, surveyed))
                blocks = jobs.make_blocks(self._data, broadcast, self._plan.blocks, self._spec.seed)
                self._blocks = self._steps.keep(0, blocks)
                facts, arrays = LayerStack(surveyed.bins, surveyed.targets, [[]], FLOOR).stored()
                self._steps.commit(0, facts | {"layers": 0, "noise": surveyed.noise, "hashed": True}, arrays)
        while self._is_helping():
            self._add_layer()
        best = self._best
        stack = LayerStack(self._surveyed.bins, self._surveyed.targets, self._forests[:best], self._floor)
        return stack, importances(self._gains[:best], self._data.width, self._spec.outputs)

    def _resume(self, backup: Backup) -> None:
        try:
            start = LayerStack.checked(backup.done[0], backup.arrays(0))
            self._surveyed = replace(
                self._surveyed, bins=start.bins, targets=start.targets, noise=backup.done[0]["noise"]
            )
            self._floor, self._hashed = start.floor, backup.done[0].get("hashed", False)
            (self._blocks,) = backup.frames(0)
            for step, facts in enumerate(backup.done[1:], 1):
                self._last = reduce(lambda a, b: a.union(b), backup.frames(step))
                self._take_trees(self._last, step, 2 * facts["bytes"])
                self._has_copies = facts.pop("copies", False)
                self.history.append(Layer(**facts))
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"The backup is damaged ({error!r:.200}). Choose another checkpointDir.") from None
        self.resumed = len(self.history)
        log.info("resumed after layer %d", self.resumed)

    @property
    def _best(self) -> int:
        return 1 + min(range(len(self.history)), key=lambda at: self.history[at].loss)

    def _is_helping(self) -> bool:
        losses, limits = [layer.loss for layer in self.history], self._limits
        if len(losses) >= limits.layers or self._has_copies or (losses and not losses[-1]):
            return False
        # The loss can go on falling as the same answers grow surer. Accuracy is noisier, so it gets one more layer.
        errors = [layer.score if self._spec.outputs == 1 else 1 - layer.score for layer in self.history]
        return _is_falling(losses, limits.patience, limits.tolerance) and _is_falling(errors, limits.patience + 1, 0)

    def _width(self, number: int) -> int:
        return self._data.width + (len(self._spec.kinds) * self._spec.outputs if number > 1 else 0)

    def _take_trees(self, layer: DataFrame, number: int, most_bytes: int) -> Grown:
        spec, width, subforests = self._spec, self._width(number), self._plan.blocks * self._plan.subforests
        most_bytes += len(spec.kinds) * (spec.trees * 1024 + subforests * 8 * width)
        grown, gains = jobs.forests(jobs.tree_parts(layer, most_bytes), len(spec.kinds), width, spec.outputs)
        self._forests.append([Forest.concat(list(forest.values())) for forest in grown])
        self._gains.append(gains)
        return grown

    def _run(self, number: int, inputs: DataFrame, work: Work) -> DataFrame:
        steps, scheduled = self._steps, self._data.scheduled
        if scheduled:
            return steps.keep(number, jobs.on_chosen(inputs, self._plan, work, scheduled, steps.holder(number)))
        return steps.keep(number, jobs.on_blocks(inputs, self._plan, work))

    def _validation(self, layer: DataFrame, stages: int) -> Arrays:
        """The layer's sums, once its tasks are known to have had every row once."""
        check = aggregation.validation(layer, self._plan)
        if self._hashed:
            self._surveyed.confirm(check.get("fingerprints", []), stages * self._plan.copies)
        return check

    def _add_layer(self) -> None:
        began, number, spec, plan = time.perf_counter(), len(self.history) + 1, self._spec, self._plan
        limits, targets, trees = self._limits, self._surveyed.targets, len(self._spec.kinds) * self._spec.trees
        left = limits.model_bytes - sum(layer.bytes for layer in self.history)
        layer_bytes = min(left // min(4, limits.layers - number + 1), limits.task_bytes // 8)
        noise = self.history[-1].loss if self.history else self._surveyed.noise
        fewest = limits.min_split or min_split(self._data.label_counts.rows / plan.blocks, noise)
        widths = self._data.width, self._width(number)
        task = LayerTask(spec, plan, targets, number, *widths, fewest, layer_bytes // trees)

        metric = "RMSE" if spec.outputs == 1 else "accuracy"
        so_far = f" ({metric} {self.history[-1].score:.4g} so far)" if self.history else ""
        with self._data.progress.step(f"layer {number}, {trees:,} trees{so_far}", 0, 1 + (plan.blocks > 1), 1):
            inputs = self._blocks
            if self._last is not None:
                inputs = inputs.union(aggregation.class_vectors(self._last, plan, targets))
            whole = layer = self._run(number, inputs, task.grow)
            if number == 1 or plan.blocks == 1:
                check = self._validation(layer, 1)
                repetitive, clumped = check["copies"].sum(axis=0)
                self._has_copies = bool(repetitive or 2 * clumped > plan.blocks)
            if plan.blocks > 1:
                grown = self._take_trees(layer, number, layer_bytes)
                if not self._has_copies:
                    # Kept until the fit ends, since Spark may need it to recompute a lost executor's rows.
                    broadcast = self._steps.enter_context(Broadcast(self._data.spark, grown))
                    whole = layer.union(self._run(number, inputs, partial(task.vote, broadcast)))
                    check = self._validation(whole, 2)
            loss, score = targets.evaluate(
                check["votes"][:, :-1], check["votes"][:, -1], check["targets"], check["weights"]
            )
            (count, size), sent = check["trees"].sum(axis=0).tolist(), int(check["sent"].sum())
            self.history.append(Layer(loss, score, count, size, sent, time.perf_counter() - began))
            if plan.blocks == 1 and (self._best == number or self._is_helping()):
                self._take_trees(layer, number, size)
            self._steps.commit(number, self.history[-1]._asdict() | {"copies": self._has_copies})
        self._last = whole
        log.info("layer %d: %d trees, %s %.4g, loss %.4f", number, count, metric, score, loss)
        if self._has_copies:
            log.info("many rows are copies or near copies of others, so there is one layer")
