"""Seeded damage to what is stored. `FUZZ_TRIES=5000 NUMBA_BOUNDSCHECK=1` with a new `NUMBA_CACHE_DIR` goes deeper."""

import copy
import io
import json
import os
import pickle
import pydoc
import random
import shutil

import numpy as np
import pytest

from deepforest_spark.blocks import jobs, parts
from deepforest_spark.blocks.block import Block
from fregata_py.ml import persistence
from fregata_py.storage import generations, store
from tests.promises import stored
from tests.promises.test_stored import SETS, expected_in
from tests.solver.helpers import rows

TRIES = int(os.environ.get("FUZZ_TRIES", 150))
ODD = [None, -1, 0, 1, 3, 2**31, 2**70, 0.5, float("nan"), float("inf"), "", "x", "../..", [], [[]], {}, True]


def spoil_json(value, rng):
    places, waiting = [], [value]
    while waiting:
        holder = waiting.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list) and key not in ("summary", "defaultParamMap", "manifest"):
                waiting.append(holder[key])
    holder, key = rng.choice(places)
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD)


def spoil_arrays(arrays, rng):
    name = rng.choice(sorted(arrays))
    array = arrays[name] = arrays[name].copy()
    if array.size and rng.random() < 0.6:
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(
                rng.choice([-1, -9, 0, 1, 2, 600, 2**30, -(2**31)])
            ).astype(array.dtype)
    else:
        arrays[name] = rng.choice(
            [array[:-1], array[:0], array.ravel(), array[None], array.T, array.astype("f4"), array.repeat(2, 0)]
        )


@pytest.mark.parametrize("name", [name for name in stored.stages() if name != "crosser"])
def test_a_damaged_model_is_refused_in_one_line_or_is_safe_to_score(spark, name, monkeypatch):
    folder, kind = SETS[-1] / name, pydoc.locate(expected_in(SETS[-1])[name]["class"])
    metadata = json.loads(next(folder.glob("metadata/part-*")).read_text())
    arrays = store.read_arrays(
        spark, str(folder / metadata["fregata"]["folder"] / "arrays"), metadata["fregata"]["manifest"]
    )
    rng, refusals = random.Random(0), 0
    monkeypatch.setattr(store, "has_mark", lambda *_: False)
    for _ in range(TRIES):
        bad_metadata, bad_arrays = copy.deepcopy(metadata), dict(arrays)
        spoil_json(bad_metadata, rng) if rng.random() < 0.4 else spoil_arrays(bad_arrays, rng)
        if isinstance(bad_metadata.get("fregata"), dict):  # As if it had been written so.
            bad_metadata["fregata"] = generations.sealed(bad_metadata["fregata"])
        monkeypatch.setattr(store, "read_json", lambda *_, found=bad_metadata: {"": found})
        monkeypatch.setattr(store, "read_arrays", lambda *_, found=bad_arrays: found)
        try:
            model = persistence.load_any(spark, "saved", [kind])
        except ValueError as error:
            assert type(error).__name__ == "InputError" and "\n" not in str(error), error
            refusals += 1
            continue
        some = rows(np.array([[0, 9, 1, 2], [4, 0, 0, 9.0]])[:, : model.numFeatures])
        found = model._scorer.vectors(some) if name == "scanner" else model._scorer.scores(some)[1]
        assert len(found) == 2
    assert TRIES / 5 < refusals < TRIES


def test_a_backups_damaged_parts_are_refused_or_safe(spark):
    found = [parts.Part(*row) for row in spark.read.parquet(*map(str, SETS[-1].glob("backup/*/[bl]*"))).collect()]
    found = [part for part in found if part.kind in (parts.ROWS, parts.TREES)]
    rng, refusals = random.Random(0), 0
    for _ in range(TRIES):
        part = rng.choice(found)
        spoil_arrays(arrays := part.arrays(), rng)
        part = part._replace(payload=parts.Part.of(0, "", arrays).payload)
        try:
            if part.kind == parts.ROWS:
                assert set(Block.read([part], 4, 2).targets.astype(int)) <= {0, 1}
            else:
                forest = jobs.forests([part], 4, 12, 2)[0][part.forest][0]
                assert forest.votes(np.arange(24, dtype=np.uint8).reshape(2, 12), 2).shape == (2, 2)
        except (ValueError, IndexError, TypeError):
            refusals += 1
    assert 0 < refusals < TRIES


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_runs_nothing_that_was_stored(spark, tmp_path):
    file = io.BytesIO()
    np.savez(file, bins=np.array([_Trap(tmp_path / "ran")]))
    for payload in file.getvalue(), pickle.dumps(_Trap(tmp_path / "ran")):
        with pytest.raises(ValueError, match="pickle"):
            parts.Part(0, parts.ROWS, 0, 0, 0, payload).arrays()
    kind = pydoc.locate(expected_in(SETS[-1])["logistic"]["class"])
    for old, new, words in ('"<i8"', '"|O"', "plain numbers"), ("fregata_py.classification", "this", "holds a this"):
        folder = shutil.copytree(SETS[-1] / "logistic", tmp_path / words)
        (metadata,) = folder.glob("metadata/part-*")
        changed = json.loads(metadata.read_text().replace(old, new))
        metadata.write_text(json.dumps(changed | {"fregata": generations.sealed(changed["fregata"])}))
        with pytest.raises(ValueError, match=words):
            kind.load(str(folder))
    assert not (tmp_path / "ran").exists()
