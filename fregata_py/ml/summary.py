"""What a fit reports about itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fregata_py.arrow import labels
from fregata_py.ml.evaluation import Evaluation, RegressionEvaluation
from fregata_py.reports import display
from fregata_py.spark.progress import Step
from fregata_py.spark.training import TrainingData

if TYPE_CHECKING:
    from nodesel import Run

S = TypeVar("S", bound="Summary")
_CLASSES_SHOWN = 5


class Spending(NamedTuple):
    """One node's part in a scheduled fit."""

    shards: int
    """Its tasks that were done."""
    failures: int
    """Its tasks that were not."""
    seconds: float
    """The summed delay of its tasks."""
    energy: float
    """The joules that it was charged."""
    measured: float
    """The part of `energy` that a meter read. The rest is modelled."""


@dataclass
class Summary:
    """It also has the metrics of `evaluate`, on the training DataFrame. The first one read costs a scan."""

    rows: int
    """How many rows were learnt from."""
    classCounts: dict[Any, int]
    """Rows for each label. Empty for a regressor."""
    seconds: float
    """How long the fit took."""
    steps: list[Step]
    """Each of the fit's actions on its rows, in order."""
    runs: list[Run] = field(default_factory=list, kw_only=True)
    """With a scheduler: each task's round, node, delay, energy and status."""

    def __post_init__(self) -> None:
        self._evaluate: Callable[[], Any] | None = None
        self._dataset: Any = None
        self._leading: display.Leading | None = None

    def _facts(self) -> dict[str, Any]:
        """What a notebook shows."""
        classes = {f"rows of class {labels.listed([label])}": rows for label, rows in self.classCounts.items()}
        classes = classes if len(classes) <= _CLASSES_SHOWN else {"classes": len(classes)}
        return {"rows": self.rows} | classes | {"seconds": self.seconds, "scans": self.scans}

    def _repr_html_(self) -> str:
        return display.html(type(self).__name__, self._facts(), self._leading)

    @property
    def scans(self) -> int:
        """Full reads by Spark: of the input, and then of the blocks that it caches."""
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

    def _evaluation_class(self) -> type:
        return Evaluation if self.classCounts else RegressionEvaluation

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(name for name in dir(self._evaluation_class()) if name[0] != "_")})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._evaluation_class(), name):
            raise AttributeError(f"The summary has no {name!r}.")
        if self._evaluate is None:
            raise AttributeError(f"{name} needs the training DataFrame, which is gone. Use model.evaluate(df).{name}.")
        evaluation = self._evaluate()
        evaluation._rows_are = "training rows"
        return getattr(evaluation, name)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_evaluate": None, "_dataset": None}

    def _to_json(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return values | {"classCounts": list(self.classCounts.items())}

    @classmethod
    def _from_json(cls: type[S], values: dict[str, Any]) -> S:
        steps, runs = [Step(*step) for step in values["steps"]], list(values["runs"])
        if runs:
            from nodesel import Run

            runs = [Run(*run) for run in runs]
        values = values | {"classCounts": dict(values["classCounts"]), "steps": steps, "runs": runs}
        return cls(**values)


def summarize(kind: type[S], data: TrainingData, **more: Any) -> S:
    """The summary of a fit that has just ended. `more` are the fields that `kind` adds."""
    counts = data.label_counts
    by_class = {} if data.classes is None else dict(zip(counts.classes.tolist(), counts.counts.tolist(), strict=True))
    more.setdefault("runs", data.scheduled.runs if data.scheduled else [])
    return kind(
        rows=counts.rows, classCounts=by_class, seconds=data.progress.seconds, steps=data.progress.steps, **more
    )
