"""The `deepforest-spark` command: a deep forest on files."""

from __future__ import annotations

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

import deepforest_spark
from fregata_py.cli.arguments import Program, bounded, value_of
from fregata_py.cli.runner import run
from fregata_py.core.errors import InputError

_FLAGS = {
    "--trees": ("numTrees", "trees in a forest"),
    "--layers": ("maxLayers", "the most layers"),
    "--blocks": ("numBlocks", "RSP blocks"),
    "--block-memory": ("maxBlockMemory", "a task's memory, in MB"),
    "--model-size": ("maxModelSize", "the most that the trees may take, in MB"),
}
_LOSSES = "squaredError", "poisson", "gamma", "tweedie", "absolute", "quantile"


def _add_training_flags(parser: ArgumentParser, action: str) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--loss", choices=_LOSSES, help="what a regression minimises (default: squaredError)")
    group.add_argument("--quantile", type=bounded(float, 0, 1), metavar="X", help="of the quantile loss")
    group.add_argument("--variance-power", type=bounded(float, 1, 2), metavar="X", help="of tweedie's (default: 1.5)")
    group = parser.add_argument_group("learning")
    for flag, (param, text) in _FLAGS.items():
        group.add_argument(flag, dest=param, type=bounded(int, 1), metavar="N", help=f"{text} ({param})")
    group.add_argument("--checkpoint", metavar="DIR", help="keep a backup here, and resume from it (checkpointDir)")
    group.add_argument("--seed", type=bounded(int, -(2**63), 2**63 - 1), metavar="N", help="the random seed")


def _estimator(args: Namespace, numeric: bool) -> Any:
    kind = deepforest_spark.DeepForestRegressor if numeric else deepforest_spark.DeepForestClassifier
    params = {param: getattr(args, param) for param, _ in _FLAGS.values()}
    for flag, loss in ("--quantile", "quantile"), ("--variance-power", "tweedie"):
        if value_of(args, flag) is not None and args.loss != loss:
            raise InputError(f"{flag} is for --loss {loss}. Add that, or leave it out.")
    if numeric:
        params |= {"loss": args.loss, "quantile": args.quantile, "variancePower": args.variance_power}
    return kind(**params, checkpointDir=args.checkpoint, seed=args.seed)


def _facts(model: Any) -> dict[str, object]:
    summary = model.summary
    return {
        "rows": summary.rows,
        "features": model.numFeatures,
        "blocks": summary.numBlocks,
        "layers": f"{model.numLayers} of {len(summary.layers)} grown",
        "seconds": f"{summary.seconds:.1f}",
    }


class _LogAboveBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)  # Above the bar, where there is one.


DEEP_FOREST = Program(
    name="deepforest-spark",
    description="A deep forest on files, with nothing to tune.",
    add_training_flags=_add_training_flags,
    estimator=_estimator,
    quantity_flags=("--loss",),
    model_classes=lambda: [deepforest_spark.DeepForestClassificationModel, deepforest_spark.DeepForestRegressionModel],
    facts=_facts,
)


def main(argv: Sequence[str] | None = None) -> int:
    log, progress = logging.getLogger("deepforest_spark"), _LogAboveBar()
    log.setLevel(logging.INFO)
    log.addHandler(progress)
    try:
        return run(DEEP_FOREST, argv)
    finally:
        log.removeHandler(progress)
