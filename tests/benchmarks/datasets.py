"""The benchmarks' data, read in place from the folder given as `--data`."""

import gzip
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer

FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Split:
    x: Any
    y: np.ndarray
    test_x: Any
    test_y: np.ndarray

    @property
    def binary(self):
        return len(np.unique(self.y)) == 2


def tool(data, name):
    """The names that a workload's script defines. The scripts are in `tools`, beside the data folder."""
    return runpy.run_path(str(data.resolve().parent / "tools" / name))


def _libsvm(train, test):
    x, y, test_x, test_y = load_svmlight_files([str(train), str(test)])
    classes = np.unique(y)
    return Split(x, np.searchsorted(classes, y) * 1.0, test_x, np.searchsorted(classes, test_y) * 1.0)


def _images(folder):
    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    parts = [
        (read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255, read(f"{part}-labels-idx1-ubyte.gz", 8) * 1.0)
        for part in ("train", "t10k")
    ]
    return Split(*parts[0], *parts[1])


def _adult(data):
    train = pd.read_csv(data / "adult/adult.data", header=None, skipinitialspace=True)
    test = pd.read_csv(data / "adult/adult.test", header=None, skipinitialspace=True, skiprows=1)
    both = pd.concat([train, test])
    x, y = pd.get_dummies(both.iloc[:, :-1]).to_numpy(float), both[14].str.startswith(">").to_numpy(float)
    return Split(x[: len(train)], y[: len(train)], x[len(train) :], y[len(train) :])


def _news20(data):
    counts = _libsvm(data / "news20/train.libsvm.gz", data / "news20/test.libsvm.gz")
    tfidf = TfidfTransformer(sublinear_tf=True).fit(counts.x)
    return Split(tfidf.transform(counts.x), counts.y, tfidf.transform(counts.test_x), counts.test_y)


def _lookalike(data):
    workload = tool(data, "lookalike_data.py")
    indices, y = workload["lookalike"]()

    def matrix(rows):
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return sparse.csr_matrix((np.ones(rows.size), rows.ravel(), starts), (len(rows), workload["NUM_FEATURES"]))

    return Split(matrix(indices[:2_000_000]), y[:2_000_000], matrix(indices[2_000_000:]), y[2_000_000:])


LOADERS = {
    "a9a": lambda data: _libsvm(data / "a9a/a9a", data / "a9a/a9a.t"),
    "Adult raw": _adult,
    "w8a": lambda data: _libsvm(data / "w8a/w8a.train", data / "w8a/w8a.test"),
    "Lookalike": _lookalike,
    "MNIST": lambda data: _images(data / "mnist"),
    "Fashion-MNIST": lambda data: _images(FASHION),
    "news20": _news20,
}


@cache
def load(data, name):
    return LOADERS[name](data)


def without_empty_columns(split):
    """The same problem, narrower. A column with no training value has weight 0 in every linear model."""
    used = np.flatnonzero(split.x.getnnz(axis=0))
    return Split(split.x[:, used], split.y, split.test_x[:, used], split.test_y)
