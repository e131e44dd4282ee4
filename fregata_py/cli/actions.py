"""The actions, for any `Program`. Results go to standard output, and notes to `note`."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from fregata_py.audience.report import lift_facts
from fregata_py.cli import column_flags, predictions
from fregata_py.cli.arguments import DECIMALS, HEADERS, SEPARATORS, Program, value_of
from fregata_py.core.errors import InputError
from fregata_py.ml.model import encoder_of, names_of, upgrade
from fregata_py.ml.persistence import attachments, load_any
from fregata_py.readers.cells import listed
from fregata_py.readers.doubts import Note
from fregata_py.readers.files import DataFile
from fregata_py.readers.schema import (
    ID,
    LABEL,
    OFFSET,
    QUANTITY,
    VECTOR,
    WEIGHT,
    Field,
    FileSchema,
    encoder_of_version_1,
)
from fregata_py.readers.sniffing import Dialect

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

ATTACHMENT = "input"
_MOST_MEASURED_ROWS = 250_000  # To parse and score more for the training metrics would take about as long as the fit.
_SAMPLED_ROWS = 100_000


def train(spark: SparkSession, program: Program, args: Namespace, note: Note) -> None:
    is_numeric = any(value_of(args, flag) for flag in ("--regression", "--offset", *program.quantity_flags))
    program.estimator(args, is_numeric)  # Flags that clash are refused before the data is read.
    choices = column_flags.choices(args, QUANTITY if is_numeric else None)
    file = DataFile(spark, args.file, _dialect(args), note)
    data, schema = file.for_training(choices)
    # Read before the fit, so that a mistake in the test file costs no training time.
    test_dialect = replace(_dialect(args), header=None)
    test = DataFile(spark, args.test, test_dialect, note).like(schema, labelled=True) if args.test else None

    model = program.estimator(args, schema.target == QUANTITY).setParams(**column_flags.params(args, schema)).fit(data)
    _show(program.facts(model))
    if hasattr(model, "classes"):
        _show({"classes": f"{len(model.classes)} ({listed(predictions.class_names(model))})"})
    if args.model:
        _save(model, schema, args)
        _show({"model": args.model})
    if test is not None:
        _measure(model, test, "test ")
        return
    rows = model.summary.rows
    if rows > _MOST_MEASURED_ROWS and (sample := file.sample(schema, _SAMPLED_ROWS / rows)) is not None:
        note(f"The training metrics are those of about {_SAMPLED_ROWS:,} rows, taken at random. `evaluate` takes all.")
        data = sample
    _measure(model, data, "training ")


def evaluate(spark: SparkSession, program: Program, args: Namespace, note: Note) -> None:
    _measure(*_loaded(spark, program, args, True, note), "")


def predict(spark: SparkSession, program: Program, args: Namespace, note: Note) -> None:
    predictions.write(*_loaded(spark, program, args, False, note), args.output, args.overwrite)


def lookalike(spark: SparkSession, program: Any, args: Namespace, note: Note) -> None:
    population, schema = DataFile(spark, args.file, _dialect(args), note).for_training(column_flags.choices(args, ID))
    seeds = DataFile(spark, args.seeds, Dialect(encoding=args.encoding), note).ids(args.seed_id, schema.label.name)
    model = program.lookalike(args).setParams(**column_flags.params(args, schema)).fit(population, seeds)
    summary = model.summary
    facts = program.facts(model) | {"seeds": summary.seeds, "unknown seeds": summary.unknownSeeds}
    facts["duplicate seeds"] = summary.duplicateSeeds
    if summary.heldOutAUC is not None:
        facts |= {"held-out seeds": summary.heldOutSeeds, "held-out AUC": f"{summary.heldOutAUC:.4f}"}
        facts |= lift_facts(summary)
    facts["top features"] = listed([each.name or str(each.feature) for each in summary.topFeatures], 10)
    if args.model:
        _save(model, schema, args)
        facts["model"] = args.model
    _show(facts, sys.stdout if args.output else sys.stderr)
    name = schema.label.name if schema.label.name.lower() not in ("", "score") else "id"
    predictions.write_table(model.expand(population, args.size), [name, "score"], args.output, args.overwrite)


def export(spark: SparkSession, program: Program, args: Namespace, note: Note) -> None:
    model = _model(spark, program, args)
    classes = dict(zip(predictions.class_names(model), getattr(model, "classes", []), strict=True))
    try:
        if args.format == "onnx":
            content = model.toONNX().SerializeToString()
        else:
            chosen = classes.get(args.probability_of, args.probability_of)
            content = f"{model.toSQL(args.dialect or 'spark', chosen)}\n".encode()
    except (ValueError, ImportError) as error:  # Each names what to do instead.
        raise InputError(str(error)) from None
    if args.output is None:
        print(content.decode(), end="")
    else:
        Path(args.output).parent.mkdir(parents=True, exist_ok=True)
        Path(args.output).write_bytes(content)


ACTIONS = {"train": train, "predict": predict, "evaluate": evaluate, "lookalike": lookalike, "export": export}


def _save(model: Any, schema: FileSchema, args: Namespace) -> None:
    attachments(model)[ATTACHMENT] = schema.to_json()
    (model.write().overwrite() if args.overwrite else model.write()).save(args.model)


def _dialect(args: Namespace) -> Dialect:
    layout = SEPARATORS.get(args.separator), HEADERS.get(args.header), DECIMALS.get(args.decimal)
    return Dialect(*layout, args.dates, args.encoding)


def _loaded(
    spark: SparkSession, program: Program, args: Namespace, labelled: bool, note: Note
) -> tuple[Any, DataFrame]:
    """The model, and the file's rows as it takes them."""
    model = _model(spark, program, args)
    file = DataFile(spark, args.file, _dialect(args), note)
    if (saved := attachments(model).get(ATTACHMENT)) is not None:
        schema = FileSchema.from_json(saved)
        if labelled and schema.target == ID:
            raise InputError(f"{args.model} was fitted on seeds, so no file has its labels. Its fit printed its AUC.")
        return model, file.like(schema, labelled)

    # It was fitted in Python, so a file has its columns under the model's names.
    encoder = encoder_of(model)
    if encoder and file.is_parquet:
        return model, file.as_parquet()
    texts = [each for each in getattr(model, "classes", []) if isinstance(each, str)]
    names = names_of(model)
    others = [Field(names.label, LABEL, texts or None)]
    others += [Field(name, role) for name, role in [(names.offset, OFFSET), (names.weight, WEIGHT)] if name]
    if encoder:
        return model, file.like(FileSchema.of_model(others, encoder), labelled)
    schema = FileSchema([*others, Field(names.features, VECTOR)])
    return model.setParams(featuresCol="features", **schema.params), file.like(schema, labelled)


def _model(spark: SparkSession, program: Program, args: Namespace) -> Any:
    model: Any = load_any(spark, args.model, program.model_classes())
    if (saved := attachments(model).get(ATTACHMENT)) is not None:
        schema = FileSchema.from_json(saved)
        if saved.get("version") == 1:
            upgrade(model, None if schema.takes_vectors else encoder_of_version_1(saved, schema), schema.label.values)
            model.setParams(**schema.params)
    return model


def _measure(model: Any, data: DataFrame, prefix: str) -> None:
    result = model.evaluate(data)
    if prefix != "training ":
        _show({f"{prefix}rows": result.numInstances})
    _show({prefix + name: f"{value:.4f}" for name, value in _metrics(model, result).items()})


def _metrics(model: Any, result: Any) -> dict[str, float]:
    """What to print of the result of a model's `evaluate`."""
    if hasattr(result, "deviance"):
        return {"mean deviance": result.deviance / result.numInstances}
    if not hasattr(model, "classes"):
        return {"RMSE": result.rootMeanSquaredError, "MAE": result.meanAbsoluteError, "R2": result.r2}
    auc = {"AUC": result.areaUnderROC} if len(model.classes) == 2 else {}
    return auc | {"accuracy": result.accuracy, "log-loss": result.logLoss}


def _show(facts: dict[str, object], file: TextIO | None = None) -> None:
    for name, value in facts.items():
        print(f"{name}: {value}", file=file, flush=True)
