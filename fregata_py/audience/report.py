"""How well an audience model finds seeds that it never saw, and which features it finds them by."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fregata_py.audience.tasks import Assessment, AssessTask, add_assessments
from fregata_py.core.metrics import ClassMetrics, area_under, gains_curve, roc_curve
from fregata_py.core.rows import Array
from fregata_py.engine.partitions import Partitions, Traffic
from fregata_py.gsa import pruning
from fregata_py.linear.summary import LinearSummary
from fregata_py.optim.state import State
from fregata_py.reports import plots

LIFT_SHARES = 0.01, 0.05, 0.1, 0.2
_CANDIDATES, _REPORTED = 10_000, 50
_ASSESSMENT_BYTES = 4 << 20  # At most.


class TopFeature(NamedTuple):
    """A feature that sets the seeds apart."""

    feature: int
    """Its position or id, as in `featureIds`."""
    name: str
    """Such as `town=Oslo & device=phone`, a token, or the schema's name for its position. Otherwise empty."""
    weight: float
    """Its coefficient in the model."""
    seedMean: float
    """Its mean among the seeds."""
    otherMean: float
    """Its mean among the others."""
    contribution: float
    """`weight * (seedMean - otherMean)`: its part of the gap between the two groups' mean log-odds."""


@dataclass
class LookalikeSummary(LinearSummary):
    """What a `Lookalike` fit did. `rows` and `classCounts` are of the rows that made the final model."""

    seeds: int
    """Distinct seeds that are in the population."""
    unknownSeeds: int
    """Distinct seeds that are not in the population."""
    duplicateSeeds: int
    """Rows of the seeds that repeat an id."""
    heldOutSeeds: int
    """The seeds that were kept back to measure AUC and lift."""
    heldOutAUC: float | None
    """The AUC on the people kept back. None if no seed was among them."""
    heldOutLift: dict[float, float]
    """For a share of the people, best first: the share of the held-out seeds that it reaches, over that share."""
    topFeatures: list[TopFeature]
    """The features that set the seeds apart, by falling contribution."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._held_out: ClassMetrics | None = None

    @property
    def heldOutLiftSeeds(self) -> dict[float, int]:
        """For each share of `heldOutLift`, the held-out seeds that it rests on. With n, it is off by about 1/√n."""
        return {share: round(share * lift * self.heldOutSeeds) for share, lift in self.heldOutLift.items()}

    def plot(self, path: plots.Path = None) -> Any:
        """A matplotlib figure of the curves that `evaluate` draws, on the people kept back, and the top features.

        The curves are not saved.
        """
        counts, title = self._held_out, f"Lookalike, with {self.heldOutSeeds:,} seeds held out"
        return plots.draw(title, plots.of_classes(counts, ["other", "seed"]) if counts else [], self._leading, path)

    def _facts(self) -> dict[str, Any]:
        seeds = {"rows": self.rows, "seeds": self.seeds, "unknown seeds": self.unknownSeeds, "seconds": self.seconds}
        return seeds | {"held-out AUC": self.heldOutAUC} | lift_facts(self)

    def _to_json(self) -> dict[str, Any]:
        return super()._to_json() | {"heldOutLift": list(self.heldOutLift.items())}

    @classmethod
    def _from_json(cls, values: dict[str, Any]) -> LookalikeSummary:
        top_features = [TopFeature(*each) for each in values["topFeatures"]]
        return super()._from_json(values | {"heldOutLift": dict(values["heldOutLift"]), "topFeatures": top_features})


def with_curves(summary: LookalikeSummary, counts: ClassMetrics) -> LookalikeSummary:
    summary._held_out = counts if summary.heldOutSeeds else None
    return summary


def lift_facts(summary: LookalikeSummary) -> dict[str, str]:
    seeds, held = summary.heldOutLiftSeeds, summary.heldOutSeeds
    return {
        f"lift in the top {share:.0%}": f"{lift:.1f} (on {seeds[share]:,} of {held:,} held-out seeds)"
        for share, lift in summary.heldOutLift.items()
    }


def candidates(state: State) -> Array:
    """The features worth measuring: those that matter most to the loss, and the commonest, whose units may be any."""
    worths = pruning.worth(state.weights[1:], state.squared_gradients[1:]), state.squared_gradients[1:]
    return state.ids[1:][np.union1d(*(pruning.best(each, _CANDIDATES) for each in worths))]


def assess(examples: Partitions, scorer: Any, features: Array) -> Assessment:
    traffic = Traffic(_ASSESSMENT_BYTES, _ASSESSMENT_BYTES * examples.count)
    with examples.shared(scorer) as shared:
        return examples.scan(AssessTask(shared, features).scan, add_assessments, traffic)[0]


def quality(counts: ClassMetrics) -> tuple[float | None, dict[float, float]]:
    """AUC and lift."""
    others, seeds = counts.actual
    if not (others and seeds):
        return None, {}
    reached = np.interp(LIFT_SHARES, *gains_curve(counts))
    return area_under(*roc_curve(counts)), dict(zip(LIFT_SHARES, (reached / LIFT_SHARES).tolist(), strict=True))


def top_features(namer: Callable[[Array], list[str]], state: State, features: Array, sums: Array) -> list[TopFeature]:
    others, seeds = sums[:, 1:] / np.maximum(sums[:, :1], 1e-300)
    weights = state.lookup(features)[0][:, 0]
    gains = weights * (seeds - others)
    top = [at for at in np.argsort(-gains, kind="stable")[:_REPORTED] if gains[at] > 0]
    columns, named = (weights, seeds, others, gains), zip(top, namer(features[top]), strict=True)
    return [TopFeature(int(features[at]), name, *(float(each[at]) for each in columns)) for at, name in named]
