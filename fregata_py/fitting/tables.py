"""What a fit of a table's own columns adds to a linear fit, in Spark or outside it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fregata_py.columns.choice import ChosenFeatures
from fregata_py.columns.design import Design
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.layout import timelines
from fregata_py.core.errors import InputError
from fregata_py.optim import forecast
from fregata_py.optim.goal import Goal
from fregata_py.optim.outcome import Outcome
from fregata_py.optim.state import State


def checked_goal(goal: Goal, design: Design, outputs: int, most_features: int) -> Goal:
    """The goal for these columns. `most_features` is the user's limit on weights, or 0."""
    curves = [column.name for column in design.columns if column.is_curve]
    monotone = [column.name for column in design.columns if column.direction]
    if curves and (goal.strength is not None or most_features):
        raise InputError(
            f"Column {curves[0]!r} is a curve, whose smoothness the rows choose. Leave regParam and maxFeatures unset."
        )
    if monotone and outputs > 1:
        raise InputError(
            f"Column {monotone[0]!r} is monotone, which has no meaning for a score for each class. Use two classes."
        )
    return replace(goal, is_shaped=goal.is_shaped or bool(curves or monotone))


def final_state(table: ChosenFeatures, outcome: Outcome) -> State:
    """With each time's forecast. It is in the solver's units."""
    return forecast.extended(outcome, timelines(table.encoder, table.middles)) if table.middles else outcome.state


def final_encoder(encoder: Encoder, outcome: Outcome) -> Encoder:
    """The load can only estimate the means of knots and words. The finish's survey has measured them."""
    design = encoder.design
    is_estimated = [each.is_curve or each.is_text for each in design.columns]
    if outcome.means is None or not any(is_estimated):
        return encoder
    measured = np.zeros(encoder.width)
    measured[outcome.state.ids[1:]] = outcome.means[1:]
    by_input = np.array([any(is_estimated[at] for at in used) for used in design.inputs])
    return replace(encoder, means=np.where(by_input[encoder.owners], measured, encoder.means))
