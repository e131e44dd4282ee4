"""Saving and loading stages. `docs/architecture.md` describes the format."""

from __future__ import annotations

import os
import re
import time
import uuid
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from fregata_py._csr import Arrays
from fregata_py._errors import InputError
from fregata_py.engine import store
from fregata_py.engine.params import Configurable

FORMAT_VERSION = 1
_KEY = "fregata"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{12}")

S = TypeVar("S", bound="Stage")


class Stage(Configurable, MLWritable, MLReadable):
    """An estimator or model that saves its params, and whatever `_stored` gives."""

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._attachments: dict[str, Any] = {}  # JSON that is kept with the stage, such as a file's encoding.

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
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


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _generation(metadata: dict[str, Any]) -> int:
    ours = metadata.get(_KEY)
    return ours["generation"] if isinstance(ours, dict) and isinstance(ours.get("generation"), int) else 0


class _Writer(MLWriter):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        """Arrays go to a new folder, and a new metadata file commits them. Only then is the old save removed."""
        spark, stage, path = self.sparkSession, self._stage, os.fspath(path)
        home = store.join(path, "metadata")
        old_files, old = [], []
        if store.files(spark, path) is not None:
            if not self.shouldOverwrite:
                raise InputError(f"{path} already exists. Use write().overwrite().save(path), or another path.")
            old_files, old = store.files(spark, home) or [], list(store.read_json(spark, home).values())

        facts, arrays = stage._stored()
        folder = f"data-{uuid.uuid4().hex[:12]}"
        params = {param.name: value for param, value in stage._paramMap.items()}
        nested = [name for name, value in params.items() if isinstance(value, Stage)]
        for name in nested:
            params.pop(name).write().session(spark).save(store.join(path, f"{folder}/{name}"))
        metadata = {
            "class": _class_name(type(stage)),
            "timestamp": round(time.time() * 1000),
            "sparkVersion": spark.version,
            "uid": stage.uid,
            "paramMap": params,
            "defaultParamMap": {param.name: value for param, value in stage._defaultParamMap.items()},
            _KEY: {
                "formatVersion": FORMAT_VERSION,
                "generation": 1 + max(map(_generation, old), default=0),
                "folder": folder,
                "manifest": store.write_arrays(spark, store.join(path, f"{folder}/arrays"), arrays),
                "nested": nested,
                "facts": facts,
                "attachments": stage._attachments,
            },
        }
        store.append_json(spark, home, metadata)

        folders = [str(each[_KEY].get("folder")) for each in old if _generation(each)]
        stale = [store.join(path, name) for name in folders if _DATA_FOLDER.fullmatch(name)]
        left = store.remove(spark, [*map(unquote, old_files), *stale])
        if left:
            warnings.warn(f"The new save is whole. These old files can be deleted: {', '.join(left)}", stacklevel=2)


class _Reader(MLReader[S]):
    def __init__(self, kind: type[S]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> S:
        return load_any(self.sparkSession, path, [self._kind])


def load_any(spark: SparkSession, path: str, classes: Sequence[type[S]]) -> S:
    """Load a stage that is of one of these classes."""
    path = os.fspath(path)
    metadata = max(store.read_json(spark, store.join(path, "metadata")).values(), key=_generation, default=None)
    if metadata is None:
        raise InputError(f"There is no saved model at {path}: its metadata is missing or damaged. Check the path.")
    saved = str(metadata.get("class"))
    kind = next((kind for kind in classes if _class_name(kind) == saved), None)
    if kind is None:
        name = saved.replace("org.apache.spark", "pyspark")
        raise InputError(f"{path} holds a {name}, not a {classes[0].__name__}. Load it with {name}.load.")
    try:
        return _restored(spark, path, kind(), metadata)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"The metadata of {path} is damaged ({error!r:.200}). Restore a good copy.") from None


def _restored(spark: SparkSession, path: str, stage: S, metadata: dict[str, Any]) -> S:
    ours = metadata[_KEY]
    if ours["formatVersion"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {ours['formatVersion']}, but this release reads version {FORMAT_VERSION}. "
            "Upgrade fregata-py."
        )
    if not _DATA_FOLDER.fullmatch(ours["folder"]):
        raise ValueError("the data folder's name is not ours")
    folder = store.join(path, ours["folder"])
    stage._resetUid(metadata["uid"])
    defaults = metadata["defaultParamMap"]
    stage._setDefault(**{stage.getParam(name).name: value for name, value in defaults.items()})
    stage.setParams(**metadata["paramMap"])
    for name in ours["nested"]:
        stage.set(stage.getParam(name), load_any(spark, store.join(folder, name), stage._nested_classes()))
    stage._attachments = dict(ours["attachments"])
    stage._restore(ours["facts"], store.read_arrays(spark, store.join(folder, "arrays"), ours["manifest"]))
    return stage
