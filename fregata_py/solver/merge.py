"""Averaging the partitions' models. Everything here is a sum, so it can be cut into shards by feature id.

A weight changes by Σ (4 + gᵢ) changeᵢ / (4 + Σ gᵢ), where gᵢ is its feature's summed squared gradients in partition i.
`partial` gives the terms, `add` sums them and `apply` divides. The paper's rule takes the plain mean of the changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from fregata_py.core.rows import Array, Arrays, grown
from fregata_py.solver import pruning
from fregata_py.solver.learners import PartitionUpdate, Settings
from fregata_py.solver.state import INTERCEPT, STEP_VALUES, State
from fregata_py.solver.vocabulary import Vocabulary

_PRIOR_SQUARED_GRADIENTS = 4.0
"""Changes to a feature whose squared gradients sum to less than this are added up. Above it, they are averaged."""


@dataclass
class PassTotals:
    """Sums over the partitions of a pass. Losses and penalties are weighted by the rows' weights."""

    models: float = 0.0
    rows: float = 0.0
    weight: float = 0.0
    loss: float = 0.0
    penalty: float = 0.0
    pruned: float = 0.0

    @property
    def objective(self) -> float:
        return float((self.loss + self.penalty) / max(self.weight, 1e-300))

    def __add__(self, other: PassTotals) -> PassTotals:
        return PassTotals(*np.add(astuple(self), astuple(other)).tolist())


def _totals(steps: Array, tally: PassTotals) -> Array:
    return np.concatenate([steps, astuple(tally)])


def partial(update: PartitionUpdate, tally: PassTotals, published: bool) -> Arrays:
    """One partition's term of the sum."""
    changes = update.changes
    if not published:
        changes *= _PRIOR_SQUARED_GRADIENTS + update.squared_gradients[:, None].astype(np.float64)
    totals = _totals(update.steps, tally)
    merits = {} if update.merits is None else {"merits": update.merits}
    return {
        "ids": update.ids,
        "changes": changes,
        "squared_gradients": update.squared_gradients,
        "totals": totals,
    } | merits


def _rows(term: Arrays, at: Array) -> Arrays:
    return {name: array if name == "totals" else array.take(at, axis=0) for name, array in term.items()}


def split(term: Arrays, shards: int) -> Iterator[tuple[int, Arrays]]:
    """Cut a term by feature id. The totals go with shard 0."""
    if shards == 1:
        yield 0, term
        return
    homes = (term["ids"].view(np.uint64) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(40)) % np.uint64(shards)
    order = np.argsort(homes.astype(np.uint16), kind="stable")
    for shard, at in enumerate(np.split(order, np.cumsum(np.bincount(homes.view(np.int64), minlength=shards))[:-1])):
        if len(at) or shard == 0:
            yield shard, _rows(term, at) | {"totals": term["totals"] * (shard == 0)}


def add(terms: Iterable[Arrays], most: int = 0) -> Arrays:
    """Sum terms in the order given, holding one at a time. The ids come out ascending.

    With `most`, only that many of the features that were not centred are kept.
    """
    terms = iter(terms)
    first = next(terms)
    vocabulary, totals = Vocabulary(first["ids"]), first["totals"].copy()
    sums = {name: array.astype(np.float64) for name, array in first.items() if name not in ("ids", "totals")}
    for term in terms:
        slots = vocabulary.add(term["ids"])
        for name in sums:
            sums[name] = grown(sums[name], len(vocabulary))
            sums[name][slots] += term[name]
        totals += term["totals"]
    order = np.argsort(vocabulary.ids)
    if most:
        worth, centres = sums["merits"][order].T
        spared = (centres != 0) | (vocabulary.ids[order] == INTERCEPT)
        order = order[pruning.best(np.where(spared, np.inf, worth), most + spared.sum())]
        totals += _totals(np.zeros(STEP_VALUES), PassTotals(pruned=len(vocabulary) - len(order)))
    return _rows(sums | {"ids": vocabulary.ids, "totals": totals}, order)


def apply(start: State, shards: Sequence[Arrays], settings: Settings) -> tuple[State, PassTotals]:
    """The model after a pass, from the summed shards."""
    totals = np.sum([shard["totals"] for shard in shards], axis=0)
    steps, tally = totals[: len(start.steps)], PassTotals(*totals[len(start.steps) :].tolist())
    if not tally.models:
        return start, tally
    ids, changes, squared_gradients = (
        np.concatenate([shard[name] for shard in shards]) for name in ("ids", "changes", "squared_gradients")
    )
    changes /= (
        tally.models if settings.published else _PRIOR_SQUARED_GRADIENTS + squared_gradients[:, None].astype(np.float64)
    )
    squared_gradients = (squared_gradients / tally.models).astype(np.float32)

    ids = np.concatenate([ids, start.ids])
    order = np.argsort(ids, kind="stable")  # A merge of sorted runs.
    ids = ids[order]
    firsts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]]))
    twins = np.flatnonzero(ids[1:] == ids[:-1])
    sums, sources = [], order[firsts]
    for parts in (changes, start.weights), (squared_gradients, start.squared_gradients):
        values = np.concatenate(parts)
        values[order[twins]] += values[order[twins + 1]]
        sums.append(values.take(sources, axis=0))
    state = State(ids[firsts], sums[0], sums[1], steps / tally.models)
    if 0 < settings.budget < len(state.ids) - 1:
        tally.pruned += len(state.ids) - 1 - settings.budget
        met, merits = (np.concatenate([shard[name] for shard in shards]) for name in ("ids", "merits"))
        state = pruning.pruned(state, met, merits / tally.models, settings.budget)
    return state, tally
