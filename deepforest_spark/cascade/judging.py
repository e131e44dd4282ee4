"""What the held-out rows say of one layer's members: which to grow, which to keep, and how to weigh them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepforest_spark.cascade.sums import LayerSums
from deepforest_spark.trees import weighing
from deepforest_spark.trees.blend import Blend, plain_mean
from deepforest_spark.trees.spec import LINEAR, LayerSpec
from deepforest_spark.trees.targets import Targets
from deepforest_spark.trees.weighing import Judges
from fregata_py.core.errors import InputError
from fregata_py.core.intervals import FEWEST_ROWS, Intervals
from fregata_py.core.rows import Array

WORTH_BYTES = 8 << 20
"""A member or a layer must gain the share `tol` of the loss for every so many bytes."""
_FEWEST_JUDGES = 50  # With fewer held-out rows, the members weigh the same,
_JUDGES_A_CLASS = 5  # and so they do with fewer than this for each class.


class HeldOut(NamedTuple):
    """A layer's output on the validation rows that some voter left out, in the trees' units."""

    outputs: Array
    targets: Array
    weights: Array
    offsets: Array
    """Zeros, where there are none."""

    @property
    def mean(self) -> Array:
        return np.average(self.outputs, axis=0, weights=self.weights)

    def as_given(self, kind: Targets) -> tuple[Array, Array, Array]:
        """A regressor's labels, predictions and weights, in the user's terms."""
        labels, predictions = (
            kind.loss.with_offsets(kind.decode(each), self.offsets) for each in (self.targets, self.outputs[:, 0])
        )
        # Whole numbers have come back from the targets' steps a little off.
        if kind.step < 1e-3 and np.allclose(labels, np.rint(labels), rtol=1e-7, atol=kind.step):
            labels = np.rint(labels)
        return labels, predictions, kind.loss.given_weights(self.weights, self.offsets)


def intervals_of(held_out: HeldOut | None, kind: Targets) -> Intervals:
    if held_out is None or len(held_out.targets) < FEWEST_ROWS:
        count = 0 if held_out is None else len(held_out.targets)
        raise InputError(f"An interval needs at least {FEWEST_ROWS} held-out rows, but there are {count}.")
    return Intervals.of(*held_out.as_given(kind), kind.loss.power)


@dataclass(frozen=True)
class Verdict:
    members: list[int]
    blend: Blend | None
    carry: float
    predicted: Array
    """The layer's output on the validation rows."""
    loss: float
    score: float
    held_out: HeldOut


class Judge:
    def __init__(self, spec: LayerSpec, kind: Targets, has_flags: bool) -> None:
        self._spec = spec
        self._has_flags = has_flags
        self._kind = kind
        self.sums = LayerSums()
        """From the layer's jobs so far."""

    @property
    def is_misled(self) -> bool:
        """Whether the held-out rows cannot tell which members suit new ones. Only the first layer knows."""
        return bool(self.sums.misleading.any())

    def _has_margins(self, members: list[int]) -> list[bool]:
        return [not self._spec.is_forest(member) for member in members]

    def _means(self, votes: Array, member: int) -> Array:
        """A row that no voter left out gets the mean of the others."""
        means = self._kind.means(votes[:, :-1], votes[:, -1], not self._spec.is_forest(member))
        if (seen := votes[:, -1] > 0).any() and not seen.all():
            means[~seen] = means[seen].mean(axis=0)
        return means

    def _judges(self, rows: Array | slice) -> Judges:
        return Judges(self._kind, self.sums.targets[rows], self.sums.weights[rows], self._has_flags)

    def promises(self, grown: list[int], forests: list[int]) -> dict[str, float]:
        """For each kind of forest on trial, the share of the loss that it would gain beside the members so far."""
        count = len(next(iter(self.sums.trials.values())))
        judges = self._judges(np.s_[:count])
        means = [self._means(self.sums.votes[member], member)[:count] for member in grown]
        margins = self._has_margins(grown)
        current = plain_mean(means, margins, self._kind.loss.is_log)
        if len(grown) > 1:
            kept, blend = weighing.chosen(means, margins, np.zeros(len(grown)), judges, np.zeros(len(grown), bool))
            current = blend.of([means[at] for at in kept], [margins[at] for at in kept])
        found = {}
        for member, votes in self.sums.trials.items():
            kind = self._spec.kinds[member]
            trees = self._spec.trees * sum(self._spec.kinds[each] == kind for each in forests)
            # A run's vote on a row is one tree's, or on a flagged row the mean of all its trees'.
            runs = trees / votes[:, 0, -1].max(initial=1)
            first, second = (self._means(votes[:, run], member) for run in range(2))
            found[kind] = weighing.promise(first, second, runs, current, judges)
        return found

    def _weighed(
        self, means: dict[int, Array], sizes: Array, least_gain: float, rows: Array
    ) -> tuple[list[int], Blend]:
        members = list(means)
        margins = self._has_margins(members)
        needed = ~np.array(margins) & self._kind.has_wild_means  # Only a forest predicts wild labels.
        terms = [np.clip(each[rows], *self._kind.usual) for each in means.values()]
        costs = least_gain * sizes / min(sizes.sum(), WORTH_BYTES)
        kept, blend = weighing.chosen(terms, margins, costs, self._judges(rows), needed)
        return [members[at] for at in kept], blend

    def verdict(self, members: list[int], sizes: Array, least_gain: float | None, before: Array | None) -> Verdict:
        """With `least_gain`, the members are weighed. One stays if it gains enough for its size.

        `sizes` are their bytes, and `before` is what the layer before predicted.
        """
        kind = self._kind
        sums = self.sums
        means = {member: self._means(sums.votes[member], member) for member in members}
        judged = np.any([sums.votes[member][:, -1] > 0 for member in members], axis=0)
        usual = judged & (sums.targets >= kind.usual[0]) & (sums.targets <= kind.usual[1])
        are_enough = usual.sum() >= max(_FEWEST_JUDGES, _JUDGES_A_CLASS * kind.outputs)
        is_weighed = least_gain is not None and are_enough and not self.is_misled
        blend = None
        if is_weighed:
            members, blend = self._weighed(means, sizes, least_gain or 0.0, usual)
        else:  # A linear member stays only where it is seen to earn its place.
            members = [member for member in members if self._spec.kinds[member] != LINEAR]
            if all(self._has_margins(members)):
                even = np.full(len(members), 1 / len(members))
                blend = Blend(even, np.zeros(kind.outputs), np.ones(kind.outputs), kind.loss.is_log)
        given = [means[member] for member in members], self._has_margins(members)
        predicted = blend.of(*given) if blend else plain_mean(*given, kind.loss.is_log)
        carry = 0.0
        if is_weighed and before is not None and not kind.has_wild_means:
            carry = weighing.carry_of(predicted[judged], before[judged], self._judges(judged))
            predicted = predicted + carry * (before - predicted)
        offsets = sums.offsets if len(sums.offsets) else np.zeros(len(judged))
        held_out = HeldOut(predicted[judged], sums.targets[judged], sums.weights[judged], offsets[judged])
        return Verdict(members, blend, carry, predicted, *kind.evaluate(*held_out[:3]), held_out)
