"""What a fit reports about itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from fregata_py.engine.evaluation import Evaluation, RegressionEvaluation
from fregata_py.engine.journal import Step

S = TypeVar("S", bound="Summary")


@dataclass
class Summary:
    """It also has the metrics of `evaluate`, on the training DataFrame. The first one read costs a scan."""

    rows: int
    classCounts: dict[float, int]
    """Rows for each label. Empty for a regressor."""
    seconds: float
    steps: list[Step]
    """Every Spark action of the fit, in order."""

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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Evaluation if self.classCounts else RegressionEvaluation, name):
            raise AttributeError(f"The summary has no {name!r}.")
        if self._evaluate is None:
            raise AttributeError(f"{name} needs the training DataFrame, which is gone. Use model.evaluate(df).{name}.")
        return getattr(self._evaluate(), name)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_evaluate": None}

    def _to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"classCounts": list(self.classCounts.items())}

    @classmethod
    def _from_json(cls: type[S], values: dict[str, Any]) -> S:
        steps = [Step(*step) for step in values["steps"]]
        values = values | {"classCounts": dict(values["classCounts"]), "steps": steps}
        return cls(**values)
