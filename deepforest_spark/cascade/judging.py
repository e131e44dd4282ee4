"""What the held-out rows say of one layer's members: which to grow, which to keep, and how to weigh them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepforest_spark.trees import blend
from deepforest_spark.trees.blend import Blend
from deepforest_spark.trees.spec import LayerSpec
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array, Arrays

WORTH_BYTES = 8 << 20
"""Trees must gain the tolerance for each so many bytes."""
_FEWEST_JUDGES, _JUDGES_A_CLASS = 50, 5  # With fewer held-out rows, the members weigh the same.


class HeldOut(NamedTuple):
    """A layer's output on the validation rows that some voter left out, in the trees' units."""

    outputs: Array
    targets: Array
    weights: Array

    @property
    def mean(self) -> Array:
        return np.average(self.outputs, axis=0, weights=self.weights)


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
    def __init__(self, spec: LayerSpec, targets: Targets) -> None:
        self._spec, self._targets = spec, targets
        self.sums: Arrays = {}
        """On the validation rows, from the layer's jobs so far."""

    @property
    def is_misled(self) -> bool:
        """Whether the held-out rows cannot tell which members suit new ones. Only the first layer knows."""
        return bool(np.any(self.sums.get("misleading", False)))

    @property
    def has_copies(self) -> bool:
        """Whether most of a class repeats. Only the first layer knows."""
        return bool(np.any(self.sums.get("repetitive", False)))

    def _means(self, name: str, member: int) -> Array:
        """A row that no voter left out gets the mean of the others."""
        votes = self.sums[name]
        means = self._targets.means(votes[:, :-1], votes[:, -1], self._spec.is_boosted(member))
        if (seen := votes[:, -1] > 0).any() and not seen.all():
            means[~seen] = means[seen].mean(axis=0)
        return means

    def promise(self, member: int, boosted: list[int], forests: list[int]) -> float:
        spec, (first, second) = self._spec, (self._means(f"trial.{member}.{run}", member) for run in range(2))
        rows, alike = np.s_[: len(first)], sum(spec.kinds[each] == spec.kinds[member] for each in forests)
        current = blend.plain_mean(
            [self._means(f"votes.{each}", each)[rows] for each in boosted], [True] * len(boosted)
        )
        # A run's vote on a row is one tree's, or on a flagged row the mean of all its trees'.
        runs = alike * spec.trees / max(self.sums[f"trial.{member}.0"][:, -1].max(initial=1), 1)
        return blend.promise(first, second, runs, current, self.sums["targets"][rows], self.sums["weights"][rows])

    def verdict(self, members: list[int], sizes: Array, least_gain: float | None, before: Array | None) -> Verdict:
        """With `least_gain`, the members are weighed. One stays if it gains enough for its size.

        `sizes` are their bytes, and `before` is what the layer before predicted.
        """
        spec, kind, targets, weights = self._spec, self._targets, self.sums["targets"], self.sums["weights"]
        means, found = {member: self._means(f"votes.{member}", member) for member in members}, None
        judged = np.any([self.sums[f"votes.{member}"][:, -1] > 0 for member in members], axis=0)
        usual = judged & (targets >= kind.usual[0]) & (targets <= kind.usual[1])
        if (
            least_gain is not None
            and not self.is_misled
            and usual.sum() >= max(_FEWEST_JUDGES, _JUDGES_A_CLASS * spec.outputs)
        ):
            boosted = list(map(spec.is_boosted, members))
            needed = ~np.array(boosted) & (kind.knots is not None)  # Only a forest predicts wild labels.
            terms = [np.clip(means[member][usual], *kind.usual) for member in members]
            kept, found = blend.chosen(
                terms,
                boosted,
                least_gain * sizes / min(sizes.sum(), WORTH_BYTES),
                targets[usual],
                weights[usual],
                needed,
            )
            members = [members[at] for at in kept]
        predicted = (found.of if found else blend.plain_mean)(
            [means[at] for at in members], list(map(spec.is_boosted, members))
        )
        carry = 0.0
        if found and before is not None and kind.knots is None:
            carry = blend.carry_of(predicted[judged], before[judged], targets[judged], weights[judged])
            predicted = predicted + carry * (before - predicted)
        held_out = HeldOut(predicted[judged], targets[judged], weights[judged])
        return Verdict(members, found, carry, predicted, *kind.evaluate(*held_out), held_out)
