"""A linear model with what it needs to go on learning, and how it scores rows."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.hashing import RESERVED
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Arrays, Csr
from fregata_py.core.vocabulary import Vocabulary
from fregata_py.optim.interactions import Interactions

INTERCEPT = RESERVED
"""The id under which the intercept is kept, as a feature that is 1 in every row. It sorts first."""

STEP_VALUES = 4
GREEDY_SUM, GREEDY_COUNT, CLOCK, BOOST = range(STEP_VALUES)
MIN_BOOST, FIRST_BOOST, MAX_BOOST = 0.75, 3.0, 8.0


@dataclass(frozen=True)
class State:
    ids: Array
    """The intercept and the features that occurred, ascending."""
    weights: Array
    """In the user's units: a row for each id; one column for a logistic model, one a class for softmax."""
    squared_gradients: Array
    """AdaGrad's accumulator for each id, in scaled units. It is stored as `evidence`."""
    steps: Array
    """The step rule's running values, at `GREEDY_SUM`, `GREEDY_COUNT`, `CLOCK` (rows seen) and `BOOST`."""
    precisions: Array | None = None
    """For each id, 1 over its weights' variance. Only a finish gives them, and formats before 5 have none."""
    interactions: Interactions | None = None
    """A factorization machine's. They add to its one margin."""

    @staticmethod
    def blank(intercept: Array) -> State:
        return State(np.array([INTERCEPT]), intercept[None], np.zeros(1, np.float32), np.array([0, 0, 0, FIRST_BOOST]))

    @staticmethod
    def zero() -> State:
        return State.blank(np.zeros(1))

    @staticmethod
    def checked(arrays: Arrays) -> State:
        """Build from stored arrays, refusing any that a kernel could not safely read."""
        arrays = dict(arrays)
        interactions = Interactions.taken_from(arrays)
        kinds = {"ids": np.int64, "weights": np.float64, "evidence": np.float32, "steps": np.float64}
        kinds |= {"precisions": np.float64} if "precisions" in arrays else {}
        if {name: array.dtype for name, array in arrays.items()} == kinds:
            state = State(
                arrays["ids"], arrays["weights"], arrays["evidence"], arrays["steps"], arrays.get("precisions")
            )
            if (
                state.weights.ndim == 2
                and state.weights.size
                and state.ids.shape == state.squared_gradients.shape == state.weights.shape[:1]
                and state.steps.shape == (STEP_VALUES,)
                and state.ids[0] == INTERCEPT
                and (state.ids[1:] > state.ids[:-1]).all()
                and all(np.isfinite(array).all() for array in arrays.values())
                and (interactions is None or np.isin(interactions.features.ids, state.ids[1:]).all())
                and min(state.squared_gradients.min(), state.steps.min()) >= 0
                and (
                    state.precisions is None
                    or (state.precisions.shape == state.ids.shape and state.precisions.min() >= 0)
                )
            ):
                return replace(state, interactions=interactions)
        raise InputError("The model's arrays are damaged: they do not describe a linear model. Restore a good copy.")

    def arrays(self) -> Arrays:
        arrays = {"ids": self.ids, "weights": self.weights, "evidence": self.squared_gradients, "steps": self.steps}
        arrays |= self.interactions.arrays() if self.interactions else {}
        return arrays if self.precisions is None else arrays | {"precisions": self.precisions}

    def __getstate__(self) -> Arrays:
        """For the workers, which need no precisions. The index is larger than the model, and quick to rebuild."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "precisions"}

    def joined(self, ids: Array, weights: Array, squared_gradients: Array, precisions: Array) -> State:
        """With some more features."""
        order = np.argsort(np.append(self.ids, ids), kind="stable")
        return State(
            np.append(self.ids, ids)[order],
            np.vstack([self.weights, weights])[order],
            np.append(self.squared_gradients, squared_gradients).astype(np.float32)[order],
            self.steps,
            None if self.precisions is None else np.append(self.precisions, precisions)[order],
        )

    def with_weights(self, ids: Array, weights: Array) -> State:
        """Some features' weights set, whether or not it has them."""
        new = np.setdiff1d(ids, self.ids)
        state = self.joined(new, np.zeros((len(new), self.outputs)), np.zeros(len(new)), np.zeros(len(new)))
        changed = state.weights.copy()
        changed[np.searchsorted(state.ids, ids)] = weights
        return replace(state, weights=changed)

    @property
    def outputs(self) -> int:
        return int(self.weights.shape[1])

    def lookup(self, ids: Array) -> tuple[Array, Array]:
        """The weights and squared gradients of some ids: zero for those that never occurred."""
        if np.array_equal(ids, self.ids):
            return self.weights.copy(), self.squared_gradients.copy()
        at = np.minimum(np.searchsorted(self.ids, ids), len(self.ids) - 1)
        found = self.ids[at] == ids
        return self.weights[at] * found[:, None], self.squared_gradients[at] * found

    def dense(self, width: int) -> Array:
        """A row of weights for each output, where the ids are positions."""
        result = np.zeros((self.outputs, width))
        result[:, self.ids[1:]] = self.weights[1:].T
        return result

    def factors(self, size: int) -> Array:
        """A factorization machine's vector for each id, or if it kept none, `size` zeros."""
        result = np.zeros((len(self.ids), self.interactions.vectors.shape[1] if self.interactions else size))
        if self.interactions:
            result[self.find(self.interactions.features.ids)] = self.interactions.by_feature
        return result

    @cached_property
    def _index(self) -> Vocabulary:
        return Vocabulary(self.ids)

    def find(self, ids: Array) -> Array:
        """Each id's row, or -1."""
        return self._index.find(ids)

    def margins(self, rows: Csr) -> Array:
        result = np.tile(self.weights[0], (len(rows), 1))
        values = np.require(rows.values, np.float64, ["C", "W"])
        _add_products(rows.indptr, self.find(rows.indices), values, self.weights, result)
        if self.interactions:
            result[:, 0] += self.interactions.scores(rows)
        return result


class Earlier(NamedTuple):
    """A model to go on from."""

    state: State
    """In the solver's units."""
    forgetting: float | None
    """The variance of its drift, as a share of that of a column's weights. None takes it from the rows."""
    scale: float = 1.0
    """Huber's."""


@lean
def _add_products(indptr: Array, slots: Array, values: Array, weights: Array, margins: Array) -> None:
    for row in range(len(margins)):
        for entry in range(indptr[row], indptr[row + 1]):
            if slots[entry] >= 0:
                slot, value = np.uint64(slots[entry]), values[entry]
                for k in range(margins.shape[1]):
                    margins[row, k] += value * weights[slot, k]
