"""The `fregata` command: linear models and lookalike audiences from files."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from fregata_py.cli.arguments import Program, bounded, value_of
from fregata_py.cli.runner import run
from fregata_py.core.errors import InputError

_FAMILIES = "gaussian", "binomial", "poisson", "quasipoisson", "negativebinomial", "gamma", "tweedie"
_TWEEDIE_POWER = 1.5  # As in the deep forest. The estimator's own default, MLlib's 0, is least squares.


def _add_training_flags(parser: ArgumentParser, action: str) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--curves", metavar="COLUMNS", action="append", help="give these numbers curves (curveCols)")
    group.add_argument("--cross", metavar="COLUMNS", action="append", help="learn what these mean together (crosses)")
    group.add_argument("--factors", type=bounded(int, 1), metavar="N", help="add factors of this length (factorSize)")
    if action == "train":
        group.add_argument("--family", type=str.lower, choices=_FAMILIES, help="fit a generalized linear model")
        group.add_argument("--link", metavar="NAME", help="such as log or identity (default: the family's own)")
        group.add_argument("--variance-power", type=bounded(float, 0), metavar="X", help="tweedie's (default: 1.5)")
    group = parser.add_argument_group("learning")
    group.add_argument("--passes", type=bounded(int, 1), metavar="N", help="the most passes over the data (maxIter)")
    group.add_argument("--reg-param", type=bounded(float, 0), metavar="X", help="the L2 penalty (regParam)")
    group.add_argument("--partitions", type=bounded(int, 1), metavar="N", help="models to average (numPartitions)")
    group.add_argument("--max-features", type=bounded(int, 1), metavar="N", help="weights to keep (maxFeatures)")
    group.add_argument("--solver", choices=["gsa", "gsa-paper"], help="gsa-paper is the rule exactly as published")
    group.add_argument("--seed", type=bounded(int, -(2**63), 2**63 - 1), metavar="N", help="the random seed")


def _params(args: Namespace) -> dict[str, Any]:
    """Those that the flags set."""
    params = {
        "maxIter": args.passes,
        "regParam": args.reg_param,
        "numPartitions": args.partitions,
        "maxFeatures": args.max_features,
        "solver": args.solver,
        "seed": args.seed,
        "factorSize": args.factors,
    }
    return {name: value for name, value in params.items() if value is not None}


def _estimator(args: Namespace, numeric: bool) -> Any:
    from fregata_py import classification, regression

    _refuse_clashes(args)
    if not numeric:
        return (classification.FMClassifier if args.factors else classification.LogisticRegression)(**_params(args))
    if not (args.factors or args.family or args.link or args.offset):
        return regression.LinearRegression(**_params(args))
    kind = regression.FMRegressor if args.factors else regression.GeneralizedLinearRegression
    power = _TWEEDIE_POWER if args.family == "tweedie" and args.variance_power is None else args.variance_power
    return kind(**_params(args), family=args.family, link=args.link, variancePower=power)


def _refuse_clashes(args: Namespace) -> None:
    """A flag that the chosen model would not use."""
    clashes = {
        "--factors": ["--reg-param", "--solver", "--max-features"],
        "--curves": ["--reg-param", "--max-features"],
        "--family": ["--max-features"],
        "--link": ["--max-features"],
        "--offset": ["--max-features"],
    }
    for flag, others in clashes.items():
        for other in others:
            if value_of(args, flag) and value_of(args, other) is not None:
                raise InputError(f"{other} does not go with {flag}. Leave one out.")
    if args.group and not args.factors:
        raise InputError("--group chooses the rows that are held out from factors. Add --factors, or leave it out.")
    if args.variance_power is not None and args.family != "tweedie":
        raise InputError("--variance-power is for --family tweedie. Add that, or leave it out.")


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


def _has(model: Any, param: str) -> bool:
    return model.hasParam(param) and model.isSet(param)


def _facts(model: Any) -> dict[str, object]:
    summary = model.summary
    return {
        "rows": summary.rows,
        "features": model.numFeatures,
        **({"features pruned": summary.numPruned} if _has(model, "maxFeatures") else {}),
        **(
            {"factors": "kept" if summary.hasFactors else "none, as they gained nothing"}
            if _has(model, "factorSize")
            else {}
        ),
        "partitions": summary.numPartitions,
        "passes": summary.passes,
        "seconds": f"{summary.seconds:.1f}",
    }


FREGATA = Program(
    name="fregata",
    description="Linear models, GLMs and factorization machines on files, with nothing to tune.",
    add_training_flags=_add_training_flags,
    estimator=_estimator,
    quantity_flags=("--family", "--link"),
    model_classes=_model_classes,
    facts=_facts,
    lookalike=_lookalike,
)


def main(argv: Sequence[str] | None = None) -> int:
    return run(FREGATA, argv)
