"""What a fit reports about itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import add
from typing import Any, NamedTuple, TypeVar

from fregata_py.engine.evaluation import Evaluation, RegressionEvaluation
from fregata_py.engine.journal import Step
from nodesel import Run

S = TypeVar("S", bound="Summary")


class Spending(NamedTuple):
    """One node's part in a scheduled fit."""

    shards: int
    failures: int
    seconds: float
    energy: float
    """Joules."""
    measured: float
    """The part of `energy` that a meter read. The rest is modelled."""


@dataclass
class Summary:
    """It also has the metrics of `evaluate`, on the training DataFrame. The first one read costs a scan."""

    rows: int
    classCounts: dict[float, int]
    """Rows for each label. Empty for a regressor."""
    seconds: float
    steps: list[Step]
    """Every Spark action of the fit, in order."""
    runs: list[Run] = field(default_factory=list, kw_only=True)
    """With a scheduler: each task's round, node, delay, energy and status."""

    def __post_init__(self) -> None:
        self._evaluate: Callable[[], Any] | None = None

    @property
    def scans(self) -> int:
        """Full reads of the data, those for statistics included."""
        return sum(step.scans for step in self.steps)

    @property
    def shuffles(self) -> int:
        """Shuffles of the rows."""
        return sum(step.shuffles for step in self.steps)

    @property
    def nodes(self) -> dict[str, Spending]:
        """With a scheduler: who ran, and what each spent."""
        totals: dict[str, Spending] = {}
        for run in sorted(self.runs, key=lambda run: run.node):
            done = run.status == "done"
            more = int(done), int(not done), run.delay, run.energy, run.energy * run.measured
            totals[run.node] = Spending(*map(add, totals.get(run.node, (0,) * len(more)), more))
        return totals

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Evaluation if self.classCounts else RegressionEvaluation, name):
            raise AttributeError(f"The summary has no {name!r}.")
        if self._evaluate is None:
            raise AttributeError(f"{name} needs the training DataFrame, which is gone. Use model.evaluate(df).{name}.")
        return getattr(self._evaluate(), name)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_evaluate": None}

    def _to_json(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return values | {"classCounts": list(self.classCounts.items())}

    @classmethod
    def _from_json(cls: type[S], values: dict[str, Any]) -> S:
        steps, runs = [Step(*step) for step in values["steps"]], [Run(*run) for run in values["runs"]]
        values = values | {"classCounts": dict(values["classCounts"]), "steps": steps, "runs": runs}
        return cls(**values)
