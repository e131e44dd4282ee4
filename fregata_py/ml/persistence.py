"""Saving and loading stages. `docs/architecture.md` describes the format."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from fregata_py.core.errors import InputError, on_full_disk
from fregata_py.core.rows import Arrays, from_plain, to_plain
from fregata_py.ml.params import Configurable
from fregata_py.storage import generations, store

S = TypeVar("S", bound="Stage")


class Description(NamedTuple):
    """All that a save or a pickle holds."""

    usual: dict[str, Any]
    """Spark's usual metadata."""
    ours: dict[str, Any]
    nested: dict[str, Stage]
    """The stages that params hold."""
    arrays: Arrays


class Stage(Configurable, MLWritable, MLReadable):
    """An estimator or model that saves its params, and whatever `_stored` gives."""

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._attachments: dict[str, Any] = {}

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        """What was learnt: facts that JSON can hold, and arrays of numbers."""
        return {}, {}

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        """The reverse of `_stored`. It must check whatever a kernel will rely on."""

    @classmethod
    def _nested_classes(cls) -> Sequence[type[Stage]]:
        """The classes of the stages that params may hold."""
        return ()

    def write(self) -> MLWriter:
        """A writer; `write().overwrite().save(path)` keeps the old model until the new one is whole."""
        return _Writer(self)

    @classmethod
    def read(cls: type[S]) -> MLReader[S]:
        """A reader for this class."""
        return _Reader(cls)

    def _described(self) -> Description:
        facts, arrays = self._stored()
        params = {param.name: value for param, value in self._paramMap.items()}
        nested = {name: params.pop(name) for name, value in list(params.items()) if isinstance(value, Stage)}
        shaped = {
            name: _from_linalg(params.pop(name)) for name, value in list(params.items()) if hasattr(value, "toArray")
        }
        defaults = {param.name: value for param, value in self._defaultParamMap.items()}
        usual = {"class": _class_name(type(self)), "uid": self.uid, "paramMap": params, "defaultParamMap": defaults}
        ours = {"facts": dict(facts), "attachments": self._attachments} | ({"arrayParams": shaped} if shaped else {})
        return Description(usual, ours, nested, arrays)

    def _adopt(self, found: Description) -> None:
        """The reverse of `_described`."""
        usual, ours, nested, arrays = found
        self._resetUid(usual["uid"])
        defaults = {self.getParam(name): value for name, value in usual["defaultParamMap"].items()}
        self._setDefault(**{param.name: value for param, value in defaults.items() if self.hasDefault(param)})
        shaped = {name: _to_linalg(value) for name, value in dict(ours.get("arrayParams", {})).items()}
        self.setParams(**usual["paramMap"], **nested, **shaped)
        self._attachments = dict(ours["attachments"])
        self._restore(ours["facts"], arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what a save does, as Python's own types, so later releases open it."""
        usual, ours, nested, arrays = self._described()
        state = {"formatVersion": generations.FORMAT_VERSION, "metadata": json.dumps([usual, ours])}
        return self._unpickled, (state | {"nested": nested, "arrays": to_plain(arrays)},)

    @classmethod
    def _unpickled(cls: type[S], state: dict[str, Any]) -> S:
        """Pickles name this method: never rename it."""
        generations.check_version(state["formatVersion"], f"This pickled {cls.__name__}")
        stage, (usual, ours) = cls(), json.loads(state["metadata"])
        stage._adopt(Description(usual, ours, state["nested"], from_plain(state["arrays"])))
        return stage

    def __copy__(self: S) -> S:
        """`Params.copy` shares the fitted parts, and keeps what a pickle leaves out."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other


def attachments(stage: Stage) -> dict[str, Any]:
    """JSON that is saved with a stage, such as the encoding of the file that it was trained on."""
    return stage._attachments


def _from_linalg(value: Any) -> list[Any]:
    """A matrix or a vector. Its numbers are text, since JSON has no infinity."""
    return value.toArray().astype(str).tolist()


def _to_linalg(texts: list[Any]) -> DenseMatrix | DenseVector:
    array = np.array(texts).astype(np.float64)
    return DenseVector(array) if array.ndim == 1 else DenseMatrix(len(array), array.shape[1], array.ravel("F"))


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


class _Writer(MLWriter):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self._stage = stage

    def format(self, source: str) -> MLWriter:
        raise InputError(
            f"A {type(self._stage).__name__} has no format {source!r}: as in MLlib, only LinearRegression has PMML. "
            "Use toONNX() or toSQL(), or save it with no format."
        )

    def save(self, path: str) -> None:
        path = os.fspath(path)
        mend = "Free some space and use write().overwrite().save(path), or choose another path."
        with on_full_disk(f"A disk filled up during the save to {path}. {mend}"):
            self._save(path)

    def _save(self, path: str) -> None:
        spark = self.sparkSession
        usual, ours, nested, arrays = self._stage._described()
        save = generations.Save(spark, path, self.shouldOverwrite)
        try:
            for name, stage in nested.items():
                stage.write().session(spark).save(store.join(save.folder, name))
            manifest = store.write_arrays(spark, store.join(save.folder, "arrays"), arrays)
        except Exception:
            with suppress(Exception):  # No later save would know of this folder, and so none would remove it.
                store.remove(spark, [save.folder])
            raise
        usual |= {"timestamp": round(time.time() * 1000), "sparkVersion": spark.version}
        save.commit(usual, ours | {"manifest": manifest, "nested": list(nested)})


class _Reader(MLReader[S]):
    def __init__(self, kind: type[S]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> S:
        return load_any(self.sparkSession, path, [self._kind])


def load_any(spark: SparkSession, path: str, classes: Sequence[type[S]]) -> S:
    """Load a stage that is of one of these classes."""
    path = os.fspath(path)
    metadata = generations.newest(spark, path)
    saved = str(metadata.get("class"))
    kind = next((kind for kind in classes if _class_name(kind) == saved), None)
    if kind is None:
        name = saved.replace("org.apache.spark", "pyspark")
        raise InputError(f"{path} holds a {name}, not a {classes[0].__name__}. Load it with {name}.load.")
    try:
        stage, ours = kind(), metadata[generations.KEY]
        folder = store.join(path, ours["folder"])
        nested = {name: load_any(spark, store.join(folder, name), stage._nested_classes()) for name in ours["nested"]}
        stage._adopt(
            Description(
                metadata, ours, nested, store.read_arrays(spark, store.join(folder, "arrays"), ours["manifest"])
            )
        )
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"The metadata of {path} is damaged ({error!r:.200}). Restore a good copy.") from None
    return stage
