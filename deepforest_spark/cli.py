"""The `deepforest-spark` command: a deep forest on files."""

from __future__ import annotations

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

import deepforest_spark
from fregata_py.cli.arguments import Program, bounded
from fregata_py.cli.runner import run

_FLAGS = {
    "--trees": ("numTrees", "trees in a forest"),
    "--layers": ("maxLayers", "the most layers"),
    "--blocks": ("numBlocks", "RSP blocks"),
    "--block-memory": ("maxBlockMemory", "a task's memory, in MB"),
    "--model-size": ("maxModelSize", "the most that the trees may take, in MB"),
}


def _add_training_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("learning")
    for flag, (param, text) in _FLAGS.items():
        group.add_argument(flag, dest=param, type=bounded(int, 1), metavar="N", help=f"{text} ({param})")
    group.add_argument("--checkpoint", metavar="DIR", help="keep a backup here, and resume from it (checkpointDir)")
    group.add_argument("--seed", type=bounded(int, -(2**63), 2**63 - 1), metavar="N", help="the random seed")


def _estimator(args: Namespace, numeric: bool) -> Any:
    kind = deepforest_spark.DeepForestRegressor if numeric else deepforest_spark.DeepForestClassifier
    params = {param: getattr(args, param) for param, _ in _FLAGS.values()}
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
    description="A deep forest on LIBSVM, CSV and Parquet files, with nothing to tune.",
    add_training_flags=_add_training_flags,
    estimator=_estimator,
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
