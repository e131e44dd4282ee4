"""A linear model's weights, by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fregata_py.core.rows import Array
from fregata_py.core.vocabulary import Vocabulary
from fregata_py.gsa import pruning
from fregata_py.optim.state import INTERCEPT, State
from fregata_py.reports.display import SHOWN, Leading

if TYPE_CHECKING:
    import pandas as pd

INTERCEPT_NAME = "(intercept)"


def effects(state: State, deviations: Array | None) -> dict[str, Any]:
    """The features that move the score most, as JSON. With several classes, by the class that they move most."""
    weights = state.weights[1:]
    values = weights[:, 0] if state.outputs == 1 else np.abs(weights).max(axis=1)
    values = values if deviations is None else values * deviations[1:]
    top = pruning.best(np.abs(values), SHOWN)
    top = top[np.argsort(-np.abs(values[top]), kind="stable")][: np.count_nonzero(values[top])]
    measure = ("" if state.outputs == 1 else "largest ") + "coefficient" + " × deviation" * (deviations is not None)  # noqa: RUF001
    return {"measure": measure, "ids": state.ids[1:][top].tolist(), "values": values[top].tolist()}


def leading(model: Any, found: dict[str, Any]) -> Leading:
    found = found or effects(model._state, None)  # Formats before 3 have none.
    return Leading(str(found["measure"]), model._names_at(np.array(found["ids"], np.int64)), list(found["values"]))


def table(model: Any) -> pd.DataFrame:
    import pandas as pd

    state, inference = model._state, model.summary._inference
    ids = np.arange(model.numFeatures) if model._encoder or model._feature_names else state.ids[1:]
    first = 0 if model.getFitIntercept() else 1
    rows = np.append(0, state.find(ids))[first:]
    columns = {"feature": np.repeat(np.array([INTERCEPT_NAME, *model._names_at(ids)][first:], object), state.outputs)}
    if state.outputs > 1:
        columns["class"] = np.tile(model._classes, len(rows))
    columns["coefficient"] = np.where(rows[:, None] < 0, 0, state.weights[rows]).ravel()
    if inference:
        if len(inference.places) < len(state.ids) - 1:  # A time's forecast has added weights.
            rows = np.append(0, Vocabulary(np.append(INTERCEPT, inference.places)).find(ids))[first:]
        for name, values in inference.by_feature().items():
            columns[name] = np.where(rows[:, None] < 0, inference.absent(name), values[rows]).ravel()
    return pd.DataFrame(columns)
