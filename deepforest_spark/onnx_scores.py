"""A fitted cascade as nodes of an ONNX graph. It follows `LayerStack.means`, step for step.

ONNX's own tree operators cannot share a category's map between splits, or keep votes whole. A vote that was off by a
rounding error could change the next layer's bin. So all the trees of a member are walked together, by look-ups.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from deepforest_spark.trees import blend
from deepforest_spark.trees.bins import NUMBER, SPARSE, Bins
from deepforest_spark.trees.cells import MISSING, NUMBER_CODES, ZERO
from deepforest_spark.trees.flat import WHOLE_VOTE, Forest
from deepforest_spark.trees.linear import LARGEST_VOTE, LinearVoter
from deepforest_spark.trees.stack import LayerStack, Members
from deepforest_spark.trees.targets import LEVELS, MARGIN_UNIT, Targets
from deepforest_spark.trees.unpacked import Unpacked
from fregata_py.core.rows import Array, offsets
from fregata_py.export.graph import Tensor
from fregata_py.export.onnx_language import OnnxLanguage
from fregata_py.export.onnx_model import FeatureTensors
from fregata_py.export.served import Served


class _CodeMatrix(NamedTuple):
    """As `Cells`, but every feature has a column, and a category's whole code is in its first."""

    codes: Tensor
    """int64, of shape (n, columns)."""
    counts: Array
    """How many codes each column has."""


def forest_scores(language: OnnxLanguage, model: Served, rows: FeatureTensors, given_offsets: Tensor | None) -> Tensor:
    stack: LayerStack = model.scorer
    found = _CascadeGraph(language, stack).means(_binned(rows.dense(), stack.bins))
    if given_offsets is None:
        return found
    return found * given_offsets.apply("Exp") if stack.targets.loss.is_log else found + given_offsets


def _edges_below(values: Tensor, starts: Array, edges: Array) -> Tensor:
    """A binary search in every column at once. Column c has the edges from `starts[c]` to `starts[c + 1]`."""
    counts = np.diff(starts)
    closed = np.insert(edges, starts[1:], np.inf)  # No value is past the one that follows a column's last edge.
    before_first = starts[:-1] + np.arange(len(counts)) - 1
    found = values.for_each_row(np.zeros(len(counts), np.int64))
    for bit in reversed(range(int(counts.max(initial=0)).bit_length())):
        edge = values.graph.take(closed, (found + 2**bit).at_most(counts + 1) + before_first)
        found = found + (edge < values).astype(np.int64) * 2**bit
    return found


def _binned(features: Tensor, bins: Bins) -> _CodeMatrix:
    """As `Bins.apply`."""
    graph = features.graph
    values = features.columns(bins.owners)
    kinds = bins.kinds[bins.owners]
    edges = [bins.edges[bins.starts[at] : bins.starts[at + 1]] for at in bins.owners]
    shifts = np.where(kinds == SPARSE, [ZERO - np.count_nonzero(own < 0) for own in edges], 0)
    below = _edges_below(values, offsets(np.array(list(map(len, edges)))), np.concatenate(edges))
    as_number = graph.where(values.is_nan(), MISSING, below + shifts)
    is_number = np.isin(kinds, (NUMBER, SPARSE))
    index = values.apply("Floor").clip(0, np.maximum(kinds - 2, 0))
    as_category = graph.where(index.equals(values), index + 1, 0).astype(np.int64)
    codes = graph.where(graph.tensor(is_number, bool), as_number, as_category)
    return _CodeMatrix(codes, np.where(is_number, NUMBER_CODES, kinds))


class _CascadeGraph:
    def __init__(self, language: OnnxLanguage, stack: LayerStack) -> None:
        self._language = language
        self._graph = language.graph
        self._stack = stack
        self._targets: Targets = stack.targets

    def means(self, cells: _CodeMatrix) -> Tensor:
        stack, targets = self._stack, self._targets
        table = cells
        outputs: list[Tensor] = []
        for layer in stack.layers:
            is_last = layer is stack.layers[-1]
            if is_last and targets.has_wild_means:
                return self._with_wild_labels(layer, table)
            votes = [self._votes(member, table) for member in layer.forests]
            members = list(zip(votes, layer.voters, layer.has_margins, strict=True))
            own = self._blended(layer, [self._mean_vote(*member) for member in members])
            outputs.append(own + layer.carry * (outputs[-1] - own) if outputs and layer.carry else own)
            if not is_last:
                table = self._with_vectors(cells, [self._class_vectors(*member) for member in members])
        if targets.outputs == 1:
            return self._decoded(outputs[-1])
        if len(outputs) == 1 or not stack.floor:
            return outputs[-1]
        chances = outputs[-1].at_least(stack.floor * (outputs[0] * outputs[0]))
        return chances / chances.sum(axis=1)

    def _with_vectors(self, cells: _CodeMatrix, vectors: list[Tensor]) -> _CodeMatrix:
        """They go between the dense columns and the sparse ones."""
        dense, width = self._stack.bins.layout.dense, len(cells.counts)
        added = len(vectors) * self._targets.outputs
        order = np.r_[:dense, width : width + added, dense:width]
        counts = np.append(cells.counts, np.full(added, NUMBER_CODES))
        return _CodeMatrix(self._graph.concat([cells.codes, *vectors]).columns(order), counts[order])

    def _leaves(self, trees: Unpacked, cells: _CodeMatrix) -> Tensor:
        """The node at which each row ends in each tree, in the shape (n, trees)."""
        take = self._graph.take

        def descend(turn: Tensor, nodes: Tensor) -> Tensor:
            codes = cells.codes.take_along_rows(take(trees.columns, nodes)).astype(np.int32)
            bins = take(trees.bins, take(trees.first_bins, nodes) + codes)
            goes_right = bins > take(trees.thresholds, nodes)
            return take(trees.lefts, nodes) + goes_right.astype(np.int32)

        return self._graph.repeat(trees.depth, descend, cells.codes.for_each_row(trees.roots))

    def _votes(self, member: Forest | LinearVoter, cells: _CodeMatrix) -> Tensor:
        """Summed, as int64 of shape (n, outputs)."""
        if isinstance(member, LinearVoter):
            return self._linear_votes(member, cells)
        take = self._graph.take
        trees = Unpacked.of(member, cells.counts)
        leaves = self._leaves(trees, cells)
        firsts = take(trees.first_entries, leaves)
        counts = take(trees.entry_counts, leaves)

        def add_entry(turn: Tensor, sums: Tensor) -> Tensor:
            number = turn.astype(np.int32)
            entries = self._graph.where(counts > number, firsts + number, 0)
            return sums.add_along_rows(take(trees.outputs, entries), take(trees.amounts, entries))

        blank = cells.codes.for_each_row(np.zeros(self._targets.outputs, np.int64))
        return self._graph.repeat(int(trees.entry_counts.max()), add_entry, blank)

    def _linear_votes(self, member: LinearVoter, cells: _CodeMatrix) -> Tensor:
        take = self._graph.take
        counts = np.diff(member.starts)
        used = np.flatnonzero(counts)
        codes = cells.codes.columns(used).at_most(counts[used] - 1) + member.starts[used]
        vote = take(member.effects, codes).astype(np.float64).sum(axis=1)
        if member.vectors.size:
            padded = np.pad(member.vectors, [(1, 0), (0, 0)])  # The first row, of zeros, is for the slot -1.
            vectors = take(padded, take(member.slots + 1, codes)).astype(np.float64)
            total = vectors.sum(axis=1, keepdims=False)
            vote = vote + (total * total - (vectors * vectors).sum(axis=1, keepdims=False)).sum(axis=1) / 2
        whole = (vote + member.base).clip(-LARGEST_VOTE, LARGEST_VOTE).apply("Round").astype(np.int64)
        return whole * np.eye(self._targets.outputs, dtype=np.int64)[-1]

    def _mean_vote(self, votes: Tensor, voters: int, has_margins: bool) -> Tensor:
        return votes.astype(np.float64) / (voters * self._targets.unit(has_margins))

    def _predicted(self, margins: Tensor) -> Tensor:
        """As `blend.predicted`."""
        if self._targets.outputs > 1:
            return margins.apply("Softmax", axis=1)
        if self._targets.loss.is_log:
            return margins.clip(-blend.LARGEST_LOG, blend.LARGEST_LOG).apply("Exp")
        return margins

    def _blended(self, layer: Members, means: list[Tensor]) -> Tensor:
        """As `Blend.of`, or with no blend as `plain_mean`."""
        members = list(zip(means, layer.has_margins, strict=True))
        if layer.blend is None:
            first, *others = (self._predicted(mean) if has_margins else mean for mean, has_margins in members)
            total = sum(others, first)
            return total / len(means) if self._targets.outputs == 1 else total / total.sum(axis=1).at_least(1e-300)
        is_linear = self._targets.outputs == 1 and not layer.blend.is_log
        terms = []
        for weight, (mean, has_margins) in zip(layer.blend.weights, members, strict=True):
            if not (has_margins or is_linear):
                mean = ((1 - blend.SMOOTHING) * mean.at_least(0) + blend.SMOOTHING * layer.blend.prior).apply("Log")
            terms.append(weight * mean)
        return self._predicted(sum(terms[1:], terms[0]) + layer.blend.bias)

    def _class_vectors(self, votes: Tensor, voters: int, has_margins: bool) -> Tensor:
        """As `Targets.class_vectors`."""
        edges = self._targets.edges
        if has_margins and self._targets.unit(True) == MARGIN_UNIT:
            found = self._predicted(self._mean_vote(votes, voters, True))
        elif edges is not None:
            found = (votes // voters).astype(np.float64)
        else:
            return (votes * (MISSING - 1) // (voters * WHOLE_VOTE)).at_most(MISSING - 1)
        bins = found * MISSING if edges is None else _edges_below(found, np.array([0, len(edges)]), edges)
        return bins.astype(np.int64).at_most(MISSING - 1)

    def _decoded(self, found: Tensor) -> Tensor:
        targets = self._targets
        if targets.knots is not None:
            return self._language.interpolate(found, *targets.knots)
        return targets.low + targets.step * found.clip(0, LEVELS)

    def _with_wild_labels(self, layer: Members, cells: _CodeMatrix) -> Tensor:
        """As `LayerStack._with_wild_labels`."""
        means, excesses, tree_count = [], [], 0
        for member, folds in zip(layer.forests, layer.folds, strict=True):
            if folds or isinstance(member, LinearVoter):
                means.append(self._votes(member, cells).astype(np.float64) / folds)
                continue
            trees = Unpacked.of(member, cells.counts)
            leaves = self._leaves(trees, cells)
            usual, excess = self._targets.apart(trees.amounts[trees.first_entries].astype(np.float64))
            means.append(self._graph.take(usual, leaves).sum(axis=1) / len(member))
            excesses.append(self._graph.take(excess, leaves).sum(axis=1))
            tree_count += len(member)
        within = self._decoded(self._blended(layer, means).clip(*self._targets.usual))
        return sum((each / tree_count for each in excesses), within)
