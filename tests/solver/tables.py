"""A default fit of a pandas frame's columns, with no Spark, so that a test can afford hundreds."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fregata_py.columns.choice import Style, chosen
from fregata_py.columns.design import Design
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.layout import layout_of
from fregata_py.columns.levels import TableCounter
from fregata_py.columns.records import as_batch
from fregata_py.columns.terms import InputColumn
from fregata_py.core.rows import Examples
from fregata_py.fitting import fit, stream, units
from fregata_py.fitting.trainer import Problem
from fregata_py.gsa.learners import Settings
from fregata_py.optim.families import Classes, Squares
from fregata_py.optim.goal import Goal
from fregata_py.optim.outcome import REASONS, SHOWN, Outcome
from fregata_py.optim.state import State

_KINDS = {"O": "text", "U": "text", "b": "boolean", "M": "clock"}


@dataclass
class Fitted:
    encoder: Encoder
    state: State
    outcome: Outcome
    scale: float

    def margins(self, rows):
        return self.state.margins(self.encoder.rows(as_batch(self.encoder.design, rows)))[:, 0]

    @property
    def table(self):
        found = self.outcome.uncertainty
        errors, reasons = (each[1:, 0] for each in (found() if callable(found) else found)[:2])
        columns = {
            "weight": self.outcome.state.weights[1:, 0] * self.scale,
            "error": np.where(reasons == SHOWN, errors * self.scale, np.nan),
            "withheld": [REASONS[each] for each in reasons],
        }
        return pd.DataFrame(columns, self.encoder.names.take(self.outcome.state.ids[1:]).to_pylist())


def counted(design, batch):
    counter, table = TableCounter(design), design.prepared(batch)
    counter.add(table, design.terms(table), np.ones(len(batch)))
    return counter.counts()


def fit_table(rows, labels, family=None, penalty=None, most=None):
    """By default, logistic for booleans and otherwise least squares."""
    labels, count = np.asarray(labels), len(rows)
    family = family or (Classes() if labels.dtype == bool else Squares())
    columns = [InputColumn(name, _KINDS.get(rows[name].dtype.kind, "number")) for name in rows]
    design = Design(columns, [(at,) for at in range(len(columns))])
    batch = as_batch(design, rows)
    table = chosen(design, counted(design, batch), Style(10**6), count, count)
    examples = Examples(table.encoder.rows(batch), labels * (1 if family == Classes() else 1.0), np.ones(count))
    goal, moments = Goal(family, strength=penalty), stream.label_moments(examples)
    scaled, settings, start = units.Units(), Settings(), State.zero()
    if family == Squares():
        scaled, settings, start = units.for_labels(moments, settings)
    goal = goal if family == Classes() else fit.in_units(goal, scaled, moments, True)
    goal = replace(goal, layout=layout_of(table))
    recipe = fit.Recipe.of(goal, settings, "gsa", most, table.encoder.width, resumes=False)
    whole = stream.whole_fit(examples, Problem(recipe, scaled, scaled.inward(start), scaled.inward(start)))
    outcome, state, *_ = replace(whole, table=table).fitted(recipe.goal)
    return Fitted(table.encoder, state, outcome, scaled.scale)
