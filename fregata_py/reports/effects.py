"""An additive model as a table: what each level, and each knot of a curve, does to the prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from fregata_py.columns import terms
from fregata_py.columns.design import CROSS_MARK
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.layout import base_positions, knot_grid
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays, Csr
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State

if TYPE_CHECKING:
    import pandas as pd

PER_UNIT = "(per unit)"
_PREFIX = "effects."
_NO_LEVELS = terms.VECTOR, terms.MAP


@dataclass
class Support:
    """What the training rows say of each position of an encoder, beside its weight."""

    weight: float = np.nan
    """Of all the rows."""
    exposures: Array | None = None
    """Where they are not the weight times the encoder's means."""
    deviations: Array | Callable[[], Array] | None = None
    """(positions, outputs): the posterior's, for a weight less that of its base. Or what takes a scan to find them."""

    @staticmethod
    def of(outcome: Outcome, width: int, weight: float, unit: float) -> Support:
        """`unit` is the solver's for the labels."""
        positions, found = outcome.state.ids[1:], outcome.uncertainty

        def by_position(values: Array, otherwise: float) -> Array:
            result = np.full((width, *values.shape[1:]), otherwise)
            result[positions] = values[1:]
            return result

        def deviations() -> Array:
            assert found
            return by_position((found() if callable(found) else found).contrasts * unit, np.nan)

        exposures = None if outcome.exposures is None else by_position(outcome.exposures, 0.0)
        return Support(weight, exposures, None if found is None else deviations if callable(found) else deviations())

    def measured(self) -> Array | None:
        if callable(self.deviations):
            self.deviations = self.deviations()
        return self.deviations

    def without_rows(self) -> Support:
        """It holds nothing that would read the training rows."""
        return replace(self, deviations=None) if callable(self.deviations) else self

    def arrays(self) -> Arrays:
        known = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return {_PREFIX + name: each for name, each in (known | {"weight": np.array([self.weight])}).items()}

    @staticmethod
    def taken_from(arrays: Arrays, encoder: Encoder | None) -> Support:
        """The reverse of `arrays`. It removes its own. Formats before 5 have none."""
        (weight,) = arrays.pop(_PREFIX + "weight", [np.nan])
        exposures, deviations = (arrays.pop(_PREFIX + name, None) for name in ("exposures", "deviations"))
        for each, dimensions in (exposures, 1), (deviations, 2):
            if each is not None and not (encoder and each.ndim == dimensions and len(each) == encoder.width):
                raise ValueError("the effects do not match the width")
        return Support(float(weight), exposures, deviations)


def sums_by_position(scorer: Any, width: int, rows: Csr, labels: Array, weights: Array, offsets: Array | None) -> Array:
    """(positions, 3): over the rows that have each, the weighted exposure, label and prediction.

    Under a log link a row's exposure is the exponential of its offset, and otherwise it is 1.
    """
    means = (scorer.scores(rows) if offsets is None else scorer.scores(rows, offsets))[1][:, -1]
    exposures = np.exp(offsets) if offsets is not None and scorer.glm.link == 0 else 1.0
    lengths = np.diff(rows.indptr)
    amounts = (np.repeat(weights * each, lengths) * rows.values for each in (exposures, labels, means))
    return np.column_stack([np.bincount(rows.indices, each, width) for each in amounts])


def table(
    encoder: Encoder | None,
    scorer: Any,
    support: Support,
    classes: Any,
    level: float,
    columns: Sequence[str] | None,
    sums: Callable[[], Array] | None,
) -> pd.DataFrame:
    """`sums` gives `sums_by_position` of some rows."""
    import pandas as pd
    from scipy.special import ndtri

    state = scorer.state
    if encoder is None:
        raise InputError(
            "Effects are by column, but this model was fitted on vectors or plain numbers. Set featuresCols."
        )
    if not 0 < level < 1:
        raise InputError(f"level is {level!r}, but must be between 0 and 1.")
    if sums and state.outputs > 1:
        raise InputError("Actual and expected rates are for two classes or a regression. Leave the rows out.")
    wanted = _positions_of(encoder, columns)
    found = _labels(encoder)
    is_quantity = found.pop("is_quantity")

    weights, bases = _main_effects(encoder, state), base_positions(encoder)
    effects = weights - np.where(bases[:, None] < 0, 0, weights[bases])
    deviations = support.measured()
    reach = np.nan if deviations is None else ndtri((1 + level) / 2) * deviations
    ends = {"effect": effects, "lower": effects - reach, "upper": effects + reach}
    with np.errstate(over="ignore"):
        ratios = [np.exp(each) if scorer.multiplies else np.full(each.shape, np.nan) for each in ends.values()]
    by_output = ends | dict(zip(("relativity", "relativityLower", "relativityUpper"), ratios, strict=True))

    measures = {"exposure": encoder.means * support.weight if support.exposures is None else support.exposures}
    if sums:
        exposures, labels, predictions = sums().T
        with np.errstate(all="ignore"):
            measures = {"exposure": exposures, "actual": labels / exposures, "expected": predictions / exposures}
    measures = {name: np.where(is_quantity, np.nan, each) for name, each in measures.items()}

    found["isBase"] = bases == np.arange(encoder.width)
    result = {name: np.repeat(each[wanted], state.outputs) for name, each in found.items()}
    if state.outputs > 1:
        result["class"] = np.tile(classes, len(wanted))
    result |= {name: each[wanted].ravel() for name, each in by_output.items()}
    return pd.DataFrame(result | {name: np.repeat(each[wanted], state.outputs) for name, each in measures.items()})


def _positions_of(encoder: Encoder, columns: Sequence[str] | None) -> Array:
    """Input after input. Going on from a model can have put new levels at the end."""
    names = encoder.design.input_names
    columns = [columns] if isinstance(columns, str) else names if columns is None else columns
    for name in set(columns) - set(names):
        raise InputError(f"The model has no column {name!r}. Choose among {names!s:.200}.")
    order = np.argsort(encoder.owners, kind="stable")
    return order[np.isin(names, columns)[encoder.owners[order]]]


def _main_effects(encoder: Encoder, state: State) -> Array:
    """(positions, outputs). With factors, a feature also has its pairs with the other columns' mean vector."""
    weights = state.dense(encoder.width).T
    if state.interactions:
        positions, vectors = state.interactions.features.ids, state.interactions.by_feature
        owners = encoder.owners[positions]
        by_input = np.zeros((len(encoder.design.inputs), vectors.shape[1]))
        np.add.at(by_input, owners, vectors * encoder.means[positions, None])
        weights[positions, 0] += np.einsum("if,if->i", vectors, by_input.sum(axis=0) - by_input[owners])
    return weights


def _labels(encoder: Encoder) -> Arrays:
    """For each position: its column, its level, its knots, and whether it is a quantity, which has no exposure."""
    design, names = encoder.design, encoder.names.to_pylist()
    input_names = design.input_names
    columns, levels = np.empty((2, encoder.width), object)
    is_quantity = np.zeros(encoder.width, bool)
    for at, (name, owner) in enumerate(zip(names, encoder.owners.tolist(), strict=True)):
        own, used = input_names[owner], design.inputs[owner]
        kind = design.columns[used[0]].kind
        part, _, level = name[len(own) :].partition("=")
        if len(used) > 1 or kind in _NO_LEVELS:
            columns[at], levels[at] = own, name
        elif "=" in name[len(own) :]:
            columns[at], levels[at] = own + part, level  # A time has parts, such as " weekday".
        else:
            columns[at], levels[at] = name, "true" if kind == terms.BOOLEAN else PER_UNIT
            is_quantity[at] = kind != terms.BOOLEAN

    values = np.full((2, encoder.width), np.nan)
    for owner, used in enumerate(design.inputs):
        if knots := [each.places for each in design.curves_of(owner).values()]:
            grid = knot_grid(encoder, owner)
            for side, places in enumerate(np.meshgrid(*knots, indexing="ij")):
                values[side, grid] = places.ravel()
            if len(used) > 1:  # The level of a cross is its name without the knots.
                marks = [f"{design.columns[at].name}=" for at in design.curves_of(owner)]
                firsts = [reduce(_before, reversed(marks), names[at]) for at in grid[:, 0]]
                levels[grid] = np.array(firsts, object)[:, None]
    return {
        "column": columns,
        "level": levels,
        "value": values[0],
        "secondValue": values[1],
        "is_quantity": is_quantity,
    }


def _before(name: str, mark: str) -> str:
    return name.rpartition(mark)[0].removesuffix(CROSS_MARK)
