"""Which save at a path counts, and how a new one takes its place. `docs/architecture.md` describes the format.

Nothing here needs a rename, a lock or a delete, which object stores and Spark Connect may lack.
"""

from __future__ import annotations

import json
import re
import time
import uuid
import warnings
import zlib
from typing import Any

from pyspark.sql import SparkSession

from fregata_py.core.errors import InputError
from fregata_py.storage import store

FORMAT_VERSION = 5
KEY = "fregata"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{12}")
_CLAIM, _WITHDRAWN = "claim", "withdrawn"
_CLAIM_SECONDS = 60.0

Metadata = dict[str, Any]


def check_version(version: Any, what: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{what} has format version {version!r:.20}, but this release reads up to version {FORMAT_VERSION}. "
            "Upgrade fregata-py."
        )


def sealed(ours: Metadata) -> Metadata:
    """Our part of the metadata, with the checksum of the rest of it."""
    rest = json.loads(json.dumps({key: value for key, value in ours.items() if key != "crc32"}))
    return rest | {"crc32": zlib.crc32(json.dumps(rest, sort_keys=True).encode())}


def _generation(metadata: Metadata | None) -> int | None:
    """0 for one of Spark's own stages, and None for a file that is damaged or is no stage's."""
    ours = (metadata or {}).get(KEY)
    if not isinstance(ours, dict):
        return 0 if metadata and str(metadata.get("class")).startswith(("org.apache.spark.", "pyspark.")) else None
    if isinstance(version := ours.get("formatVersion"), int) and version > FORMAT_VERSION:
        return 1 << 62  # The newest, whatever it holds, so that a load asks for an upgrade.
    intact = sealed(ours)["crc32"] == ours.get("crc32") if version != 1 or "crc32" in ours else True
    named = isinstance(ours.get("folder"), str) and _DATA_FOLDER.fullmatch(ours["folder"])
    generation = ours.get("generation")
    return generation if intact and named and isinstance(generation, int) and generation > 0 else None


def _replaced_by(metadata: Metadata) -> list[str]:
    names = metadata[KEY].get("replaces") if _generation(metadata) else None
    return list(map(str, names)) if isinstance(names, list) else []


def newest(spark: SparkSession, path: str) -> Metadata:
    """The metadata of the last save. A file that cannot be read might be that one, so it is never passed over."""
    found = store.read_json(spark, store.join(path, "metadata"))
    if not found:
        raise InputError(f"There is no saved model at {path}: its metadata is missing or damaged. Check the path.")
    sound = {name: each for name, each in found.items() if each and _generation(each) is not None}
    replaced = {name for each in sound.values() for name in _replaced_by(each)}
    current = sorted(sound.keys() - replaced, key=lambda name: (_generation(sound[name]), name))
    last = sound[current[-1]] if current else {}
    ours = last[KEY] if _generation(last) else {}
    if "formatVersion" in ours:
        check_version(ours["formatVersion"], path)
    for name in sorted(found.keys() - sound.keys() - replaced):
        raise InputError(
            f"The metadata of {path} is damaged or could not be read ({name}). Try again, or restore a good copy."
        )
    if ours and store.has_mark(spark, store.join(path, ours["folder"]), _WITHDRAWN):
        raise InputError(
            f"The model at {path} was overwritten, but the newer metadata is missing. Restore a good copy."
        )
    return last


class Save:
    """Data goes to a new folder, and a new metadata file commits it. Only then is the old save removed."""

    def __init__(self, spark: SparkSession, path: str, overwrite: bool) -> None:
        self._spark, self._path, self._home = spark, path, store.join(path, "metadata")
        self._name = f"data-{uuid.uuid4().hex[:12]}"
        self.folder = store.join(path, self._name)
        self._old = store.read_json(spark, self._home) if overwrite else {}
        if not overwrite and not (store.files(spark, path) is None and self._claim()):
            raise InputError(f"{path} already exists. Use write().overwrite().save(path), or another path.")

    def _claim(self) -> bool:
        """Whether the new path is ours. Each saver leaves a mark and then looks, so of two at once, one sees the other.

        One that sees a mark with a lower name gives way. One that sees only higher names waits for them to.
        """
        store.mark(self._spark, self.folder, _CLAIM)
        deadline = time.monotonic() + _CLAIM_SECONDS
        while rivals := store.marked(self._spark, self._path, _CLAIM) - {self._name}:
            if min(rivals) < self._name or store.files(self._spark, self._home) or time.monotonic() > deadline:
                store.clear(self._spark, self.folder, _WITHDRAWN)
                return False
            time.sleep(0.2)
        return True

    def commit(self, metadata: Metadata, ours: Metadata) -> None:
        spark, old = self._spark, {name: each for name, each in self._old.items() if _generation(each) is not None}
        generation = 1 + max((_generation(each) or 0 for each in old.values()), default=0)
        head = {"formatVersion": FORMAT_VERSION, "generation": generation, "folder": self._name}
        store.append_json(spark, self._home, metadata | {KEY: sealed(head | {"replaces": sorted(self._old)} | ours)})

        folders = {str(each[KEY].get("folder")) for each in old.values() if each and _generation(each)}
        left = store.remove(spark, [store.join(self._home, name) for name in old])
        for folder in (store.join(self._path, name) for name in sorted(folders) if _DATA_FOLDER.fullmatch(name)):
            if not store.has_mark(spark, folder, _WITHDRAWN):
                left += store.clear(spark, folder, _WITHDRAWN)
        if left:
            warnings.warn(f"The new save is whole. These old files can be deleted: {', '.join(left)}", stacklevel=3)
