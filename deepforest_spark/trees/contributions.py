"""Each prediction, split among the original features.

One layer of boosted trees is split by Shapley values (`shapley.py`). Any other trees are split by the paths that a row
takes (Saabas's method): a node's value is the mean of its leaves over the training rows, and each step down is credited
to the feature that was tested. `docs/deep-forest-algorithm.md` tells how credit passes through blends and layers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from deepforest_spark.trees.cells import Cells
from deepforest_spark.trees.flat import SHARE_STEPS, WHOLE_VOTE, Forest, feature_of, goes_right
from deepforest_spark.trees.linear import LinearVoter
from deepforest_spark.trees.shapley import Slots, add_shapley_values, slot_at
from deepforest_spark.trees.stack import LayerStack, Members
from fregata_py.columns.encoder import Encoder
from fregata_py.core.errors import InputError
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Csr, offsets
from fregata_py.reports.contributions import BASELINE

ABSENT = "(absent features)"
TREE_SHAP = "TreeSHAP"
SCALED_TREE_SHAP = "TreeSHAP, scaled to the prediction"
SAABAS = "Saabas"
_SHARES = 2.0 ** (-np.arange(256) / SHARE_STEPS)
_POINTS, _POINT_WEIGHTS = np.polynomial.legendre.leggauss(8)


class _Split(NamedTuple):
    """Values as a base, which is the same for every row, and parts by row, slot and output."""

    base: Array
    parts: Array

    @property
    def total(self) -> Array:
        return self.base + self.parts.sum(axis=1)

    def moved_to(self, base: Array, total: Array, parts: Array) -> _Split:
        """With new parts that nearly give the total. What they lack is shared out by their sizes."""
        return _Split(base, parts + (total - base - parts.sum(axis=1))[:, None] * _sizes(parts, self.parts))

    def through(self, function: Callable[[Array], Array]) -> _Split:
        """A function of each output alone scales all of a row's parts alike."""
        total, change = self.total, self.parts.sum(axis=1)
        change = np.where(np.abs(change) > 1e-9, change, 1e-9)
        slopes = (function(self.base + change) - function(self.base)) / change
        return self.moved_to(function(self.base), function(total), self.parts * slopes[:, None])

    def as_chances(self) -> _Split:
        """Softmax, by its mean Jacobian on the straight line from the base."""
        change, parts = self.parts.sum(axis=1), np.zeros_like(self.parts)
        for point, weight in zip(_POINTS, _POINT_WEIGHTS, strict=True):
            chances = softmax(self.base + (point + 1) / 2 * change, axis=1)
            parts += (weight / 2 * chances)[:, None] * (
                self.parts - np.einsum("rsk,rk->rs", self.parts, chances)[..., None]
            )
        return self.moved_to(softmax(self.base), softmax(self.total, axis=1), parts)


def _sizes(parts: Array, otherwise: Array | None = None) -> Array:
    """Each slot's share of a row's parts, whatever their signs. If all are 0, the first has the whole."""
    sizes = np.abs(parts)
    if otherwise is not None:
        sizes += 1e-30 * np.abs(otherwise).sum(axis=2, keepdims=True)
    sizes[:, 0] += ~sizes.any(axis=1)
    return sizes / sizes.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Naming:
    """Which name each of the trees' original features is credited to."""

    names: list[str]
    owners: Array
    """For each dense column, and then each sparse feature."""
    always: int
    """So many of the names are in every row's map. A later one is only in those of the rows that store its feature."""
    offset: int = -1
    """The place of the offset's name, if there is one."""

    def with_offset(self, name: str) -> Naming:
        if name in self.names[: self.always]:
            return replace(self, offset=self.names.index(name))
        name = name if name not in self.names else "(offset)"
        return Naming([name, *self.names], self.owners + 1, self.always + 1, 0)

    @staticmethod
    def of(stack: LayerStack, encoder: Encoder | None, names: Sequence[str], column: str) -> Naming:
        features, dense = stack.bins.owners, stack.bins.layout.dense
        if encoder:
            return Naming(encoder.design.input_names, encoder.owners[features], len(encoder.design.inputs))
        distinct, owners = np.unique(features[:dense], return_inverse=True)
        listed = np.append(distinct, features[dense:]).tolist()
        texts = [names[at] if names else f"{column}[{at}]" for at in listed]
        if len({*texts, ABSENT, BASELINE}) < len(texts) + 2:  # A map's keys must differ.
            texts = [f"{column}[{at}]" for at in listed]
        texts.insert(len(distinct), ABSENT)
        always = len(distinct) + (len(features) > dense)
        return Naming(texts, np.append(owners, always + np.arange(len(features) - dense)), always)


def method_of(stack: LayerStack, is_exact: bool) -> str:
    """`is_exact` says whether the user has asked for Shapley values of the margin."""
    if is_exact and not stack.is_boosted_layer:
        raise InputError(
            "Exact contributions are for one layer of boosted trees, and this model has other members. Ask for them "
            "on the estimator, and fit again."
        )
    if not stack.is_boosted_layer:
        return SAABAS
    has_link = stack.targets.outputs > 1 or stack.targets.loss.is_log
    return SCALED_TREE_SHAP if has_link and not is_exact else TREE_SHAP


def explained(
    stack: LayerStack, naming: Naming, rows: Csr, is_exact: bool = False, row_offsets: Array | None = None
) -> pa.Array:
    """For each row, a map from names to parts of its prediction, or of the second class's probability.

    With more classes, each part is a list. With `is_exact` they are parts of the margin.
    """
    outputs, has_sparse = stack.targets.outputs, len(naming.owners) and naming.owners.max() >= naming.always
    longest = int(np.diff(rows.indptr).max(initial=0)) if has_sparse else 0
    row_bytes, names = 16 * outputs * (naming.always + longest + 1), pa.array([*naming.names, BASELINE])
    maps = []
    done = 0
    for cells in stack.batches(rows, row_bytes):
        lengths = np.diff(cells.indptr) * has_sparse
        explainer = _Explainer(stack, naming, cells, int(lengths.max(initial=0)))
        base, parts = found = explainer.margins() if is_exact else explainer.split()
        if row_offsets is not None:
            own = row_offsets[done : done + cells.height, None]
            parts[:, naming.offset] += (
                own if is_exact else stack.targets.loss.with_offsets(found.total, own) - found.total
            )
        done += cells.height
        parts = np.concatenate([parts, np.broadcast_to(base, (cells.height, 1, outputs))], axis=1)
        slots = np.arange(parts.shape[1])
        kept = (slots < naming.always + lengths[:, None]) | (slots == slots[-1])
        keys = np.tile(np.append(slots[:-1], len(naming.names)), (cells.height, 1))
        if has_sparse:
            is_stored = kept & (slots >= naming.always) & (slots < slots[-1])
            keys[is_stored] = naming.owners[stack.bins.layout.dense + (cells.entries >> 8)]
        values = pa.array(parts[kept][:, -1] if outputs <= 2 else parts[kept].ravel())
        if outputs > 2:
            values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, outputs, dtype=np.int32), values)
        maps.append(pa.MapArray.from_arrays(offsets(kept.sum(axis=1)).astype(np.int32), names.take(keys[kept]), values))
    return pa.concat_arrays(maps)


class _Explainer:
    """For some rows. The slots are the names that every row has, its own sparse features, and the class vectors."""

    def __init__(self, stack: LayerStack, naming: Naming, cells: Cells, longest: int) -> None:
        self._stack, self._naming, self._cells, self._slots = stack, naming, cells, naming.always + longest + 1

    def margins(self) -> _Split:
        """Of one boosted layer: the labels' units, their logarithm, log-odds, or the margins of many classes.

        Where a regressor's prediction is clipped to the labels' range, or is wild, the parts are scaled to it.
        """
        targets = self._stack.targets
        base, parts = self._blended(self._stack.layers[0], self._cells, np.zeros((self._cells.height, 2)), True)
        parts = parts[:, :-1]
        if targets.outputs == 2:
            return _Split(base - base[0], parts - parts[..., :1])
        if targets.outputs > 2:
            return _Split(base, parts)
        predictions = self._stack.means(self._cells)
        if targets.loss.is_log:
            found = _Split(base + np.log(targets.step), parts)
            return found.moved_to(found.base, np.log(predictions), parts)
        found = _Split(targets.decode(base), parts * targets.step)
        return found.moved_to(found.base, predictions, found.parts)

    def split(self) -> _Split:
        stack = self._stack
        targets = stack.targets
        table = self._cells
        earlier = output = beyond = None
        for layer in stack.layers:
            earlier = self._layer(layer, table, earlier)
            pairs = zip(earlier, output or earlier, strict=True)
            output = _Split(*(own + layer.carry * (before - own) for own, before in pairs))
            if targets.has_wild_means:
                beyond = self._beyond(layer, table, beyond)
            if layer is not stack.layers[-1]:
                table = self._cells.with_vectors(layer.vectors(layer.votes(table, targets.outputs), targets))
        assert output is not None
        if beyond is not None:
            output = _Split(output.base + beyond.base, output.parts + beyond.parts)
        # The trees' base is the output at the mean margin, which for a rare class is far below the mean output.
        base = output.base if stack.mean is None or method_of(stack, False) == TREE_SHAP else stack.mean
        return output.moved_to(base, stack.means(self._cells), output.parts)

    def _predicted(self, margins: _Split) -> _Split:
        targets = self._stack.targets
        if targets.outputs > 1:
            return margins.as_chances()
        return margins.through(np.exp) if targets.loss.is_log else margins

    def _blended(self, layer: Members, table: Cells, reliance: Array, as_margins: bool) -> _Split:
        """The weighted sum of the members' margins, or else of their predictions."""
        targets = self._stack.targets
        base: Any = 0.0 if layer.blend is None else layer.blend.bias
        parts: Any = 0.0
        members = zip(layer.forests, layer.voters, layer.has_margins, layer.weights, strict=True)
        for member, voters, has_margins, weight in members:
            divisor = voters * targets.unit(has_margins)
            if isinstance(member, LinearVoter):
                own = self._linear(member, divisor)
            elif self._stack.is_boosted_layer:
                own = self._shapley(member, divisor)
            else:
                amounts = member.entries >> 16
                amounts = targets.apart(amounts)[0] if targets.has_wild_means and not has_margins else amounts
                own = self._paths(member, amounts * 1.0, divisor, table, reliance, weight)
            if has_margins and not as_margins:
                own = self._predicted(own)
            elif layer.blend is not None and not has_margins and (targets.outputs > 1 or targets.loss.is_log):
                own = own.through(partial(layer.blend.terms, has_margins=False))
            base = base + weight * own.base
            parts = parts + weight * own.parts
        return _Split(base, parts)

    def _layer(self, layer: Members, table: Cells, earlier: _Split | None) -> _Split:
        """In probabilities, or in the labels' units. A wild label counts as the nearest usual one."""
        targets = self._stack.targets
        reliance = np.zeros((table.height, 2))
        found = self._blended(layer, table, reliance, layer.blend is not None)
        if layer.blend is not None:
            found = self._predicted(found)
        if targets.outputs == 1:
            found = _Split(targets.decode(found.base), found.parts * targets.step)
        else:
            found = _Split(found.base / found.base.sum(), found.parts / found.base.sum())
        return _passed_back(found, earlier, reliance)

    def _beyond(self, layer: Members, table: Cells, earlier: _Split | None) -> _Split:
        """What wild labels add to a layer's output, beyond the usual range. Only its forests predict them."""
        members = zip(layer.forests, layer.folds, strict=True)
        forests = [each for each, folds in members if isinstance(each, Forest) and not folds]
        reliance = np.zeros((table.height, 2))
        found = self._blank()
        if forests:
            trees = Forest.concat(forests)
            _, amounts = self._stack.targets.apart(trees.entries >> 16)
            found = self._paths(trees, amounts, len(trees), table, reliance, 1.0)
        return _passed_back(found, earlier, reliance)

    def _blank(self) -> _Split:
        outputs = self._stack.targets.outputs
        return _Split(np.zeros(outputs), np.zeros((self._cells.height, self._slots, outputs)))

    def _slots_of(self, table: Cells) -> Slots:
        """Class vectors take the last."""
        naming = self._naming
        dense = self._stack.bins.layout.dense
        sparse = np.where(naming.owners[dense:] >= naming.always, -1, naming.owners[dense:])
        vectors = np.full(table.dense.shape[1] - dense, self._slots - 1)
        return Slots(np.concatenate([naming.owners[:dense], vectors, sparse]), naming.always)

    def _linear(self, model: LinearVoter, divisor: float) -> _Split:
        base, parts = found = self._blank()
        base[-1] = model.base[0] / divisor
        for column, own in enumerate(model.parts(self._cells).T):
            parts[:, self._naming.owners[column], -1] += own / divisor
        return found

    def _shapley(self, forest: Forest, divisor: float) -> _Split:
        base, parts = self._blank()
        add_shapley_values(forest, self._cells, self._naming.owners, self._slots_of(self._cells), base, parts)
        return _Split(base / divisor, parts / divisor)

    def _paths(
        self, forest: Forest, amounts: Array, divisor: float, table: Cells, reliance: Array, weight: float
    ) -> _Split:
        """It adds, to `reliance`, the share of its steps' sizes that are on class vectors, and its weight."""
        base, parts = self._blank()
        steps = np.zeros((table.height, 2))
        values = np.empty((forest.sizes[:, 0].max(), len(base)))
        trees = forest.sizes, forest.nodes, forest.entries, amounts, forest.maps, _SHARES[forest.shares]
        _credit(*trees, table, self._slots_of(table), values, base, parts, steps)
        reliance[:, 0] += weight * steps[:, 0] / np.maximum(steps[:, 1], 1e-300)
        reliance[:, 1] += weight
        return _Split(base / divisor, parts / divisor)


def _passed_back(found: _Split, earlier: _Split | None, reliance: Array) -> _Split:
    """Without the last slot: the class vectors' credit is shared out as the layer before shared its own output.

    Where the earlier parts agree in sign, they are scaled to the credit. Where they cancel, that ratio says nothing,
    and the scale tends to the share by which the row's paths relied on the vectors. `_paths` sums the `reliance`.
    """
    direct = found.parts[:, :-1]
    if earlier is None:
        return _Split(found.base, direct)
    credit = found.parts[:, -1]
    share = reliance[:, :1] / np.maximum(reliance[:, 1:], 1e-300)
    net = earlier.parts.sum(axis=1)
    gross = np.abs(earlier.parts).sum(axis=1)
    scale = (credit * net + share * (gross**2 - net**2)) / np.maximum(gross**2, 1e-300)
    passed = earlier.parts * scale[:, None] + (credit - scale * net)[:, None] * _sizes(earlier.parts)
    return _Split(found.base, direct + passed)


@lean
def _credit(
    sizes: Array, all_nodes: Array, entries: Array, amounts: Array, all_maps: Array, all_shares: Array,
    cells: Cells, slots: Slots, values: Array, base: Array, parts: Array, steps: Array,
) -> None:  # fmt: skip
    dense = cells.dense.reshape(-1)
    width = cells.dense.shape[1]
    root = first_entry = first_map = 0
    for tree in range(len(sizes)):
        nodes, shares, maps = all_nodes[root:], all_shares[root:], all_maps[first_map:]
        for node in range(sizes[tree, 0] - 1, -1, -1):
            first, second = nodes[node, 0], nodes[node, 1]
            share = shares[second] / (shares[second] + shares[second + 1]) if second >= 0 else 0.0
            for k in range(len(base)):
                values[node, k] = share * values[second, k] + (1 - share) * values[second + 1, k] if second >= 0 else 0
            if second < 0 and first == 0:
                values[node, ~second] = WHOLE_VOTE
            for entry in range(first_entry + ~second, first_entry + ~second + first * (second < 0)):
                values[node, entries[entry] & 0xFFFF] += amounts[entry]
        for k in range(len(base)):
            base[k] += values[0, k]
        for row in range(len(parts)):
            node = 0
            while nodes[node, 1] >= 0:
                test = np.int64(nodes[node, 0])
                side = goes_right(test, maps, dense, row * width, width, cells.indptr, cells.entries, row)
                child = nodes[node, 1] + side
                slot = slot_at(slots, feature_of(test, maps), cells, row)
                for k in range(len(base)):
                    step = values[child, k] - values[node, k]
                    parts[row, slot, k] += step
                    steps[row, 0] += abs(step) * (slot == parts.shape[1] - 1)
                    steps[row, 1] += abs(step)
                node = child
        root, first_entry, first_map = root + sizes[tree, 0], first_entry + sizes[tree, 1], first_map + sizes[tree, 2]
