"""The actions, for any `Program`. Results go to standard output, and notes to `note`."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from fregata_py.cli import predictions
from fregata_py.cli.arguments import DECIMALS, HEADERS, SEPARATORS, Program
from fregata_py.core.errors import InputError
from fregata_py.ml.persistence import attachments, load_any
from fregata_py.readers.cells import listed
from fregata_py.readers.encoding import ID, LABEL, QUANTITY, VECTOR, Encoding, Field
from fregata_py.readers.files import read_ids, read_like, read_training
from fregata_py.readers.learning import Choices, Note
from fregata_py.readers.sniffing import Dialect

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

ATTACHMENT = "input"


def train(spark: SparkSession, program: Program, args: Namespace, note: Note) -> None:
    dialect, target = _dialect(args), QUANTITY if args.regression else None
    choices = Choices(args.label, args.ignore, args.categorical, args.zero_based, target, program.keep_gaps)
    data, encoding = read_training(spark, args.file, dialect, choices, note)
    # Read before the fit, so that a mistake in the test file costs no training time.
    test = read_like(spark, args.test, replace(dialect, header=None), encoding, True, note) if args.test else None

    model = program.estimator(args, encoding.target == QUANTITY).fit(data)
    _show(program.facts(model))
    if hasattr(model, "classes"):
        _show({"classes": f"{len(model.classes)} ({listed([encoding.label_name(each) for each in model.classes])})"})
    if args.model:
        _save(model, encoding, args)
        _show({"model": args.model})
    _measure(model, data if test is None else test, "training " if test is None else "test ")


def evaluate(spark: SparkSession, program: Program, args: Namespace, note: Note) -> None:
    model, encoding = _load(spark, program, args.model)
    if encoding.target == ID:
        raise InputError(f"{args.model} was fitted on seeds, so no file has its labels. Its fit printed its AUC.")
    _measure(model, read_like(spark, args.file, _dialect(args), encoding, True, note), "")


def predict(spark: SparkSession, program: Program, args: Namespace, note: Note) -> None:
    model, encoding = _load(spark, program, args.model)
    data = read_like(spark, args.file, _dialect(args), encoding, False, note)
    predictions.write(model, data, encoding, args.output, args.overwrite)


def lookalike(spark: SparkSession, program: Any, args: Namespace, note: Note) -> None:
    choices = Choices(args.id, args.ignore, args.categorical, target=ID)
    data, encoding = read_training(spark, args.file, _dialect(args), choices, note)
    seeds = read_ids(spark, args.seeds, args.seed_id, encoding.label.name, note)
    name = encoding.label.name if encoding.label.name.lower() not in ("", "features", "score") else "id"
    population = data.toDF(name, "features")
    model = program.lookalike(args).setIdCol(name).fit(population, seeds)
    summary, names = model.summary, encoding.feature_names()
    facts = program.facts(model) | {"seeds": summary.seeds, "unknown seeds": summary.unknownSeeds}
    facts["duplicate seeds"] = summary.duplicateSeeds
    if summary.heldOutAUC is not None:
        facts |= {"held-out seeds": summary.heldOutSeeds, "held-out AUC": f"{summary.heldOutAUC:.4f}"}
        facts |= {f"lift in the top {share:.0%}": f"{lift:.1f}" for share, lift in summary.heldOutLift.items()}
    top = [names[each.feature] if names else each.name or str(each.feature) for each in summary.topFeatures]
    facts["top features"] = listed(top, 10)
    if args.model:
        _save(model, encoding, args)
        facts["model"] = args.model
    _show(facts, sys.stdout if args.output else sys.stderr)
    predictions.write_table(model.expand(population, args.size), [name, "score"], args.output, args.overwrite)


ACTIONS = {"train": train, "predict": predict, "evaluate": evaluate, "lookalike": lookalike}


def _save(model: Any, encoding: Encoding, args: Namespace) -> None:
    attachments(model)[ATTACHMENT] = encoding.to_json()
    (model.write().overwrite() if args.overwrite else model.write()).save(args.model)


def _dialect(args: Namespace) -> Dialect:
    return Dialect(SEPARATORS.get(args.separator), HEADERS.get(args.header), DECIMALS.get(args.decimal))


def _load(spark: SparkSession, program: Program, path: str) -> tuple[Any, Encoding]:
    model: Any = load_any(spark, path, program.model_classes())
    saved = attachments(model).get(ATTACHMENT)
    if saved is not None:
        return model, Encoding.from_json(saved)
    # Fitted in Python: Parquet has the columns under the model's names, and readers give the standard ones.
    encoding = Encoding([Field(model.getLabelCol(), LABEL), Field(model.getFeaturesCol(), VECTOR)])
    columns = ("label", "features", "prediction", "probability")
    standard = {model.getParam(f"{name}Col"): name for name in columns if model.hasParam(f"{name}Col")}
    return model.copy(standard), encoding


def _measure(model: Any, data: DataFrame, prefix: str) -> None:
    result = model.evaluate(data)
    if prefix != "training ":
        _show({f"{prefix}rows": result.numInstances})
    _show({prefix + name: f"{value:.4f}" for name, value in _metrics(model, result).items()})


def _metrics(model: Any, result: Any) -> dict[str, float]:
    """What to print of the result of a model's `evaluate`."""
    if not hasattr(model, "classes"):
        return {"RMSE": result.rootMeanSquaredError, "MAE": result.meanAbsoluteError, "R2": result.r2}
    auc = {"AUC": result.areaUnderROC} if len(model.classes) == 2 else {}
    return auc | {"accuracy": result.accuracy, "log-loss": result.logLoss}


def _show(facts: dict[str, object], file: TextIO | None = None) -> None:
    for name, value in facts.items():
        print(f"{name}: {value}", file=file, flush=True)
