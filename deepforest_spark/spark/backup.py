"""Where a fit keeps its blocks and layers: in Spark's cache, or under `checkpointDir`, to be resumed from.

`docs/deep-forest-algorithm.md` describes the format.
"""

from __future__ import annotations

import hashlib
import json
import re
import uuid
import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from deepforest_spark.blocks import parts
from deepforest_spark.cascade.runner import StoredStep
from deepforest_spark.spark import batches, jobs
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Arrays
from fregata_py.spark import caching, jvm, session
from fregata_py.storage import generations, store

FORMAT_VERSION = 4
_BEFORE_3 = {"numBoosters": 0, "selectMembers": False, "shareRows": False}
_BEFORE_4 = {"linearMember": False, "exactContributions": False, "loss": "squaredError"}
"""What the fits of older backups did, for which there was then no param."""
_MANIFESTS = "deep-forest-manifests"
_FOLDER = re.compile(r"[a-z0-9-]+")


def has_plain_times(spark: SparkSession, home: str) -> bool:
    """Whether a fit would resume a backup of format 1 to 3, whose blocks hold times as `Style.plain_times` says."""
    with store.reading(home, sign="/deep-forest-"):
        found = [each for each in store.read_json(spark, store.join(home, _MANIFESTS)).values() if each]
    finished = [each.get("run") for each in found if each.get("step") == "finished"]
    return any(each.get("formatVersion") in (1, 2, 3) and each.get("run") not in finished for each in found)


class CachedSteps(ExitStack):
    """Step 0 is the blocks, and step n is layer n."""

    def __init__(self) -> None:
        super().__init__()
        self.done: list[StoredStep] = []
        """The steps that an earlier fit committed."""
        self._steps: dict[int, ExitStack] = {}

    def holder(self, step: int) -> ExitStack:
        """What is entered here lasts as long as the step is needed."""
        return self._steps.setdefault(step, self.enter_context(ExitStack()))

    def keep(self, step: int, frame: DataFrame) -> DataFrame:
        """A frame of parts that is computed only once."""
        kept = self.holder(step).enter_context(caching.pinned(frame, parts.PART_BYTES))
        if kept is None:
            raise InputError(
                "This Spark cannot keep rows between jobs. Set checkpointDir to a folder that it can write, such as "
                "a volume."
            )
        return kept

    def commit(self, step: int, facts: dict[str, Any], arrays: Arrays | None = None) -> None:
        """The step is whole, so the layer before it is no longer needed."""
        if step - 1 > 0 and step - 1 in self._steps:
            self._steps.pop(step - 1).close()

    def finish(self) -> None:
        """The fit has succeeded, or what it kept is of no use."""


class Backup(CachedSteps):
    def __init__(
        self, spark: SparkSession, home: str, params: dict[str, Any], data: dict[str, Any], open_params: set[str]
    ) -> None:
        """The user has not set `open_params`, so a backup's values of those stand. `params` then has them."""
        super().__init__()
        self._spark, self._home, self._manifests = spark, home, store.join(home, _MANIFESTS)
        self._identity = json.loads(json.dumps({"params": params, "data": data}))
        self.params, self._open = self._identity["params"], open_params
        self._written: dict[str, list[int]] = {}
        self.enter_context(store.reading(home, sign="/deep-forest-"))  # Every layer's job reads the backup.
        found = [self._whole(name, each) for name, each in store.read_json(spark, self._manifests).items()]
        try:
            self._resume(found)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"A manifest in {self._manifests} is damaged ({error!r:.100}). Delete the folder."
            ) from None

    def _whole(self, name: str, manifest: dict[str, Any] | None) -> dict[str, Any]:
        version = (manifest or {}).get("formatVersion")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"The backup in {self._home} has format version {version}, but this release reads up to version "
                f"{FORMAT_VERSION}. Upgrade fregata-py, or choose another checkpointDir."
            )
        if not manifest or (version != 1 and generations.sealed(manifest)["crc32"] != manifest.get("crc32")):
            raise InputError(
                f"The manifest {store.join(self._manifests, name)} is damaged or could not be read. Try again, or "
                f"delete the deep-forest-* folders in {self._home} to start afresh."
            )
        return manifest

    def _resume(self, found: list[dict[str, Any]]) -> None:
        finished = sorted(each["run"] for each in found if each["step"] == "finished")
        live = [each for each in found if each["run"] not in finished]
        for each in live:
            self._check_identity(each)
        # The same fit gets the same folder, and so clears away what it half wrote before its first commit.
        fresh = hashlib.sha256(json.dumps([self._identity, finished], sort_keys=True).encode()).hexdigest()[:16]
        self._run = min((each["run"] for each in live), default=fresh)
        self._found = {each["step"]: each for each in live if each["run"] == self._run}
        names = [self._run, *(name for each in self._found.values() for name in each["folders"])]
        if not all(map(_FOLDER.fullmatch, names)):
            raise TypeError("a folder's name is not ours")
        while (step := len(self.done)) in self._found:
            self.done.append(
                StoredStep(self._found[step]["facts"], partial(self._arrays, step), partial(self._parts, step))
            )

    def _check_identity(self, manifest: dict[str, Any]) -> None:
        manifest = manifest | {"params": _BEFORE_3 | _BEFORE_4 | manifest["params"]}
        self.params.update(
            {name: manifest["params"][name] for name in self._open & {*_BEFORE_3, "linearMember", "block count"}}
        )
        for group, ours in self._identity.items():
            for name, value in ours.items():
                if (theirs := manifest[group].get(name)) != value:
                    raise InputError(
                        f"The backup in {self._home} is of other {group}: its {name} is {theirs!r}, and this fit's is "
                        f"{value!r}. Choose another checkpointDir, or delete its deep-forest-* folders to start afresh."
                    )

    def _path(self, name: str = "") -> str:
        return store.join(self._home, f"deep-forest-{self._run}/{name}")

    def keep(self, step: int, frame: DataFrame) -> DataFrame:
        name = f"{f'layer-{step}' if step else 'blocks'}-{uuid.uuid4().hex[:12]}"
        frame.write.option("parquet.block.size", 8 << 20).option("parquet.page.size.row.check.min", 4).parquet(
            self._path(name)
        )
        kept = self._read(name)
        self._written[name] = _checksum(kept)
        return kept

    def commit(self, step: int, facts: dict[str, Any], arrays: Arrays | None = None) -> None:
        more: dict[str, Any] = {"facts": facts, "folders": self._written}
        if arrays:
            name = f"arrays-{uuid.uuid4().hex[:12]}"
            more["arrays"] = name, store.write_arrays(self._spark, self._path(name), arrays)
        self._append(step, more)
        self._written = {}
        self.holder(step).close()

    def _append(self, step: int | str, more: dict[str, Any]) -> None:
        head = {"formatVersion": FORMAT_VERSION, "run": self._run, "step": step}
        store.append_json(self._spark, self._manifests, generations.sealed(head | self._identity | more))

    def _read(self, name: str) -> DataFrame:
        frame = session.reader(self._spark).schema(batches.SCHEMA).parquet(session.literal_path(self._path(name)))
        return jvm.detached(frame, parts.PART_BYTES) or frame

    def _parts(self, step: int) -> DataFrame:
        """What was kept for a committed step."""
        frames = []
        for name, checksum in self._found[step]["folders"].items():
            if store.files(self._spark, self._path(name)) is None or _checksum(frame := self._read(name)) != checksum:
                raise InputError(
                    f"The backup's folder {self._path(name)} is missing or damaged. Restore it, or delete the "
                    f"deep-forest-* folders in {self._home} to start afresh."
                )
            frames.append(frame)
        return jobs.joined(frames)

    def _arrays(self, step: int) -> Arrays:
        name, manifest = self._found[step]["arrays"]
        return store.read_arrays(self._spark, self._path(name), manifest)

    def finish(self) -> None:
        """A last manifest ends the run first, so what a failed or impossible clean-up leaves is never resumed."""
        self._append("finished", {})
        found = store.read_json(self._spark, self._manifests)
        steps = {name: each["step"] for name, each in found.items() if each and each.get("run") == self._run}
        # The last manifest goes last, and stays if an unread one may be this run's.
        names = [name for name in steps if steps[name] != "finished"]
        names += [name for name in steps if steps[name] == "finished" and all(found.values())]
        ours = [store.join(self._manifests, name) for name in names]
        if store.remove(self._spark, [self._path(), *ours]):
            warnings.warn(f"The fit is finished. Its backup, {self._path()}, can be deleted.", stacklevel=2)
        elif not store.files(self._spark, self._manifests):
            store.remove(self._spark, [self._manifests])


def _checksum(frame: DataFrame) -> list[int]:
    tags = F.concat_ws(" ", *frame.columns[:-1]).cast("binary")
    (row,) = frame.agg(F.count("*"), F.sum(F.crc32(F.concat(tags, "payload")))).collect()
    return list(row)
