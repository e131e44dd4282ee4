"""Getting a model to the workers, where it is decoded once."""

from __future__ import annotations

import pickle
import tempfile
import uuid
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fregata_py.spark.session import is_connect

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")

MESSAGE_BYTES = 32 << 20
"""The most that goes inside a Connect request, whose limit is 128 MB. More is uploaded as a file, in chunks."""
_LASTING_BYTES = 256 << 10
"""The same for a model in a `transform`, since a user's plan can hold any number of those."""
_TASK_BYTES = 64 << 10
_KEPT = 4

_decoded: OrderedDict[str, Any] = OrderedDict()


class Broadcast(Generic[T]):
    """A handle that a task's function can capture."""

    def __init__(self, spark: SparkSession, value: T, lasting: bool = False) -> None:
        self._name = f"fregata-{uuid.uuid4().hex}"
        self._data: bytes | None = None
        self._broadcast: Any = None
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._size = len(data)
        in_request = _LASTING_BYTES if lasting else MESSAGE_BYTES
        if len(data) <= (in_request if is_connect(spark) else _TASK_BYTES):
            self._data = data
        elif is_connect(spark):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, self._name)
                path.write_bytes(data)
                spark.addArtifact(str(path), file=True)
        else:
            self._broadcast = spark.sparkContext.broadcast(data)

    def get(self) -> T:
        """On a worker: the value, which is shared between tasks and must not be changed."""
        if self._name not in _decoded:
            while len(_decoded) >= _KEPT:
                _decoded.popitem(last=False)
            _decoded[self._name] = self.own_copy()
        _decoded.move_to_end(self._name)
        return _decoded[self._name]

    def own_copy(self) -> T:
        """As `get`, but the worker does not keep it for later tasks."""
        return pickle.loads(self._bytes())

    def _bytes(self) -> bytes:
        if self._data is not None:
            return self._data
        if self._broadcast is not None:
            return self._broadcast.value
        from pyspark import SparkFiles

        path = Path(SparkFiles.get(self._name))
        if not path.exists():
            # A stream runs in a clone of the session. Spark puts the file in the clone's folder, but gives the worker
            # the folder above. Another clone's copy may still be arriving.
            copies = path.parent.glob(f"*/{self._name}")
            path = next((copy for copy in copies if copy.stat().st_size == self._size), path)
        return path.read_bytes()

    def __enter__(self) -> Broadcast[T]:
        return self

    def __exit__(self, *_: object) -> None:
        if self._broadcast is not None:
            self._broadcast.destroy()
