"""The params that shape a cascade, on Spark and off it, and the plan of a fit that follows from them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepforest_spark.blocks.plan import MAX_BLOCKS, BlockPlan, check_width, count_blocks, growing_bytes
from deepforest_spark.blocks.survey import SurveyResult
from deepforest_spark.boosting import booster
from deepforest_spark.linear.member import MOST_COLUMNS
from deepforest_spark.trees import spec
from deepforest_spark.trees.bins import MOST_CODES
from deepforest_spark.trees.cells import CellLayout
from deepforest_spark.trees.losses import Loss
from fregata_py.columns.choice import Style
from fregata_py.columns.encoder import Encoder
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array

MOST_ITEMS = MOST_CODES - 2
"""Of one column: its levels, items or keys. A gap and a new level take the other codes."""
STYLE = Style(MOST_ITEMS, flagged=0)
WIDE_PAST = 600_000
"""Rows. With fewer, the further stages of a wide layer take about as long as a cluster would save."""
REGION_ROWS = 125_000
"""Past `WIDE_PAST`, about so many rows make a block, and a region for boosting."""
_MOST_WIDE_BLOCKS = 256  # More rows than these hold make the blocks larger, as far as the memory allows.

RANGES: dict[str, tuple[float, float]] = {
    "num_random_forests": (0, 64),
    "num_extra_forests": (0, 64),
    "num_completely_random_forests": (0, 64),
    "num_boosters": (0, 64),
    "num_trees": (2, 10_000),
    "num_folds": (2, 255),
    "gamma": (0.1, 1.0),
    "max_layers": (1, 100),
    "tol": (0.0, 1.0),
    "patience": (1, math.inf),
    "max_depth": (0, 10_000),
    "min_instances_to_split": (2, math.inf),
    "num_blocks": (1, MAX_BLOCKS),
    "max_block_memory": (16, math.inf),
    "max_model_size": (1, 1900),
}
"""Each number's least and greatest value. It must be whole if its least is."""


@dataclass(kw_only=True, eq=False, repr=False)
class CascadeSettings:
    """The Spark estimators' params, in snake case."""

    num_random_forests: int = 1
    num_extra_forests: int = 2
    num_completely_random_forests: int = 1
    num_boosters: int = 1
    linear_member: bool = True
    select_members: bool = True
    exact_contributions: bool = False
    share_rows: bool = True
    num_trees: int = 64
    num_folds: int = 4
    gamma: float | None = None
    max_layers: int = 20
    tol: float = 0.002
    patience: int = 1
    max_depth: int = 120
    min_instances_to_split: int | None = None
    num_blocks: int | None = None
    max_block_memory: int = 768
    max_model_size: int = 512


class Parallelism(NamedTuple):
    tasks: int
    """How many a stage should have."""
    threads: int
    """Of each."""
    subforests: int | None = None
    """As the user has set them."""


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


class CascadePlan(NamedTuple):
    spec: spec.LayerSpec
    blocks: BlockPlan
    limits: CascadeLimits
    directions: Array
    """For each original feature: 1 if the prediction may only rise with it, -1 if only fall, and otherwise 0."""


def directions_of(encoder: Encoder | None, width: int) -> Array:
    """For trees, a monotone column is one feature."""
    if encoder is None:
        return np.zeros(width, np.int64)
    design = encoder.design
    return np.array([design.columns[used[0]].direction for used in design.inputs], np.int64)[encoder.owners]


@dataclass(frozen=True)
class CascadeProblem:
    settings: CascadeSettings
    outputs: int
    """The classes, or 1 for a regressor."""
    loss: Loss
    directions: Array
    seed: int

    @property
    def _is_one_layer(self) -> bool:
        """Forests cannot keep to monotone columns, nor be explained exactly, and so neither can further layers."""
        return bool(self.settings.exact_contributions or self.directions.any())

    @property
    def forests(self) -> tuple[str, ...]:
        settings = self.settings
        if self._is_one_layer:
            return ()
        return (
            (spec.RANDOM,) * settings.num_random_forests
            + (spec.EXTRA,) * settings.num_extra_forests
            + (spec.COMPLETELY_RANDOM,) * settings.num_completely_random_forests
        )

    def _kinds(self, layout: CellLayout) -> tuple[str, ...]:
        """Of the first layer's members."""
        settings = self.settings
        if self.directions.any() and self.outputs > 2:
            raise InputError(f"monotone has no meaning for {self.outputs:,} classes. Unset it, or use two classes.")
        if self._is_one_layer and not settings.num_boosters:
            raise InputError("monotone and exactContributions need boosted trees. Set numBoosters to 1 or more.")
        kinds = self.forests
        if self.outputs <= booster.MOST_CLASSES:
            kinds += (spec.BOOSTED,) * settings.num_boosters
        elif settings.num_boosters and not kinds:
            raise InputError(
                f"Boosting takes up to {booster.MOST_CLASSES} classes, and there are {self.outputs:,}. "
                "Set numRandomForests to 1 or more, and leave exactContributions unset."
            )
        if not kinds:
            raise InputError("A layer has no forests and no boosters. Set numRandomForests to 1 or more.")
        is_wanted = settings.linear_member and settings.select_members and not settings.exact_contributions
        is_possible = (
            self.outputs <= 2 and self.loss.quantile is None and 0 < (layout.levels >= 0).sum() <= MOST_COLUMNS
        )
        return (*kinds, spec.LINEAR) if is_wanted and is_possible else kinds

    def count_blocks(self, rows: int, layout: CellLayout, stored: float, threads: int) -> int:
        """`stored` is the mean number of sparse values in a row."""
        kinds = self._kinds(layout)
        layout = layout._replace(vectors=len(kinds) * self.outputs)
        check_width(layout.width)
        row_bytes = growing_bytes(layout.dense, stored, self.outputs, threads)
        if spec.BOOSTED in kinds:
            row_bytes += 16 * self.outputs * threads
        asked = self.settings.num_blocks
        count = count_blocks(rows, len(self.directions), row_bytes, self.settings.max_block_memory << 20, asked)
        return count if asked else max(count, wide_parts(rows))

    def plan(self, layout: CellLayout, blocks: int, parallelism: Parallelism) -> CascadePlan:
        settings = self.settings
        kinds = self._kinds(layout)
        apart = 1 if settings.share_rows else blocks
        trees = math.ceil(settings.num_trees / apart)
        folds = settings.num_folds
        if asked := parallelism.subforests:
            plan = BlockPlan(blocks, min(asked, trees), min(asked, trees), parallelism.threads)
        else:
            runs = max(math.ceil(trees / folds), folds if spec.BOOSTED in kinds else 1)
            plan = BlockPlan.of(blocks, len(kinds), runs, parallelism.tasks, parallelism.threads)
        layer = spec.LayerSpec(
            kinds, trees * apart, apart, folds, settings.gamma, settings.max_depth, self.outputs, self.seed
        )
        limits = CascadeLimits(
            layers=1 if self._is_one_layer else settings.max_layers,
            patience=settings.patience,
            tolerance=settings.tol,
            model_bytes=settings.max_model_size << 20,
            task_bytes=settings.max_block_memory << 20,
            min_split=settings.min_instances_to_split,
            selects=settings.select_members,
        )
        return CascadePlan(layer, plan, limits, self.directions)

    def check_judges(self, surveyed: SurveyResult, classes: Array | None, indicator: str, group: str) -> None:
        """`indicator` and `group` are what messages call the user's flags and groups, if there are any."""
        few = surveyed.folding.few
        if indicator and not (surveyed.flagged and surveyed.training):
            missing = "training" if surveyed.flagged else "validation"
            raise InputError(
                f"{indicator} leaves no {missing} row of positive weight. It must be true for some rows and false for "
                "others."
            )
        if classes is not None and surveyed.class_rows is not None:
            _check_flagged_classes(indicator, classes, *surveyed.class_rows)
        if group and few is not None and len(few) < self.settings.num_folds:
            raise InputError(
                f"The training rows have {len(few)} distinct values of {group}, and each of the "
                f"{self.settings.num_folds} folds needs one. Lower numFolds, which must be 2 or more, "
                "or use smaller groups."
            )


def wide_parts(rows: int) -> int:
    """Into how many parts so many rows are cut for a cluster's sake. It follows from the rows, and not the slots."""
    return min(round(rows / REGION_ROWS), _MOST_WIDE_BLOCKS) if rows > WIDE_PAST else 1


def _check_flagged_classes(indicator: str, classes: Array, training: Array, flagged: Array) -> None:
    """Judges that lack a class reward predicting that it never occurs. The counts are of each class's rows."""
    rows = training + flagged
    if len(untrained := classes[(rows > 0) & (training == 0)].tolist()):
        raise InputError(
            f"{indicator} leaves no training row of class {untrained[0]!r:.80}. Make it false for some rows of every "
            "class."
        )
    # Rows flagged at random would lack one of the classes that pass this bound in under 1 fit in 20.
    present = np.count_nonzero(rows)
    is_expected = rows > 0 if present == 2 else rows * (flagged.sum() / rows.sum()) >= math.log(20 * present)
    if len(unjudged := classes[is_expected & (flagged == 0)].tolist()):
        raise InputError(
            f"{indicator} flags no row of class {unjudged[0]!r:.80}, so that class's probabilities would be far too "
            "low. Flag some rows of every class, or none."
        )
