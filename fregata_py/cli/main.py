"""The `fregata` command: linear models and lookalike audiences from files."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from fregata_py.cli.arguments import Program, bounded
from fregata_py.cli.runner import run


def _add_training_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("learning")
    group.add_argument("--passes", type=bounded(int, 1), metavar="N", help="the most passes over the data (maxIter)")
    group.add_argument("--reg-param", type=bounded(float, 0), metavar="X", help="the L2 penalty (regParam)")
    group.add_argument("--partitions", type=bounded(int, 1), metavar="N", help="models to average (numPartitions)")
    group.add_argument("--max-features", type=bounded(int, 1), metavar="N", help="weights to keep (maxFeatures)")
    group.add_argument("--solver", choices=["gsa", "gsa-paper"], help="gsa-paper is the rule exactly as published")
    group.add_argument("--seed", type=bounded(int, -(2**63), 2**63 - 1), metavar="N", help="the random seed")


def _params(args: Namespace) -> dict[str, Any]:
    return {
        "maxIter": args.passes,
        "regParam": args.reg_param,
        "numPartitions": args.partitions,
        "maxFeatures": args.max_features,
        "solver": args.solver,
        "seed": args.seed,
    }


def _estimator(args: Namespace, numeric: bool) -> Any:
    from fregata_py.classification import LogisticRegression
    from fregata_py.regression import LinearRegression

    return (LinearRegression if numeric else LogisticRegression)(**_params(args))


def _lookalike(args: Namespace) -> Any:
    from fregata_py.lookalike import Lookalike

    return Lookalike(**_params(args))


def _model_classes() -> list[type]:
    from fregata_py import classification, lookalike, regression

    return [
        classification.LogisticRegressionModel,
        classification.SoftmaxRegressionModel,
        classification.FMClassificationModel,
        regression.LinearRegressionModel,
        regression.GeneralizedLinearRegressionModel,
        regression.FMRegressionModel,
        lookalike.LookalikeModel,
    ]


def _facts(model: Any) -> dict[str, object]:
    summary = model.summary
    return {
        "rows": summary.rows,
        "features": model.numFeatures,
        **({"features pruned": summary.numPruned} if model.getMaxFeatures() else {}),
        "partitions": summary.numPartitions,
        "passes": summary.passes,
        "seconds": f"{summary.seconds:.1f}",
    }


FREGATA = Program(
    name="fregata",
    description="Logistic, softmax and linear regression on LIBSVM, CSV and Parquet files, with nothing to tune.",
    add_training_flags=_add_training_flags,
    estimator=_estimator,
    model_classes=_model_classes,
    facts=_facts,
    lookalike=_lookalike,
)


def main(argv: Sequence[str] | None = None) -> int:
    return run(FREGATA, argv)
