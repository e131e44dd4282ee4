"""What MLflow loads and calls, in an environment that has no Spark. Logged models name this module: never move it."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fregata_py.core.errors import InputError
from fregata_py.core.metrics import choose
from fregata_py.export.served import Served
from fregata_py.serving.learners import served_by

FORMAT_VERSION = 1


class PyfuncModel:
    """A frame of raw columns to a frame of `prediction`, with any `probability`, or `lower` and `upper`."""

    def __init__(self, estimator: Any, features: str) -> None:
        """`features` names the column of vectors, for a model that takes those."""
        self.estimator = estimator
        self.features = features

    @property
    def served(self) -> Served:
        return served_by(self.estimator, self.features)

    @property
    def matrix_columns(self) -> list[str]:
        """Those of the frame of plain numbers that it was fitted on, if it was."""
        return list(getattr(self.estimator, "feature_names_in_", []))

    @property
    def has_intervals(self) -> bool:
        return bool(getattr(self.estimator, "interval_level", None))

    def get_raw_model(self) -> Any:
        """MLflow's name for the estimator inside."""
        return self.estimator

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        served = self.served
        rows = self._rows(served, model_input)
        if served.classes:
            probabilities = self.estimator.predict_proba(rows)
            chosen = choose(probabilities, served.thresholds)
            outputs = {"prediction": self.estimator.classes_[chosen], "probability": probabilities.tolist()}
        else:
            offsets = {"offset": model_input[served.offset].to_numpy(float)} if served.offset else {}
            outputs = {"prediction": self.estimator.predict(rows, **offsets)}
            if self.has_intervals:
                outputs["lower"], outputs["upper"] = self.estimator.predict_interval(rows, **offsets).T
        return pd.DataFrame(outputs, index=model_input.index)

    def _rows(self, served: Served, frame: pd.DataFrame) -> Any:
        if served.encoder:
            return frame
        if self.matrix_columns:
            return frame[self.matrix_columns]
        cells = frame[self.features].tolist()
        return cells if served.keys else np.array(cells, float)

    def save(self, path: Path) -> None:
        """The estimator's pickle has a version of its own."""
        path.write_bytes(pickle.dumps({"formatVersion": FORMAT_VERSION, **vars(self)}))


def _load_pyfunc(path: str) -> PyfuncModel:
    """MLflow calls this by name."""
    saved = pickle.loads(Path(path).read_bytes())
    if saved["formatVersion"] > FORMAT_VERSION:
        raise InputError(
            f"This logged model has format version {saved['formatVersion']}, but this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade fregata-py."
        )
    return PyfuncModel(saved["estimator"], saved["features"])
