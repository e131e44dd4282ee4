"""A linear model as one SQL expression over its raw columns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.export import decoding, dialects, links
from fregata_py.export.formula import Entry, Lookup, Part
from fregata_py.export.language import Value, unused_name
from fregata_py.export.served import Served
from fregata_py.export.sql_language import Sql, SqlLanguage
from fregata_py.optim.scorers import GlmScorer

MOST_WEIGHTS = 250_000
"""Zeros do not count. Each other weight takes about 30 bytes, which an engine parses for every query."""
_NO_THRESHOLD = 1e300  # Added to the margin of a class whose threshold is 0, which then always wins.


def expression(model: Served, dialect: str, probability_of: Any = None) -> str:
    language = SqlLanguage(dialects.named(dialect, unused_name("fregata_", model.column_names)))
    language.dialect.check_names(model.column_names)
    return language.dialect.finished(str(_score(language, model, probability_of)))


def _score(language: SqlLanguage, model: Served, probability_of: Any) -> Value:
    weights = _weights_by_slot(model)
    assert model.encoder is not None
    parts = decoding.parts_of(model.encoder)
    intercepts = model.scorer.state.weights[0]

    def margin(combination: Array, shift: float = 0.0) -> Sql:
        """The model's margins, each times its number in `combination`, added up."""
        return _margin(language, parts, weights @ combination, intercepts @ combination + shift)

    if probability_of is not None and probability_of not in model.classes:
        raise InputError(f"The model has no class {probability_of!r}. Its classes are {list(model.classes)!s:.100}.")
    if not len(model.classes):
        return language.as_double(_prediction(language, model, margin(np.ones(1))))

    # Row k of this matrix makes the margin of class k from the outputs.
    by_class = np.eye(len(intercepts)) if len(intercepts) > 1 else np.array([[0.0], [1.0]])
    if probability_of is None and len(model.classes) > 2:
        thresholds = np.ones(len(by_class)) if model.thresholds is None else model.thresholds
        shifts = [-math.log(each) if each else _NO_THRESHOLD for each in thresholds]
        return language.largest(list(map(margin, by_class, shifts)), model.classes)
    chosen = 1 if probability_of is None else list(model.classes).index(probability_of)
    others = np.delete(by_class, chosen, axis=0)
    odds_against = [links.bounded_exp(language, margin(other - by_class[chosen])) for other in others]
    return language.as_double(1 / (1 + language.total(odds_against)))


def _weights_by_slot(model: Served) -> Array:
    """A column for each output. The last row is for no feature, and is zero."""
    state, encoder = model.scorer.state, model.encoder
    if encoder is None:
        raise InputError(
            "SQL needs a table's own columns, but this model was trained on one column of features. "
            "Fit with featuresCols, or use toONNX()."
        )
    if state.interactions:
        raise InputError("SQL cannot hold a factorization machine's vectors. Use toONNX().")
    if (count := np.count_nonzero(state.weights)) > MOST_WEIGHTS:
        raise InputError(
            f"The model has {count:,} weights, and the limit for SQL is {MOST_WEIGHTS:,}. "
            "Use toONNX(), or fit with a smaller maxLevels."
        )
    weights = state.lookup(encoder.positions)[0] * encoder.scales[:, None]
    return np.vstack([weights, np.zeros(state.outputs)])


def _margin(language: SqlLanguage, parts: list[Part], weights: Array, intercept: float) -> Sql:
    addends: list[Value] = [intercept]
    for part in parts:
        if isinstance(part, Lookup) and part.curves:
            addends.append(_on_curves(language, part, weights))
        else:
            addends += _products(part.entries(language, weights))
    return language.total(addends)


def _products(entries: list[Entry]) -> list[Value]:
    return [weight if value == 1 else Sql.of(weight) * value for weight, value in entries if weight != 0]


def _on_curves(language: SqlLanguage, part: Lookup, weights: Array) -> Sql:
    """As the sum of its entries, but without writing anything long twice."""
    if part.keys or len(part.curves) > 1:
        return language.let_all(
            part.coordinates(language),
            lambda *named: language.total(_products(part.corners(language, weights, *named))),
        )
    column, places = part.curves[0]
    height = language.interpolate(language.known_number(column), places, weights[part.slots[0]])
    return language.choose(language.is_gap(column), 0.0, height)


def _prediction(language: SqlLanguage, model: Served, margin: Sql) -> Value:
    if not isinstance(model.scorer, GlmScorer):
        return margin
    if not model.offset:
        return links.mean(language, model.scorer.glm, margin)
    offset = model.offset_column
    mean = links.mean(language, model.scorer.glm, margin + language.number(offset, 0.0))
    return language.choose(language.is_gap(offset), math.nan, mean)
