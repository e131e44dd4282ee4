"""The `fregata` command: logistic and softmax regression on files."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from fregata_py.command.arguments import bounded
from fregata_py.command.program import Program
from fregata_py.command.runner import run


def _add_training_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("learning")
    group.add_argument("--passes", type=bounded(int, 1), metavar="N", help="the most passes over the data (maxIter)")
    group.add_argument("--reg-param", type=bounded(float, 0), metavar="X", help="the L2 penalty (regParam)")
    group.add_argument("--partitions", type=bounded(int, 1), metavar="N", help="models to average (numPartitions)")
    group.add_argument("--solver", choices=["gsa", "gsa-paper"], help="gsa-paper is the rule exactly as published")
    group.add_argument("--seed", type=bounded(int, -(2**63), 2**63 - 1), metavar="N", help="the random seed")


def _estimator(args: Namespace) -> Any:
    from fregata_py.classification import LogisticRegression

    params = {
        "maxIter": args.passes,
        "regParam": args.reg_param,
        "numPartitions": args.partitions,
        "solver": args.solver,
        "seed": args.seed,
    }
    return LogisticRegression(**{name: value for name, value in params.items() if value is not None})


def _model_classes() -> list[type]:
    from fregata_py.classification import LogisticRegressionModel, SoftmaxRegressionModel

    return [LogisticRegressionModel, SoftmaxRegressionModel]


def _facts(model: Any) -> dict[str, object]:
    summary = model.summary
    return {
        "rows": summary.rows,
        "features": model.numFeatures,
        "partitions": summary.numPartitions,
        "passes": summary.passes,
        "seconds": f"{summary.seconds:.1f}",
    }


FREGATA = Program(
    name="fregata",
    description="Logistic and softmax regression on LIBSVM, CSV and Parquet files, with nothing to tune.",
    add_training_flags=_add_training_flags,
    estimator=_estimator,
    model_classes=_model_classes,
    facts=_facts,
)


def main(argv: Sequence[str] | None = None) -> int:
    return run(FREGATA, argv)
