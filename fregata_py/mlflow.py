"""Logging a model to MLflow, with all that it needs to load on a machine that has never had this package."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from importlib import metadata, resources
from numbers import Real
from pathlib import Path
from typing import Any

from fregata_py.columns.terms import PROSE, TEXT
from fregata_py.core.errors import InputError
from fregata_py.serving import pyfunc
from fregata_py.serving.pyfunc import PyfuncModel

__all__ = ["log_model"]

_PACKAGES = "fregata_py", "deepforest_spark", "nodesel"
_LIBRARIES = "numpy", "scipy", "scikit-learn", "pyarrow", "numba", "pandas", "threadpoolctl", "tqdm"
_FIT_METRICS = "rows", "seconds"
_METRICS = "accuracy", "logLoss", "areaUnderROC", "areaUnderPR", "rootMeanSquaredError", "meanAbsoluteError", "r2"
_GLM_METRICS = "deviance", "aic"
_LONGEST_PARAM = 6000  # MLflow's limit, in characters.


def log_model(model: Any, name: str = "model", *, test: Any = None, time_zone: str | None = None, **more: Any) -> Any:
    """Log a model with its signature, params, metrics and this package's code. It gives MLflow's `ModelInfo`.

    Parameters
    ----------
    model
        A fitted Spark model or local estimator, which is then served with no JVM. Or a `PipelineModel`, which gets
        MLflow's `spark` flavour, and no signature or metrics.
    name
        The model's name in the active run. With no active run, it gets a run of its own.
    test
        A labelled DataFrame, on which a Spark model's `test_` metrics are measured.
    time_zone
        That of the times which requests give with none, as for `with_time_zone`.
    more
        For MLflow's own `log_model`, such as `registered_model_name`, `input_example` or `extra_pip_requirements`.

    Examples
    --------
    >>> from fregata_py.classification import LogisticRegression
    >>> rows = spark.range(300).selectExpr("string(id % 3) AS town", "id % 3 = 0 AS label")
    >>> log_model(LogisticRegression(featuresCols=["town"]).fit(rows)).signature.outputs.input_names()
    ['prediction', 'probability']
    """
    import mlflow

    if test is not None and not hasattr(model, "evaluate"):
        raise InputError(f"test needs one of this package's Spark models, but this is a {type(model).__name__}.")
    with tempfile.TemporaryDirectory() as folder:
        if hasattr(model, "stages"):
            flavour, options, libraries = mlflow.spark, {"spark_model": model}, ["pyspark", *_LIBRARIES]
        else:
            flavour, options, libraries = mlflow.pyfunc, _as_pyfunc(model, time_zone, Path(folder)), list(_LIBRARIES)
        # Left to itself, MLflow would list this package by name, and a public index would be asked for it.
        requirements = [f"{each}=={metadata.version(each)}" for each in libraries]
        options["pip_requirements"] = requirements + list(more.pop("extra_pip_requirements", None) or ())
        options["code_paths"] = _copied_packages(Path(folder)) + list(more.pop("code_paths", None) or ())
        options["name" if "name" in inspect.signature(flavour.log_model).parameters else "artifact_path"] = name
        metrics = _metrics(model, test)
        prefix = "" if name == "model" else f"{name}."  # So that a run can hold several models.
        with nullcontext() if mlflow.active_run() else mlflow.start_run():
            logged = flavour.log_model(**options | more)
            mlflow.log_params({prefix + key: str(value)[:_LONGEST_PARAM] for key, value in _params(model).items()})
            owner = {"model_id": logged.model_id} if getattr(logged, "model_id", None) else {}
            mlflow.log_metrics({prefix + key: value for key, value in metrics.items()}, **owner)
    return logged


def _as_pyfunc(model: Any, time_zone: str | None, folder: Path) -> dict[str, Any]:
    if hasattr(model, "toLocal"):
        estimator, features = model.toLocal(), model.getFeaturesCol()
    elif hasattr(model, "to_onnx"):
        estimator, features = model, "features"
    else:
        raise InputError(
            f"log_model takes a fitted model of this package or a PipelineModel, not a {type(model).__name__}."
        )
    wrapper = PyfuncModel(estimator.with_time_zone(time_zone) if time_zone else estimator, features)
    signature = _signature(wrapper)
    wrapper.save(folder / "model.pickle")
    return {"loader_module": pyfunc.__name__, "data_path": str(folder / "model.pickle"), "signature": signature}


def _signature(wrapper: PyfuncModel) -> Any:
    """Only text has a type among the inputs, and the model checks the others itself.

    MLflow refuses a `long` for a `double`, cuts a fraction off for a `long`, and refuses a time that has a zone.
    """
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Schema

    served = wrapper.served
    inputs: dict[str, Any] = {}
    for column in served.encoder.design.columns if served.encoder else ():
        if column.is_field:
            inputs[column.name.partition(".")[0]] = AnyType()
        else:
            inputs[column.name] = DataType.string if column.kind in (TEXT, PROSE) else AnyType()
    inputs = inputs or dict.fromkeys(wrapper.matrix_columns or [served.features], AnyType())
    if served.offset:
        inputs.setdefault(served.offset, AnyType())

    outputs: dict[str, Any] = {"prediction": DataType.double}
    if served.classes:
        label_types = {str: DataType.string, bool: DataType.boolean, int: DataType.long, float: DataType.double}
        outputs = {
            "prediction": label_types.get(type(served.classes[0]), DataType.datetime),
            "probability": Array(DataType.double),
        }
    elif wrapper.has_intervals:
        outputs |= {"lower": DataType.double, "upper": DataType.double}

    def schema(types: dict[str, Any]) -> Schema:
        return Schema([ColSpec(kind, name) for name, kind in types.items()])

    return ModelSignature(schema(inputs), schema(outputs))


def _copied_packages(folder: Path) -> list[str]:
    """Their source alone: compiled kernels are for this machine's processor."""

    def copy(source: Any, target: Path) -> None:
        target.mkdir()
        for child in source.iterdir():
            if child.name.endswith(".py"):
                (target / child.name).write_bytes(child.read_bytes())
            elif child.is_dir() and child.name != "__pycache__":
                copy(child, target / child.name)

    for package in _PACKAGES:
        copy(resources.files(package), folder / package)  # This also reads a zip that came by --py-files.
    return [str(folder / package) for package in _PACKAGES]


def _params(model: Any) -> dict[str, Any]:
    """Those that have a value."""
    if hasattr(model, "stages"):
        stages = enumerate(model.stages)
        return {f"{at}.{key}": value for at, stage in stages for key, value in _params(stage).items()}
    if hasattr(model, "get_params"):
        values = model.get_params()
    else:
        values = {param.name: value for param, value in model.extractParamMap().items()}
    return {"class": type(model).__name__} | {key: value for key, value in values.items() if value is not None}


def _metrics(model: Any, test: Any) -> dict[str, float]:
    """A model that was loaded no longer has its training rows, and a local estimator has no summary."""
    if not hasattr(model, "toLocal"):
        return {}
    names = *_METRICS, *_GLM_METRICS
    found = _numbers(model.summary, _FIT_METRICS, "") | _numbers(model.summary, names, "training_")
    return found if test is None else found | _numbers(model.evaluate(test), names, "test_")


def _numbers(source: Any, names: Iterable[str], prefix: str) -> dict[str, float]:
    found = {}
    for name in names:
        with suppress(AttributeError, InputError):  # This kind of model has no such metric.
            if isinstance(value := getattr(source, name), Real):
                found[prefix + name] = float(value)
    return found
