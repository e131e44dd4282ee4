"""Seeded damage to what is stored, with numba's bounds checks on. `FUZZ_TRIES=5000` goes deeper."""

import copy
import io
import json
import multiprocessing
import os
import pickle
import pydoc
import random
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.block import Block
from deepforest_spark.cascade.sharing import assembled
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.contributions import Naming, explained
from deepforest_spark.trees.flat import Forest
from fregata_py.columns import records
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import TOKENS, keyed_rows
from fregata_py.ml import persistence
from fregata_py.storage import generations, store
from tests.promises import stored
from tests.promises.test_stored import SETS, expected_in
from tests.solver.helpers import rows

TRIES = int(os.environ.get("FUZZ_TRIES", 150))
ODD = [None, -1, 0, 1, 3, 2**31, 2**70, 0.5, float("nan"), float("inf"), "", "x", "../..", [], [[]], {}, True]
# numba's words, which are not NumPy's. A loader that is saved by this error would read stray memory without the checks.
OUT_OF_BOUNDS = "index is out of bounds"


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


@pytest.fixture(scope="module")
def checked():
    """Calls a function in a process that has bounds checks and no Spark. numba reads the setting as it compiles."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NUMBA_BOUNDSCHECK", "1")
            pool.submit(int).result()  # The first call starts the process.
        yield lambda function, *args: pool.submit(function, *args).result()


def vote_on_feature(feature):
    """A tree that splits on it is given a row of two. The memory after the row is ours, should nothing check."""
    nodes = np.array([[feature << 9, 1], [0, ~0], [0, ~1]], np.int32)
    tree = Forest.of_tree(nodes, np.zeros(0, np.int64), np.zeros(0, np.uint32), np.zeros(3, np.uint8))
    tree.vote_at(np.ones((2, 2), np.uint8)[:1], *np.zeros((2, 1), np.int64), sums := np.zeros((1, 2), np.int64))
    return sums.argmax()


def test_the_kernels_check_their_bounds_here(checked):
    assert checked(vote_on_feature, 1) == 1
    with pytest.raises(IndexError, match=OUT_OF_BOUNDS):
        checked(vote_on_feature, 2)


class Saved(NamedTuple):
    """What the store reads from a model's folder."""

    kind: type
    metadata: dict
    arrays: dict

    def load(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store, "has_mark", lambda *_: False)
            patch.setattr(store, "read_json", lambda *_: {"": self.metadata})
            patch.setattr(store, "read_arrays", lambda *_: self.arrays)
            return persistence.load_any(None, "saved", [self.kind])

    def damaged(self, rng):
        metadata, arrays = copy.deepcopy(self.metadata), dict(self.arrays)
        spoil_json(metadata, rng) if rng.random() < 0.4 else spoil_arrays(arrays, rng)
        if isinstance(metadata.get("fregata"), dict):  # As if it had been written so.
            metadata["fregata"] = generations.sealed(metadata["fregata"])
        return Saved(self.kind, metadata, arrays)


@pytest.fixture(scope="module", params=[name for name in stored.stages() if name != "crosser"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def saved(spark, name):
    folder = SETS[-1] / name
    metadata = json.loads(next(folder.glob("metadata/part-*")).read_text())
    ours = metadata["fregata"]
    arrays = store.read_arrays(spark, str(folder / ours["folder"] / "arrays"), ours["manifest"])
    return Saved(pydoc.locate(expected_in(SETS[-1])[name]["class"]), metadata, arrays)


@pytest.fixture(scope="module")
def recorded(spark):
    """The rows whose predictions are recorded."""
    return [row.asDict() for row in stored.rows(spark).where("id < 8").collect()]


def outputs(model, given):
    """A row for each: its probabilities, its prediction or its scanned vector. It must be as wide as the model says."""
    if model._encoder:
        some = model._encoder.rows(records.as_batch(model._encoder.design, given))
    elif model._keys == TOKENS:
        some = keyed_rows([row["tokens"] for row in given], TOKENS)
    else:
        some = rows(
            np.array([row["wide" if model.numFeatures > 4 else "features"] for row in given])[:, : model.numFeatures]
        )
    if hasattr(model, "outputSize"):
        found, width = [model._scorer.vectors(some)], model.outputSize
    else:
        has_offset = model.hasParam("offsetCol") and model.getOffsetCol()
        offsets = [np.array([row["paired"] for row in given], float)] if has_offset else []
        found, width = model._scorer.scores(some, *offsets), getattr(model, "numClasses", 1)
    assert {each.shape for each in found} == {(len(given), width)}, (found, width)
    if hasattr(model, "importanceTable"):
        explained(model._scorer, Naming.of(model._scorer, model._encoder, (), ""), some)
    return found[-1]


def outputs_of_saved(saved, recorded):
    return outputs(saved.load(), recorded)


def test_an_undamaged_model_gives_the_recorded_predictions(checked, name, saved, recorded):
    expected = np.reshape(expected_in(SETS[-1])[name]["values"], (8, -1))
    np.testing.assert_allclose(checked(outputs_of_saved, saved, recorded), expected, atol=1e-12)


def refusals_of_models(saved, recorded):
    more = {"features": [0.0, 9, 1, 2], "tokens": []}, {"features": [4.0, 0, 0, 9], "tokens": ["unseen"], "town": "new"}
    given = [*recorded, *(recorded[0] | each for each in more)]
    rng, refusals = random.Random(0), []
    for _ in range(TRIES):
        try:
            model = saved.damaged(rng).load()
        except InputError as error:
            refusals.append(str(error))
            continue
        # A damaged encoder may ask for other columns than the rows have.
        with suppress(*[InputError] * bool(model._encoder)):
            outputs(model, given)
    return refusals


def test_a_damaged_model_is_refused_in_one_line_or_is_safe_to_score(checked, saved, recorded):
    refusals = checked(refusals_of_models, saved, recorded)
    assert TRIES / 5 < len(refusals) < TRIES
    assert not [each for each in refusals if "\n" in each or OUT_OF_BOUNDS in each]


def refusals_of_parts(found):
    """Only the reading may refuse. What it lets through must be safe to use."""
    rng, refusals = random.Random(0), []
    for _ in range(TRIES):
        part = rng.choice(found)
        spoil_arrays(arrays := part.arrays(), rng)
        part = part._replace(payload=parts.Part.of(0, "", arrays).payload)
        try:
            layout = CellLayout.of_numbers(4)._replace(vectors=10 * (part.kind == parts.TREES))
            read = Block.read([part], layout, 2) if part.kind == parts.ROWS else assembled([part], layout, 2)[0]
        except (ValueError, IndexError, TypeError) as error:
            refusals.append(str(error))
            continue
        if part.kind == parts.ROWS:
            assert set(read.targets.astype(int)) <= {0, 1}, read.targets
            assert read.cells.dense.shape == (len(read.targets), 4), read.cells.dense.shape
        else:
            cells = Cells.of(np.arange(28, dtype=np.uint8).reshape(2, 14))
            assert {voter.votes(cells, 2).shape for voter in read[part.forest].values()} == {(2, 2)}
    return refusals


def test_a_backups_damaged_parts_are_refused_or_safe(spark, checked):
    found = [parts.Part(*row) for row in spark.read.parquet(*map(str, SETS[-1].glob("backup/*/[bl]*"))).collect()]
    refusals = checked(refusals_of_parts, sorted(part for part in found if part.kind in (parts.ROWS, parts.TREES)))
    assert 0 < len(refusals) < TRIES
    assert not [each for each in refusals if OUT_OF_BOUNDS in each]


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
