"""The deep forest's params, and its summary."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from deepforest_spark.cascade.trainer import Layer
from deepforest_spark.rsp import MAX_BLOCKS
from fregata_py.engine.params import LearnerParams, Option, PredictorParams, between
from fregata_py.engine.summary import Summary


@dataclass
class CascadeSummary(Summary):
    """What a deep forest's fit did. It also has the metrics of `evaluate`, on the training DataFrame."""

    numBlocks: int
    numSubForests: int
    """For each forest and block."""
    layers: list[Layer]
    """Every layer that was grown, with those past the best."""
    resumedLayers: int
    """How many of them came from a backup."""

    @classmethod
    def _from_json(cls, values: dict[str, Any]) -> CascadeSummary:
        return super()._from_json(values | {"layers": [Layer(*layer) for layer in values["layers"]]})


class ForestParams(LearnerParams):
    maxDepth = Option(int, 120, "The most splits from a root to a leaf.", between(0, 10_000))
    minInstancesToSplit = Option(
        int, None, "A node with fewer rows is a leaf. Unset, it follows the rows and their noise.", between(2)
    )
    numBlocks = Option(int, None, "RSP blocks. Unset: as few as fit maxBlockMemory.", between(1, MAX_BLOCKS))
    maxBlockMemory = Option(int, 768, "A training task's memory beyond its interpreter's, in MB.", between(16))
    maxModelSize = Option(int, 512, "The most that the trees may take, in MB.", between(1, 1900))


class CascadeParams(ForestParams, PredictorParams):
    numRandomForests = Option(int, 1, "A layer's forests that search for the best threshold.", between(0, 64))
    numExtraForests = Option(int, 2, "A layer's forests that take the best of some random thresholds.", between(0, 64))
    numCompletelyRandomForests = Option(int, 1, "A layer's forests that split wholly at random.", between(0, 64))
    numTrees = Option(int, 64, "Trees in a forest, rounded up to a multiple of numBlocks.", between(2, 10_000))
    numFolds = Option(int, 4, "A tree leaves out one in this many rows, for their class vectors.", between(2, 255))
    gamma = Option(float, None, "If set, a forest bootstraps n**gamma of a block's n rows up to n.", between(0.1, 1))
    maxLayers = Option(int, 20, "The most layers.", between(1, 100))
    tol = Option(float, 0.002, "A layer helps if it lowers the validation loss by this share.", between(0, 1))
    patience = Option(int, 1, "Stop after this many layers in a row that do not help.", between(1))
    numSubForests = Option(
        int, None, "The tasks that share a forest on one block. Unset: what fills the slots.", between(1)
    )
    checkpointDir = Option(str, None, "A folder that Spark can write, for a backup that a failed fit resumes from.")

    def _identity(self) -> dict[str, Any]:
        """The params that shape the trees."""
        others = ("checkpointDir", "thresholds", "numSubForests")
        names = [option.name for option in self._options() if not option.name.endswith(("Col", *others))]
        return {"estimator": type(self).__name__} | {name: self._value(name) for name in names}
