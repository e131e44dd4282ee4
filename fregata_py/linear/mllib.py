"""A linear model as one of MLlib's own, which scores in the JVM."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.ml import classification, regression
from pyspark.ml.linalg import DenseMatrix, DenseVector, MatrixUDT, VectorUDT
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from fregata_py.arrow import labels
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import KINDS
from fregata_py.core.rows import Array
from fregata_py.optim.glm import LINKS
from fregata_py.spark import jvm, session
from fregata_py.storage import store

_MOST_WEIGHTS, _MOST_ON_CONNECT = 1 << 25, 1 << 23
_SHARED = "featuresCol", "labelCol", "predictionCol", "rawPredictionCol", "probabilityCol", "regParam", "fitIntercept"
_GLM = "family", "link", "variancePower", "linkPower", "offsetCol", "linkPredictionCol"
_INSTEAD = "Use transform, or toLocal()."

Path = str | os.PathLike[str] | None


def classifier(model: Any, path: Path) -> Any:
    _check_classes(model)
    return by_position(model, path)


def _check_classes(model: Any) -> None:
    if model.classes != list(range(model.numClasses)) and not model._encoder:
        raise InputError(
            f"MLlib predicts the labels 0 to {model.numClasses - 1}, but this has {labels.listed(model.classes)}. "
            "Renumber them with StringIndexer and fit again, or use toLocal()."
        )


def by_position(model: Any, path: Path = None) -> Any:
    """It predicts a class's position among the model's classes."""
    weights, cuts = _weights(model), model._checked_thresholds(model.numClasses)
    matrix, multinomial = DenseMatrix(len(weights), model.numFeatures, weights.ravel(), True), len(weights) > 1
    fields = {
        "numClasses": (T.IntegerType(), model.numClasses),
        "numFeatures": (T.IntegerType(), model.numFeatures),
        "interceptVector": (VectorUDT(), model.interceptVector),
        "coefficientMatrix": (MatrixUDT(), matrix),
        "isMultinomial": (T.BooleanType(), multinomial),
    }
    params = {"threshold": model.getThreshold()} if not multinomial else {}
    if multinomial and cuts is not None:
        params = {"thresholds": cuts.tolist()}
    order = "coefficientMatrix", "interceptVector", "numClasses", "isMultinomial"
    return _model(classification.LogisticRegressionModel, fields, order, _params(model) | params, path)


def regressor(model: Any, path: Path) -> Any:
    fields = {
        "intercept": (T.DoubleType(), model.intercept),
        "coefficients": (VectorUDT(), DenseVector(_weights(model)[0])),
        "scale": (T.DoubleType(), model.scale),
    }
    order = "coefficients", "intercept", "scale"
    return _model(regression.LinearRegressionModel, fields, order, _params(model), path)


def generalized(model: Any, path: Path) -> Any:
    """MLlib has no negative binomial or quasi-Poisson family. Its Poisson model predicts the same."""
    fields = {
        "intercept": (T.DoubleType(), model.intercept),
        "coefficients": (VectorUDT(), DenseVector(_weights(model)[0])),
    }
    params = _params(model) | {name: value for name in _GLM if (value := model._given(name)) is not None}
    if model.getFamily().lower() in ("negativebinomial", "quasipoisson"):
        params["family"] = "poisson"
    if model.getFamily().lower() != "tweedie":  # MLlib's model cannot be printed with no link.
        params.setdefault("link", LINKS[model.getFamily().lower()][0])
    else:  # MLlib ignores its link's name.
        params.pop("link", None)
        params["linkPower"] = float(model._scorer.glm.link)
    return _model(regression.GeneralizedLinearRegressionModel, fields, ("coefficients", "intercept"), params, path)


def factorized(model: Any, path: Path) -> Any:
    """MLlib's factorization machines have no family or offset."""
    is_classifier = hasattr(model, "classes")
    if is_classifier:
        _check_classes(model)
    elif model._scorer.glm.link != 1 or model.getOffsetCol():
        raise InputError(f"MLlib's FMRegressionModel has no link or offset. {_INSTEAD}")
    fields = {
        "intercept": (T.DoubleType(), model.intercept),
        "linear": (VectorUDT(), DenseVector(_weights(model, True)[0])),
        "factors": (MatrixUDT(), model.factors),
    }
    params = _params(model) | {"factorSize": fields["factors"][1].numCols, "fitLinear": True, "fitIntercept": True}
    params |= {"thresholds": model._checked_thresholds(2).tolist()} if is_classifier else {}
    kind = classification.FMClassificationModel if is_classifier else regression.FMRegressionModel
    return _model(kind, fields, list(fields), params, path)


def _params(model: Any) -> dict[str, Any]:
    return {name: model.getOrDefault(name) for name in _SHARED if model.hasParam(name) and model.isDefined(name)}


def _weights(model: Any, takes_factors: bool = False) -> Array:
    """Dense, since MLlib walks the whole of a sparse model for every row."""
    if model._keys or model._encoder:
        kind = "featuresCols" if model._encoder else KINDS[model._keys]
        raise InputError(f"MLlib takes only vectors, but this model was trained on {kind}. {_INSTEAD}")
    if model._state.interactions and not takes_factors:
        raise InputError(f"This model has factors, which MLlib's logistic model lacks. {_INSTEAD}")
    count = np.int64(model.numFeatures) * model._state.outputs
    most = _MOST_ON_CONNECT if session.is_connect(SparkSession.active()) else _MOST_WEIGHTS
    if count > most:
        raise InputError(f"MLlib would hold {count:,} dense weights, and the limit here is {most:,}. {_INSTEAD}")
    return model._state.dense(model.numFeatures)


def _model(
    kind: Any,
    fields: dict[str, tuple[T.DataType, Any]],
    order: Sequence[str],
    params: dict[str, Any],
    path: Path,
) -> Any:
    """Made in the JVM where that is in reach, or through its saved form.

    `fields` are the columns of the saved form, and `order` names those that the JVM's constructor takes.
    """
    spark, uid = SparkSession.active(), f"{kind.__name__}_{uuid.uuid4().hex[:12]}"
    name = f"{kind.__module__.replace('pyspark', 'org.apache.spark')}.{kind.__name__}"
    if path is None:
        if session.is_connect(spark):
            raise InputError("On Spark Connect, MLlib can only load a model. Give toMLlib a path that Spark can write.")
        return jvm.mllib_model(kind, name, uid, *(fields[each][1] for each in order))._set(**params)
    path = os.fspath(path)
    if store.files(spark, path) is not None:
        raise InputError(f"{path} already exists. Choose another path.")
    schema = T.StructType([T.StructField(column, each) for column, (each, _) in fields.items()])
    row = tuple(value for _, value in fields.values())
    spark.createDataFrame([row], schema).coalesce(1).write.parquet(store.join(path, "data"))
    facts = {"class": name, "timestamp": round(time.time() * 1000), "sparkVersion": spark.version, "uid": uid}
    store.append_json(spark, store.join(path, "metadata"), facts | {"paramMap": params, "defaultParamMap": {}})
    return kind.load(path)
