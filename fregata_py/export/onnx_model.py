"""A fitted model as an ONNX model: its inputs, its features and its output. Linear models' scores are here too."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fregata_py.columns.encoder import Encoder
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import KINDS
from fregata_py.core.rows import Array
from fregata_py.export import decoding, links
from fregata_py.export.graph import Graph, Tensor
from fregata_py.export.language import unused_name
from fregata_py.export.onnx_language import OnnxLanguage
from fregata_py.export.served import Served
from fregata_py.optim.interactions import Interactions
from fregata_py.optim.scorers import GlmScorer

MOST_DENSE_WIDTH = 1 << 20
"""The most features of a model of vectors, since its ONNX input holds every position."""


@dataclass(frozen=True)
class FeatureTensors:
    """A batch of rows' features, as matrices of shape (n, entries). An entry that a row lacks has the value 0."""

    values: Tensor
    positions: Tensor | None
    """None where entry j is position j."""
    width: int

    def dense(self) -> Tensor:
        """Of shape (n, width)."""
        if self.positions is None:
            return self.values
        return self.values.for_each_row(np.zeros(self.width)).add_along_rows(self.positions, self.values)

    def __matmul__(self, by_position: Array) -> Tensor:
        if self.positions is None:
            return self.values @ by_position
        return (self.values.graph.take(by_position, self.positions) * self.values.with_axis(2)).sum(1, keepdims=False)

    def neighbours_alike(self, groups: Array) -> Tensor:
        """For each entry: its value times that of the entry before, if their positions are in the same group."""
        assert self.positions is not None
        graph = self.values.graph
        own_groups = graph.take(groups, self.positions)
        return self.values * self.values.shifted_right() * own_groups.equals(own_groups.shifted_right()).astype(float)


Scores = Callable[[OnnxLanguage, Served, FeatureTensors, Tensor | None], Tensor]
"""From a batch's features and any offsets to its probabilities or predictions."""


def exported(model: Served, scores: Scores, missing: str) -> Any:
    output = "probability" if len(model.classes) else "prediction"
    if output in model.column_names:
        raise InputError(f"Column {output!r} has the name of the ONNX model's output. Rename it, and fit again.")
    if not isinstance(missing, str):
        raise InputError(f"missing is {missing!r}, but must be a string.")
    graph = Graph(unused_name("fregata_", model.column_names))
    language = OnnxLanguage(graph)
    matrices = _encoded(language, model.encoder, missing) if model.encoder else {"values": _vectors(graph, model)}
    if model.offset:
        language.declare_number(model.offset_column)
        matrices["offsets"] = language.number(model.offset_column, math.nan)

    def score_batch(*batch: Tensor) -> Tensor:
        named = dict(zip(matrices, batch, strict=True))
        rows = FeatureTensors(named["values"], named.get("positions"), model.width)
        found = scores(language, model, rows, named.get("offsets"))
        return graph.where(named["offsets"].is_nan(), math.nan, found) if model.offset else found

    width = len(model.classes) or 1
    result = graph.in_batches(score_batch, list(matrices.values()), width)
    facts = {"classes": json.dumps(list(model.classes), default=str)} if len(model.classes) else {}
    return graph.model(result, output, width, facts)


def _vectors(graph: Graph, model: Served) -> Tensor:
    if model.keys:
        raise InputError(
            f"Column {model.features!r} holds {KINDS[model.keys]}, which an export cannot read. "
            "Fit with featuresCols, or serve the model with toLocal()."
        )
    if model.width > MOST_DENSE_WIDTH:
        raise InputError(
            f"Column {model.features!r} has {model.width:,} features, and the limit for ONNX, which takes them dense, "
            f"is {MOST_DENSE_WIDTH:,}. Fit with featuresCols, or use toLocal()."
        )
    return graph.input(model.features, np.float64, model.width, "A vector of features.")


def _encoded(language: OnnxLanguage, encoder: Encoder, missing: str) -> dict[str, Tensor]:
    """The `values` and `positions` of `FeatureTensors`."""
    graph = language.graph
    parts = decoding.parts_of(encoder)
    language.declare(encoder.design.columns, parts, missing)
    by_slot = np.arange(len(encoder.ids) + 1.0)
    entries = [entry for part in parts for entry in part.entries(language, by_slot)]
    slots = graph.concat([language.by_row(picked) for picked, _ in entries]).astype(np.int64)
    values = graph.concat([language.by_row(value) for _, value in entries])
    return {
        "values": values * graph.take(np.append(encoder.scales, 0.0), slots),
        "positions": graph.take(np.append(encoder.positions, 0), slots),
    }


def linear_scores(language: OnnxLanguage, model: Served, rows: FeatureTensors, offsets: Tensor | None) -> Tensor:
    state = model.scorer.state
    margins = rows @ state.dense(model.width).T + state.weights[0]
    if state.interactions:
        margins = margins + _pairs(rows, state.interactions)
    if offsets is not None:
        margins = margins + offsets
    if isinstance(model.scorer, GlmScorer):
        return links.mean(language, model.scorer.glm, margins)  # type: ignore[no-any-return]
    if not len(model.classes):
        return margins
    both = language.graph.concat([margins * 0, margins]) if state.outputs == 1 else margins
    return both.apply("Softmax", axis=1)


def _pairs(rows: FeatureTensors, interactions: Interactions) -> Tensor:
    """With u = value * vector for each entry, the pairs add up to (|Σ u|² - Σ |u|²) / 2.

    A curve's two knots are neighbouring entries. Where they share a vector they are one feature, and make no pair.
    """
    features = interactions.features
    vectors = np.zeros((rows.width, interactions.vectors.shape[1]))
    vectors[features.ids] = interactions.vectors[features.slots] * features.scales[:, None]
    total = rows @ vectors
    squares = rows.values * rows.values
    if rows.positions is not None:
        slots = np.full(rows.width, -1)
        slots[features.ids] = features.slots
        squares = squares + 2 * rows.neighbours_alike(slots)
    own = FeatureTensors(squares, rows.positions, rows.width) @ np.square(vectors).sum(axis=1, keepdims=True)
    return ((total * total).sum(axis=1) - own) * (interactions.unit / 2)
